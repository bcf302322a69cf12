//! Real repositories, given to a sandbox and brought back as the workspace service does it.
//!
//! Where a run's work should all come back, the host must end like a twin on which the same script ran directly.

mod crashes;
mod giving;
mod layouts;
mod meanwhile;
mod overlooked;
mod planted;
mod rescue;
mod scene;
mod work;
mod worktrees;
