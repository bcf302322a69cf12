//! An `ActionFilter` as a page's query, and the form that changes it.

use belay_api::recovery::{Action, ActionCause, ActionFilter, Owner};
use belay_wording::{Words, action};
use maud::{Markup, html};

use super::{PATH, VERBS, Verb};
use crate::Problem;
use crate::forms::Pairs;
use crate::forms::sheet::{Answer, Choice, Field};

const NAMES: [&str; 7] = ["step", "cause", "owner", "evidence", "project", "agent", "account"];

const OWNERS: [Choice<Owner>; 4] = [
    Choice { value: "", means: Owner::Unspecified, label: "Anyone", hint: "" },
    Choice { value: "board", means: Owner::Board, label: "The board", hint: "" },
    Choice { value: "system", means: Owner::System, label: "Belay", hint: "" },
    Choice { value: "agent", means: Owner::Agent, label: "An agent", hint: "" },
];

fn causes() -> impl Iterator<Item = ActionCause> {
    (0..).map_while(|number: i32| ActionCause::try_from(number).ok())
}

fn spelled(cause: ActionCause) -> String {
    if cause == ActionCause::Unspecified { String::new() } else { cause.words().replace(' ', "-") }
}

/// The preview of every action with this one's cause and owner, which is what an inbox group holds.
pub fn like(action: &Action, verb: Verb) -> String {
    let owner = OWNERS.iter().find(|owner| owner.means == action.owner()).map_or("", |owner| owner.value);
    let query = Pairs::default().with("step", VERBS[verb as usize].value).with("cause", spelled(action.cause()));
    query.with("owner", owner).at(PATH)
}

/// The filter's part of a query, and nothing else.
pub fn kept(query: &Pairs) -> Pairs {
    NAMES.into_iter().fold(Pairs::default(), |kept, name| kept.with(name, query.get(name)))
}

pub fn parse(query: &Pairs) -> Result<ActionFilter, Problem> {
    let asked = query.get("cause");
    let cause = causes().find(|cause| spelled(*cause) == asked);
    Ok(ActionFilter {
        cause: cause.ok_or_else(|| Problem::bad_request(format!("there is no cause {asked:?}")))?.into(),
        owner: query.chosen("owner", &OWNERS)?.into(),
        evidence: query.text("evidence"),
        project: query.text("project"),
        agent_id: query.text("agent"),
        provider_account: query.text("account"),
        ..Default::default()
    })
}

pub fn form(query: &Pairs) -> Markup {
    let causes = causes().map(|cause| Answer {
        value: spelled(cause),
        label: if cause == ActionCause::Unspecified { "Any" } else { action::title(cause) }.into(),
        hint: String::new(),
    });
    let fields = [
        Field::menu("step", "Step", &VERBS),
        Field::menu("cause", "Cause", causes),
        Field::menu("owner", "Owner", &OWNERS),
        Field::line("evidence", "Evidence contains"),
        Field::line("project", "Project"),
        Field::line("agent", "Agent"),
        Field::line("account", "Provider account"),
    ];
    html! {
        form.form.filter #filter action=(PATH) {
            @for field in &fields { (field.draw(Some(query), None)) }
            div.buttons { button.button { "Preview" } }
        }
    }
}
