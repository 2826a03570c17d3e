//! Runs the join's maintenance jobs beside ingestion, one at a time.

use super::background_task::BackgroundTask;
use crate::engine::{JoinOperator, MaintenanceJob};

/// The thread of a join whose maintenance is deferred. It has no effect on any other join.
#[derive(Default)]
pub(super) struct JoinMaintainer {
    task: BackgroundTask<MaintenanceJob>,
}

impl JoinMaintainer {
    /// Installs the result of a job that has ended, and starts the next one that is due. Returns whether one has ended.
    ///
    /// With `should_wait`, it first blocks until the running job ends.
    pub(super) fn poll_jobs(&mut self, join: &mut JoinOperator, should_wait: bool) -> bool {
        let ended_job = self.task.take_result(should_wait);
        let has_ended = ended_job.is_some();
        if let Some(mut job) = ended_job {
            join.finish_maintenance(&mut job);
            // Freeing its memory takes time in proportion to the state. Without a thread, it is dropped here.
            BackgroundTask::default().start("free-memory", || drop(job)).ok();
        }
        if !self.task.is_pending()
            && let Some(mut job) = join.plan_maintenance()
        {
            let run_job = move || {
                job.run();
                job
            };
            if let Err(error) = self.task.start("join-maintenance", run_job) {
                join.spill_error = Some(format!("a thread cannot be started: {error}"));
            }
        }
        has_ended
    }

    /// Blocks until no job is due, or the last one has failed.
    pub(super) fn wait_until_idle(&mut self, join: &mut JoinOperator) {
        while self.poll_jobs(join, true) || self.task.is_pending() {}
    }
}
