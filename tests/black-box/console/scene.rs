//! A company on a bad day, filled through the API: something is stuck in each way that the console shows.
//!
//! Recovery's clock is set back while it is filled, and then runs true. Nothing falls due for ten minutes after that.

use std::ops::{Deref, DerefMut};

use belay_api::authority::Role;
use belay_api::recovery::finish_run_request::Report;
use belay_api::recovery::*;
use belay_client::request_id;

use crate::effects::ledger::Entry;
use crate::support::deciding::{Desk, gate, seconds};
use crate::support::deployment::{Deployment, steer};
use crate::support::input::{connection, connector, post, put_connection};
use crate::support::platform::{archive, is_offered, result, save};
use crate::support::provider::{External, Fault, Provider};

/// Its automatic continuations are spent, so it waits for a Retry. It blocks [`BLOCKED`], which blocks another.
pub const EXHAUSTED: &str = "api-412";
pub const BLOCKED: &str = "api-420";
/// The same cause, and it blocks nothing.
pub const ALSO_EXHAUSTED: &str = "api-415";
pub const MISCONFIGURED: &str = "infra-7";
pub const UNKNOWN_OUTCOME: &str = "pay-31";
/// Its effect [`EFFECT`] may have happened, and saved input waits on that.
pub const UNKNOWN_EFFECT: &str = "support-560";
pub const EFFECT: &str = "refund-notice";
/// Its save is exhausted until a re-arm, and keeps the workspace "billing" from [`WAITERS`].
pub const HOLDER: &str = "billing-88";
pub const HOLDER_TITLE: &str = "Move invoices to the new ledger";
pub const WAITERS: [&str; 2] = ["billing-89", "billing-91"];
/// Saved into the workspace "website".
pub const SAVED: &str = "web-118";
/// Its changes to "website" are attached: `index.html` and `pricing.css`, but not `.env`, which holds [`SECRET`].
pub const ATTACHED: &str = "web-204";
pub const SECRET: &str = "hunter2-of-the-scene";
/// Belay continues it in a quarter of an hour.
pub const RETRYING: &str = "search-73";
pub const RUNNING: &str = "search-75";
/// It waits on the pause of the project "mobile".
pub const PAUSED: &str = "mobile-12";
/// Only the owner may read it. It is misconfigured.
pub const PRIVATE: &str = "hr-9";
pub const PRIVATE_TITLE: &str = "Draft the reorganisation";
/// Its title, evidence, message and attached file all have [`MARKUP`].
pub const HOSTILE: &str = "../x?a=1&id=\"><b>#";
pub const MARKUP: &str = "<img src=x onerror=alert(1)>\x1b[2J\u{202e}txt.exe";

const SETTINGS: &str = "[recovery]
lost_after = '10000h'
continuation_delay = '0s'
save_attempts = 1
probe_delay = '20m'
longest_probe_delay = '1h'
";

/// The longest id. Its task has the longest title.
pub fn longest() -> String {
    "W".repeat(255)
}

/// Dereferences to its desk, which has the deployment, the platform and the owner.
pub struct Scene {
    desk: Desk,
    pub provider: Provider,
}

impl Deref for Scene {
    type Target = Desk;

    fn deref(&self) -> &Desk {
        &self.desk
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut Desk {
        &mut self.desk
    }
}

fn titled(title: &str) -> TaskFacts {
    TaskFacts { title: title.into(), agent_id: "coder".into(), ..Default::default() }
}

fn failing(ending: Ending, text: &str) -> Report {
    Report::Failure(RunFailure { ending: ending.into(), text: text.into(), ..Default::default() })
}

impl Scene {
    pub async fn start() -> Self {
        let scene = Self::empty().await;
        scene.fill().await;
        scene
    }

    /// With a viewer, whose name is "vera", and no task.
    pub async fn empty() -> Self {
        let (deployment, provider) = Deployment::with_provider(SETTINGS).await;
        deployment.member("vera", Role::Viewer).await;
        Self { desk: Desk::at(deployment), provider }
    }

    /// A new token of "owner" or "vera", to sign in with.
    pub async fn token(&self, name: &str) -> String {
        self.deployment.admin("owner").create_token(name, &[]).await.unwrap().0
    }

    pub async fn workspace_of(&self, task: &str) -> String {
        self.platform.get(task).await.facts.unwrap().workspace_id
    }

