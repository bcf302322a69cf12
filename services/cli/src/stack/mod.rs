//! The local stack: the three services and a private PostgreSQL in one process, under `BELAY_HOME`.
//!
//! The services still meet only over gRPC, through the home's socket.

mod clients;
mod home;
mod host;
mod launch;
pub mod settings;

use anyhow::bail;
use belay_client::SocketPath;

pub use self::home::Home;
pub use self::launch::{background, ensure, shut_down, stop};
use crate::output::{quoted, show};

/// `belay dev`.
pub async fn foreground() -> anyhow::Result<()> {
    let home = Home::open()?;
    let Some(lock) = home.try_lock()? else {
        bail!("the stack of {:?} is already running: `belay dev --stop` ends it", home.path());
    };
    let socket = SocketPath::new(&home.socket())?;
    let mut stack = host::Stack::start(&home, lock).await?;

    let word = |path: &std::path::Path| quoted(&path.to_string_lossy());
    let token = word(&home.token_file("owner"));
    show!("authority, recovery and workspace: {}", home.address());
    show!("owner's token:    {token}");
    show!("platform's token: {}", word(&home.token_file("platform")));
    show!("Try:");
    // grpcurl would send the socket's path as the host name, which HTTP/2 does not allow.
    show!(
        "  grpcurl -plaintext -authority localhost -H \"authorization: Bearer $(cat {token})\" {} \
         belay.authority.v1.AuthorityService/WhoAmI",
        quoted(&format!("unix://{}", socket.name().display()))
    );
    let served = stack.serve(false).await;
    stack.stop().await.and(served)
}
