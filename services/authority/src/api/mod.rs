//! The gRPC handlers. Authority's own calls pass the same policy as everyone else's.

mod decisions;
mod edit;
pub mod jwks;
mod principals;
mod purge;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

use belay_api::authority::PrincipalKind;
use belay_service::guard::{Caller, Guard, Guarded, Permit, Target};
use belay_service::wake::Wakes;
use belay_service::{CompanyId, Result};

pub use self::edit::Turns;
use crate::decider::Decider;
use crate::principal::Kind;
use crate::store::Store;

#[derive(Clone)]
pub struct Api {
    pub guard: Guard,
    pub facts: Facts,
    pub decider: Guarded<Arc<Decider>>,
    pub wakes: Arc<Wakes>,
    pub turns: Turns,
    pub retention: Duration,
}

/// The only reads that need no permit: the facts that the policy needs in order to give one.
#[derive(Clone)]
pub struct Facts(Store);

impl Facts {
    pub fn new(store: Store) -> Self {
        Self(store)
    }

    /// The caller's company or a principal in it.
    async fn target(&self, caller: &Caller, name: Option<&str>) -> Result<Target> {
        let Some(name) = name else { return Ok(Target::company(scope(caller))) };
        Ok(about(caller, name, self.0.kind_of(scope(caller), name).await?))
    }

    async fn holder(&self, caller: &Caller, credential: uuid::Uuid) -> Result<(String, Target)> {
        let (name, kind) = self.0.holder_name(scope(caller), credential).await?.unzip();
        let name = name.unwrap_or_default();
        let target = about(caller, &name, kind);
        Ok((name, target))
    }
}

/// The company that a call is about.
fn scope(caller: &Caller) -> CompanyId {
    caller.company().unwrap_or(CompanyId::INSTANCE)
}

fn about(caller: &Caller, name: &str, kind: Option<Kind>) -> Target {
    Target::company(scope(caller)).principal(name, kind.map(PrincipalKind::from).unwrap_or_default())
}

impl Api {
    fn store<O>(&self, permit: &Permit<O>) -> &Store {
        &self.decider.open(permit).store
    }
}
