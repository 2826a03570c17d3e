//! Work that runs in a thread of its own, and whose result the writer polls for.

use std::io;
use std::thread::{self, JoinHandle};

/// At most one running task. Dropping it detaches the thread.
pub(super) struct BackgroundTask<T>(Option<JoinHandle<T>>);

impl<T> Default for BackgroundTask<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Send + 'static> BackgroundTask<T> {
    /// Runs `work` in a new thread named `name`. The previous task's result must have been taken.
    pub(super) fn start(&mut self, name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<()> {
        self.0 = Some(thread::Builder::new().name(name.into()).spawn(work)?);
        Ok(())
    }

    /// Whether a task has been started, and its result has not been taken.
    pub(super) fn is_pending(&self) -> bool {
        self.0.is_some()
    }

    /// Returns the result, or resumes the task's panic. `None` without a task, or if it runs and `should_wait` is false.
    pub(super) fn take_result(&mut self, should_wait: bool) -> Option<T> {
        let thread = self.0.take_if(|thread| should_wait || thread.is_finished())?;
        Some(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }
}
