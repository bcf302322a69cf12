//! The `connections` table. A decision shares its connection's row, and a change of the row has every task that it may
//! concern looked at again.

use belay_api::{Reason, Refusal};
use belay_service::guard::Actor;
use belay_service::receipt::Receipt;
use belay_service::{CompanyId, Result, database, wake};
use prost::Message;
use sqlx::{PgConnection, PgExecutor};

use super::{Access, Store, events, topic};
use crate::rules::EventKind;
use crate::rules::channel::{Connection, Mailbox};
use crate::rules::due::Lane;

#[derive(sqlx::FromRow)]
struct Row {
    id: String,
    connector: String,
    app: String,
    revision: i64,
    active: bool,
    senders: Vec<String>,
    repositories: Vec<String>,
    mailbox: Option<String>,
    verifier: Option<String>,
    mail_user: Option<String>,
    secret: Option<String>,
    sent_folder: Option<String>,
}

impl From<Row> for Connection {
    fn from(row: Row) -> Self {
        let Row { id, connector, app, active, senders, repositories, sent_folder, .. } = row;
        let mailbox = row.mailbox.zip(row.verifier).zip(row.mail_user.zip(row.secret));
        let mailbox = mailbox.map(|((address, verifier), (user, secret))| Mailbox {
            address,
            verifier,
            user,
            secret,
            sent_folder,
        });
        Self { id, connector, app, revision: row.revision.cast_unsigned(), active, senders, repositories, mailbox }
    }
}

pub(super) async fn read(
    database: impl PgExecutor<'_>,
    company: CompanyId,
    id: &str,
    access: Access,
) -> Result<Option<Connection>> {
    let select = match access {
        Access::Lock => "SELECT * FROM connections WHERE company_id = $1 AND id = $2 FOR SHARE",
        Access::Read => "SELECT * FROM connections WHERE company_id = $1 AND id = $2",
    };
    let row: Option<Row> = sqlx::query_as(select).bind(company).bind(id).fetch_optional(database).await?;
    Ok(row.map(Connection::from))
}

impl Store {
    /// A connection. To a `connector`, another's does not exist. Whose it is never changes, so that needs no lock.
    pub async fn connection(&self, company: CompanyId, id: &str, connector: Option<&str>) -> Result<Connection> {
        let found = read(&self.pool, company, id, Access::Read).await?;
        let found = found.filter(|connection| connector.is_none_or(|name| connection.connector == name));
        Ok(found.ok_or_else(|| Refusal::not_found("connection", id))?)
    }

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
        let old = read(&mut *transaction, actor.company, &new.id, Access::Read).await?;
        if old.as_ref().is_some_and(|old| old.connector != new.connector) {
            return Err(Reason::NameTaken
                .because(format!("connection {:?} is another connector's: choose another id", new.id))
                .into());
        }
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
            wake::send(&mut transaction, &[topic::effects(actor.company, &new.id)]).await?;
        }
        transaction.commit().await?;
        Ok(reply)
    }
}

async fn write(transaction: &mut PgConnection, company: CompanyId, new: &Connection) -> Result<()> {
    let mailbox = new.mailbox.as_ref();
    sqlx::query(
        "INSERT INTO connections (company_id, id, app, revision, active, senders, repositories, mailbox, verifier,
           mail_user, secret, sent_folder, connector)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) ON CONFLICT (company_id, id)
         DO UPDATE SET app = $3, revision = $4, active = $5, senders = $6, repositories = $7, mailbox = $8,
           verifier = $9, mail_user = $10, secret = $11, sent_folder = $12",
    )
    .bind(company)
    .bind(&new.id)
    .bind(&new.app)
    .bind(new.revision.cast_signed())
    .bind(new.active)
    .bind(&new.senders)
    .bind(&new.repositories)
    .bind(mailbox.map(|it| &it.address))
    .bind(mailbox.map(|it| &it.verifier))
    .bind(mailbox.map(|it| &it.user))
    .bind(mailbox.map(|it| &it.secret))
    .bind(mailbox.and_then(|it| it.sent_folder.as_ref()))
    .bind(&new.connector)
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
