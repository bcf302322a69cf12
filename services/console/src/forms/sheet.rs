//! What a form asks, and how that is drawn.

use maud::{Markup, html};

use super::sent::Pairs;
use crate::pages::parts::text;

const ACKNOWLEDGED: &str = "acknowledged";
const EVIDENCE_CHARACTERS: usize = 20;

pub struct Sheet {
    /// What the call does, in a sentence or two.
    pub lead: &'static str,
    /// What else the person should know before they decide: rows of a `dl`.
    pub facts: Markup,
    /// What the call must carry beyond the subject's name.
    pub seen: Pairs,
    pub fields: Vec<Field>,
}

impl Sheet {
    pub fn new(lead: &'static str) -> Self {
        Self { lead, facts: html! {}, seen: Pairs::default(), fields: Vec::new() }
    }

    pub fn showing(self, facts: Markup) -> Self {
        Self { facts, ..self }
    }

    pub fn saw(self, name: &str, value: impl ToString) -> Self {
        Self { seen: self.seen.with(name, value), ..self }
    }

    pub fn ask(mut self, field: Field) -> Self {
        self.fields.push(field);
        self
    }

    /// The fields, filled with what was typed if they are shown again. An acknowledgement is never ticked for anybody.
    pub fn draw(&self, risk: Option<Risk>, typed: Option<&Pairs>) -> Markup {
        let risky = risk.and_then(|risk| risk.only_with);
        let can_arise = risky.is_none_or(|(name, value)| self.fields.iter().any(|field| field.offers(name, value)));
        html! {
            @for field in &self.fields { (field.draw(typed, risky)) }
            @if let Some(risk) = risk.filter(|_| can_arise) {
                div.notice.warn.risk {
                    p #risk { (risk.warning) }
                    label.choice {
                        input type="checkbox" name=(ACKNOWLEDGED) value="yes" aria-describedby="risk"
                            required[risky.is_none()];
                        span { strong { (risk.acknowledgement) } }
                    }
                }
            }
        }
    }
}

/// A duplicate that a call risks, or a loss that it accepts.
#[derive(Clone, Copy)]
pub struct Risk {
    pub warning: &'static str,
    pub acknowledgement: &'static str,
    /// The field and the value that bring it about, if only one choice does.
    pub only_with: Option<(&'static str, &'static str)>,
}

impl Risk {
    pub fn is_unacknowledged(&self, typed: &Pairs) -> bool {
        self.only_with.is_none_or(|(name, value)| typed.get(name) == value) && typed.get(ACKNOWLEDGED) != "yes"
    }
}

/// One answer of a fixed few.
pub struct Choice<T> {
    pub value: &'static str,
    pub means: T,
    pub label: &'static str,
    pub hint: &'static str,
}

/// A radio button, a checkbox or an entry of a menu.
pub struct Answer {
    pub value: String,
    pub label: String,
    pub hint: String,
}

impl<T> From<&Choice<T>> for Answer {
    fn from(choice: &Choice<T>) -> Self {
        Self { value: choice.value.into(), label: choice.label.into(), hint: choice.hint.into() }
    }
}

enum Control {
    Line,
    Lines,
    OneOf(Vec<Answer>),
    AnyOf(Vec<Answer>),
    Menu(Vec<Answer>),
}

pub struct Field {
    name: &'static str,
    label: &'static str,
    hint: &'static str,
    control: Control,
    /// How many characters it needs. The browser's check only saves a round trip: the server makes its own.
    least: usize,
    preset: String,
}

impl Field {
    fn new(name: &'static str, label: &'static str, control: Control) -> Self {
        Self { name, label, hint: "", control, least: 0, preset: String::new() }
    }

    pub fn line(name: &'static str, label: &'static str) -> Self {
        Self::new(name, label, Control::Line)
    }

    pub fn lines(name: &'static str, label: &'static str) -> Self {
        Self::new(name, label, Control::Lines)
    }

    pub fn note() -> Self {
        Self::lines("note", "Note").hint("Optional. It is kept in the audit trail.")
    }

    pub fn evidence(label: &'static str) -> Self {
        let field = Self::lines("evidence", label).hint("At least 20 characters. It is kept in the audit trail.");
        Self { least: EVIDENCE_CHARACTERS, ..field }
    }

    pub fn one_of(name: &'static str, label: &'static str, answers: impl IntoIterator<Item: Into<Answer>>) -> Self {
        Self::new(name, label, Control::OneOf(answers.into_iter().map(Into::into).collect()))
    }

    pub fn any_of(name: &'static str, label: &'static str, answers: impl IntoIterator<Item = Answer>) -> Self {
        Self::new(name, label, Control::AnyOf(answers.into_iter().collect()))
    }

    pub fn menu(name: &'static str, label: &'static str, answers: impl IntoIterator<Item: Into<Answer>>) -> Self {
        Self::new(name, label, Control::Menu(answers.into_iter().map(Into::into).collect()))
    }

    pub fn hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }

    pub fn required(self) -> Self {
        Self { least: 1, ..self }
    }

    pub fn preset(self, preset: impl Into<String>) -> Self {
        Self { preset: preset.into(), ..self }
    }

    fn offers(&self, name: &str, value: &str) -> bool {
        let has = |answers: &[Answer]| answers.iter().any(|answer| answer.value == value);
        self.name == name && matches!(&self.control, Control::OneOf(answers) if has(answers))
    }

    pub fn draw(&self, typed: Option<&Pairs>, risky: Option<(&str, &str)>) -> Markup {
        let Self { name, label, hint, .. } = *self;
        let value = typed.map_or(self.preset.as_str(), |typed| typed.get(name));
        let (id, hint_id) = (format!("field-{name}"), (!hint.is_empty()).then(|| format!("hint-{name}")));
        let hint = html! { @if let Some(id) = &hint_id { small.hint id=(id) { (hint) } } };
        let labelled = |control: Markup| html! { div.field { label for=(id) { (label) } (control) (hint) } };
        let boxes = |kind: &str, answers: &[Answer]| {
            let is_chosen = |answer: &Answer| match typed {
                Some(typed) => typed.all(name).any(|value| value == answer.value),
                None => answer.value == value,
            };
            html! {
                fieldset aria-describedby=[&hint_id] {
                    legend { (label) }
                    @for answer in answers {
                        label.choice {
                            input type=(kind) name=(name) value=(answer.value) checked[is_chosen(answer)]
                                required[kind == "radio"] data-risky[risky == Some((name, answer.value.as_str()))];
                            span {
                                strong { (text(&answer.label)) }
                                @if !answer.hint.is_empty() { small { (text(&answer.hint)) } }
                            }
                        }
                    }
                    (hint)
                }
            }
        };
        match &self.control {
            Control::Line => labelled(html! {
                input id=(id) type="text" name=(name) value=(value) required[self.least > 0] aria-describedby=[&hint_id]
                    autocomplete="off" autocapitalize="none" spellcheck="false";
            }),
            // A parser drops the first line break of a text area, so one is given for it to drop.
            Control::Lines => labelled(html! {
                textarea id=(id) name=(name) rows="4" required[self.least > 0] aria-describedby=[&hint_id]
                    minlength=[(self.least > 1).then_some(self.least)] { "\n" (value) }
            }),
            Control::Menu(answers) => labelled(html! {
                select id=(id) name=(name) aria-describedby=[&hint_id] {
                    @for answer in answers {
                        option value=(answer.value) selected[answer.value == value] { (answer.label) }
                    }
                }
            }),
            Control::OneOf(answers) => boxes("radio", answers),
            Control::AnyOf(answers) => boxes("checkbox", answers),
        }
    }
}
