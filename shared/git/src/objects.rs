//! Sending the host the objects that it lacks. Git hashes each again as it stores it.

use std::collections::BTreeSet;
use std::fs::File;

use bstr::ByteSlice;

use crate::error::{Cannot, Result};
use crate::files;
use crate::repo::Repo;
use crate::state::State;

/// Fewer objects than this are stored loose, as a fetch would store them.
const FEW: usize = 100;

fn lines<'a>(ids: impl IntoIterator<Item = &'a String>) -> String {
    ids.into_iter().flat_map(|id| [id, "\n"]).collect()
}

/// Makes the run's repository, which borrows the host's objects, end its history where the host's would. Returns the
/// host's shallow commits as they must be once it has the run's.
pub fn align_shallow(run: (&Repo, &State), host: (&Repo, &State)) -> Result<BTreeSet<String>> {
    let new: Vec<_> = run.1.shallow.difference(&host.1.shallow).collect();
    let lacked = new.iter().zip(host.0.resolve(&new)?).filter(|(_, found)| found.is_none());
    let shallow: BTreeSet<_> = lacked.map(|(id, _)| *id).chain(&host.1.shallow).cloned().collect();
    let file = run.0.common.join("shallow");
    if shallow.is_empty() { files::remove(&file) } else { files::put(&file, lines(&shallow)) }?;
    Ok(shallow)
}

/// Sends all that `tips` lead to and, if `with_index`, all that the run's index does.
pub fn send(
    run: &Repo,
    (host, has): (&Repo, &State),
    tips: &BTreeSet<String>,
    with_index: bool,
    shallow: &BTreeSet<String>,
) -> Result<()> {
    let known = has.refs.values().chain(has.tip()).map(|id| format!("^{id}\n"));
    let known = known.chain(has.tip().map(|id| format!("^{id}^{{tree}}\n")));
    let listing = ["rev-list", "--objects", "--no-object-names", "--single-worktree", "--stdin"];
    let listing = run.git(listing.into_iter().chain(with_index.then_some("--indexed-objects")));
    let listed = listing.input(lines(tips) + &known.collect::<String>()).run()?;
    let listed: Vec<_> = listed.lines().collect();
    let lacked = listed.iter().zip(host.resolve(&listed)?).filter(|(_, found)| found.is_none());
    let lacked: Vec<_> = lacked.map(|(id, _)| id.to_str_lossy().into_owned()).collect();
    if lacked.is_empty() {
        return Ok(());
    }

    let path = run.common.join("outgoing.pack");
    let pack = run.git(["pack-objects", "--quiet", "--stdout", "--delta-base-offset", "--threads=1"]);
    pack.input(lines(&lacked)).writing(File::create(&path).cannot("write", &path)?).run()?;
    // Before the commits, or a crash would leave them looking like part of a whole history.
    let needed: BTreeSet<_> = lacked.iter().filter(|id| shallow.contains(*id)).chain(&has.shallow).collect();
    if needed.len() > has.shallow.len() {
        host.owner.write(&host.common.join("shallow"), lines(needed).as_bytes())?;
    }
    let store = if lacked.len() < FEW { ["unpack-objects", "-q"] } else { ["index-pack", "--stdin"] };
    host.git(store).reading(File::open(&path).cannot("read", &path)?).run().map(drop)
}
