//! What the services' purges share: the fence around a company, and taking text out of receipts.
//!
//! An erased receipt keeps its row with no reply, so that a late repeat is refused and brings nothing back.

use prost::encoding::{self, DecodeContext, WireType};
use sqlx::{AssertSqlSafe, PgConnection};
use uuid::Uuid;

use crate::receipt::ANYONE;
use crate::{CompanyId, Result, database};

/// The SQLSTATE with which a schema's `refuse_purged` trigger refuses a row. Its message is for the caller.
pub(crate) const REFUSED: &str = "BP001";
const PAGE: i64 = 200;
/// Deeper than any message of the API.
const DEEPEST: u32 = 16;

/// Waits for the transactions that have passed the company's `refuse_purged` triggers, and holds up the next until this
/// one ends.
pub async fn hold_up_writers(transaction: &mut PgConnection, company: CompanyId) -> Result<()> {
    database::lock(transaction, &format!("purge {company}")).await
}

/// Deletes a company's rows from tables, in the order given.
pub async fn delete_rows(transaction: &mut PgConnection, company: CompanyId, tables: &[&'static str]) -> Result<()> {
    for table in tables {
        let delete = AssertSqlSafe(format!("DELETE FROM {table} WHERE company_id = $1"));
        sqlx::query(delete).bind(company).execute(&mut *transaction).await?;
    }
    Ok(())
}

/// Erases the receipts that concern a subject. Those of identical requests go whole: a new subject may get the same.
pub async fn erase_receipts_about(transaction: &mut PgConnection, company: CompanyId, subject: &str) -> Result<()> {
    let erase = sqlx::query(
        "WITH shared AS (DELETE FROM receipts WHERE company_id = $1 AND subject = $2 AND caller = $3)
         UPDATE receipts SET fingerprint = '', reply = NULL, subject = NULL
         WHERE company_id = $1 AND subject = $2 AND caller <> $3",
    );
    erase.bind(company).bind(subject).bind(ANYONE).execute(transaction).await?;
    Ok(())
}

/// Erases the receipts whose replies have a UUID.
pub async fn erase_receipts_naming(transaction: &mut PgConnection, company: CompanyId, id: Uuid) -> Result<()> {
    let erase = sqlx::query(
        "UPDATE receipts SET fingerprint = '', reply = NULL WHERE company_id = $1 AND position($2 IN reply) > 0",
    );
    erase.bind(company).bind(id.to_string().as_bytes()).execute(transaction).await?;
    Ok(())
}

/// Drops each field that equals `id` from a company's replies, which go on answering repeats. A reply that has no
/// subject, and that `is_about_it`, is erased.
pub async fn strike_from_receipts(
    connection: &mut PgConnection,
    company: CompanyId,
    id: &str,
    is_about_it: impl Fn(&[u8]) -> bool,
) -> Result<()> {
    let mut after = (String::new(), Uuid::nil());
    loop {
        let select = sqlx::query_as(
            "SELECT caller, request_id, reply, subject IS NULL FROM receipts
             WHERE company_id = $1 AND (caller, request_id) > ($2, $3) AND position($4 IN reply) > 0
             ORDER BY caller, request_id LIMIT $5",
        );
        let select = select.bind(company).bind(&after.0).bind(after.1).bind(delimited(id.as_bytes())).bind(PAGE);
        let page: Vec<(String, Uuid, Vec<u8>, bool)> = select.fetch_all(&mut *connection).await?;
        if page.is_empty() {
            return Ok(());
        }
        for (caller, request, reply, has_no_subject) in page {
            let rest = without(&reply, id.as_bytes(), DEEPEST).filter(|_| !(has_no_subject && is_about_it(&reply)));
            // If another purge has changed the reply meanwhile, the next page begins with it again.
            let update = sqlx::query(
                "UPDATE receipts SET reply = $5, fingerprint = CASE WHEN $5 IS NULL THEN '' ELSE fingerprint END
                 WHERE company_id = $1 AND caller = $2 AND request_id = $3 AND reply = $4",
            );
            let update = update.bind(company).bind(&caller).bind(request).bind(reply).bind(rest);
            if update.execute(&mut *connection).await?.rows_affected() == 0 {
                break;
            }
            after = (caller, request);
        }
    }
}

/// A value as protobuf writes it after a field's key.
fn delimited(value: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoding::encode_varint(value.len() as u64, &mut bytes);
    bytes.extend(value);
    bytes
}

/// A message of any type without the fields that equal `id`, at any depth. None if the bytes are no message.
fn without(mut message: &[u8], id: &[u8], depth: u32) -> Option<Vec<u8>> {
    let (mut kept, sought) = (Vec::new(), delimited(id));
    while !message.is_empty() {
        let field = message;
        let (number, wire_type) = encoding::decode_key(&mut message).ok()?;
        if wire_type != WireType::LengthDelimited {
            encoding::skip_field(wire_type, number, &mut message, DecodeContext::default()).ok()?;
            kept.extend(&field[..field.len() - message.len()]);
            continue;
        }
        let length = encoding::decode_varint(&mut message).ok()?.try_into().ok()?;
        let value = message.split_off(..length)?;
        if value != id {
            let may_hold_it = depth > 0 && value.windows(sought.len()).any(|window| window == sought);
            let inner = may_hold_it.then(|| without(value, id, depth - 1)).flatten();
            encoding::encode_key(number, wire_type, &mut kept);
            kept.extend(delimited(inner.as_deref().unwrap_or(value)));
        }
    }
    Some(kept)
}

#[cfg(test)]
mod tests {
    use belay_api::recovery::{Task, TaskFacts};
    use prost::Message;

    use super::*;

    #[test]
    fn only_the_fields_that_equal_the_id_are_struck() {
        let task = |parent: &str, blockers: &[&str]| {
            let (title, parent_id) = ("about \u{4}gone".into(), parent.into());
            let blocker_ids = blockers.iter().map(ToString::to_string).collect();
            let facts = TaskFacts { title, parent_id, blocker_ids, private: true, ..Default::default() };
            Task { version: 300, facts: Some(facts), ..Default::default() }
        };
        let struck = without(&task("gone", &["a", "gone", "gone2"]).encode_to_vec(), b"gone", DEEPEST).unwrap();
        assert_eq!(Task::decode(&*struck).unwrap(), task("", &["a", "gone2"]));
    }
}
