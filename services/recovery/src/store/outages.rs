//! The `outages` table: the provider accounts that are in trouble, or may be.
//!
//! An account's row is its lock. A decision about one of its tasks takes it, and so does the worker's step, so there is
//! one probe however many replicas there are. Whoever changes the row changes its gate in the same commit.

use belay_service::guard::Actor;
use belay_service::{CompanyId, Result, RunId, Time, database, wake};
use sqlx::PgConnection;

use super::{Access, Store, events, gates, malformed, topic};
use crate::rules::Moment;
use crate::rules::due::Lane;
use crate::rules::gate::{Gate, Phase};
use crate::rules::outage::step::{self, Candidate, Question, Released, Waiters};
use crate::rules::outage::{Account, Outage, Round, Stage};
use crate::rules::surroundings::Surroundings;

#[derive(sqlx::FromRow)]
struct Row {
    company_id: CompanyId,
    account: String,
    failed_task_ids: Vec<String>,
    failed_at: Vec<Time>,
    phase: Option<Phase>,
    began_at: Option<Time>,
    next_at: Option<Time>,
    failed_probes: Option<i32>,
    round_began_at: Option<Time>,
    round_reached: Option<Time>,
    untested_since: Option<Time>,
    probe_task_id: Option<String>,
    probe_run_id: Option<RunId>,
    batch_size: Option<i64>,
    batch_unheard: Option<i64>,
    released_to: Option<Time>,
}

impl Row {
    fn outage(&self, phase: Phase) -> Option<Outage> {
        let stage = match phase {
            Phase::Closed => Stage::Closed,
            Phase::Probing => Stage::Probing { task: self.probe_task_id.clone()?, run: self.probe_run_id },
            Phase::Resuming => Stage::Resuming {
                size: self.batch_size?.try_into().ok()?,
                unheard: self.batch_unheard?.try_into().ok()?,
                released_to: self.released_to,
            },
        };
        Some(Outage {
            began: self.began_at?,
            stage,
            next: self.next_at?,
            failed_probes: self.failed_probes?.cast_unsigned(),
            round: Round { began: self.round_began_at?, reached: self.round_reached },
            untested_since: self.untested_since,
        })
    }

    fn into_account(self) -> Result<Account> {
        let outage = self.phase.map(|phase| self.outage(phase).ok_or_else(|| malformed("outages"))).transpose()?;
        let streak = self.failed_task_ids.into_iter().zip(self.failed_at).collect();
        Ok(Account { key: self.account, streak, outage })
    }
}

/// A healthy account has no row, so nothing is locked for it.
pub(super) async fn read(
    connection: &mut PgConnection,
    company: CompanyId,
    key: &str,
    access: Access,
) -> Result<Option<Account>> {
    let select = match access {
        Access::Lock => "SELECT * FROM outages WHERE company_id = $1 AND account = $2 FOR UPDATE",
        Access::Read => "SELECT * FROM outages WHERE company_id = $1 AND account = $2",
    };
    let row: Option<Row> = sqlx::query_as(select).bind(company).bind(key).fetch_optional(connection).await?;
    row.map(Row::into_account).transpose()
}

/// Locks even a healthy account. The row that it is given must be written or deleted before the commit.
pub(super) async fn seize(transaction: &mut PgConnection, company: CompanyId, key: &str) -> Result<Account> {
    let insert = sqlx::query_as::<_, Row>(
        "INSERT INTO outages (company_id, account) VALUES ($1, $2)
         ON CONFLICT (company_id, account) DO UPDATE SET account = $2 RETURNING *",
    );
    insert.bind(company).bind(key).fetch_one(transaction).await?.into_account()
}

pub(super) async fn delete(transaction: &mut PgConnection, company: CompanyId, key: &str) -> Result<()> {
    let delete = sqlx::query("DELETE FROM outages WHERE company_id = $1 AND account = $2");
    delete.bind(company).bind(key).execute(transaction).await?;
    Ok(())
}

/// Stores what a decision about a task has done to its account.
pub(super) async fn write(
    transaction: &mut PgConnection,
    company: CompanyId,
    before: &Surroundings,
    after: &Surroundings,
    moment: &Moment,
) -> Result<()> {
    let (before, Some(account)) = (before.account.as_ref(), &after.account) else { return Ok(()) };
    write_change(transaction, company, before, account, moment).await?;
    let was_due = before.and_then(|before| before.due(&moment.settings));
    if account.due(&moment.settings).is_some_and(|due| was_due.is_none_or(|was| due < was)) {
        wake::send(transaction, &[topic::WORKER.into()]).await?;
    }
    Ok(())
}

