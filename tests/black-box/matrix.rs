//! Every kind of principal against every RPC, by real calls, compared with `tests/access-matrix.txt`.
//!
//! A new RPC needs a row in [`rows`], and a new kind of principal a column in [`cast`].

pub mod cast;
pub mod rows;
mod table;

use std::collections::{HashMap, HashSet};
use std::fs;

use futures::StreamExt;
use tonic::Code;

use self::cast::{COLUMNS, Cast, INSIDERS, Place, Who};
use self::rows::Row;
use self::table::{Line, Mark};
use crate::support::api::{METHODS, method};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/access-matrix.txt");
/// Not a `BELAY_` variable, since those are settings.
const ACCEPT: &str = "UPDATE_ACCESS_MATRIX";
const CALLS_AT_ONCE: usize = 8;

/// The packages that have no rows, and why.
const EXEMPT: [(&str, &str); 2] = [
    ("belay.provider.v1", "Belay is its client, and a provider checks its own token"),
    ("belay.verifier.v1", "the same, for a verifier"),
];

/// A row, and the task that it is asked about.
struct Case<'a> {
    row: &'a Row,
    place: Place,
}

impl Case<'_> {
    fn label(&self) -> String {
        let notes = [self.row.note, if self.place.ids.private { "private" } else { "" }];
        let notes: Vec<_> = notes.into_iter().filter(|note| !note.is_empty()).collect();
        if notes.is_empty() { self.row.rpc.into() } else { format!("{} ({})", self.row.rpc, notes.join(", ")) }
    }

    async fn mark(&self, cast: &Cast, who: Who) -> Mark {
        let Err(status) = cast.ask(who, self.row, &self.place).await else { return Mark::Passed };
        match status.code() {
            Code::FailedPrecondition | Code::Aborted => Mark::Passed,
            Code::PermissionDenied => Mark::Denied,
            Code::NotFound => Mark::NotFound,
            Code::Unauthenticated => Mark::Unauthenticated,
            Code::AlreadyExists => Mark::NameTaken,
            _ => panic!("{} by {who:?} says nothing of access: {status}", self.label()),
        }
    }
}

async fn cases<'a>(cast: &Cast, rows: &'a [Row]) -> Vec<Case<'a>> {
    let mut cases = Vec::new();
    for row in rows {
        for shared in [&cast.open].into_iter().chain(cast.names_a_place(row).then_some(&cast.private)) {
            let place = if row.apart { cast.place(shared.ids.private).await } else { shared.clone() };
            cases.push(Case { row, place });
        }
    }
    cases
}

#[tokio::test]
async fn every_principal_gets_what_the_matrix_says() {
    let (cast, rows) = (&Cast::start().await, rows::all());
    let cases = &cases(cast, &rows).await;

    // A hash set's order differs from run to run, so a cell that depends on another does not stay unnoticed.
    let cells: HashSet<_> = (0..cases.len()).flat_map(|case| COLUMNS.map(|column| (case, column.who))).collect();
    let calls = cells.into_iter().map(|(case, who)| async move { ((case, who), cases[case].mark(cast, who).await) });
    let marks: HashMap<_, _> = futures::stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).collect().await;

    let mut lines = Vec::new();
    for (number, case) in cases.iter().enumerate() {
        let (label, marks) = (case.label(), COLUMNS.map(|column| marks[&(number, column.who)]));
        let mut someone_passes = marks.contains(&Mark::Passed);
        for insider in INSIDERS {
            someone_passes = someone_passes || case.mark(cast, insider).await == Mark::Passed;
        }
        assert!(someone_passes, "nobody passes {label}, so its request may name a wrong id");
        lines.push(Line { service: method(case.row.rpc).parent_service().name().into(), label, marks });
    }

    let found = table::render(&lines);
    if std::env::var_os(ACCEPT).is_some() {
        fs::write(GOLDEN, &found).unwrap();
    }
    let golden = fs::read_to_string(GOLDEN).unwrap_or_default();
    assert!(
        golden == found,
        "access differs from tests/access-matrix.txt:\n{}\nIf that is meant, run this test with {ACCEPT}=1.",
        table::differences(&golden, &found).join("\n")
    );
}

#[test]
fn every_rpc_has_a_row() {
    let covered: HashSet<_> = rows::all().iter().map(|row| method(row.rpc).full_name()).collect();
    let missing: Vec<_> = METHODS
        .iter()
        .filter(|method| EXEMPT.iter().all(|(package, _)| *package != method.parent_service().package_name()))
        .map(|method| method.full_name())
        .filter(|name| !covered.contains(name))
        .collect();
    assert!(missing.is_empty(), "add a row to tests/black-box/matrix/rows.rs for each of {missing:#?}");
}
