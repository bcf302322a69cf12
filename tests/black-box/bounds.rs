//! Each limit of `doc/limits.md`, at its value and one past it, against services whose memory and time are capped.
//!
//! At its value a call works. Past it, the refusal is cheap, names the limit and changes no row.

mod archives;
mod caps;
mod counts;
mod cuts;
mod events;
mod fields;
mod room;
mod trees;

use belay_api::{Reason, Refusal};
use serde_json::json;
use sqlx::AssertSqlSafe;
use tonic::Status;

use crate::support::api::Api;
use crate::support::deciding::scenarios;
use crate::support::input::{PATIENT, connection, connector, put_connection};
use crate::support::sandbox::Sandbox;
use crate::support::shelf::Shelf;

const ENTRIES: usize = 300;
const BYTES: usize = 12 << 20;
const STREAMS: usize = 10;
const LAG: usize = 100;

#[tokio::test]
async fn every_limit_on_calls_holds_at_its_value_and_is_named_past_it() {
    let mut rig = Rig::start().await;
    scenarios!(&mut rig;
        counts::blockers_and_pages,
        fields::each_field,
        fields::a_token_and_a_whole_message,
        fields::an_ending_is_cut_to_fit,
        counts::the_depth_of_tasks,
        counts::waiting_messages,
        counts::open_effects,
        counts::writes_to_other_tasks,
        counts::tokens_and_signing_keys,
        counts::streams_and_calls,
    );
    caps::assert_peaks(&rig.shelf.deployment);
}

#[tokio::test]
async fn every_limit_on_files_holds_at_its_value_and_is_named_past_it() {
    let mut rig = Rig::start().await;
    scenarios!(&mut rig;
        archives::each_part,
        trees::uploaded_or_filled,
        trees::ignore_files,
        trees::checkpointed_or_saved,
    );
    caps::assert_peaks(&rig.shelf.deployment);
}

#[tokio::test]
async fn every_limit_on_replies_holds_at_its_value_and_cuts_past_it() {
    let mut rig = Rig::with_entries(2_000_000).await;
    scenarios!(&mut rig;
        events::the_age_of_a_cursor,
        events::the_lag_of_a_reader,
        cuts::a_summary_and_a_result,
        cuts::offers_that_are_out,
        cuts::effects_told_to_a_run,
        cuts::a_diff,
        cuts::omissions_and_exclusions,
    );
    caps::assert_peaks(&rig.shelf.deployment);
}

#[tokio::test]
async fn every_limit_on_room_holds_at_its_value_and_is_named_past_it() {
    let mut rig = Rig::start().await;
    Box::pin(room::the_free_space_floor(&mut rig)).await;
    caps::assert_peaks(&rig.shelf.deployment);
}

struct Rig {
    shelf: Shelf,
    /// Counts the rows of each table, and adds up the transactions that wrote them.
    census: String,
    /// The end of a sandbox would end its run, and so change rows.
    alive: Vec<Sandbox>,
}

impl Rig {
    async fn start() -> Self {
        Self::with_entries(ENTRIES).await
    }

    /// With the task "t" and the connection "chat".
    async fn with_entries(entries: usize) -> Self {
        let files = format!("[workspace]\nmax_entries = {entries}\nmax_bytes = {BYTES}\nfree_space_floor = 0\n");
        let shelf = Shelf::with(&format!("{PATIENT}watcher_lag = {LAG}\n{files}[limits]\nstreams = {STREAMS}\n")).await;
        shelf.deployment.services.iter().for_each(|service| caps::impose(&service.process));
        put_connection(&connector(&shelf.deployment).await, connection("chat")).await.unwrap();

        // A refusal may be logged as a decision, an upload is announced to collection before it is read, and the feed
        // is followed at its own pace.
        let census = sqlx::query_scalar(
            "SELECT string_agg(
               format('SELECT %L || count(*) || ''/'' || coalesce(sum(xmin::text::bigint), 0) FROM %s', name || ' ', name),
               ' UNION ALL ')
             FROM pg_tables, format('%I.%I', schemaname, tablename) name
             WHERE schemaname LIKE 'belay%' AND tablename NOT IN ('decisions', 'repositories', 'feed_cursor')",
        );
        let rig = Self { census: census.fetch_one(&shelf.deployment.database).await.unwrap(), shelf, alive: vec![] };
        rig.task("t").await;
        rig
    }

    fn api(&self, principal: &str) -> Api {
        Api::of(&self.shelf.deployment).with(&self.shelf.deployment.token_text("acme", principal))
    }

    async fn task(&self, id: &str) {
        self.api("platform").call("PutTask", json!({"task_id": id, "facts": {"agent_id": "agent"}})).await;
    }

    /// Adds rows that would take too long to make by calls.
    async fn sql(&self, statements: String) {
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&self.shelf.deployment.database).await.unwrap();
    }

    async fn rows(&self) -> Vec<String> {
        self.shelf.deployment.quiet().await;
        let census = sqlx::query_scalar(AssertSqlSafe(self.census.clone()));
        census.fetch_all(&self.shelf.deployment.database).await.unwrap()
    }

    /// Makes a call that is past a limit. Its refusal must say `words`.
    async fn refuses<T>(&self, reason: Reason, words: &str, call: impl Future<Output = Result<T, Status>>) {
        let before = self.rows().await;
        let reply = caps::cheaply(&self.shelf.deployment, words, Box::pin(call)).await;
        let refusal = Refusal::from(reply.err().unwrap_or_else(|| panic!("a call past {words:?} was not refused")));
        assert!(refusal.reason == reason && refusal.message.contains(words), "wanted {words:?}, and got {refusal:?}");
        let changed: Vec<_> = self.rows().await.into_iter().filter(|table| !before.contains(table)).collect();
        assert!(changed.is_empty(), "the refusal {words:?} changed {changed:?}");
    }
}
