//! What the launcher and the keeper say to each other: lines of JSON on a socket pair.
//!
//! Each request gets exactly one reply, in order. Both ends are the same binary, so there are no versions.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// The keeper's `argv[0]` and process name.
pub(crate) const KEEPER_NAME: &str = "belay-keeper";
/// The keeper's one argument, followed by the number of its end of the socket.
pub(crate) const SOCKET_FLAG: &str = "--keeper-socket=";

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// The container was stopped from outside.
    ContainerGone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Containment {
    PidNamespace,
    Cgroup,
}

/// One way to build a container.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub containment: Containment,
    pub mount_namespace: bool,
    pub own_proc: bool,
}

/// The first message. It is answered by [`Reply::Isolated`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub plan: Plan,
    pub cgroup: Option<String>,
}

/// Every later message.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Finishes the set-up from inside the container.
    Settle {
        own_proc: bool,
    },
    /// Makes `at` the working directory, after binding `sandbox` there if one is given.
    Enter {
        sandbox: Option<OsString>,
        at: OsString,
    },
    Spawn(Launch),
    Signal(i32),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// Starts it as the terminal's foreground process group, and not in the launcher's group.
    pub take_foreground: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// The pid is the keeper's, as the launcher sees it.
    Isolated {
        pid: u32,
    },
    Done,
    Started,
    CannotStart {
        errno: i32,
    },
    Failed(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    Reply(Reply),
    /// Sent unasked, once for each [`Reply::Started`].
    Exited(Exit),
}

pub(crate) fn encode(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
