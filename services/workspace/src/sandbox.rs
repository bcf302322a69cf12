//! Where one run works: which processes can write it, and what it was when its agent could start.

use std::fmt;

use belay_api::provider::SandboxRef;
use belay_kubernetes::PodRef;
use belay_service::{Proof, RunId};
use belay_snapshot::SnapshotId;

use crate::files::Identity;

#[derive(Clone, Debug, PartialEq)]
pub struct Sandbox {
    pub incarnation: Incarnation,
    pub filled: Option<Filled>,
    pub state: SandboxState,
    pub checkpoint: Option<SnapshotId>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Incarnation {
    Local(belay_contain::Incarnation),
    External(External),
    Pod(PodRef),
    /// No processes, and files that are this snapshot. Saving it restores that.
    Snapshot(SnapshotId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct External {
    pub provider: String,
    pub sandbox: SandboxRef,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum SandboxState {
    /// Its hold is unsettled, or its files are owed.
    InUse,
    /// It has files that Belay could not save, or that a person took charge of.
    Kept,
    /// All that it has is saved or attached, so it may be removed.
    Spent,
    Removed,
    /// Its provider says that its files are gone.
    Destroyed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Filled {
    /// The head when it was filled. Its changes are counted from this.
    pub base: SnapshotId,
    /// A local sandbox's own root.
    pub root: Option<Identity>,
    /// The directory that the base was read from.
    pub directory: Option<Identity>,
    /// The earlier run and its checkpoint, if it was filled with that in place of the base.
    pub resumed: Option<(RunId, SnapshotId)>,
}

impl Filled {
    pub fn contents(&self) -> SnapshotId {
        self.resumed.map_or(self.base, |(_, checkpoint)| checkpoint)
    }
}

/// What a look at a sandbox or a copier found.
#[derive(Clone, Debug, PartialEq)]
pub enum Liveness {
    Alive,
    Stopped(Proof),
    Unknown(belay_api::Refusal),
}

/// The name that an administrator gives to attest its stop.
impl fmt::Display for Incarnation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(local) => local.keeper.fmt(f),
            Self::Pod(pod) => write!(f, "pod/{}/{}", pod.name, pod.uid),
            Self::Snapshot(snapshot) => snapshot.fmt(f),
            Self::External(External { provider, sandbox }) => {
                write!(f, "{provider}/{}/{}", sandbox.sandbox_id, sandbox.incarnation_id)
            }
        }
    }
}
