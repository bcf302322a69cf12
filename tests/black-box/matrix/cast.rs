//! The matrix's columns, and the tasks that its rows are about.

use std::cell::RefCell;
use std::collections::HashMap;

use belay_api::recovery::{Ending, SaveState};
use belay_client::request_id;
use serde_json::{Value, json};
use tonic::Status;

use super::rows::{self, Row};
use crate::support::api::{Api, text};
use crate::support::deployment::Deployment;
use crate::support::platform::{failure, run_id, save};
use crate::support::sandbox::Sandbox;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Who {
    Nobody,
    Owner,
    Admin,
    Operator,
    Manager,
    Viewer,
    InstanceAdmin,
    Agent,
    Lead,
    Peer,
    LowTrust,
    Scoped,
    Run,
    OtherRun,
    DeadRun,
    Hold,
    Platform,
    Connector,
    Recovery,
    Workspace,
    ForeignOwner,
    ForeignPlatform,
    /// An admin who may read what is private.
    Reader,
    /// The hold token of the private task's run.
    PrivateHold,
}

#[derive(Clone, Copy)]
pub struct Column {
    pub who: Who,
    pub heading: &'static str,
    pub meaning: &'static str,
}

const fn column(who: Who, heading: &'static str, meaning: &'static str) -> Column {
    Column { who, heading, meaning }
}

/// Not columns. By passing a private row that no column passes, they show that its ids are right.
pub const INSIDERS: [Who; 2] = [Who::Reader, Who::PrivateHold];

pub const COLUMNS: [Column; 22] = [
    column(Who::Nobody, "none", "no token"),
    column(Who::Owner, "own", "an owner"),
    column(Who::Admin, "adm", "an admin"),
    column(Who::Operator, "op", "an operator"),
    column(Who::Manager, "op+", "an operator with runtime:manage"),
    column(Who::Viewer, "view", "a viewer"),
    column(Who::InstanceAdmin, "inst", "an instance admin who names the company"),
    column(Who::Agent, "agt", "the task's agent, with a standing key"),
    column(Who::Lead, "agt+", "another agent, with task:manage_checkouts"),
    column(Who::Peer, "peer", "another agent"),
    column(Who::LowTrust, "low+", "another agent, of low trust, with task:manage_checkouts"),
    column(Who::Scoped, "scop", "the task's agent, with a key scoped to another task"),
    column(Who::Run, "run", "the token of the task's live run"),
    column(Who::OtherRun, "run2", "the token of another agent's run on another task"),
    column(Who::DeadRun, "dead", "the token of the task's ended run"),
    column(Who::Hold, "hold", "the hold token of the task's live run"),
    column(Who::Platform, "plat", "the platform"),
    column(Who::Connector, "conn", "a connector"),
    column(Who::Recovery, "rec", "Belay's recovery service"),
    column(Who::Workspace, "wks", "Belay's workspace service"),
    column(Who::ForeignOwner, "xown", "another company's owner"),
    column(Who::ForeignPlatform, "xplt", "another company's platform"),
];

/// What a request can name.
#[derive(Clone, Default)]
pub struct Ids {
    pub company: String,
    pub signing_key: String,
    /// A token of the agent `peer`.
    pub token: String,
    /// A credential of the agent `peer` that no column uses.
    pub credential: String,
    /// A UUID that is new for each cell.
    pub fresh: String,

    /// Whether the task and the workspace are private.
    pub private: bool,
    /// The task's id, and its workspace's name.
    pub task: String,
    /// A task below it, which is not marked private itself.
    pub child: String,
    pub workspace: String,
    pub run: String,
    pub dead_run: String,
    /// The ended run's action, which the board owned and a new instruction retired.
    pub action: String,
    pub attachment: String,
    pub snapshot: String,
}

/// A task that has had a run, and has a live one with a filled sandbox and an unknown effect.
#[derive(Clone, Default)]
pub struct Place {
    pub ids: Ids,
    callers: HashMap<Who, Api>,
}

