//! The matrix as text. Its widths are fixed, so a change to one row is a change to one line.

use std::collections::BTreeMap;

use super::cast::COLUMNS;

const LABEL_WIDTH: usize = 42;

const PREFACE: &str = "\
# Who may call what. Each cell is a real call, made by tests/black-box/matrix.rs, which also writes this file.
#
# A row is about one company, and one of its tasks with that task's live run, workspace and hold. In a private row the
# task and the workspace are private, and no column is their reader or has a token of their run. Where a request names
# nothing of that company's, the last two columns act in their own.
#
";

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Passed,
    Denied,
    NotFound,
    Unauthenticated,
    NameTaken,
}

impl Mark {
    const ALL: [Self; 5] = [Self::Passed, Self::Denied, Self::NotFound, Self::Unauthenticated, Self::NameTaken];

    fn sign_and_meaning(self) -> (&'static str, &'static str) {
        match self {
            Self::Passed => ("YES", "passed authorization: OK, or a refusal for a precondition"),
            Self::Denied => ("no", "PERMISSION_DENIED"),
            Self::NotFound => (".", "NOT_FOUND"),
            Self::Unauthenticated => ("?", "UNAUTHENTICATED"),
            Self::NameTaken => ("name", "ALREADY_EXISTS: the name is that of something hidden"),
        }
    }
}

pub struct Line {
    pub service: String,
    pub label: String,
    pub marks: [Mark; COLUMNS.len()],
}

pub fn render(lines: &[Line]) -> String {
    let key = |(sign, meaning): (&str, &str)| format!("#   {sign:5} {meaning}\n");
    let mut text = PREFACE.to_owned();
    text.extend(Mark::ALL.map(|mark| key(mark.sign_and_meaning())));
    text += "#\n";
    text.extend(COLUMNS.map(|column| key((column.heading, column.meaning))));
    for service in lines.chunk_by(|a, b| a.service == b.service) {
        text += "\n";
        text += &aligned(&format!("# {}", service[0].service), COLUMNS.map(|column| column.heading));
        text.extend(service.iter().map(|line| aligned(&line.label, line.marks.map(|mark| mark.sign_and_meaning().0))));
    }
    text
}

fn aligned(label: &str, cells: [&str; COLUMNS.len()]) -> String {
    assert!(label.len() < LABEL_WIDTH, "{label:?} is too long for the table");
    format!("{label:LABEL_WIDTH$}{}\n", cells.map(|cell| format!("{cell:5}")).concat().trim_end())
}

/// Each row that only one table has, and each cell in which the two differ.
pub fn differences(old: &str, new: &str) -> Vec<String> {
    let (old, new) = (parse(old), parse(new));
    let gone = old.keys().filter(|label| !new.contains_key(*label));
    let mut differences: Vec<_> = gone.map(|label| format!("  {label}: the row is gone")).collect();
    for (label, signs) in &new {
        let Some(before) = old.get(label) else {
            differences.push(format!("  {label}: a new row, {}", signs.join(" ")));
            continue;
        };
        let changed = COLUMNS.iter().zip(before.iter().zip(signs)).filter(|(_, (was, is))| was != is);
        differences
            .extend(changed.map(|(column, (was, is))| format!("  {label}, by {}: {was} -> {is}", column.meaning)));
    }
    differences
}

fn parse(table: &str) -> BTreeMap<&str, Vec<&str>> {
    let rows =
        table.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_at_checked(LABEL_WIDTH));
    rows.map(|(label, signs)| (label.trim_end(), signs.split_whitespace().collect())).collect()
}
