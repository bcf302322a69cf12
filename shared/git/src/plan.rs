//! The three-way merge of a repository, as a pure function: what moves on the host, and what is rescued.
//!
//! A ref moves only by fast-forward. The *checkout* (HEAD, the index and an operation in progress) moves as one, with
//! the host's branch, and only if the host has left all of it alone. Whatever already equals the run's counts as left
//! alone, so an interrupted merge is finished by planning again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use bstr::{BStr, BString, ByteSlice};

use crate::error::Result;
use crate::outcome::Fate;
use crate::repo::{UNBORN, Update};
use crate::state::{BRANCHES, Head, Index, State};

/// More than this many refs that came back are counted, not named.
const MOST_NAMED: usize = 10;

#[derive(Clone)]
pub struct Side {
    pub state: State,
    pub index: Index,
}

pub struct Merge<'a> {
    pub base: &'a Side,
    pub run: &'a Side,
    pub host: &'a Side,
    /// The branches that the host's other working trees have checked out.
    pub elsewhere: &'a BTreeSet<BString>,
    pub obstacle: Option<Obstacle>,
    /// What each rescue ref's name begins with.
    pub rescue: &'a str,
    pub is_ancestor: &'a dyn Fn(&str, &str) -> Result<bool>,
    /// A commit of the run's index, unless its HEAD has all of that.
    pub staged: &'a dyn Fn() -> Result<Option<String>>,
    /// A commit of the base's index, if it has contents that nothing of the run's has.
    pub formerly_staged: &'a dyn Fn() -> Result<Option<String>>,
    /// The run's worktrees that do not come back and have commits of their own: each one's name and HEAD.
    pub strays: &'a [(PathBuf, String)],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle {
    IndexLocked,
    /// The lock is from before the run, so it is passed by.
    OldIndexLock,
    /// Earlier tries failed, so nothing but rescue refs is written.
    Unwritable,
}

#[derive(Default)]
pub struct Plan {
    pub updates: Vec<Update>,
    pub stashes: Vec<(String, BString)>,
    /// The host's new HEAD, if it takes the run's checkout.
    pub checkout: Option<Head>,
    pub notes: Vec<(Fate, String)>,
}

const UNWRITABLE: &str = "the host's refs are locked or keep changing";

pub fn has_moved_checkout(base: &Side, run: &Side) -> bool {
    let (was, is) = (&base.state, &run.state);
    (&was.head, was.tip(), &was.operation) != (&is.head, is.tip(), &is.operation) || base.index != run.index
}

fn describe(name: &BStr) -> String {
    let kinds = [(BRANCHES, "branch "), ("refs/tags/", "tag ")];
    let named = kinds
        .iter()
        .find_map(|(prefix, kind)| Some(format!("{kind}{}", name.strip_prefix(prefix.as_bytes())?.as_bstr())));
    named.unwrap_or_else(|| name.to_string())
}

/// Whether one of `refs` has that name, or a name above or below it.
fn is_in_the_way<V>(refs: &BTreeMap<BString, V>, name: &BString) -> bool {
    let below = BString::from([name.as_slice(), b"/"].concat());
    below.find_iter("/").any(|end| refs.contains_key(below[..end].as_bstr()))
        || refs.range(below.clone()..).next().is_some_and(|(next, _)| next.starts_with(&below))
}

