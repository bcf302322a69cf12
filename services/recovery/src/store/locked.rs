//! One task under its lock: the state as loaded, the state as decided, and the commit of what differs.

use std::collections::BTreeSet;
use std::sync::Arc;

use belay_api::Refusal;
use belay_service::guard::Actor;
use belay_service::{Result, database, wake};
use sqlx::{PgConnection, PgTransaction};

use super::{Load, actions, agenda, companies, continuations, lines, load_parts, run_tokens, runs, tasks, topic, tree};
use crate::Settings;
use crate::rules::{Moment, TaskState, admission, due};

pub struct Locked {
    transaction: PgTransaction<'static>,
    actor: Actor,
    before: TaskState,
    state: TaskState,
    moment: Moment,
}

impl Locked {
    pub(super) async fn load(
        mut transaction: PgTransaction<'static>,
        actor: Actor,
        load: Load<'_>,
        settings: Arc<Settings>,
    ) -> Result<Self> {
        let company = actor.company;
        if load.create {
            tasks::create_blank(&mut transaction, company, load.task).await?;
        }
        let task = tasks::lock(&mut transaction, company, load.task).await?;
        let mut state = TaskState::new(task.ok_or_else(|| Refusal::not_found("task", load.task))?);
        load_parts(&mut transaction, company, std::slice::from_mut(&mut state), load.run).await?;

        // A set is sorted, so two tasks that share lines lock them in the same order.
        let workspaces: BTreeSet<_> = state.workspaces().chain(load.workspace).collect();
        for workspace in &workspaces {
            database::lock(&mut transaction, &format!("line {company} {workspace}")).await?;
        }
        state.lines = lines::read(&mut transaction, company, load.task, workspaces).await?;

        let now;
        (now, state.give_up_after) = companies::now_and_settings(&mut transaction, company).await?;
        let moment = Moment::new(now, settings, fastrand::u64(..));
        Ok(Self { transaction, actor, before: state.clone(), state, moment })
    }

    pub fn state(&self) -> &TaskState {
        &self.state
    }

    pub fn transaction(&mut self) -> &mut PgConnection {
        &mut self.transaction
    }

    /// Runs a rule, and then admission over whatever it left waiting.
    pub fn decide<T>(&mut self, rule: impl FnOnce(&mut TaskState, &mut Moment) -> T) -> T {
        let outcome = rule(&mut self.state, &mut self.moment);
        admission::reconsider(&mut self.state, &mut self.moment);
        outcome
    }

    pub async fn commit(mut self) -> Result<()> {
        if let Some(run) = self.actor.run {
            run_tokens::spend(&mut self.transaction, self.actor.company, run, &self.state.task.id).await?;
        }
        self.write_state().await?;
        self.write_events().await?;
        let topics = self.write_agenda().await?;
        wake::send(&mut self.transaction, &topics).await?;
        Ok(self.transaction.commit().await?)
    }

    /// Rows go in the order of the vectors, oldest first, so one leaves a unique index before the next enters it.
    async fn write_state(&mut self) -> Result<()> {
        let (before, state, company) = (&self.before, &self.state, self.actor.company);
        let task = &state.task;
        if let Some(parent) = task.facts.parent.as_ref().filter(|_| task.facts.parent != before.task.facts.parent) {
            tree::check_move(&mut self.transaction, company, &task.id, parent).await?;
        }
        if *task != before.task {
            tasks::write(&mut self.transaction, company, task).await?;
        }
        // A continuation's row repeats its task's pool and workspace, for the indexes.
        let moved = (&task.facts.pool, task.facts.workspace) != (&before.task.facts.pool, before.task.facts.workspace);
        for continuation in state.continuations.iter().filter(|it| moved || !before.continuations.contains(it)) {
            continuations::write(&mut self.transaction, company, task, continuation).await?;
        }
        for run in state.runs.iter().filter(|run| !before.runs.contains(run)) {
            runs::write(&mut self.transaction, company, &task.id, before.run(run.id), run).await?;
        }
        for action in state.actions.iter().filter(|action| !before.actions.contains(action)) {
            actions::write(&mut self.transaction, company, &task.id, action).await?;
        }
        Ok(())
    }

    async fn write_events(&mut self) -> Result<()> {
        let events = &self.moment.events;
        if events.is_empty() {
            return Ok(());
        }
        sqlx::query(
            "INSERT INTO events (company_id, task_id, actor, at, kind, run_id, note)
             SELECT $1, $2, $3, $4, * FROM unnest($5::text[], $6::uuid[], $7::text[])",
        )
        .bind(self.actor.company)
        .bind(&self.state.task.id)
        .bind(&self.actor.id)
        .bind(self.moment.now)
        .bind(events.iter().map(|event| event.kind).collect::<Vec<_>>())
        .bind(events.iter().map(|event| event.run.map(|run| run.0)).collect::<Vec<_>>())
        .bind(events.iter().map(|event| event.note.as_str()).collect::<Vec<_>>())
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    /// Stores the task's deadlines and wakes those who waited for it. Returns the topics to notify.
    async fn write_agenda(&mut self) -> Result<Vec<String>> {
        let (before, state, company) = (&self.before, &self.state, self.actor.company);
        let deadlines = due::deadlines(state);
        agenda::write(&mut self.transaction, company, &state.task.id, &deadlines).await?;
        let woken =
            agenda::wake(&mut self.transaction, company, &admission::wakes(before, state), self.moment.now).await?;

        let sooner = due::deadlines(before)
            .iter()
            .zip(deadlines)
            .any(|((_, was), (_, is))| is.is_some_and(|is| was.is_none_or(|was| is < was)));
        let offer = |state: &TaskState| {
            state
                .open_continuation()
                .filter(|open| open.is_offered())
                .map(|open| (open.id, state.task.facts.pool.clone()))
        };
        let mut topics = Vec::new();
        if sooner || woken {
            topics.push(topic::WORKER.to_owned());
        }
        // An offer that goes away makes room on the stream that had it.
        if offer(before) != offer(state) {
            topics.extend([before, state].into_iter().filter_map(offer).map(|(_, pool)| topic::pool(company, &pool)));
        }
        if state != before {
            topics.push(topic::task(company, &state.task.id));
        }
        if before.task.version > 0 && state.task.facts.narrows(&before.task.facts) {
            topics.push(topic::readers(company));
        }
        Ok(topics)
    }
}
