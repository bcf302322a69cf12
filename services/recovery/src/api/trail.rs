//! `TrailService`: what has happened to a task, and who stands in line for a workspace.

use belay_api::authority::Principal;
use belay_api::recovery::trail_service_server::TrailService;
use belay_api::recovery::*;
use belay_api::time::timestamp;
use belay_service::guard::{Caller, op};
use belay_service::input::{self, Page};
use belay_service::{Result, handlers};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::Api;
use super::diagnosis::{MOST_CANDIDATES, MOST_NODES, internal, node, sees_internal_ids};
use super::sight::read;
use super::view::View;
use crate::store::Load;
use crate::store::trail::Entry;

handlers! {
    impl TrailService for Api {
        fn list_runs(ListRunsRequest) -> ListRunsResponse;
        fn list_audit(ListAuditRequest) -> ListAuditResponse;
        fn diff_attachment(DiffAttachmentRequest) -> DiffAttachmentResponse;
        fn diagnose_workspace(DiagnoseWorkspaceRequest) -> DiagnoseWorkspaceResponse;
    }
}

impl Api {
    async fn list_runs(&self, caller: Caller, request: ListRunsRequest) -> Result<ListRunsResponse> {
        let permit = self.permit_task::<op::ReadTask>(&caller, &request.task_id).await?;
        let (store, page) = (self.store.open(&permit), Page::new(request.page_size, &request.page_token)?);
        let show =
            |state: &_, run| View::new(state, &store.settings).run(run).map(|it| run_for(permit.principal(), it));
        let (runs, next_page_token) = store.list_runs(caller.company()?, &request.task_id, &page, show).await?;
        Ok(ListRunsResponse { runs, next_page_token })
    }

    async fn list_audit(&self, caller: Caller, request: ListAuditRequest) -> Result<ListAuditResponse> {
        let (company, task) = (caller.company()?, request.task_id.as_str());
        let permit = self.permit_task::<op::ReadTask>(&caller, task).await?;
        let (store, page) = (self.store.open(&permit), Page::new(request.page_size, &request.page_token)?);
        let (entries, next_page_token) = store.list_audit(company, (task, request.after_number), &page).await?;
        if entries.is_empty() {
            // A platform is permitted even a task that does not exist.
            store.read(company, Load::task(task)).await?;
        }
        let entries = entries.into_iter().map(|entry| entry_for(permit.principal(), entry)).collect();
        Ok(ListAuditResponse { entries, next_page_token })
    }

    async fn diagnose_workspace(
        &self,
        caller: Caller,
        request: DiagnoseWorkspaceRequest,
    ) -> Result<DiagnoseWorkspaceResponse> {
        let (permit, company) = (self.permit_company::<op::ListTasks>(&caller).await?, caller.company()?);
        let (store, workspace) = (self.store.open(&permit), input::uuid("workspace_id", &request.workspace_id)?);
        let line = store.whole_line(company, workspace, MOST_CANDIDATES).await?;
        let sight = self.sight(&caller, line.iter().map(|place| read(&place.task_id)).collect()).await?;
        let readable = line.iter().filter(|place| sight.reads(&place.task_id));
        let (holder, waiters): (Vec<_>, Vec<_>) = readable.partition(|place| place.holds);

        let shown = holder.iter().chain(waiters.iter().take(MOST_NODES));
        let states = store.examine(company, &Vec::from_iter(shown.map(|place| place.task_id.clone()))).await?;
        let mut nodes = states.iter().map(|state| node(state, &store.settings, permit.principal())).peekable();
        Ok(DiagnoseWorkspaceResponse {
            holder: nodes.next_if(|first| holder.iter().any(|place| place.task_id == first.task_id)),
            cut: waiters.len() > MOST_NODES || line.len() == MOST_CANDIDATES,
            waiters: nodes.collect(),
        })
    }
}

fn run_for(reader: &Principal, mut run: Run) -> Run {
    if !sees_internal_ids(reader) {
        (run.id, run.continuation_id) = Default::default();
        run.text = without_ids(&run.text);
        run.save.iter_mut().for_each(|save| save.failure = without_ids(&save.failure));
    }
    run
}

fn entry_for(reader: &Principal, entry: Entry) -> AuditEntry {
    AuditEntry {
        number: entry.number.cast_unsigned(),
        kind: entry.kind,
        time: Some(timestamp(entry.at)),
        run_id: internal(reader, entry.run_id),
        actor_name: entry.actor_name,
        note: if sees_internal_ids(reader) { entry.note } else { without_ids(&entry.note) },
    }
}

/// A refusal or a failure that is quoted may name a run.
fn without_ids(mut text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    while let Some(first) = text.chars().next() {
        let is_id = text.get(..Hyphenated::LENGTH).is_some_and(|start| Uuid::try_parse(start).is_ok());
        kept.push(if is_id { '…' } else { first });
        text = &text[if is_id { Hyphenated::LENGTH } else { first.len_utf8() }..];
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_taken_out_of_any_text() {
        let (id, long) = (Uuid::now_v7(), "é".repeat(40));
        assert_eq!(without_ids(&format!("run {id} is live, in /{long}/{id}")), format!("run … is live, in /{long}/…"));
    }
}
