//! A service gives back the memory that a burst of work has freed. glibc would keep most of it for good.

use std::time::Duration;

const EVERY: Duration = Duration::from_secs(5);

/// glibc makes up to eight arenas for each core, and in each one a little that lasts pins much that is free. Call it
/// before any thread has started.
pub fn use_one_arena_per_core() {
    #[cfg(target_env = "gnu")]
    if let Ok(cores) = std::thread::available_parallelism() {
        // SAFETY: it only sets a limit.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, cores.get().try_into().unwrap_or(i32::MAX)) };
    }
}

pub async fn keep_returning() {
    loop {
        tokio::time::sleep(EVERY).await;
        // SAFETY: it may be called at any time, and touches only what is free.
        #[cfg(target_env = "gnu")]
        unsafe {
            libc::malloc_trim(0)
        };
    }
}
