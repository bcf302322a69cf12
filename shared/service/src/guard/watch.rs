//! A stream lasts only while its permit would be given again.
//!
//! No message passes on a decision older than [`FRESH`], whatever notices are lost. A quiet stream is checked when a
//! notice comes and when its token expires, so it closes at once and costs nothing meanwhile.

use std::sync::Arc;
use std::time::Duration;

use async_stream::stream;
use belay_api::{Reason, Refusal};
use futures::future::{BoxFuture, select_all};
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;

use super::{Caller, Guard, Op, Permit, Target};
use crate::wake::Subscription;
use crate::{CompanyId, Error, Replies, Result, Time};

const FRESH: Duration = Duration::from_millis(500);

/// The topic on which a company's streams are checked again. The instance's reaches every stream.
pub fn topic(company: CompanyId) -> String {
    format!("access {company}")
}

type Check = Arc<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// The duty to ask for a permit again.
pub struct Watch {
    check: Check,
    /// When the last check before a message began.
    checked: Instant,
    /// A task of its own, so that a check never waits for a slow reader with a connection in its hands.
    lost: AbortOnDropHandle<Error>,
}

impl Guard {
    /// A permit for a stream, which `permit` must keep giving. `topics` are those on which its facts change.
    pub async fn watch<O: Op, F: Future<Output = Result<Permit<O>>> + Send + 'static>(
        &self,
        caller: &Caller,
        topics: Vec<String>,
        permit: impl Fn(Caller) -> F + Send + Sync + 'static,
    ) -> Result<(Permit<O>, Watch)> {
        let companies = [CompanyId::INSTANCE].into_iter().chain(caller.company().ok());
        let notices = companies.map(topic).chain(topics).map(|topic| self.wakes.subscribe(topic)).collect();
        let (caller, expires, checked) = (caller.fresh(), caller.expires(), Instant::now());
        let first = permit(caller.clone()).await?;
        let check: Check = Arc::new(move || permit(caller.repeating()).map_ok(drop).boxed());
        let lost = AbortOnDropHandle::new(tokio::spawn(until_lost(check.clone(), notices, expires)));
        Ok((first, Watch { check, checked, lost }))
    }

    /// The same, for a target whose facts never change.
    pub async fn watch_target<O: Op>(&self, caller: &Caller, target: Target) -> Result<(Permit<O>, Watch)> {
        let guard = self.clone();
        let permit = move |caller| {
            let (guard, target) = (guard.clone(), target.clone());
            async move { guard.permit(&caller, &target).await }
        };
        self.watch(caller, Vec::new(), permit).await
    }
}

async fn until_lost(check: Check, mut notices: Vec<Subscription>, expires: Option<Time>) -> Error {
    loop {
        let left = expires.map(|expires| (expires - chrono::Utc::now()).to_std().unwrap_or(FRESH));
        let (woken, ..) = select_all(notices.iter_mut().map(|notice| notice.sleep(left).boxed())).await;
        // At shutdown a transfer may finish. Its messages are still checked.
        if woken.is_err() {
            return std::future::pending().await;
        }
        if let Err(error) = check().await {
            return error;
        }
    }
}

impl Watch {
    /// Makes a stream the reply of a call.
    pub fn replies<T: Send + 'static>(self, replies: impl Stream<Item = Result<T>> + Send + 'static) -> Replies<T> {
        self.over(replies.boxed()).map_err(Status::from).boxed()
    }

    /// Guards the messages of a call that streams its request.
    pub fn uploads<T: Send + 'static>(
        self,
        uploads: impl Stream<Item = Result<T, Refusal>> + Send + 'static,
    ) -> BoxStream<'static, Result<T, Refusal>> {
        self.over(uploads.err_into().boxed()).err_into().boxed()
    }

    fn over<T: Send>(mut self, mut messages: BoxStream<'static, Result<T>>) -> impl Stream<Item = Result<T>> + Send {
        stream! {
            while let Some(next) = self.next(&mut messages).await.transpose() {
                let failed = next.is_err();
                yield next;
                if failed {
                    break;
                }
            }
        }
    }

    async fn next<T>(&mut self, messages: &mut BoxStream<'static, Result<T>>) -> Result<Option<T>> {
        let message = tokio::select! {
            biased;
            lost = &mut self.lost => {
                return Err(lost.unwrap_or_else(|_| Reason::Unavailable.because("the service is shutting down").into()));
            }
            message = messages.try_next() => message?,
        };
        if message.is_some() && self.checked.elapsed() > FRESH {
            self.checked = Instant::now();
            (self.check)().await?;
        }
        Ok(message)
    }
}
