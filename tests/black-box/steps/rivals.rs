//! A replica that stands still in a fill, while its caller repeats the call on another.

use belay_api::{Reason, Refusal};
use belay_client::Connection;
use belay_fault::{Edge, Step};

use super::points::{Point, Points};
use crate::support::in_time;
use crate::support::machine::files;
use crate::support::platform::{Platform, tree};
use crate::support::process::Process;
use crate::support::sandbox::{Sandbox, fill};
use crate::support::shelf::Shelf;

#[tokio::test]
async fn a_slow_fill_never_touches_a_sandbox_whose_agent_has_started() {
    let shelf = Shelf::with("").await;
    let (points, mut pauses) = Points::listen(&shelf.deployment.path("points"));
    let mut command = shelf.deployment.serving("workspace", "127.0.0.1:0");
    let replica = Process::spawn(command.env(belay_fault::point::VARIABLE, shelf.deployment.path("points")));
    let address = replica.prints("is listening on").await.rsplit(' ').next().unwrap().parse().unwrap();
    let slow = Platform { workspace: Connection::new(&address, None).unwrap(), ..shelf.platform.clone() };

    let workspace = shelf.platform.directory(&shelf.directory("printf base > file")).await.unwrap();
    let (started, mut sandbox) = (shelf.start(&workspace).await, Sandbox::spawn().await);
    sandbox.register(&shelf.platform, &started).await.unwrap();
    points.pause_at(Point::first(Edge::After, Step::AnnounceRepository));
    let repeat = async {
        let _pause = in_time("the first fill", pauses.recv()).await;
        let filled = fill(&shelf.platform, &started).await;
        filled.inspect(|()| sandbox.write("file", "run"))
    };
    let (first, second) = tokio::join!(fill(&slow, &started), repeat);
    first.unwrap();
    if let Err(status) = second {
        assert_eq!(Refusal::from(status).reason, Reason::Unavailable);
        fill(&shelf.platform, &started).await.unwrap();
        sandbox.write("file", "run");
    }

    assert_eq!(files(&sandbox.root), tree(&[("file", "run")]));
    shelf.finish(&started).await;
    shelf.deployment.check().await;
}
