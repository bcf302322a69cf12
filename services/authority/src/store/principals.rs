//! The `principals` table.

use belay_api::{Reason, Refusal};
use belay_service::input::Page;
use belay_service::{CompanyId, Result};
use sqlx::PgExecutor;

use super::{Change, Store};
use crate::identity::{Current, Identity, Person};
use crate::principal::{Kind, Principal, Role};

async fn named(database: impl PgExecutor<'_>, company: CompanyId, name: &str) -> Result<Option<Identity>> {
    let select = sqlx::query_as::<_, Current>("SELECT * FROM current_principals WHERE company_id = $1 AND name = $2");
    Ok(select.bind(company).bind(name).fetch_optional(database).await?.map(Identity::from))
}

impl Store {
    pub async fn named(&self, company: CompanyId, name: &str) -> Result<Option<Identity>> {
        named(&self.pool, company, name).await
    }

    pub async fn person(&self, id: uuid::Uuid) -> Result<Option<Identity>> {
        let select = sqlx::query_as::<_, Current>("SELECT * FROM current_principals WHERE id = $1 AND kind = 'person'");
        Ok(select.bind(id).fetch_optional(&self.pool).await?.map(Identity::from))
    }

    /// A name's kind, which it keeps even when it is removed.
    pub async fn kind_of(&self, company: CompanyId, name: &str) -> Result<Option<Kind>> {
        let select = sqlx::query_scalar("SELECT kind FROM principals WHERE company_id = $1 AND name = $2");
        Ok(select.bind(company).bind(name).fetch_optional(&self.pool).await?)
    }

    /// Everyone who has this OIDC subject.
    pub async fn people_of(&self, subject: &str) -> Result<Vec<Person>> {
        let select = sqlx::query_as::<_, Current>("SELECT * FROM current_principals WHERE oidc_subject = $1");
        let found = select.bind(subject).fetch_all(&self.pool).await?.into_iter().map(Identity::from);
        Ok(found.filter_map(|who| if let Identity::Person(person) = who { Some(person) } else { None }).collect())
    }

    pub async fn principals(&self, company: CompanyId, page: &Page<String>) -> Result<(Vec<Identity>, String)> {
        let select = "SELECT * FROM current_principals WHERE company_id = $1 AND name > $2 ORDER BY name LIMIT $3";
        let select = sqlx::query_as(select).bind(company).bind(page.after.clone().unwrap_or_default());
        let mut rows: Vec<Current> = select.bind(page.limit()).fetch_all(&self.pool).await?;
        let next = page.finish(&mut rows, |row| row.principal.name.clone());
        Ok((rows.into_iter().map(Identity::from).collect(), next))
    }
}

impl Change {
    /// The principal with this name, even if it is removed.
    pub async fn find(&mut self, name: &str) -> Result<Option<Principal>> {
        let select = sqlx::query_as("SELECT * FROM principals WHERE company_id = $1 AND name = $2");
        Ok(select.bind(self.actor.company).bind(name).fetch_optional(&mut *self.transaction).await?)
    }

    /// The one who has been an instance admin longest.
    pub async fn first_admin(&mut self) -> Result<Option<Principal>> {
        let select =
            "SELECT * FROM principals WHERE company_id = $1 AND kind = 'person' AND NOT removed ORDER BY id LIMIT 1";
        Ok(sqlx::query_as(select).bind(CompanyId::INSTANCE).fetch_optional(&mut *self.transaction).await?)
    }

    pub async fn principal(&mut self, name: &str) -> Result<Principal> {
        let found = self.find(name).await?.filter(|found| !found.removed);
        Ok(found.ok_or_else(|| Refusal::not_found("principal", name))?)
    }

    /// What has this name now, if anything, and the principal that a put goes on to change.
    pub async fn begin_put(&mut self, name: &str, kind: Kind) -> Result<(Option<Principal>, Principal)> {
        let before = self.find(name).await?;
        let after = Principal::to_put(before.as_ref(), self.actor.company, name, kind)?;
        Ok((before, after))
    }

    pub async fn identity(&mut self, name: &str) -> Result<Option<Identity>> {
        named(&mut *self.transaction, self.actor.company, name).await
    }

    pub async fn write(&mut self, before: Option<&Principal>, after: &Principal) -> Result<()> {
        if before == Some(after) {
            return Ok(());
        }
        if let Some(before) = before.filter(|before| before.is_keeper() && !after.is_keeper()) {
            self.check_not_last(before).await?;
        }
        sqlx::query(
            "INSERT INTO principals (company_id, id, name, kind, role, oidc_subject, trust, responsible_id, grants, removed)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT (id) DO UPDATE
             SET role = $5, oidc_subject = $6, trust = $7, responsible_id = $8, grants = $9, removed = $10",
        )
        .bind(after.company)
        .bind(after.id)
        .bind(&after.name)
        .bind(after.kind)
        .bind(after.role)
        .bind(&after.oidc_subject)
        .bind(after.trust)
        .bind(after.responsible_id)
        .bind(&after.grants)
        .bind(after.removed)
        .execute(&mut *self.transaction)
        .await
        .map_err(|error| match error.as_database_error() {
            Some(cause) if cause.is_unique_violation() => {
                Reason::NameTaken.because("that OIDC subject is another's here: unbind it there first").into()
            }
            _ => belay_service::Error::from(error),
        })?;
        if after.removed {
            let revoke = sqlx::query("UPDATE credentials SET revoked = true WHERE principal_id = $1 AND NOT revoked");
            revoke.bind(after.id).execute(&mut *self.transaction).await?;
        }
        // They have seen these, and could go on as somebody else.
        if before.is_some_and(|before| after.ranks_below(before)) {
            let revoke = sqlx::query(
                "UPDATE credentials c SET revoked = true FROM principals p
                 WHERE c.maker_id = $1 AND NOT c.revoked AND p.id = c.principal_id AND p.id <> $1 AND p.kind = 'person'",
            );
            revoke.bind(after.id).execute(&mut *self.transaction).await?;
        }
        // Even a new agent can lose a right: its runs were bound by no responsible person until now.
        self.narrows = true;
        let Principal { kind, role, oidc_subject, trust, responsible_id, grants, .. } = after;
        let detail = serde_json::json!({
            "kind": format!("{kind:?}"), "role": role.map(|role| format!("{role:?}")), "oidc_subject": oidc_subject,
            "trust": trust.map(|trust| format!("{trust:?}")), "responsible_id": responsible_id, "grants": grants,
        });
        self.audit(if after.removed { "principal_removed" } else { "principal_put" }, &after.name, &detail.to_string())
            .await
    }

    async fn check_not_last(&mut self, keeper: &Principal) -> Result<()> {
        let others = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM current_principals WHERE company_id = $1 AND role = $2 AND id <> $3)",
        );
        if others.bind(keeper.company).bind(keeper.role).bind(keeper.id).fetch_one(&mut *self.transaction).await? {
            return Ok(());
        }
        let what = if keeper.role == Some(Role::Owner) { "owner" } else { "instance admin" };
        Err(Reason::LastOwner.because(format!("{:?} is the last {what}: make another first", keeper.name)).into())
    }
}
