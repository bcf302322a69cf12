//! The inbox's verdict and its groups.

use belay_api::recovery::inbox_group::Cause;
use belay_api::recovery::{ActionCause, GetInboxResponse, Ground, InboxGroup};

use crate::{Words, action, count, gate, number};

/// A group's heading.
pub fn title(group: &InboxGroup) -> String {
    match &group.cause {
        Some(Cause::ActionCause(cause)) => action::title(ActionCause::try_from(*cause).unwrap_or_default()).into(),
        Some(Cause::Gate(closed)) => gate::title(closed),
        Some(Cause::Ground(ground)) => match Ground::try_from(*ground).unwrap_or_default() {
            Ground::Effect => "Effect may have happened".into(),
            Ground::Stop => "Stopped, and blocking others".into(),
            Ground::Action => "No replay, and blocking others".into(),
            Ground::Reassignment => "Input for another agent".into(),
            Ground::Cycle => "Tasks block each other".into(),
            other => format!("Waiting on {}", other.words()),
        },
        None => action::title(ActionCause::Unspecified).into(),
    }
}

/// What a person does about a group that needs one, in a sentence.
pub fn advice(group: &InboxGroup) -> &'static str {
    match &group.cause {
        Some(Cause::ActionCause(cause)) => action::advice(ActionCause::try_from(*cause).unwrap_or_default()),
        Some(Cause::Gate(_)) => "No run starts there until a person resumes it.",
        Some(Cause::Ground(ground)) => match Ground::try_from(*ground).unwrap_or_default() {
            Ground::Effect => "Look whether it arrived, and say so. Belay never repeats it unasked.",
            Ground::Stop => "A Retry or a message lets it run. Or close it.",
            Ground::Action => "A message lets it run, and it may do again what it did. Or close it.",
            Ground::Reassignment => "A Retry gives the input to the task's present agent.",
            Ground::Cycle => "Have the platform take one of the blockers away.",
            _ => action::advice(ActionCause::Unspecified),
        },
        None => action::advice(ActionCause::Unspecified),
    }
}

/// How large a group is: "3 tasks, holding up 12 more".
pub fn extent(group: &InboxGroup) -> String {
    let unit = match group.cause {
        Some(Cause::Ground(ground)) if ground == Ground::Effect as i32 => "effect",
        Some(Cause::Ground(ground)) if ground == Ground::Cycle as i32 => "cycle",
        _ => "task",
    };
    let waiting = if matches!(group.cause, Some(Cause::Gate(_))) { " waiting" } else { "" };
    let items = format!("{}{waiting}", count(group.item_count, unit));
    match (group.blocked_count, unit) {
        (0, _) => items,
        (blocked, "task") => format!("{items}, holding up {} more", number(blocked)),
        (blocked, _) => format!("{items}, holding up {}", count(blocked, "task")),
    }
}

/// How many decisions wait for a person. A gate is one, however many tasks it holds.
pub fn decisions(inbox: &GetInboxResponse) -> u64 {
    let of = |group: &InboxGroup| if matches!(group.cause, Some(Cause::Gate(_))) { 1 } else { group.item_count.into() };
    inbox.for_people.iter().map(of).sum::<u64>()
}

/// The first thing to read: "3 things need a person. Belay is handling 500 tasks."
pub fn verdict(inbox: &GetInboxResponse) -> String {
    let at_least = if inbox.cut { "At least " } else { "" };
    let people = match decisions(inbox) {
        0 if inbox.cut => "Nothing that was counted needs a person.".into(),
        0 => "Nothing needs a person.".into(),
        1 => format!("{at_least}1 thing needs a person."),
        many => format!("{at_least}{} things need a person.", number(many)),
    };
    match inbox.handled.iter().map(|group| u64::from(group.item_count)).sum::<u64>() {
        0 => people,
        handled => format!("{people} Belay is handling {}{}.", at_least.to_lowercase(), count(handled, "task")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_is_one_decision_however_many_wait() {
        let group = |cause, item_count| InboxGroup { cause: Some(cause), item_count, ..Default::default() };
        let gate = group(Cause::Gate(Default::default()), 1500);
        let for_people = vec![gate.clone(), group(Cause::ActionCause(ActionCause::Lost.into()), 2)];
        let inbox = GetInboxResponse { for_people, handled: vec![gate], ..Default::default() };
        assert_eq!(verdict(&inbox), "3 things need a person. Belay is handling 1,500 tasks.");
        assert_eq!(verdict(&GetInboxResponse::default()), "Nothing needs a person.");
    }
}
