//! Runs a workload through a single daemon's state and through the engine of `eval`.

use std::sync::Arc;

use super::inputs::{CONFIG, START_TIME, create_entry_time, decode_request, decode_source_records};
use super::series::{Series, render_report, render_state};
use super::workload::{StepInputs, compute_elapsed};
use crate::batch::engine::BatchEngine;
use crate::batch::partial_aggregate::ReportOptions;
use crate::report::{FileSummary, Report, ReportOrigin};
use crate::source::correlation::results::CorrelationResults;
use crate::source::correlation::{ArrivalTime, Correlator};
use crate::source::write_batch::SourceBatch;
use crate::storage::StateMachine;
use crate::storage::spill_files::SpillDirectory;
use crate::storage::state::daemon::DaemonState;
use crate::storage::state::wal_entry::{Command, WalEntry};
use crate::types::event::EventBatch;
use crate::util::time::Millis;

fn decode_step(inputs: &StepInputs, elapsed: Millis) -> Vec<SourceBatch> {
    let requests = inputs.requests.iter().map(|body| decode_request(body, None, elapsed));
    let partitions = inputs.source_records.iter().zip(0..);
    let records = partitions.map(|(records, partition)| decode_source_records(partition, 0, records, elapsed));
    requests.chain(records).flat_map(|write_batch| write_batch.source_batches).collect()
}

/// The series of a single daemon at the end of `steps`.
pub(super) fn run_daemon(steps: &[StepInputs]) -> Series {
    let mut state = DaemonState::new(CONFIG.models.clone(), create_entry_time(0));
    for (step_index, inputs) in steps.iter().enumerate() {
        let elapsed = compute_elapsed(step_index);
        let batches = decode_step(inputs, elapsed);
        for command in
            [Command::Ingest { batches, offsets: Vec::new(), idempotency_keys: Vec::new() }, Command::Advance]
        {
            state.apply_entry(&WalEntry { time: create_entry_time(elapsed), command });
        }
    }
    render_state(&state.0, compute_elapsed(steps.len() - 1))
}

/// The series of `eval`, with `--at` set to the end of `steps`.
pub(super) fn run_eval(steps: &[StepInputs]) -> Series {
    let spill_directory = Arc::new(SpillDirectory::temporary());
    let engine = BatchEngine::new(CONFIG.models.clone(), 2, spill_directory, CONFIG.memory_limit as usize);
    let mut correlator = Correlator::<String>::default();
    let mut batches = Vec::new();
    for (step_index, inputs) in steps.iter().enumerate() {
        for SourceBatch { source, batch, exchanges, .. } in decode_step(inputs, compute_elapsed(step_index)) {
            let correlated = correlator.insert_batch(&source, exchanges, ArrivalTime::default(), &CONFIG.models);
            batches.push(batch);
            batches.extend(CorrelationResults::new(correlated).batches);
        }
    }
    for (batch, read_position) in batches.into_iter().zip(0..) {
        engine.load_batch(&mut EventBatch { origin: None, ..batch }, None, read_position);
    }

    let now = START_TIME + compute_elapsed(steps.len() - 1);
    let (models, _) = engine.into_views(ReportOptions { now, ..ReportOptions::default() }).unwrap();
    render_report(Report::new(Some(now), models, ReportOrigin::Files(FileSummary::default()), CONFIG.max_series))
}