async fn write_change(
    transaction: &mut PgConnection,
    company: CompanyId,
    before: Option<&Account>,
    account: &Account,
    moment: &Moment,
) -> Result<()> {
    if account.is_healthy() {
        delete(transaction, company, &account.key).await?;
    } else if before != Some(account) {
        write_row(transaction, company, account, account.due(&moment.settings)).await?;
    }
    let gate = account.gate();
    if gate.outage != before.and_then(|before| before.gate().outage) {
        // Once it has an end, its waiters are released as any gate's are.
        let until = gate.outage.is_none().then_some(moment.now);
        gates::close(transaction, company, &Gate { until, ..gate }, false).await?;
    }
    Ok(())
}

async fn write_row(
    transaction: &mut PgConnection,
    company: CompanyId,
    account: &Account,
    due: Option<Time>,
) -> Result<()> {
    let (outage, shown) = (account.outage.as_ref(), account.gate().outage);
    let (tasks, times): (Vec<_>, Vec<_>) = account.streak.iter().cloned().unzip();
    let (probe, batch) = match outage.map(|outage| &outage.stage) {
        Some(Stage::Probing { task, run }) => (Some((task, *run)), None),
        Some(Stage::Resuming { size, unheard, released_to }) => (None, Some((*size, *unheard, *released_to))),
        Some(Stage::Closed) | None => (None, None),
    };
    sqlx::query(
        "INSERT INTO outages (company_id, account, failed_task_ids, failed_at, due_at, phase, began_at, next_at,
           failed_probes, round_began_at, round_reached, untested_since, probe_task_id, probe_run_id, batch_size,
           batch_unheard, released_to)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)
         ON CONFLICT (company_id, account) DO UPDATE SET failed_task_ids = $3, failed_at = $4, due_at = $5, phase = $6,
           began_at = $7, next_at = $8, failed_probes = $9, round_began_at = $10, round_reached = $11,
           untested_since = $12, probe_task_id = $13, probe_run_id = $14, batch_size = $15, batch_unheard = $16,
           released_to = $17",
    )
    .bind(company)
    .bind(&account.key)
    .bind(tasks)
    .bind(times)
    .bind(due)
    .bind(shown.map(|shown| shown.phase))
    .bind(outage.map(|outage| outage.began))
    .bind(outage.map(|outage| outage.next))
    .bind(outage.map(|outage| outage.failed_probes.cast_signed()))
    .bind(outage.map(|outage| outage.round.began))
    .bind(outage.and_then(|outage| outage.round.reached))
    .bind(outage.and_then(|outage| outage.untested_since))
    .bind(probe.map(|(task, _)| task))
    .bind(probe.and_then(|(_, run)| run))
    .bind(batch.map(|(size, ..)| i64::from(size)))
    .bind(batch.map(|(_, unheard, _)| i64::from(unheard)))
    .bind(batch.and_then(|(.., released_to)| released_to))
    .execute(transaction)
    .await?;
    Ok(())
}

/// The tasks that wait on one account's gate.
struct Queue<'a> {
    transaction: &'a mut PgConnection,
    company: CompanyId,
    account: String,
    gate: String,
    now: Time,
}

