//! What a page says after a form. A reply acknowledges a request, so none of these claims that files were saved or that
//! work was done. The address carries only a code, so no link can put words on a page.

macro_rules! notices {
    ($($name:ident $code:literal $sentence:literal,)+) => {
        #[derive(Clone, Copy, Debug)]
        pub(super) enum Done {
            $($name,)+
        }

        impl Done {
            pub(super) fn code(self) -> &'static str {
                match self {
                    $(Self::$name => $code,)+
                }
            }
        }

        /// The sentence for a page's `done` parameter.
        pub fn notice(code: &str) -> Option<&'static str> {
            match code {
                $($code => Some($sentence),)+
                _ => None,
            }
        }
    };
}

notices! {
    Retried "retried" "Your Retry is accepted. This page shows what comes of it.",
    Joined "joined" "All that a Retry asks for was already under way, so nothing more was asked.",
    Stopped "stopped" "Your Stop is recorded. Nothing follows until a person's Retry or message.",
    Closed "closed" "The task was closed already, so nothing follows.",
    Said "said" "Your message is saved. A run gets it when the task next runs.",
    Reopened "reopened" "You reopened the task. That starts no run: its platform, a Retry or a message does.",
    Resolved "resolved" "Your resolution is recorded.",
    Delegated "delegated" "The action's owner and repair task are recorded.",
    Reconciled "reconciled" "What the run did is recorded, and one continuation is asked for.",
    NoReplay "no-replay" "What the run did is recorded. Nothing replays it.",
    SaveQueued "save-queued" "A save of the run's files is asked for. This page shows how it ends.",
    ExportQueued "export-queued" "A save is asked for. The run's result is committed only if it succeeds.",
    Attested "attested" "Your word that it stopped is recorded.",
    LossAcknowledged "loss-acknowledged" "The loss is acknowledged, and one continuation is asked for.",
    RepairRecorded "repair-recorded" "Your word that you recovered the files is recorded.",
    FallbackQueued "fallback-queued" "The fallback is asked for. This page shows what it could attach.",
    BaseRefSet "base-ref-set" "The new base ref is recorded, and one retry is asked for.",
    BranchAdopted "branch-adopted" "The checked-out branch is recorded as the workspace's, and one retry is asked for.",
    Quarantined "quarantined" "The worktree was put back on its branch. The audit trail names any rescue ref.",
    MarkedDelivered "delivered" "Your word that it was delivered is recorded.",
    PhaseDelivered "phase-delivered" "Your word on that phase is recorded. The effect goes on to its next.",
    EffectCancelled "effect-cancelled" "The effect is cancelled. Nothing sends it again.",
    RetriedAnyway "retried-anyway" "One more send is allowed, and the risk of a duplicate is recorded.",
    Replayed "replayed" "The effect is allowed one more attempt.",
    EmailSent "email-sent" "The mail provider confirmed that it was sent, and that is recorded.",
    EmailFailed "email-failed" "The email is recorded as failed. Nothing sends it again.",
    Paused "paused" "Your pause is recorded. Live runs and saves go on.",
    Resumed "resumed" "You opened the gate. Its tasks are released in order, unless another gate holds them.",
}
