//! Small questions about many tasks.

use std::collections::{BTreeSet, HashMap};

use belay_service::{CompanyId, Result};
use futures::future::try_join_all;

use crate::store::{Store, tree};

/// How many ids are read on each side of a mistyped one, in each of two orders.
const NEIGHBOURS: i64 = 300;

impl Store {
    /// Those of the tasks that are private, or descend from one that is. Only an index is read, a level at a time.
    pub async fn private_among<'a>(&self, company: CompanyId, tasks: &[&'a str]) -> Result<Vec<&'a str>> {
        let mut known: HashMap<String, (bool, Option<String>)> = HashMap::new();
        let mut level: Vec<String> = tasks.iter().map(|task| (*task).to_owned()).collect();
        while !level.is_empty() {
            // A long list is read in halves, at once.
            let halves = level.chunks(level.len().div_ceil(2).max(1_000)).map(|ids| {
                let select = sqlx::query_as(
                    "SELECT id, private, parent_id FROM tasks
                     WHERE company_id = $1 AND id = ANY($2) AND (private OR parent_id IS NOT NULL)",
                );
                select.bind(company).bind(ids).fetch_all(&self.pool)
            });
            let halves = try_join_all(halves.collect::<Vec<_>>()).await?;
            let rows: Vec<(String, bool, Option<String>)> = halves.into_iter().flatten().collect();
            let parents = rows.iter().filter(|(_, private, _)| !private).filter_map(|(.., parent)| parent.clone());
            let parents: BTreeSet<_> = parents.collect();
            known.extend(rows.into_iter().map(|(id, private, parent)| (id, (private, parent))));
            level = parents.into_iter().filter(|parent| !known.contains_key(parent)).collect();
        }
        let is_private = |task: &&str| {
            let line = std::iter::successors(known.get(*task), |(_, parent)| known.get(parent.as_ref()?));
            line.take(tree::DEEPEST as usize).any(|(private, _)| *private)
        };
        Ok(tasks.iter().copied().filter(is_private).collect())
    }

    /// The number of each task's latest event.
    pub async fn audit_numbers(&self, company: CompanyId, tasks: &[String]) -> Result<HashMap<String, i64>> {
        let select = sqlx::query_as::<_, (String, i64)>(
            "SELECT task, coalesce((SELECT max(number) FROM events WHERE company_id = $1 AND task_id = task), 0)
             FROM unnest($2::text[]) AS task",
        );
        Ok(select.bind(company).bind(tasks).fetch_all(&self.pool).await?.into_iter().collect())
    }

    /// The ids that begin most like this one, and those that end most like it. The work does not grow with the company.
    pub async fn neighbours(&self, company: CompanyId, id: &str) -> Result<Vec<String>> {
        let select = sqlx::query_scalar(
            r#"(SELECT id FROM tasks WHERE company_id = $1 AND lower(id COLLATE "C") >= $2
                ORDER BY lower(id COLLATE "C") LIMIT $3)
               UNION (SELECT id FROM tasks WHERE company_id = $1 AND lower(id COLLATE "C") < $2
                ORDER BY lower(id COLLATE "C") DESC LIMIT $3)
               UNION (SELECT id FROM tasks WHERE company_id = $1 AND reverse(lower(id COLLATE "C")) >= reverse($2)
                ORDER BY reverse(lower(id COLLATE "C")) LIMIT $3)
               UNION (SELECT id FROM tasks WHERE company_id = $1 AND reverse(lower(id COLLATE "C")) < reverse($2)
                ORDER BY reverse(lower(id COLLATE "C")) DESC LIMIT $3)"#,
        );
        Ok(select.bind(company).bind(id.to_ascii_lowercase()).bind(NEIGHBOURS).fetch_all(&self.pool).await?)
    }
}