impl Merge<'_> {
    pub fn plan(&self) -> Result<Plan> {
        let mut plan = Plan::default();
        let checkout = if has_moved_checkout(self.base, self.run) { Some(self.judge_checkout()?) } else { None };
        let stays = match &checkout {
            Some(Ok(_)) => None,
            Some(Err(why)) => Some(*why),
            None => Some("the host switched to it meanwhile"),
        };
        let adopted = checkout.as_ref().and_then(|it| it.as_ref().ok()?.branch());
        self.merge_refs(&mut plan, adopted, stays)?;
        self.merge_stashes(&mut plan);
        match checkout {
            Some(Ok(head)) => self.adopt(&mut plan, head)?,
            Some(Err(why)) => self.rescue_checkout(&mut plan, why)?,
            None => {}
        }
        for (number, (name, id)) in (1..).zip(self.strays) {
            let (what, why) = (format!("the detached HEAD of the worktree {name:?}"), "that is not in the workspace");
            self.rescue(&mut plan, format!("worktree-{number}").as_bytes(), id, &what, why);
        }
        Ok(plan)
    }

    /// The HEAD that the host may take, or why its checkout stays.
    fn judge_checkout(&self) -> Result<std::result::Result<Head, &'static str>> {
        let [base, run, host] = [self.base, self.run, self.host].map(|side| &side.state);
        let finished_rebase = base.operation.name() == Some("rebase") && base.head.branch().is_none();
        let is_new = base.head.branch().is_some_and(|name| name == UNBORN);
        let detached = run.tip().cloned().map(Head::Detached).filter(|_| finished_rebase || is_new);
        let tips = [base.tip(), run.tip(), run.tip_of(&host.head)];
        let why = if self.obstacle == Some(Obstacle::Unwritable) {
            UNWRITABLE
        } else if host.head != base.head && host.head != run.head && Some(&host.head) != detached.as_ref() {
            if host.head.branch().or(base.head.branch()).is_some() {
                "the host switched branch meanwhile"
            } else {
                "the host's HEAD moved meanwhile"
            }
        } else if !tips.contains(&host.tip()) {
            "the host committed meanwhile"
        } else if self.host.index != self.base.index && self.host.index != self.run.index {
            "the host staged changes meanwhile"
        } else if !self.has_left_its_operation() {
            "the host began or ended a merge or rebase meanwhile"
        } else if self.obstacle == Some(Obstacle::IndexLocked) {
            "the host's index is locked"
        } else if !run.operation.programs().is_subset(&base.operation.programs()) {
            "its operation in progress would run commands on the host"
        } else if !self.run.index.stays_in_its_tree() {
            "its index names a path outside the tree"
        } else {
            let Some(branch) = run.head.branch() else { return Ok(Ok(run.head.clone())) };
            let is_anothers = host.head != run.head && self.elsewhere.contains(branch);
            return Ok(
                match if is_anothers { Some("another worktree has it checked out") } else { self.judge_ref(branch)? } {
                    None => Ok(run.head.clone()),
                    // The branch may not move, but the host must not be left in a rebase that is over, or with no HEAD.
                    Some(why) => detached.ok_or(why),
                },
            );
        };
        Ok(Err(why))
    }

    fn has_left_its_operation(&self) -> bool {
        fn is_either<K: Ord, V: PartialEq>([base, run, host]: [&BTreeMap<K, V>; 3]) -> bool {
            base.keys().chain(host.keys()).all(|key| [base.get(key), run.get(key)].contains(&host.get(key)))
        }
        let operations = [self.base, self.run, self.host].map(|side| &side.state.operation);
        is_either(operations.map(|it| &it.files)) && is_either(operations.map(|it| &it.refs))
    }

    /// Why the host's ref cannot become the run's, the checkout aside.
    fn judge_ref(&self, name: &BString) -> Result<Option<&'static str>> {
        let [base, run, host] = [self.base, self.run, self.host].map(|side| side.state.refs.get(name));
        let moves_forward = [BRANCHES, "refs/notes/"].iter().any(|prefix| name.starts_with_str(prefix));
        Ok(match (host, run) {
            _ if host == run => None,
            _ if self.obstacle == Some(Obstacle::Unwritable) => Some(UNWRITABLE),
            _ if self.elsewhere.contains(name) => Some("another worktree has it checked out"),
            _ if name.starts_with_str("refs/replace/") => Some("it would change how the host's history reads"),
            (_, None) => Some("the run deleted it"),
            (None, _) if base.is_some() => Some("the host deleted it meanwhile"),
            (None, _) => {
                let State { refs, symbolic, .. } = &self.host.state;
                (is_in_the_way(refs, name) || is_in_the_way(symbolic, name))
                    .then_some("a ref of the host's is in its way")
            }
            (Some(host), Some(run)) if moves_forward => match (self.is_ancestor)(host, run)? {
                true => None,
                false if Some(host) == base => Some("that is not a fast-forward"),
                false => Some("the host moved it meanwhile"),
            },
            (Some(_), Some(_)) => Some("the host has another by that name"),
        })
    }

    /// `adopted` is the branch that the host's HEAD will be on, or else `stays` is why its checkout does not move.
    fn merge_refs(&self, plan: &mut Plan, adopted: Option<&BString>, stays: Option<&'static str>) -> Result<()> {
        let [base, run, host] = [self.base, self.run, self.host].map(|side| &side.state);
        let (mut returned, mut deleted) = (Vec::new(), Vec::new());
        for name in base.refs.keys().chain(run.refs.keys()).collect::<BTreeSet<_>>() {
            let [was, is, hosts] = [base, run, host].map(|state| state.refs.get(name));
            let is_mirror = name.starts_with_str("refs/remotes/");
            let Some(id) = is.filter(|_| was != is || (adopted == Some(name) && hosts != is)) else {
                deleted.extend((is.is_none() && hosts.is_some() && !is_mirror).then(|| describe(name.as_bstr())));
                continue;
            };
            let is_checked_out = [&base.head, &host.head].iter().any(|head| head.branch() == Some(name))
                || host.operation.is_rebasing(name);
            let why = match self.judge_ref(name)? {
                // It only mirrors a remote, which has its commits.
                why if is_mirror => {
                    let follows =
                        hosts == was && hosts != is && (hosts.is_some() || why.is_none()) && why != Some(UNWRITABLE);
                    plan.updates.extend(follows.then(|| Update::swap(name, hosts, is)));
                    continue;
                }
                why => stays.filter(|_| is_checked_out && hosts != is).or(why),
            };
            match why {
                Some(why) => {
                    self.rescue(plan, name.strip_prefix(b"refs/").unwrap_or(name), id, &describe(name.as_bstr()), why)
                }
                None => {
                    plan.updates.extend((hosts != is).then(|| Update::swap(name, hosts, is)));
                    returned.push(format!("{} came back, at {}", describe(name.as_bstr()), &id[..10]));
                }
            }
        }
        let unnamed = returned.len().saturating_sub(MOST_NAMED);
        returned.truncate(MOST_NAMED);
        returned.extend((unnamed > 0).then(|| format!("{unnamed} more refs came back")));
        plan.notes.extend(returned.into_iter().map(|text| (Fate::Returned, text)));
        match &deleted[..] {
            [] => {}
            [one] => plan.notes.push((Fate::Kept, format!("{one} stays, though the run deleted it"))),
            [first, rest @ ..] => plan
                .notes
                .push((Fate::Kept, format!("{first} and {} more stay, though the run deleted them", rest.len()))),
        }
        Ok(())
    }

    fn merge_stashes(&self, plan: &mut Plan) {
        let has = |side: &Side, id: &String| side.state.stashes.iter().any(|(own, _)| own == id);
        for (number, (id, message)) in self.run.state.stashes.iter().filter(|(id, _)| !has(self.base, id)).enumerate() {
            let name = format!("the stash {message:?}");
            match (has(self.host, id), self.obstacle) {
                (false, Some(Obstacle::Unwritable)) => {
                    self.rescue(plan, format!("stash-{number}").as_bytes(), id, &name, UNWRITABLE)
                }
                (is_there, _) => {
                    plan.stashes.extend((!is_there).then(|| (id.clone(), message.clone())));
                    plan.notes.push((Fate::Returned, format!("{name} came back")));
                }
            }
        }
        for (_, message) in self.base.state.stashes.iter().filter(|(id, _)| !has(self.run, id) && has(self.host, id)) {
            plan.notes.push((Fate::Kept, format!("the stash {message:?} stays, though the run dropped it")));
        }
    }

    fn adopt(&self, plan: &mut Plan, head: Head) -> Result<()> {
        let (base, run) = (&self.base.state, &self.run.state);
        let text = match &head {
            _ if head == base.head => None,
            Head::Branch(name) => Some(format!("HEAD is on {}", describe(name.as_bstr()))),
            // Nothing else would keep its commits once the host checks a branch out.
            Head::Detached(id) if head == run.head && !self.is_on_a_ref(id)? => {
                let name = format!("{}/HEAD", self.rescue);
                plan.updates.push(Update::set(name.as_str(), id));
                Some(format!("HEAD is detached at {}, which {name} keeps too", &id[..10]))
            }
            Head::Detached(id) => Some(format!("HEAD is detached at {}", &id[..10])),
        };
        let staged = if self.run.index == self.base.index { None } else { (self.staged)()? };
        let operation = run.operation.name().filter(|_| run.operation != base.operation);
        let texts = [
            text,
            staged.as_ref().map(|_| "staged changes came back".into()),
            operation.map(|name| format!("the {name} in progress came back")),
        ];
        plan.notes.extend(texts.into_iter().flatten().map(|text| (Fate::Returned, text)));
        // If the lock's git is alive after all, it will overwrite the index.
        if self.obstacle == Some(Obstacle::OldIndexLock) {
            let mut text = String::from("an index.lock from before the run is still there, and was taken for stale");
            if let Some(id) = &staged {
                let name = format!("{}/index", self.rescue);
                text += &format!(", so the staged work is kept on {name} too");
                plan.updates.push(Update::set(name, id));
            }
            plan.notes.push((Fate::Kept, text));
        }
        self.keep_former(plan)?;
        plan.checkout = Some(head);
        Ok(())
    }

    /// Only the likely branches are asked, since a rescue ref too many does no harm.
    pub fn is_on_a_ref(&self, id: &String) -> Result<bool> {
        let run = &self.run.state;
        if run.refs.values().any(|tip| tip == id) {
            return Ok(true);
        }
        for (_, tip) in run
            .refs
            .iter()
            .filter(|(name, _)| name.starts_with_str(BRANCHES) || name.starts_with_str("refs/remotes/"))
            .take(MOST_NAMED)
        {
            if (self.is_ancestor)(id, tip)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn rescue_checkout(&self, plan: &mut Plan, why: &str) -> Result<()> {
        let (base, run) = (&self.base.state, &self.run.state);
        let operation = run.operation.name().filter(|_| run.operation != base.operation);
        match (&run.head, operation) {
            (Head::Detached(id), Some(name)) => self.rescue(plan, b"HEAD", id, &format!("the {name} in progress"), why),
            (Head::Detached(id), None) if base.tip() != Some(id) => {
                self.rescue(plan, b"HEAD", id, "the detached HEAD", why)
            }
            (_, Some(name)) => {
                plan.notes.push((Fate::Kept, format!("the {name} in progress did not come back, as {why}")))
            }
            (head, None) if *head != base.head => {
                plan.notes.push((Fate::Kept, format!("HEAD stays where it is, as {why}")))
            }
            (_, None) => {}
        }
        for (name, id) in run.operation.commits().filter(|_| operation.is_some()) {
            self.rescue(plan, name.as_bytes(), &id, &format!("its {name}"), why);
        }
        if self.run.index != self.base.index
            && let Some(id) = (self.staged)()?
        {
            self.rescue(plan, b"index", &id, "staged work", why);
        }
        Ok(())
    }

    fn rescue(&self, plan: &mut Plan, name: &[u8], id: &str, what: &str, why: &str) {
        let name = BString::from([self.rescue.as_bytes(), b"/", name].concat());
        plan.notes.push((Fate::Rescued, format!("{what} is kept on {name}, as {why}")));
        plan.updates.push(Update::set(name, id));
    }
}
