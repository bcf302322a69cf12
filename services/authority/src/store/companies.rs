//! The `companies` table.

use belay_api::Reason;
use belay_service::input::Page;
use belay_service::{CompanyId, Result};
use uuid::Uuid;

use super::{Change, Store};

impl Store {
    pub async fn has_company(&self, company: CompanyId) -> Result<bool> {
        let select = sqlx::query_scalar("SELECT EXISTS (SELECT FROM companies WHERE id = $1)");
        Ok(select.bind(company).fetch_one(&self.pool).await?)
    }

    /// The instance's name is empty.
    pub async fn company_name(&self, company: CompanyId) -> Result<String> {
        let select = sqlx::query_scalar("SELECT name FROM companies WHERE id = $1").bind(company);
        Ok(select.fetch_optional(&self.pool).await?.unwrap_or_default())
    }

    pub async fn companies(&self, page: &Page<String>) -> Result<(Vec<(CompanyId, String)>, String)> {
        // The instance's row has the empty name, and so is on no page.
        let select = sqlx::query_as("SELECT id, name FROM companies WHERE name > $1 ORDER BY name LIMIT $2");
        let mut rows: Vec<(CompanyId, String)> =
            select.bind(page.after.clone().unwrap_or_default()).bind(page.limit()).fetch_all(&self.pool).await?;
        let next = page.finish(&mut rows, |(_, name)| name.clone());
        Ok((rows, next))
    }
}

impl Change {
    pub async fn company(&mut self, name: &str) -> Result<Option<CompanyId>> {
        let select = sqlx::query_scalar("SELECT id FROM companies WHERE name = $1").bind(name);
        Ok(select.fetch_optional(&mut *self.transaction).await?)
    }

    /// Makes a company under the instance's lock, and goes on in it.
    pub async fn create_company(&mut self, name: &str) -> Result<CompanyId> {
        if self.company(name).await?.is_some() {
            return Err(Reason::NameTaken.because(format!("there is a company {name:?}: choose another name")).into());
        }
        let id = CompanyId(Uuid::now_v7());
        let insert = sqlx::query("INSERT INTO companies (id, name) VALUES ($1, $2)").bind(id).bind(name);
        insert.execute(&mut *self.transaction).await?;
        self.enter(id).await?;
        self.audit("company_created", name, "").await?;
        Ok(id)
    }
}