    async fn minutes_ago(&self, minutes: u32) {
        self.settle().await;
        steer(&self.deployment.database, &format!("-{minutes} minutes")).await;
        self.settle().await;
    }

    /// The day before [`Self::fill`], in which Belay mended all that went wrong.
    pub async fn recover_all_day(&self) {
        for (hour, tasks) in [(21, 1), (17, 2), (16, 3), (12, 1), (8, 2)] {
            self.minutes_ago(hour * 60 + 50).await;
            for task in (0..tasks).map(|number| format!("nightly-{hour}{number}")) {
                let reset = failing(Ending::Transient, "connection reset by the model's API");
                self.first_run(&task, titled("Update the dependencies"), reset).await;
                self.run(&task, result(NextStep::Done)).await;
            }
            if hour % 4 == 0 {
                let run = self.working(&format!("report-{hour}"), "Write the report", "reports", "date > report").await;
                self.exhaust(&run, Fault::Unreadable).await;
                run.mend();
                self.minutes_ago(hour * 60 + 19 - hour).await;
                self.platform.until(run.task(), |task| save(task).state() == SaveState::Complete).await;
            }
        }
    }

    pub async fn fill(&self) {
        self.minutes_ago(200).await;
        self.fail_for_good().await;
        self.minutes_ago(95).await;
        self.leave_unknown().await;
        self.write_hostile_text().await;
        self.minutes_ago(14).await;
        self.fail_to_save().await;
        self.minutes_ago(4).await;
        self.close_gates().await;
        self.minutes_ago(0).await;

        let policy = RetryPolicy { continuations: None, delay: seconds(15 * 60) };
        let patient = TaskFacts { retry_policy: Some(policy), ..titled("Rebuild the search index") };
        self.first_run(RETRYING, patient, failing(Ending::Transient, "the index server closed the connection")).await;
        self.platform.put(RUNNING, titled("Tune the ranking of results")).await;
        self.platform.start(RUNNING).await;
        self.settle().await;
    }

    async fn fail_for_good(&self) {
        let exhausted = [
            (EXHAUSTED, "Add rate limits to the public API", "cargo test failed: 3 of 214 tests\n  limits::burst"),
            (ALSO_EXHAUSTED, "Page the list of orders", "the agent exited with status 137"),
        ];
        for (task, title, text) in exhausted {
            self.platform.put(task, TaskFacts { project: "api".into(), ..titled(title) }).await;
            for _ in 0..3 {
                self.run(task, failing(Ending::Transient, text)).await;
            }
        }
        for (task, title, blocker) in [(BLOCKED, "Document the limits", EXHAUSTED), ("api-421", "Release 2.4", BLOCKED)]
        {
            self.platform.put(task, TaskFacts { blocker_ids: vec![blocker.into()], ..titled(title) }).await;
            self.platform.queue(task).await;
        }

        let no_key = || failing(Ending::Configuration, "DEPLOY_KEY is not set");
        self.first_run(MISCONFIGURED, titled("Rotate the staging certificates"), no_key()).await;
        let private = TaskFacts { private: true, responsible_person: "owner".into(), ..titled(PRIVATE_TITLE) };
        self.first_run(PRIVATE, private, no_key()).await;
    }

    async fn leave_unknown(&self) {
        let timed_out = failing(Ending::UnknownOutcome, "the bank's API timed out after the batch was sent");
        self.first_run(UNKNOWN_OUTCOME, titled("Pay the March suppliers"), timed_out).await;

        let connector = connector(&self.deployment).await;
        put_connection(&connector, connection("chat")).await.unwrap();
        self.platform.put(UNKNOWN_EFFECT, titled("Answer the customer about their refund")).await;
        let effects = [
            ("greeting", "Say that we are looking into it", SendOutcome::Delivered),
            (EFFECT, "Tell the customer that the refund is on its way", SendOutcome::Unknown),
        ];
        for (key, summary, outcome) in effects {
            let entry = Entry::post(UNKNOWN_EFFECT, "chat", key).with(|effect| effect.summary = summary.into());
            entry.queue(&self.platform).await.unwrap();
            entry.take(&connector).await.unwrap();
            entry.complete(&connector, 1, outcome).await.unwrap();
        }
        post(&self.owner, UNKNOWN_EFFECT, "Offer a voucher too.\nThey have waited for a week.").await;
    }

