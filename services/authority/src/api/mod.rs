//! The gRPC handlers. Authority's own calls pass the same policy as everyone else's.

mod decisions;
pub mod jwks;
mod principals;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

use belay_api::authority::{Answer, PrincipalKind};
use belay_service::guard::{self, Caller, Guard, Guarded, Op, Permit, Target, op};
use belay_service::receipt::Receipt;
use belay_service::wake::Wakes;
use belay_service::{CompanyId, Result};
use prost::{Message, Name};

use crate::decider::Decider;
use crate::principal::{Kind, Principal};
use crate::store::{Change, Store};

#[derive(Clone)]
pub struct Api {
    pub guard: Guard,
    pub facts: Facts,
    pub decider: Guarded<Arc<Decider>>,
    pub wakes: Arc<Wakes>,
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

/// A permitted request under its company's lock.
struct Edit {
    change: Change,
    receipt: Receipt,
    decider: Arc<Decider>,
    /// The caller, unless they may manage owners.
    below_owners: Option<Caller>,
}

impl Api {
    fn store<O>(&self, permit: &Permit<O>) -> &Store {
        &self.decider.open(permit).store
    }

    /// Rights are read anew, so that nobody undoes their own demotion at another replica.
    async fn edit<O: Op>(
        &self,
        caller: &Caller,
        target: &Target,
        request_id: &str,
        request: &impl Name,
    ) -> Result<Edit> {
        let permit = self.guard.permit::<O>(&caller.fresh(), target).await?;
        let receipt = Receipt::new(&permit.actor(), request_id, request)?;
        let over_owners =
            self.guard.filter::<op::ManageOwners>(caller, &[Target::company(scope(caller))]).await? == [true];
        let (change, decider) = (self.store(&permit).change(permit.actor()).await?, self.decider.open(&permit).clone());
        Ok(Edit { change, receipt, decider, below_owners: (!over_owners).then(|| caller.clone()) })
    }

    async fn edit_instance(&self, caller: &Caller, request_id: &str, request: &impl Name) -> Result<Edit> {
        self.edit::<op::ManageInstance>(caller, &Target::instance(), request_id, request).await
    }
}

impl Edit {
    async fn first_reply<R: Message + Default>(&mut self) -> Result<Option<R>> {
        self.change.replay(&self.receipt).await
    }

    /// Who is an owner is known only under the lock.
    fn may_touch(&self, principal: &Principal) -> Result<()> {
        match self.below_owners.as_ref().filter(|_| principal.is_owner()) {
            Some(caller) => {
                let answer = Answer { rule: "only an owner or an instance admin may".into(), ..Answer::default() };
                Err(guard::denied::<op::ManageOwners>(caller, &answer).into())
            }
            None => Ok(()),
        }
    }

    async fn commit<R: Message>(mut self, reply: R) -> Result<R> {
        self.change.record(&self.receipt, &reply).await?;
        self.change.commit().await?;
        // The notice would do this too, but perhaps only after the reply.
        self.decider.identifier.forget();
        Ok(reply)
    }
}
