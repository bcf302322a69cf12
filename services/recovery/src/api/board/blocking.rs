//! Which tasks wait on which, and so how many each holds up. Tasks may wait on each other in a circle.

use std::collections::{HashMap, HashSet};

/// How many waits are followed for one inbox. After that only direct waiters count.
const MOST_STEPS: usize = 2_000_000;

#[derive(Default)]
pub struct Blocking<'a> {
    places: HashMap<&'a str, usize>,
    tasks: Vec<Node<'a>>,
    walks: usize,
    steps: usize,
}

struct Node<'a> {
    id: &'a str,
    waiters: Vec<usize>,
    /// The last walk that came here.
    walk: usize,
}

impl<'a> Blocking<'a> {
    /// From pairs of a task and one that it waits on.
    pub fn new(waits: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut blocking = Self::default();
        for (waiter, ahead) in waits {
            let (waiter, ahead) = (blocking.place(waiter), blocking.place(ahead));
            blocking.tasks[ahead].waiters.push(waiter);
        }
        blocking
    }

    fn place(&mut self, id: &'a str) -> usize {
        *self.places.entry(id).or_insert_with(|| {
            self.tasks.push(Node { id, waiters: Vec::new(), walk: 0 });
            self.tasks.len() - 1
        })
    }

    /// The other tasks that wait on any of these, directly or not.
    pub fn behind(&mut self, tasks: &[&str]) -> Vec<&'a str> {
        self.walks += 1;
        let mut ahead: Vec<_> = tasks.iter().filter_map(|task| self.places.get(*task).copied()).collect();
        ahead.iter().for_each(|place| self.tasks[*place].walk = self.walks);
        let mut found = Vec::new();
        while let Some(place) = ahead.pop() {
            let waiters = std::mem::take(&mut self.tasks[place].waiters);
            self.steps += waiters.len();
            for &waiter in &waiters {
                if std::mem::replace(&mut self.tasks[waiter].walk, self.walks) != self.walks {
                    found.push(self.tasks[waiter].id);
                    ahead.extend((!self.is_cut()).then_some(waiter));
                }
            }
            self.tasks[place].waiters = waiters;
        }
        found
    }

    /// A hidden task is not counted, and nor is whatever waits only through it.
    pub fn hide(&mut self, hidden: &HashSet<String>) {
        let hidden: HashSet<_> = hidden.iter().filter_map(|task| self.places.get(task.as_str())).collect();
        self.tasks.iter_mut().for_each(|task| task.waiters.retain(|waiter| !hidden.contains(waiter)));
        self.steps = 0;
    }

    /// Whether some count may be too low.
    pub fn is_cut(&self) -> bool {
        self.steps > MOST_STEPS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_waiter_counts_once_through_diamonds_and_circles() {
        let mut blocking = Blocking::new([("b", "a"), ("c", "a"), ("d", "b"), ("d", "c"), ("a", "d"), ("e", "b")]);
        assert_eq!(blocking.behind(&["a"]).len(), 4);
        assert_eq!(blocking.behind(&["a", "b", "elsewhere"]).len(), 3);
        blocking.hide(&["b".to_owned()].into());
        assert_eq!(blocking.behind(&["a"]), ["c", "d"]);
        assert!(!blocking.is_cut());
    }

    #[test]
    fn past_the_bound_only_direct_waiters_count() {
        let names: Vec<_> = (0..3_000).map(|number| number.to_string()).collect();
        let mut blocking = Blocking::new(names.windows(2).map(|pair| (pair[1].as_str(), pair[0].as_str())));
        let counts: Vec<_> = names.iter().map(|name| blocking.behind(&[name]).len()).collect();
        assert_eq!((counts[0], counts[2_000], blocking.is_cut()), (2_999, 1, true));
    }
}
