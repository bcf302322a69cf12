//! What became of a run's work in one repository, in words for the person who started it.

use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The working tree, relative to the workspace. Empty for the one at its top.
    pub repository: PathBuf,
    pub fate: Fate,
    /// A whole sentence, which names any rescue ref.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The host has it now.
    Returned,
    /// The host keeps something that the run removed, moved or set. No commit of the run's is at stake.
    Kept,
    /// The host's stays, and the run's is on a rescue ref.
    Rescued,
    /// Nothing of the repository came back. It is only in the run's snapshot.
    Stranded,
}
