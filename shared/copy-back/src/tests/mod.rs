//! Tests on real files. They live inside the crate for the sake of one hook, which runs between any two writes.

use std::cell::Cell;

pub type Hook = Box<dyn Fn() + Send + Sync>;

thread_local! {
    static HOOK: Cell<Option<Hook>> = const { Cell::new(None) };
}

/// The hook for the call that this thread is starting.
pub fn take_hook() -> Option<Hook> {
    HOOK.take()
}