pub struct Cast {
    pub open: Place,
    pub private: Place,
    callers: HashMap<Who, Api>,
    /// A sandbox's end would end its run.
    sandboxes: RefCell<Vec<Sandbox>>,
    deployment: Deployment,
}

impl Cast {
    pub async fn start() -> Self {
        let deployment = Deployment::with("recovery.lost_after = '1h'", None).await;
        let nobody = Api::of(&deployment);
        let bootstrapped = |name| nobody.with(&deployment.token_text("acme", name));
        let (owner, instance_admin) = (bootstrapped("owner"), bootstrapped("instance-admin"));
        let company = text(&owner.call("WhoAmI", json!({})).await, "/principal/company_id");
        let callers = HashMap::from([
            (Who::Owner, owner.clone()),
            (Who::InstanceAdmin, instance_admin.within(&company)),
            (Who::Platform, bootstrapped("platform")),
            (Who::Recovery, bootstrapped("recovery")),
            (Who::Workspace, bootstrapped("workspace")),
            (Who::Nobody, nobody.clone()),
        ]);
        let (open, private, sandboxes) = Default::default();
        let mut cast = Self { open, private, callers, sandboxes, deployment };
        cast.add_people(&owner).await;
        cast.add_agents(&owner).await;
        cast.add_foreigners(&instance_admin).await;

        let spare = owner.call("CreateToken", json!({"principal_name": "peer"})).await;
        cast.open.ids = Ids {
            company,
            signing_key: text(&spare, "/credential/key_id"),
            token: text(&owner.call("CreateToken", json!({"principal_name": "peer"})).await, "/token"),
            credential: text(&spare, "/credential/id"),
            ..Ids::default()
        };
        (cast.open, cast.private) = tokio::join!(cast.place(false), cast.place(true));
        cast.callers.insert(Who::PrivateHold, cast.private.callers[&Who::Hold].clone());
        cast
    }

    async fn add(&mut self, who: Who, maker: &Api, token: Value) {
        self.callers
            .insert(who, self.callers[&Who::Nobody].with(&text(&maker.call("CreateToken", token).await, "/token")));
    }

    async fn add_people(&mut self, owner: &Api) {
        for (who, name, role) in [
            (Who::Admin, "admin", "ROLE_ADMIN"),
            (Who::Operator, "operator", "ROLE_OPERATOR"),
            (Who::Manager, "manager", "ROLE_OPERATOR"),
            (Who::Viewer, "viewer", "ROLE_VIEWER"),
            (Who::Reader, "reader", "ROLE_ADMIN"),
        ] {
            owner.call("PutMember", json!({"name": name, "role": role})).await;
            self.add(who, owner, json!({"principal_name": name})).await;
        }
        owner.call("SetGrant", json!({"principal_name": "manager", "grant": "runtime:manage", "granted": true})).await;
        owner.call("PutService", json!({"name": "connector", "kind": "PRINCIPAL_KIND_CONNECTOR"})).await;
        self.add(Who::Connector, owner, json!({"principal_name": "connector"})).await;
        self.callers[&Who::Connector].call("PutConnection", json!({"connection": {"id": "chat", "app": "chat"}})).await;
    }

    /// The owner answers for each, so that no agent is held back by its responsible person.
    async fn add_agents(&mut self, owner: &Api) {
        for (who, name, trust) in [
            (Who::Agent, "agent", "TRUST_STANDARD"),
            (Who::Lead, "lead", "TRUST_STANDARD"),
            (Who::Peer, "peer", "TRUST_STANDARD"),
            (Who::LowTrust, "low", "TRUST_LOW"),
        ] {
            owner.call("PutAgent", json!({"name": name, "responsible_person": "owner", "trust": trust})).await;
            self.add(who, owner, json!({"principal_name": name})).await;
        }
        for name in ["lead", "low"] {
            let grant = json!({"principal_name": name, "grant": "task:manage_checkouts", "granted": true});
            owner.call("SetGrant", grant).await;
        }
        self.add(Who::Scoped, owner, json!({"principal_name": "agent", "task_ids": ["other"]})).await;

        self.callers[&Who::Platform].call("PutTask", json!({"task_id": "other", "facts": {"agent_id": "peer"}})).await;
        self.callers.insert(Who::OtherRun, owner.with(&self.deployment.platform().start("other").await.run_token));
    }

