//! Workspace's part of `belay fence`. It touches no file and no sandbox, and settles no hold: recovery has each saved
//! by the ordinary path, and `work/catch_up.rs` compares the ledger with the store, once the services run again.

use belay_service::guard::Actor;
use belay_service::{CompanyId, Result};
use sqlx::PgPool;

use crate::hold::{Hold, HoldState};
use crate::store::Store;

#[derive(Default, serde::Serialize)]
pub struct Fenced {
    pub workspaces: u64,
    /// That were open.
    pub holds: u64,
    /// That the backup shows at work. A restore proves nothing about them, so each keeps its hold.
    pub copiers: u64,
}

/// Call only while no replica runs.
pub async fn fence(pool: &PgPool, dry_run: bool) -> Result<Fenced> {
    let store = Store(pool.clone());
    let actor = |company: CompanyId| Actor { id: "fence".into(), ..Actor::system(company) };
    let mut fenced = Fenced { workspaces: store.fence_workspaces(dry_run).await?, ..Fenced::default() };
    for key in store.unsettled_holds().await? {
        let hold = store.hold(key).await?;
        fenced.holds += u64::from(hold.state == HoldState::Open);
        fenced.copiers += u64::from(hold.copier().is_some());
        if !dry_run {
            store.update(&actor(key.company), key, Hold::fence).await?;
        }
    }
    Ok(fenced)
}