impl Queue<'_> {
    async fn answer(&mut self, question: Question) -> Result<Waiters> {
        let mut waiters = Waiters::default();
        match question {
            Question::Nothing => {}
            Question::Batch { behind, size } => waiters.batch_end = self.batch_end(behind, size).await?,
            Question::Probe(_) if self.has_another_gate().await? => waiters.are_held_up = true,
            Question::Probe(round) => {
                waiters.in_round = self.first(round, true).await?;
                for must_be_safe in [true, false] {
                    if waiters.in_round.is_none() && waiters.first.is_none() {
                        waiters.first = self.first(Round { began: self.now, reached: None }, must_be_safe).await?;
                    }
                }
                let is_ready = waiters.in_round.is_some() || waiters.first.is_some();
                waiters.ready_at = if is_ready { Some(self.now) } else { self.ready_at().await? };
                waiters.are_held_up = waiters.ready_at.is_none() && self.awaits_a_save().await?;
            }
        }
        Ok(waiters)
    }

    async fn has_another_gate(&mut self) -> Result<bool> {
        let select = sqlx::query_scalar(
            "SELECT EXISTS (
               SELECT FROM gates WHERE company_id = $1 AND (scope, key) IN (('company', ''), ('provider_account', $2))
                 AND outage_phase IS NULL AND (until IS NULL OR until > $3))",
        );
        Ok(select.bind(self.company).bind(&self.account).bind(self.now).fetch_one(&mut *self.transaction).await?)
    }

    async fn awaits_a_save(&mut self) -> Result<bool> {
        let select = sqlx::query_scalar(
            "SELECT EXISTS (
               SELECT FROM continuations c JOIN tasks t ON (t.company_id, t.id) = ($1, c.task_id)
               WHERE c.company_id = $1 AND c.state = 'waiting' AND c.wait_reason = 'save' AND t.provider_account = $2)",
        );
        Ok(select.bind(self.company).bind(&self.account).fetch_one(&mut *self.transaction).await?)
    }

    async fn first(&mut self, round: Round, must_be_safe: bool) -> Result<Option<Candidate>> {
        let select = sqlx::query_as(
            "SELECT c.task_id, c.queued_at FROM continuations c JOIN tasks t ON (t.company_id, t.id) = ($1, c.task_id)
             WHERE c.company_id = $1 AND c.wait_reason = 'gate' AND c.wait_key = $2 AND c.not_before <= $3
               AND c.queued_at > coalesce($4, '-infinity'::timestamptz) AND c.queued_at <= $5
               AND NOT (t.unsafe_to_repeat AND $6)
             ORDER BY c.queued_at, c.id LIMIT 1",
        );
        let select = select.bind(self.company).bind(&self.gate).bind(self.now).bind(round.reached).bind(round.began);
        let first: Option<(String, Time)> = select.bind(must_be_safe).fetch_optional(&mut *self.transaction).await?;
        Ok(first.map(|(task, place)| Candidate { task, place }))
    }

    async fn ready_at(&mut self) -> Result<Option<Time>> {
        let select = sqlx::query_scalar(
            "SELECT min(greatest(not_before, queued_at)) FROM continuations
             WHERE company_id = $1 AND wait_reason = 'gate' AND wait_key = $2",
        );
        Ok(select.bind(self.company).bind(&self.gate).fetch_one(&mut *self.transaction).await?)
    }

    async fn batch_end(&mut self, behind: Option<Time>, size: u32) -> Result<Option<Time>> {
        let select = sqlx::query_scalar(
            "SELECT queued_at FROM continuations
             WHERE company_id = $1 AND wait_reason = 'gate' AND wait_key = $2
               AND queued_at > coalesce($3, '-infinity'::timestamptz) AND queued_at <= $4
             ORDER BY queued_at, id OFFSET $5 LIMIT 2",
        );
        let select = select.bind(self.company).bind(&self.gate).bind(behind).bind(self.now).bind(i64::from(size) - 1);
        let last_and_next: Vec<Time> = select.fetch_all(&mut *self.transaction).await?;
        Ok(last_and_next.first().copied().filter(|_| last_and_next.len() > 1))
    }

    async fn release(&mut self, released: &Released) -> Result<()> {
        let release = sqlx::query(
            "INSERT INTO agenda (company_id, task_id, lane, due_at)
             SELECT $1, unnest($5::text[]), $3, $4
             UNION ALL
             SELECT $1, task_id, $3, queued_at FROM continuations
             WHERE company_id = $1 AND wait_reason = 'gate' AND wait_key = $2 AND queued_at <= $6
             ON CONFLICT DO NOTHING",
        );
        let release = release.bind(self.company).bind(&self.gate).bind(Lane::Release).bind(self.now);
        release.bind(&released.tasks).bind(released.up_to).execute(&mut *self.transaction).await?;
        Ok(())
    }
}

impl Store {
    /// Takes one step for an account that is due, and says whether there was one. If all of those are locked it waits
    /// a moment for the first, since a thousand failing runs may never leave that unlocked.
    pub async fn step_outage(&self, now: Time) -> Result<bool> {
        let mut transaction = self.pool.begin().await?;
        let free = "SELECT * FROM outages WHERE due_at <= $1 ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED";
        let mut row: Option<Row> = sqlx::query_as(free).bind(now).fetch_optional(&mut *transaction).await?;
        if row.is_none() {
            sqlx::query("SET LOCAL lock_timeout = '1s'").execute(&mut *transaction).await?;
            let any = sqlx::query_as(free.trim_end_matches(" SKIP LOCKED"));
            row = any.bind(now).fetch_optional(&mut *transaction).await?;
        }
        let Some(row) = row else {
            transaction.commit().await?;
            return Ok(false);
        };
        let (company, now) = (row.company_id, database::now(&mut *transaction).await?);
        let (mut account, mut moment) = (row.into_account()?, Moment::new(now, self.settings.clone(), 0));
        let before = account.clone();

        let (key, gate) = (account.key.clone(), account.gate().id());
        let mut queue = Queue { transaction: &mut transaction, company, account: key, gate, now };
        let waiters = queue.answer(step::question(&account)).await?;
        queue.release(&step::step(&mut account, &mut moment, waiters)).await?;
        if account == before {
            // Its deadline was stored under other settings.
            write_row(&mut transaction, company, &account, account.due(&self.settings)).await?;
        }
        write_change(&mut transaction, company, Some(&before), &account, &moment).await?;
        for event in moment.events {
            events::announce(&mut transaction, &Actor::system(company), event.kind, event.note, now).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }
}