    /// Their names are their own, so that a request which names a principal never means one of theirs.
    async fn add_foreigners(&mut self, instance_admin: &Api) {
        let company = instance_admin.call("CreateCompany", json!({"name": "globex", "owner_name": "hank"})).await;
        let visitor = instance_admin.within(&text(&company, "/company/id"));
        visitor.call("PutService", json!({"name": "launcher", "kind": "PRINCIPAL_KIND_PLATFORM"})).await;
        self.add(Who::ForeignOwner, &visitor, json!({"principal_name": "hank"})).await;
        self.add(Who::ForeignPlatform, &visitor, json!({"principal_name": "launcher"})).await;
    }

    pub async fn place(&self, private: bool) -> Place {
        let (api, platform) = (&self.callers[&Who::Platform], self.deployment.platform());
        let (task, child) = (request_id(), request_id());
        let privacy = json!({"private": private, "grantees": ["reader"]});
        let workspace = api.call("CreateWorkspace", json!({"stored_name": task, "privacy": privacy})).await;
        let workspace = text(&workspace, "/workspace/id");
        let agent = if private { "insider" } else { "agent" };
        let facts = json!({"agent_id": agent, "workspace_id": workspace, "private": private, "grantees": ["reader"]});
        api.call("PutTask", json!({"task_id": task, "facts": facts})).await;
        api.call("PutTask", json!({"task_id": child, "facts": {"parent_id": task}})).await;

        let dead = platform.start(&task).await;
        platform.finish(&dead, failure(Ending::Configuration)).await;
        let action = platform.get(&task).await.actions.remove(0).id;
        platform.until(&task, |task| save(task).state() == SaveState::Complete).await;
        self.callers[&Who::Reader].call("ReopenTask", json!({"task_id": task})).await;
        let live = platform.start(&task).await;
        let sandbox = Sandbox::ready(&platform, &live).await;
        self.sandboxes.borrow_mut().push(sandbox);

        let (run, dead_run) = (run_id(&live).to_owned(), run_id(&dead).to_owned());
        let snapshot = text(&api.call("CheckpointSandbox", json!({"run_id": run})).await, "/snapshot_id");
        let attachment = api.call("AddAttachment", json!({"task_id": task, "tar": {"notes": "text"}})).await;
        let attachment = text(&attachment, "/attachment/id");
        let (sender, named) = (api.with(&live.run_token), Ids { task: task.clone(), ..Ids::default() });
        sender.call("BeginEffect", rows::effect(&named)).await;
        sender.call("CompleteEffect", rows::completion(&named)).await;
        let tokens = [(Who::Run, live.run_token), (Who::Hold, live.hold_token), (Who::DeadRun, dead.run_token)];
        Place {
            ids: Ids {
                private,
                task,
                child,
                workspace,
                run,
                dead_run,
                action,
                attachment,
                snapshot,
                ..self.open.ids.clone()
            },
            callers: tokens.map(|(who, token)| (who, api.with(&token))).into(),
        }
    }

    /// Whether a row is about a task or a workspace, and so can be asked about private ones too.
    pub fn names_a_place(&self, row: &Row) -> bool {
        (row.request)(&self.open.ids) != (row.request)(&self.private.ids)
    }

    /// Makes one cell's call.
    pub async fn ask(&self, who: Who, row: &Row, place: &Place) -> Result<(), Status> {
        let own = if place.ids.private { &self.open } else { place };
        let caller = own.callers.get(&who).unwrap_or_else(|| &self.callers[&who]);
        let ids = Ids { fresh: request_id(), ..place.ids.clone() };
        if let Some((rpc, request)) = row.given {
            self.callers[&Who::Owner].call(rpc, request(&ids)).await;
        }
        let request = (row.request)(&ids);
        if row.silent {
            caller.open(row.rpc, request).await.map(drop)
        } else {
            caller.try_call(row.rpc, request).await.map(drop)
        }
    }
}
