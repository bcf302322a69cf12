//! A request that changes who may do what. It commits only if no right was lost between its decision and its lock, so
//! nobody can queue a change that undoes their own demotion.

use std::sync::Arc;
use std::time::Duration;

use belay_api::Reason;
use belay_api::authority::{Answer, Decision, Operation};
use belay_service::guard::{self, Caller, Op, Target, op};
use belay_service::receipt::Receipt;
use belay_service::{CompanyId, Result};
use prost::{Message, Name};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{Api, about, scope};
use crate::decider::Decider;
use crate::principal::Principal;
use crate::store::Change;

const TRIES: usize = 10;

/// A company's edits wait here, where they hold no connection.
#[derive(Clone)]
pub struct Turns(moka::sync::Cache<CompanyId, Arc<Mutex<()>>>);

impl Default for Turns {
    fn default() -> Self {
        Self(moka::sync::Cache::builder().time_to_idle(Duration::from_secs(60)).build())
    }
}

/// A permitted request under its company's lock.
pub(super) struct Edit {
    pub change: Change,
    receipt: Receipt,
    decider: Arc<Decider>,
    caller: Caller,
    over_owners: bool,
    _turn: OwnedMutexGuard<()>,
}

impl Api {
    pub(super) async fn edit<O: Op>(
        &self,
        caller: &Caller,
        target: &Target,
        request_id: &str,
        request: &impl Name,
    ) -> Result<Edit> {
        let permit = self.guard.permit::<O>(caller, target).await?;
        let (decider, actor) = (self.decider.open(&permit).clone(), permit.actor());
        let receipt = Receipt::new(&actor, request_id, request)?;
        let turn = self.turns.0.get_with(actor.company, Arc::default).lock_owned().await;
        for _ in 0..TRIES {
            let seen = decider.store.narrowings(actor.company).await?;
            self.guard.permit::<O>(&caller.fresh(), target).await?;
            let over_owners =
                self.guard.filter::<op::ManageOwners>(&caller.fresh(), &[Target::company(scope(caller))]).await?
                    == [true];
            let mut change = decider.store.change(actor.clone()).await?;
            if change.narrowings().await? == seen {
                return Ok(Edit { change, receipt, decider, caller: caller.clone(), over_owners, _turn: turn });
            }
        }
        Err(Reason::Unavailable.because("the company's rights keep changing: repeat the call").into())
    }

    pub(super) async fn edit_instance(&self, caller: &Caller, request_id: &str, request: &impl Name) -> Result<Edit> {
        self.edit::<op::ManageInstance>(caller, &Target::instance(), request_id, request).await
    }
}

impl Edit {
    pub async fn first_reply<R: Message + Default>(&mut self) -> Result<Option<R>> {
        self.change.replay(&self.receipt).await
    }

    /// Who is an owner is known only under the lock.
    pub fn may_touch(&self, principal: &Principal) -> Result<()> {
        if self.over_owners || !principal.is_owner() {
            return Ok(());
        }
        let rule = "only an owner or an instance admin may".into();
        let answer = Answer { decision: Decision::Denied.into(), rule, ..Answer::default() };
        let (who, what) = ((scope(&self.caller), self.caller.principal()), about(&self.caller, &principal.name, None));
        self.decider.log.record("authority", who, Operation::ManageOwners, &what.resource(), &answer);
        Err(guard::denied::<op::ManageOwners>(&self.caller, &answer).into())
    }

    pub async fn commit<R: Message>(mut self, reply: R) -> Result<R> {
        self.change.record(&self.receipt, &reply).await?;
        // The notice would do this too, but perhaps only after the reply.
        if self.change.commit().await? {
            self.decider.identifier.forget();
        }
        Ok(reply)
    }
}
