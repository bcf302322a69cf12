//! Creates what a deployment needs before its first call, and is the way back in when every token is lost.
//!
//! A repeat creates only what is missing. It brings back nobody who was removed, and changes nobody's role. If
//! `instance-admin` was removed, that token is for the instance admin who has been one longest.

use belay_service::guard::Actor;
use belay_service::{CompanyId, Result, input};
use sqlx::PgPool;

use crate::Settings;
use crate::principal::{Kind, Role};
use crate::secret::Secret;
use crate::store::{Change, NewCredential, Store};
use crate::token::LONGEST_LIFE;

const LABEL: &str = "bootstrap";
const OF_THE_INSTANCE: [(&str, Kind, Option<Role>); 3] = [
    ("recovery", Kind::Service, None),
    ("workspace", Kind::Service, None),
    ("instance-admin", Kind::Person, Some(Role::Admin)),
];
const OF_THE_COMPANY: [(&str, Kind, Option<Role>); 2] =
    [("owner", Kind::Person, Some(Role::Owner)), ("platform", Kind::Platform, None)];

/// A company and the tokens that reach it.
pub struct Bootstrapped {
    pub company: CompanyId,
    /// By name: `recovery`, `workspace` and `instance-admin`, and the company's `owner` and `platform`.
    pub tokens: Vec<(&'static str, String)>,
}

pub async fn bootstrap(settings: &Settings, pool: &PgPool, company: &str) -> anyhow::Result<Bootstrapped> {
    let name = input::id("the company's name", company)?;
    let store = Store::new(pool.clone(), Secret::read_or_create(&settings.secret_file)?);
    let mut change = store.change(Actor { id: LABEL.into(), ..Actor::system(CompanyId::INSTANCE) }).await?;
    if !change.can_sign().await? {
        change.create_key().await?;
    }
    let mut tokens = Vec::new();
    for (name, kind, role) in OF_THE_INSTANCE {
        tokens.extend(token(&mut change, name, kind, role, true).await?.map(|token| (name, token)));
    }
    let (company, is_new) = match change.company(&name).await? {
        Some(company) => change.enter(company).await.map(|()| (company, false))?,
        None => (change.create_company(&name).await?, true),
    };
    for (name, kind, role) in OF_THE_COMPANY {
        tokens.extend(token(&mut change, name, kind, role, is_new).await?.map(|token| (name, token)));
    }
    change.commit().await?;
    Ok(Bootstrapped { company, tokens })
}

async fn token(
    change: &mut Change,
    name: &str,
    kind: Kind,
    role: Option<Role>,
    create: bool,
) -> Result<Option<String>> {
    let holder = match change.find(name).await? {
        Some(found) if !found.removed && found.kind == kind => found,
        None if create => {
            let (_, mut new) = change.begin_put(name, kind).await?;
            new.role = role;
            change.write(None, &new).await?;
            new
        }
        Some(removed) if removed.company == CompanyId::INSTANCE => match change.first_admin().await? {
            Some(successor) => successor,
            None => return Ok(None),
        },
        Some(_) | None => return Ok(None),
    };
    let credential = match change.lasting_credential(holder.id, LABEL, LONGEST_LIFE / 2).await? {
        Some(credential) => credential,
        None => {
            let new = NewCredential { label: LABEL.into(), task_ids: Vec::new(), lifetime: LONGEST_LIFE };
            change.create_credential(&holder, None, &new).await?
        }
    };
    change.token(credential.id).await.map(Some)
}
