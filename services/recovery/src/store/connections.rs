//! The `connections` table. A decision shares its connection's row, and a change of the row has every task that it may
//! concern looked at again.

use belay_api::Reason;
use belay_service::guard::Actor;
use belay_service::receipt::Receipt;
use belay_service::{CompanyId, Result, database};
use prost::Message;
use sqlx::PgConnection;

use super::{Access, Store, events};
use crate::rules::EventKind;
use crate::rules::channel::Connection;
use crate::rules::due::Lane;

pub(super) async fn read(
    connection: &mut PgConnection,
    company: CompanyId,
    id: &str,
    access: Access,
) -> Result<Option<Connection>> {
    let select = match access {
        Access::Lock => {
            "SELECT app, revision, active, senders, repositories FROM connections WHERE company_id = $1 AND id = $2 FOR SHARE"
        }
        Access::Read => {
            "SELECT app, revision, active, senders, repositories FROM connections WHERE company_id = $1 AND id = $2"
        }
    };
    let row: Option<(_, i64, _, _, _)> =
        sqlx::query_as(select).bind(company).bind(id).fetch_optional(connection).await?;
    Ok(row.map(|(app, revision, active, senders, repositories)| Connection {
        id: id.into(),
        app,
        revision: revision.cast_unsigned(),
        active,
        senders,
        repositories,
    }))
}

impl Store {
    pub async fn put_connection<R: Message + Default>(
        &self,
        (actor, receipt): (&Actor, &Receipt),
        new: &Connection,
        reply: R,
    ) -> Result<R> {
        let mut transaction = self.pool.begin().await?;
        database::lock(&mut transaction, &format!("connection {} {}", actor.company, new.id)).await?;
        if let Some(first) = receipt.replay(&mut transaction).await? {
            return Ok(first);
        }
        let old = read(&mut transaction, actor.company, &new.id, Access::Read).await?;
        if let Some(old) = old.as_ref().filter(|old| old.revision > new.revision) {
            let why = format!("connection {:?} is at revision {}, and a revision never falls", old.id, old.revision);
            return Err(Reason::VersionConflict.because(why).into());
        }
        receipt.record(&mut transaction, &reply).await?;
        if old.as_ref() != Some(new) {
            write(&mut transaction, actor.company, new).await?;
            let (note, now) =
                (format!("{} {} {}", new.id, new.app, new.revision), database::now(&mut *transaction).await?);
            events::announce(&mut transaction, actor, EventKind::ConnectionPut, note, now).await?;
        }
        transaction.commit().await?;
        Ok(reply)
    }
}

async fn write(transaction: &mut PgConnection, company: CompanyId, new: &Connection) -> Result<()> {
    sqlx::query(
        "INSERT INTO connections (company_id, id, app, revision, active, senders, repositories)
         VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (company_id, id)
         DO UPDATE SET app = $3, revision = $4, active = $5, senders = $6, repositories = $7",
    )
    .bind(company)
    .bind(&new.id)
    .bind(&new.app)
    .bind(new.revision.cast_signed())
    .bind(new.active)
    .bind(&new.senders)
    .bind(&new.repositories)
    .execute(&mut *transaction)
    .await?;
    let release = sqlx::query(
        "INSERT INTO agenda (company_id, task_id, lane, due_at)
         SELECT $1, id, $3, (SELECT clock()) FROM tasks t WHERE company_id = $1 AND connection_id = $2 AND (
           EXISTS (SELECT FROM messages WHERE company_id = $1 AND task_id = t.id AND state = 'waiting') OR
           EXISTS (SELECT FROM continuations WHERE company_id = $1 AND task_id = t.id AND state IN ('waiting', 'offered')))
         ON CONFLICT DO NOTHING",
    );
    release.bind(company).bind(&new.id).bind(Lane::Release).execute(transaction).await?;
    Ok(())
}
