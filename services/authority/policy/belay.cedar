// Who may do what. Whatever no rule permits is denied.
// A denied caller who may not read the resource is told that it does not exist.

@id("anyone may ask who they are")
permit (principal, action == Action::"who_am_i", resource);

// People

@id("task:read, for every member")
permit (principal is Person, action in [Action::"read_task", Action::"list_tasks"], resource)
when { principal.company == resource.company };

@id("task:mutate, for members except viewers")
permit (
  principal is Person,
  action in [
    Action::"stop_run", Action::"reopen_task", Action::"add_attachment", Action::"retry_task",
    Action::"recover_workspace"
  ],
  resource
)
when { principal.company == resource.company && principal.role != "viewer" };

@id("any member but a viewer may record that files were recovered")
permit (principal is Person, action == Action::"record_file_repair", resource)
when { principal.company == resource.company && principal.role != "viewer" };

@id("runtime:manage, for owners and admins")
permit (
  principal is Person,
  action in [
    Action::"create_workspace", Action::"read_workspace", Action::"export_snapshot", Action::"retry_export",
    Action::"reconstruct_workspace", Action::"abandon_hold"
  ],
  resource
)
when { principal.company == resource.company && ["owner", "admin"].contains(principal.role) };

@id("runtime:confirm_owner_stop and the company's settings, for owners and admins alone")
permit (principal is Person, action in [Action::"confirm_owner_stop", Action::"put_company_settings"], resource)
when { principal.company == resource.company && ["owner", "admin"].contains(principal.role) };

// The platform

@id("a platform runs its own company's tasks")
permit (
  principal is Platform,
  action in [
    Action::"read_task", Action::"list_tasks", Action::"put_task", Action::"start_run", Action::"report_run",
    Action::"stop_run", Action::"claim_continuations", Action::"create_workspace", Action::"read_workspace",
    Action::"export_snapshot", Action::"checkpoint_sandbox", Action::"add_attachment", Action::"put_company_settings"
  ],
  resource
)
when { principal.company == resource.company };

// Runs and holds. That the run is live, or the epoch current, is checked by the service that knows, in its transaction.

@id("a run reads its own task, and attaches files to it")
permit (principal is Run, action in [Action::"read_task", Action::"add_attachment"], resource)
when { principal.company == resource.company && principal.task == resource.task };

@id("a run reports on itself")
permit (principal is Run, action == Action::"report_run", resource)
when { principal.company == resource.company && principal.run == resource.run };

@id("a hold prepares and checkpoints its own sandbox")
permit (
  principal is Hold,
  action in [Action::"prepare_sandbox", Action::"checkpoint_sandbox", Action::"read_workspace"],
  resource
)
when {
  principal.company == resource.company && principal.workspace == resource.workspace && principal.run == resource.run
};

// Belay's own services

@id("services ask for decisions")
permit (principal is Service, action == Action::"check_token", resource);

@id("only recovery issues run tokens, and takes or settles holds")
permit (
  principal is Service,
  action in [
    Action::"issue_run_tokens", Action::"manage_hold", Action::"follow_holds", Action::"fetch_attachments",
    Action::"read_workspace"
  ],
  resource
)
when { principal.name == "recovery" };
