// Who may do what. Whatever no rule permits is denied.
// A denied caller who may not read the resource is told that it does not exist.

@id("anyone may ask who they are")
permit (principal, action == Action::"who_am_i", resource);

// People

@id("task:read, for every member")
permit (principal is Person, action in [Action::"read_task", Action::"list_tasks"], resource)
when { principal.company == resource.company };

@id("task:mutate, for members except viewers")
permit (principal is Person, action in [Action::"stop_run", Action::"reopen_task"], resource)
when { principal.company == resource.company && principal.role != "viewer" };

@id("runtime:manage, for owners and admins")
permit (principal is Person, action in [Action::"create_workspace", Action::"read_workspace"], resource)
when { principal.company == resource.company && ["owner", "admin"].contains(principal.role) };

// The platform

@id("a platform runs its own company's tasks")
permit (
  principal is Platform,
  action in [
    Action::"read_task", Action::"list_tasks", Action::"put_task", Action::"start_run", Action::"report_run",
    Action::"stop_run", Action::"claim_continuations", Action::"create_workspace", Action::"read_workspace"
  ],
  resource
)
when { principal.company == resource.company };

// Runs and holds. That the run is live, or the epoch current, is checked by the service that knows, in its transaction.

@id("a run reads its own task")
permit (principal is Run, action == Action::"read_task", resource)
when { principal.company == resource.company && principal.task == resource.task };

@id("a run reports on itself")
permit (principal is Run, action == Action::"report_run", resource)
when { principal.company == resource.company && principal.run == resource.run };

@id("a hold prepares its own sandbox")
permit (principal is Hold, action in [Action::"prepare_sandbox", Action::"read_workspace"], resource)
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