    async fn write_hostile_text(&self) {
        self.first_run(HOSTILE, titled(MARKUP), failing(Ending::UnknownOutcome, MARKUP)).await;
        post(&self.owner, HOSTILE, MARKUP).await;
        let tar = archive(&[(MARKUP, "<script>alert(1)</script>\n"), ("page.html", &"x".repeat(2000))]);
        let upload = AddAttachmentRequest { request_id: request_id(), task_id: HOSTILE.into(), tar };
        self.owner.recovery().add_attachment(tokio_stream::iter([upload])).await.unwrap();

        let facts = TaskFacts { agent_id: longest(), project: longest(), ..titled(&"W".repeat(12_000)) };
        self.first_run(&longest(), facts, failing(Ending::UnknownOutcome, &"W".repeat(12_000))).await;
    }

    /// A new task in a stored workspace, whose live run has run a script.
    async fn working(&self, task: &str, title: &str, workspace: &str, script: &str) -> External {
        self.platform
            .put(task, TaskFacts { workspace_id: self.platform.stored(workspace).await, ..titled(title) })
            .await;
        let run = self.provider.start(&self.platform, task).await;
        run.sh(script).await;
        run
    }

    /// Ends a run whose save then fails until its second re-arm, half an hour later.
    async fn exhaust(&self, run: &External, fault: Fault) -> Task {
        run.fail(fault);
        run.finish(result(NextStep::Done)).await;
        let is_exhausted = |task: &Task| save(task).state() == SaveState::Exhausted && save(task).rearms_used == 1;
        self.platform.until(run.task(), is_exhausted).await
    }

    async fn fail_to_save(&self) {
        let page = r"printf '<h1>Acme</h1>\n<p>Plans from $9</p>\n<p>Write to us</p>\n' > index.html; touch old.css";
        let run = self.working(SAVED, "Put up the landing page", "website", page).await;
        run.finish(result(NextStep::Done)).await;
        self.platform.until(SAVED, |task| save(task).state() == SaveState::Complete).await;

        let edit =
            format!("sed -i s/9/12/ index.html; rm old.css; echo 'p {{}}' > pricing.css; echo K={SECRET} > .env");
        let run = self.working(ATTACHED, "Update the prices", "website", &edit).await;
        let actions = self.exhaust(&run, Fault::NoProof).await.actions;
        let action = actions.into_iter().find(|action| action.kind() == ActionKind::Save).unwrap();
        let target = Some(RepairTarget { task_id: action.task_id, action_id: action.id, run_id: action.run_id });
        let abandon = AbandonHoldRequest { request_id: request_id(), target, reason: "Its node is gone.".into() };
        self.owner.repairs().abandon_hold(abandon).await.unwrap();
        self.platform.until(ATTACHED, is_offered).await;

        let run = self.working(HOLDER, HOLDER_TITLE, "billing", "echo moved > ledger").await;
        let workspace_id = self.exhaust(&run, Fault::Unreadable).await.facts.unwrap().workspace_id;
        for (task, title) in WAITERS.into_iter().zip(["Add VAT numbers to invoices", "Export the ledger as CSV"]) {
            self.platform.put(task, TaskFacts { workspace_id: workspace_id.clone(), ..titled(title) }).await;
            self.platform.queue(task).await;
        }
    }

    async fn close_gates(&self) {
        let pause = Gate { reason: "Until the store has reviewed 3.1".into(), ..gate(GateScope::Project, "mobile") };
        self.set_gate(&self.owner, pause, None).await.unwrap();
        self.platform.put(PAUSED, TaskFacts { project: "mobile".into(), ..titled("Fix the sign-in screen") }).await;
        self.platform.queue(PAUSED).await;
        let spent = Gate { kind: GateKind::Budget.into(), reason: MARKUP.into(), ..gate(GateScope::Agent, "writer") };
        self.set_gate(&self.owner, spent, Some(6 * 3600)).await.unwrap();

        // Five failures in a row are an outage.
        for task in (1..=5).map(|number| format!("translate-{number}")) {
            let facts =
                TaskFacts { provider_account: "llm-main".into(), ..titled("Translate a chapter of the manual") };
            self.first_run(&task, facts, failing(Ending::Transient, "529 overloaded")).await;
        }
        for number in 1..5 {
            self.platform.queue(&format!("translate-{number}")).await;
        }
    }
}
