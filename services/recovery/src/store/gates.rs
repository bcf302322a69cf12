//! The `gates` table.
//!
//! Clearing a gate only ends it. The worker then releases its waiters in batches, as it does when one expires. Whoever
//! finds a gate closed shares its row's lock until their wait is recorded, and a batch needs that lock whole, so no
//! waiter is missed.

use std::time::Duration;

use belay_service::guard::Actor;
use belay_service::input::{self, Page};
use belay_service::receipt::Receipt;
use belay_service::setting::LONGEST;
use belay_service::{CompanyId, Result, Time, database};
use prost::Message;
use sqlx::postgres::PgRow;
use sqlx::{FromRow, PgConnection, Row as _};
use uuid::Uuid;

use super::{Access, Store, events, outages, tree};
use crate::rules::EventKind;
use crate::rules::due::Lane;
use crate::rules::gate::{Gate, GateKind, Phase, Progress, Scope};
use crate::rules::task::Task;

const BATCH: i64 = 500;

impl FromRow<'_, PgRow> for Gate {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        let progress = |phase| -> sqlx::Result<Progress> {
            Ok(Progress {
                began: row.try_get("outage_began_at")?,
                phase,
                next: row.try_get("outage_next_at")?,
                failed_probes: row.try_get::<i32, _>("outage_failed_probes")?.cast_unsigned(),
            })
        };
        Ok(Self {
            scope: row.try_get("scope")?,
            key: row.try_get("key")?,
            kind: row.try_get("kind")?,
            reason: row.try_get("reason")?,
            until: row.try_get("until")?,
            person: row.try_get("person")?,
            outage: row.try_get::<Option<Phase>, _>("outage_phase")?.map(progress).transpose()?,
        })
    }
}

macro_rules! covering {
    ($lock:literal) => {
        concat!(
            "WITH RECURSIVE up AS (
               SELECT $3::text AS id, 1 AS depth
               UNION ALL
               SELECT t.parent_id, depth + 1 FROM up JOIN tasks t ON t.company_id = $1 AND t.id = up.id WHERE depth < $7
             ), own (scope, key) AS (
               VALUES ('company', ''), ('subtree', $2::text), ('project', $4), ('agent', $5), ('provider_account', $6)
               UNION ALL SELECT 'subtree', id FROM up
             )
             SELECT g.* FROM own JOIN gates g ON g.company_id = $1 AND (g.scope, g.key) = (own.scope, own.key)
             WHERE g.until IS NULL OR g.until > (SELECT clock())
             ORDER BY g.outage_phase IS NOT NULL, g.until DESC, g.position",
            $lock
        )
    };
}

/// The closed gates that cover a task, the one that lasts longest first, and an outage of Belay's last.
pub(super) async fn covering(
    connection: &mut PgConnection,
    company: CompanyId,
    task: &Task,
    access: Access,
) -> Result<Vec<Gate>> {
    let select = match access {
        Access::Lock => covering!(" FOR KEY SHARE OF g"),
        Access::Read => covering!(""),
    };
    let facts = &task.facts;
    let select = sqlx::query_as(select).bind(company).bind(&task.id).bind(&facts.parent).bind(&facts.project);
    Ok(select.bind(&facts.agent).bind(&facts.provider_account).bind(tree::DEEPEST).fetch_all(connection).await?)
}

/// `at_least` keeps a gate that is closed for longer as it is.
pub(super) async fn close(
    transaction: &mut PgConnection,
    company: CompanyId,
    gate: &Gate,
    at_least: bool,
) -> Result<()> {
    sqlx::query(
        "INSERT INTO gates AS g (company_id, scope, key, kind, position, reason, until, person, outage_phase,
           outage_began_at, outage_next_at, outage_failed_probes)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $10, $11, $12, $13)
         ON CONFLICT (company_id, scope, key, kind) DO UPDATE SET reason = $6, until = $7, person = $8, released_to = NULL,
           outage_phase = $10, outage_began_at = $11, outage_next_at = $12, outage_failed_probes = $13
         WHERE NOT $9 OR g.until < $7",
    )
    .bind(company)
    .bind(gate.scope)
    .bind(&gate.key)
    .bind(gate.kind)
    .bind(Uuid::now_v7())
    .bind(&gate.reason)
    .bind(gate.until)
    .bind(&gate.person)
    .bind(at_least)
    .bind(gate.outage.map(|outage| outage.phase))
    .bind(gate.outage.map(|outage| outage.began))
    .bind(gate.outage.map(|outage| outage.next))
    .bind(gate.outage.map(|outage| outage.failed_probes.cast_signed()))
    .execute(transaction)
    .await?;
    Ok(())
}

#[derive(sqlx::FromRow)]
struct Row {
    company_id: CompanyId,
    position: Uuid,
    released_to: Option<Time>,
    #[sqlx(flatten)]
    gate: Gate,
}

impl Store {
    pub async fn set_gate<R: Message + Default>(
        &self,
        (actor, receipt): (&Actor, &Receipt),
        (gate, duration): (&Gate, Option<Duration>),
        reply: impl Fn(&Gate) -> R,
    ) -> Result<R> {
        let mut transaction = self.pool.begin().await?;
        if let Some(first) = receipt.replay(&mut transaction).await? {
            return Ok(first);
        }
        let now = database::now(&mut *transaction).await?;
        let gate = Gate { until: duration.map(|duration| now + duration).or(gate.until), ..gate.clone() };
        if gate.until.is_some_and(|until| until <= now || until > now + LONGEST) {
            return Err(input::invalid("a gate's end", "be in the future, by 10 years at most").into());
        }
        if (gate.scope, gate.kind) == (Scope::ProviderAccount, GateKind::Outage) {
            // From now on the outage is its setter's.
            outages::seize(&mut transaction, actor.company, &gate.key).await?;
            outages::delete(&mut transaction, actor.company, &gate.key).await?;
        }
        close(&mut transaction, actor.company, &gate, false).await?;
        let reply = reply(&gate);
        receipt.record(&mut transaction, &reply).await?;
        events::announce(&mut transaction, actor, EventKind::GateSet, format!("{gate:?}"), now).await?;
        transaction.commit().await?;
        Ok(reply)
    }

