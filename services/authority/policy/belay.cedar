// Who may do what. Whatever no rule permits is denied, and a rule that forbids wins over any that permits.
//
// Three things hold whatever this file says:
// - Nobody but Belay's own services reaches another company, and only instance admins manage the instance.
// - An agent may do nothing that its responsible person may not, but report on its run and its effects, and ask who it is.
// - Whoever is denied, and may not read the resource, is told that it does not exist.

@id("anyone may ask who they are")
permit (principal, action == Action::"who_am_i", resource);

// Recovery refuses all but the attempt's sender, and the platform of its run.
@id("whoever could have begun an effect may say how it ended")
permit (principal, action == Action::"report_effect", resource)
when { principal is Person || principal is Agent || principal is Platform || principal is Connector };

// What nobody may

@id("what is private is only for its readers")
forbid (principal, action, resource)
when {
  resource.private && action != Action::"report_run" &&
  (principal is Person || principal is Agent || principal is Connector) && !resource.readers.contains(principal.name)
};

@id("only the board retries and repairs")
forbid (principal, action in Action::"board", resource)
unless { principal is Person };

@id("a scoped key reaches only its tasks")
forbid (principal is Agent, action, resource)
when { principal.key == "scoped" && resource.task != "" && !principal.tasks.contains(resource.task) };

@id("events are for standing keys, not for run tokens and scoped keys")
forbid (principal is Agent, action == Action::"watch_events", resource)
unless { principal.key == "standing" };

@id("an agent resolves only with standard trust")
forbid (principal is Agent, action == Action::"resolve_action", resource)
unless { principal.trust == "standard" };

@id("an agent begins effects only in a run, and for that run's task")
forbid (principal is Agent, action == Action::"begin_effect", resource)
unless { principal.key == "run" && principal.tasks.contains(resource.task) };

// People

@id("every member reads tasks, and sees who is in the company")
permit (principal is Person, action in [Action::"task:read", Action::"list_principals"], resource);

@id("every member but a viewer changes tasks")
permit (principal is Person, action in [Action::"task:mutate", Action::"record_file_repair"], resource)
when { principal.role != "viewer" };

@id("owners and admins have every grant, and administer the company")
permit (
  principal is Person,
  action in [
    Action::"runtime:manage", Action::"runtime:confirm_owner_stop", Action::"tools:manage_connections",
    Action::"administer"
  ],
  resource
)
when { ["owner", "admin"].contains(principal.role) };

@id("an operator was granted runtime:manage")
permit (principal is Person, action in Action::"runtime:manage", resource)
when { principal.grants.contains("runtime:manage") };

@id("an operator was granted tools:manage_connections")
permit (principal is Person, action in Action::"tools:manage_connections", resource)
when { principal.grants.contains("tools:manage_connections") };

@id("a person manages their own tokens, and asks about themselves")
permit (principal is Person, action in [Action::"manage_tokens", Action::"check_others"], resource)
when { resource.principal_kind == "person" && resource.principal_name == principal.name };

@id("owners and instance admins make and change owners")
permit (principal is Person, action == Action::"manage_owners", resource)
when { principal.role == "owner" || principal.instance_admin };

@id("instance admins manage the instance")
permit (principal is Person, action == Action::"manage_instance", resource)
when { principal.instance_admin };

// Agents. That a run is live, and has writes to other tasks left, is checked by recovery in its transaction.

@id("a run reports on itself")
permit (principal is Agent, action == Action::"report_run", resource)
when { principal.key == "run" && principal.run == resource.run };

@id("a run reads its own task, and adds files, messages and effects to it")
permit (
  principal is Agent,
  action in [Action::"read_task", Action::"add_attachment", Action::"post_message", Action::"begin_effect"],
  resource
)
when { principal.key == "run" && principal.tasks.contains(resource.task) };

@id("a company's agents read its tasks")
permit (principal is Agent, action in Action::"task:read", resource)
when { principal.trust != "unknown" };

@id("an agent changes its own tasks")
permit (principal is Agent, action in Action::"task:mutate", resource)
when { principal.trust != "unknown" && resource.assignee == principal.name };

@id("an agent of standard trust was granted task:manage_checkouts")
permit (principal is Agent, action in Action::"task:mutate", resource)
when { principal.trust == "standard" && principal.grants.contains("task:manage_checkouts") };

// Recovery refuses an agent that is in no live run, or has no standing on the action.
@id("an agent may ask to resolve an action")
permit (principal is Agent, action == Action::"resolve_action", resource);

// A company's services

@id("a platform runs its company's tasks")
permit (
  principal is Platform,
  action in [
    Action::"task:read", Action::"put_task", Action::"start_run", Action::"report_run", Action::"stop_run",
    Action::"claim_continuations", Action::"add_attachment", Action::"put_company_settings",
    Action::"create_workspace", Action::"read_workspace", Action::"export_snapshot", Action::"set_workspace_privacy",
    Action::"checkpoint_sandbox", Action::"post_message", Action::"set_gate", Action::"put_conversation",
    Action::"begin_effect", Action::"collect_garbage", Action::"purge_task", Action::"purge_workspace"
  ],
  resource
);

@id("a platform manages its company's agents")
permit (
  principal is Platform,
  action in [Action::"list_principals", Action::"put_agent", Action::"remove_principal", Action::"manage_tokens"],
  resource
)
when { action == Action::"list_principals" || resource.principal_kind == "agent" };

@id("a platform rotates its own token")
permit (principal is Platform, action == Action::"manage_tokens", resource)
when { resource.principal_name == principal.name };

@id("a connector mirrors its channels, and brings their input")
permit (
  principal is Connector,
  action in [Action::"put_connection", Action::"put_conversation", Action::"post_message", Action::"watch_events"],
  resource
);

// Recovery keeps a connector to its own connections.
@id("a connector sends effects")
permit (principal is Connector, action in [Action::"claim_effects", Action::"begin_effect"], resource);

@id("services ask about their callers")
permit (principal, action == Action::"check_others", resource)
when { principal is Platform || principal is Connector || principal is Service };

// Holds. That the epoch is current is checked by the workspace service in its transaction.

@id("a hold prepares and checkpoints its own sandbox")
permit (
  principal is Hold,
  action in [Action::"prepare_sandbox", Action::"checkpoint_sandbox", Action::"read_workspace"],
  resource
)
when { principal.workspace == resource.workspace && principal.run == resource.run };

// Belay's own services

@id("Belay's services hear of lost rights")
permit (principal is Service, action == Action::"watch_access", resource);

@id("only recovery issues run tokens, and takes or settles holds")
permit (
  principal is Service,
  action in [
    Action::"issue_run_tokens", Action::"manage_hold", Action::"follow_holds", Action::"fetch_attachments",
    Action::"read_workspace", Action::"finish_purge"
  ],
  resource
)
when { principal.name == "recovery" };
