//! The kinds of `WatchEvents` and of the audit trail.

/// What happened, in lower case: "run started", "save re-armed". A kind that is new to this list is spelled as it comes.
pub fn kind(kind: &str) -> String {
    match kind {
        "task_put" => "task updated",
        "conversation_put" => "conversation updated",
        "connection_put" => "connection updated",
        "company_settings_put" => "company settings changed",
        "run_confirmed" => "run started",
        "run_undone" => "start undone",
        "run_presumed" => "run presumed after a restore",
        "save_rearmed" => "save re-armed",
        "task_retried" => "Retry asked for",
        "recover_workspace" => "recovery of the files asked for",
        "retry_export" => "export retried",
        "confirm_owner_stop" => "stop attested",
        "reconstruct_workspace" => "loss acknowledged",
        "record_file_repair" => "file repair recorded",
        "abandon_hold" => "hold abandoned",
        "action_raised" => "action raised to the board",
        "reconcile_execution" => "execution reconciled",
        "repair_base_ref" => "base ref repaired",
        "reconcile_branch" => "branch reconciled",
        "effect_unknown" => "effect's outcome unknown",
        "outage_probing" => "outage being probed",
        "outage_resuming" => "tasks resuming after an outage",
        "gate_set" => "gate closed",
        other => return other.replace('_', " "),
    }
    .into()
}

/// Whether it tells of something that went wrong.
pub fn is_trouble(kind: &str) -> bool {
    matches!(
        kind,
        "save_failed"
            | "save_fell_back"
            | "action_opened"
            | "action_raised"
            | "effect_unknown"
            | "outage_began"
            | "outage_probe_failed"
    )
}