    /// Only a person's call clears a fence.
    pub async fn clear_gates<R: Message + Default>(
        &self,
        (actor, receipt): (&Actor, &Receipt),
        (scope, key, kind): (Scope, &str, Option<GateKind>),
        by_person: bool,
        reply: impl Fn(&[Gate]) -> R,
    ) -> Result<R> {
        let mut transaction = self.pool.begin().await?;
        if let Some(first) = receipt.replay(&mut transaction).await? {
            return Ok(first);
        }
        if scope == Scope::ProviderAccount {
            // An account is locked before its gate.
            outages::read(&mut transaction, actor.company, key, Access::Lock).await?;
        }
        let now = database::now(&mut *transaction).await?;
        let clear = sqlx::query_as(
            "UPDATE gates g SET until = $5 FROM gates was
             WHERE (g.company_id, g.scope, g.key) = ($1, $2, $3) AND g.kind = coalesce($4, g.kind) AND (g.kind <> 'fence' OR $6)
               AND (g.until IS NULL OR g.until > $5) AND (was.company_id, was.scope, was.key, was.kind) = ($1, $2, $3, g.kind)
             RETURNING was.*",
        );
        let clear = clear.bind(actor.company).bind(scope).bind(key).bind(kind).bind(now).bind(by_person);
        let cleared: Vec<Gate> = clear.fetch_all(&mut *transaction).await?;
        if cleared.iter().any(|gate| gate.outage.is_some()) {
            outages::delete(&mut transaction, actor.company, key).await?;
        }
        let reply = reply(&cleared);
        receipt.record(&mut transaction, &reply).await?;
        if !cleared.is_empty() {
            events::announce(&mut transaction, actor, EventKind::GateCleared, format!("{cleared:?}"), now).await?;
        }
        transaction.commit().await?;
        Ok(reply)
    }

    pub async fn gates(&self, company: CompanyId, page: &Page<Uuid>) -> Result<(Vec<Gate>, String)> {
        let select = sqlx::query_as(
            "SELECT * FROM gates WHERE company_id = $1 AND position > $2 AND (until IS NULL OR until > (SELECT clock()))
             ORDER BY position LIMIT $3",
        );
        let mut rows: Vec<Row> =
            select.bind(company).bind(page.after.unwrap_or_default()).bind(page.limit()).fetch_all(&self.pool).await?;
        let next = page.finish_within(&mut rows, |row| row.position, |row| row.gate.reason.len());
        Ok((rows.into_iter().map(|row| row.gate).collect(), next))
    }

    /// Puts one batch of an open gate's waiters on the agenda, or removes a gate that has none left. Says whether it
    /// found a gate that nobody had locked.
    pub async fn release_waiters(&self, now: Time) -> Result<bool> {
        let mut transaction = self.pool.begin().await?;
        let select =
            sqlx::query_as("SELECT * FROM gates WHERE until <= $1 ORDER BY until LIMIT 1 FOR UPDATE SKIP LOCKED");
        let Some(Row { company_id, position, released_to, gate }) =
            select.bind(now).fetch_optional(&mut *transaction).await?
        else {
            transaction.commit().await?;
            return Ok(false);
        };
        let release = sqlx::query_scalar(
            "WITH batch AS (
               SELECT task_id, queued_at FROM continuations c
               WHERE company_id = $1 AND wait_reason = 'gate' AND wait_key = $2 AND queued_at >= coalesce($3, '-infinity'::timestamptz)
                 AND NOT EXISTS (SELECT FROM agenda a WHERE (a.company_id, a.task_id, a.lane) = ($1, c.task_id, $4))
               ORDER BY queued_at, id LIMIT $5
             ), released AS (
               INSERT INTO agenda (company_id, task_id, lane, due_at) SELECT $1, task_id, $4, least(queued_at, $6) FROM batch
               ON CONFLICT DO NOTHING
             )
             SELECT max(queued_at) FROM batch",
        );
        let release =
            release.bind(company_id).bind(gate.id()).bind(released_to).bind(Lane::Release).bind(BATCH).bind(now);
        let reached: Option<Time> = release.fetch_one(&mut *transaction).await?;
        // The last pass begins at the front again, and finds nobody.
        let is_over = reached.is_none() && released_to.is_none();
        let finish = match is_over {
            true => {
                sqlx::query("DELETE FROM gates WHERE company_id = $1 AND position = $2").bind(company_id).bind(position)
            }
            false => {
                let advance = sqlx::query("UPDATE gates SET released_to = $3 WHERE company_id = $1 AND position = $2");
                advance.bind(company_id).bind(position).bind(reached)
            }
        };
        finish.execute(&mut *transaction).await?;
        if is_over {
            events::announce(&mut transaction, &Actor::system(company_id), EventKind::GateOpened, gate.id(), now)
                .await?;
        }
        transaction.commit().await?;
        Ok(true)
    }
}
