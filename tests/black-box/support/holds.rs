//! The test as recovery, calling one replica of the workspace service about one hold.

use belay_api::recovery::Started;
use belay_api::workspace::save_hold_response::News;
use belay_api::workspace::{Hold, HoldRef, ProbeHoldRequest, SaveGoal, SaveHoldRequest};
use belay_client::{Address, Connection, Token};
use tonic::Status;

use super::deployment::Deployment;
use super::in_time;
use super::platform::run_id;

#[derive(Clone)]
pub struct Holds {
    pub reference: HoldRef,
    connection: Connection,
    token: Token,
}

impl Holds {
    pub async fn of(deployment: &Deployment, started: &Started) -> Self {
        let run_id = run_id(started).to_owned();
        let select = sqlx::query_as(
            "SELECT company_id::text, workspace_id::text, task_id FROM belay_workspace.holds WHERE run_id = $1::uuid",
        );
        let (company_id, workspace_id, task_id) = select.bind(&run_id).fetch_one(&deployment.database).await.unwrap();
        let reference = HoldRef { company_id, workspace_id, task_id, run_id };
        Self { reference, connection: deployment.connect("workspace"), token: deployment.token("acme", "recovery") }
    }

    /// The same at another replica.
    pub fn at(&self, address: &Address) -> Self {
        Self { connection: Connection::new(address, None).unwrap(), ..self.clone() }
    }

    /// Makes one attempt.
    pub async fn settle(&self, goal: SaveGoal) -> Result<Hold, Status> {
        let request = SaveHoldRequest { hold: Some(self.reference.clone()), goal: goal.into(), spare_provider: false };
        let mut news = self.connection.holds(&self.token).save_hold(request).await?.into_inner();
        loop {
            if let Some(News::Settled(hold)) = in_time("a save", news.message()).await?.unwrap().news {
                return Ok(hold);
            }
        }
    }

    pub async fn probe(&self) -> Hold {
        let request = ProbeHoldRequest { hold: Some(self.reference.clone()) };
        self.connection.holds(&self.token).probe_hold(request).await.unwrap().into_inner().hold.unwrap()
    }
}
