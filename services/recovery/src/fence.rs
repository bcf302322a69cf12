//! Recovery's part of `belay fence`. `rules/fence.rs` decides, and each task commits by itself, so a fence that was cut
//! short is finished by the next.

use std::sync::Arc;

use belay_service::guard::Actor;
use belay_service::{CompanyId, Result};
use sqlx::PgPool;

use crate::rules::fence::{self, Held};
use crate::rules::{Moment, TaskState, effect};
use crate::store::{Load, Store};

/// What was given to the board. What it had already is not counted.
#[derive(Default, serde::Serialize)]
pub struct Fenced {
    /// That were live or starting.
    pub runs: u64,
    /// That may have been consumed, those of due monitors included.
    pub continuations: u64,
    pub effects: u64,
}

/// Call only while no replica runs.
pub async fn fence(pool: &PgPool, companies: &[CompanyId], dry_run: bool) -> Result<Fenced> {
    // No rule that runs here spends a budget or sets a deadline, so the service's own settings are not needed.
    let (store, mut fenced) = (Store::new(pool.clone(), Arc::default()), Fenced::default());
    for &company in companies {
        let actor = Actor { id: "fence".into(), ..Actor::system(company) };
        if !dry_run {
            store.fence_company(&actor).await?;
        }
        for (task, key) in store.effects_under_way(company).await? {
            let rule = |state: &mut TaskState, moment: &mut Moment| effect::fence(state, moment, &key);
            fenced.effects += u64::from(apply(&store, &actor, Load::effect(&task, &key, None), dry_run, rule).await?);
        }
        for task in store.tasks_under_way(company).await? {
            match apply(&store, &actor, Load::task(&task), dry_run, fence::fence).await? {
                Some(Held::Run) => fenced.runs += 1,
                Some(Held::Continuation) => fenced.continuations += 1,
                None => {}
            }
        }
    }
    if !dry_run {
        store.end_worker_leases().await?;
    }
    Ok(fenced)
}

async fn apply<T>(
    store: &Store,
    actor: &Actor,
    load: Load<'_>,
    dry_run: bool,
    rule: impl FnOnce(&mut TaskState, &mut Moment) -> T,
) -> Result<T> {
    let mut locked = store.lock(actor, load).await?;
    let outcome = locked.decide(rule).await?;
    if !dry_run {
        locked.commit().await?;
    }
    Ok(outcome)
}
