//! How much of a replica one company may use.
//!
//! Its services, its admins, its other people and its agents each have a share, so nobody can lock out whoever would
//! stop them. No other call spends what a run needs to report, so a limit never loses a run.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use belay_api::authority::{PrincipalKind, Role};
use belay_api::{Reason, Refusal};
use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota};

use super::Caller;
use crate::CompanyId;

const REPORTS: [&str; 2] =
    ["/belay.recovery.v1.RecoveryService/Heartbeat", "/belay.recovery.v1.RecoveryService/FinishRun"];
/// What one run may spend on its reports, and one hold on its sandbox.
const OWN: Quota = Quota::per_second(NonZeroU32::new(100).unwrap());
/// Nothing says when a stream will close.
const STREAM_RETRY: Duration = Duration::from_secs(1);

/// For each share of each company, at each replica.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub calls_per_second: NonZeroU32,
    /// How many calls may come at once after a quiet time.
    pub burst: NonZeroU32,
    /// How many streaming calls may be open.
    pub streams: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        let limit = |limit| NonZeroU32::new(limit).unwrap_or(NonZeroU32::MIN);
        Self { calls_per_second: limit(2_000), burst: limit(4_000), streams: limit(1_000) }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Share {
    Services(CompanyId),
    Admins(CompanyId),
    People(CompanyId),
    Agents(CompanyId),
    /// Of the run with this id.
    Own(PrincipalKind, String),
}

impl Share {
    /// None for Belay's own services, whose calls were counted where they came in.
    fn of(caller: &Caller) -> Option<Self> {
        let company = caller.company().unwrap_or(CompanyId::INSTANCE);
        match caller.principal().kind() {
            PrincipalKind::Service => None,
            PrincipalKind::Platform | PrincipalKind::Connector => Some(Self::Services(company)),
            PrincipalKind::Person if matches!(caller.principal().role(), Role::Owner | Role::Admin) => {
                Some(Self::Admins(company))
            }
            PrincipalKind::Person => Some(Self::People(company)),
            PrincipalKind::Agent | PrincipalKind::Run | PrincipalKind::Hold | PrincipalKind::Unspecified => {
                Some(Self::Agents(company))
            }
        }
    }
}

pub(super) struct Limiter {
    limits: Limits,
    rates: moka::sync::Cache<Share, Arc<DefaultDirectRateLimiter>>,
    streams: Mutex<HashMap<Share, u32>>,
}

impl Limiter {
    pub fn new(limits: Limits) -> Self {
        // By then an unused share is full again, and so the same as a new one.
        let refill = Duration::from_secs(u64::from(limits.burst.get() / limits.calls_per_second) + 1);
        Self { limits, rates: moka::sync::Cache::builder().time_to_idle(refill).build(), streams: Mutex::default() }
    }

    pub fn call(&self, caller: &Caller, method: &str) -> Result<(), Refusal> {
        let (principal, is_report) = (caller.principal(), REPORTS.contains(&method));
        let (share, quota) = match (principal.kind(), is_report, Share::of(caller)) {
            (_, _, None) | (PrincipalKind::Platform, true, _) => return Ok(()),
            (kind @ PrincipalKind::Run, true, _) => (Share::Own(kind, principal.id.clone()), OWN),
            (kind @ PrincipalKind::Hold, ..) if method.starts_with("/belay.workspace.") => {
                (Share::Own(kind, principal.id.clone()), OWN)
            }
            (_, _, Some(share)) => {
                (share, Quota::per_second(self.limits.calls_per_second).allow_burst(self.limits.burst))
            }
        };
        let rate = self.rates.get_with(share, || Arc::new(DefaultDirectRateLimiter::direct(quota)));
        rate.check().map_err(|until| {
            let wait = until.wait_time_from(rate.clock().now());
            let message = format!("too many calls: repeat this one in {} ms", wait.as_millis() + 1);
            Reason::RateLimited.because(message).retry_after(Some(wait))
        })
    }

    pub fn stream(self: &Arc<Self>, caller: &Caller) -> Result<Option<Slot>, Refusal> {
        let Some(share) = Share::of(caller) else { return Ok(None) };
        let mut streams = self.streams();
        let open = streams.entry(share.clone()).or_default();
        if *open >= self.limits.streams.get() {
            let message = format!("{open} streams are open, which is the limit: close one, or call again later");
            return Err(Reason::RateLimited.because(message).retry_after(Some(STREAM_RETRY)));
        }
        *open += 1;
        Ok(Some(Slot { limiter: self.clone(), share }))
    }

    fn streams(&self) -> MutexGuard<'_, HashMap<Share, u32>> {
        self.streams.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One open stream's place.
pub(super) struct Slot {
    limiter: Arc<Limiter>,
    share: Share,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.limiter.streams().entry(self.share.clone()).and_modify(|open| *open -= 1);
    }
}
