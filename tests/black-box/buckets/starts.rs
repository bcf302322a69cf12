//! A replica whose store is not the right one says so, and does not start.

use std::fs;

use futures::future::join_all;
use sqlx::types::Uuid;
use tokio::process::Command;

use super::{PREFIX, Site};
use crate::support::bucket::{ACCESS_KEY, SECRET_KEY};
use crate::support::eventually;
use crate::support::gateway::{Mishap, Verb};
use crate::support::process::Process;

const NOT_THE_ONE: &str = "is not the one that has this database's snapshots";

/// A replica with no bucket, and a data directory of its own.
fn local_replica(site: &Site, data: &str) -> Command {
    let (mut command, empty) = (site.replica(), site.deployment.path("empty.toml"));
    fs::write(&empty, "").unwrap();
    command.env("BELAY_CONFIG", empty).env("BELAY_WORKSPACE__DATA_DIR", site.deployment.path(data));
    command
}

pub async fn of_two_first_replicas_with_stores_of_their_own_one_starts(site: &mut Site) {
    let database = &site.deployment.database;
    let forget = sqlx::query_scalar("DELETE FROM belay_workspace.store RETURNING mark");
    let mark: Uuid = forget.fetch_one(database).await.unwrap();
    // Both find that no store is marked, and mark their own, before either can record that.
    let mut lock = database.begin().await.unwrap();
    sqlx::query("LOCK belay_workspace.store IN EXCLUSIVE MODE").execute(&mut *lock).await.unwrap();
    let replicas = ["one", "two"].map(|data| Process::spawn(&mut local_replica(site, data)));
    let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
    eventually("both replicas", async || site.deployment.count(waiting).await == 2).await;
    lock.commit().await.unwrap();
    eventually("a refusal", async || replicas.iter().any(|it| it.log().contains(NOT_THE_ONE))).await;
    let restore = sqlx::query("UPDATE belay_workspace.store SET mark = $1");
    let [first, second] = replicas;
    let (loser, winner) = if first.log().contains(NOT_THE_ONE) { (first, second) } else { (second, first) };
    winner.prints("is listening on").await;
    restore.bind(mark).execute(database).await.unwrap();
    loser.output().await.exited(1).said_only(&["workspace.data_dir", "every replica needs the same store"]);
}

pub async fn a_start_names_what_is_wrong_with_the_store(site: &mut Site) {
    site.gateway.reset();
    let refuses = async |command: &mut Command, parts: &[&str]| {
        let output = Process::spawn(command).output().await.exited(1).said_only(parts);
        assert!(!output.stderr.contains(SECRET_KEY) && output.stdout.is_empty(), "{output:?}");
    };
    let (bare_endpoint, key_line) = (site.bucket.endpoint.replace("http://", ""), format!("{ACCESS_KEY}\n"));
    let cases = [
        ("BELAY_WORKSPACE__S3__BUCKET", "other", ["the bucket \"other\"", "NoSuchBucket"]),
        ("BELAY_WORKSPACE__S3__PREFIX", "team", ["the prefix \"team\"", NOT_THE_ONE]),
        ("AWS_SECRET_ACCESS_KEY", "wrong", ["the credentials", "SignatureDoesNotMatch"]),
        ("AWS_ACCESS_KEY_ID", "WRONG", ["the credentials", "InvalidAccessKeyId"]),
        ("AWS_ACCESS_KEY_ID", key_line.as_str(), ["AWS_ACCESS_KEY_ID", "line break"]),
        ("BELAY_WORKSPACE__S3__BUCKET", "s3://belay", ["workspace.s3", "bucket must be a bare name"]),
        ("BELAY_WORKSPACE__S3__REGION", "US East", ["workspace.s3", "region must be"]),
        ("BELAY_WORKSPACE__S3__ENDPOINT", bare_endpoint.as_str(), ["workspace.s3", "endpoint must be an http://"]),
    ];
    join_all(cases.map(async |(variable, value, parts)| refuses(site.replica().env(variable, value), &parts).await))
        .await;
    refuses(&mut local_replica(site, "three"), &["three/objects", NOT_THE_ONE]).await;

    // How Amazon answers for a wrong region, an expired token, and a key that lacks one right.
    for (verb, status) in [(Verb::Get, 301), (Verb::Get, 400), (Verb::List, 403), (Verb::Put, 403)] {
        site.gateway.plan(verb, &[Mishap::Status(status)]);
        refuses(&mut site.replica(), &["the bucket \"belay\"", "its region and the credentials"]).await;
    }
    assert_eq!(site.bucket.names("team/").await, ["belay"], "nothing is written to a wrong store");
    Process::spawn(&mut site.replica()).prints("is listening on").await;
    assert_eq!(site.bucket.names(&format!("{PREFIX}/marks/")).await.len(), 1);
    site.gateway.plan(Verb::Delete, &[Mishap::Status(403); 2]);
    refuses(&mut site.replica(), &["the credentials", "cannot delete"]).await;
}
