//! Accumulates the counts, rejections and resolved fields of the blocks that a command has read.

use std::collections::BTreeMap;
use std::path::PathBuf;

use foldhash::{HashMap, HashSet};

use super::progress::ProgressReporter;
use crate::cli::print_stderr;
use crate::decode::{DecodeOutput, Decoder, MAX_REJECTION_SAMPLES, Rejection, Rejections, has_serial_date_time};
use crate::report::{FileSummary, format_thousands};
use crate::source::file::FileBlock;
use crate::source::file::inputs::InputFile;

/// The limit on printed rejections that are consecutive and have the same file and cause.
const MAX_PRINTED_REPEATS: usize = 3;

/// The result of reading a command's files, apart from the events.
#[derive(Default)]
pub(crate) struct ReadSummary {
    pub file_summary: FileSummary,
    /// The first [`MAX_REJECTION_SAMPLES`] rejections in reading order.
    rejections: Vec<FileRejection>,
    /// By file index.
    block_counts: HashMap<usize, u64>,
    /// The indexes of the inputs that had a record, accepted or rejected.
    non_empty_files: HashSet<usize>,
    /// By the index of each input that had an event: whether all its times could be spreadsheet serial dates.
    has_only_serial_dates: BTreeMap<usize, bool>,
}

struct FileRejection {
    file_index: usize,
    /// Such as `labels.csv, line 7`.
    location: String,
    rejection: Rejection,
}

impl ReadSummary {
    /// Records which path each field was read from, for a sample of each file's blocks and for each new model.
    pub(super) fn record_resolved_fields(&mut self, block: &FileBlock, decoder: &mut Decoder, has_new_model: bool) {
        let block_count = self.block_counts.entry(block.file_index).or_default();
        *block_count += 1;
        if has_new_model || block_count.is_power_of_two() {
            self.file_summary.resolved_fields.extend(decoder.take_resolved_fields());
        }
    }

    /// Adds the result of decoding `block`.
    pub(super) fn add_output(&mut self, block: &FileBlock, output: &DecodeOutput) {
        self.add_block(block, output.accepted_count, &output.rejections);
        if !output.batch.events.is_empty() {
            *self.has_only_serial_dates.entry(block.file_index).or_insert(true) &=
                output.batch.events.iter().all(has_serial_date_time);
        }
    }

    /// Moves response rows that the decoder accepted and the correlator rejected to the rejected count.
    pub(super) fn reject_accepted_rows(&mut self, block: &FileBlock, rejections: &Rejections) {
        self.file_summary.totals.accepted_count -= rejections.total_count();
        self.add_block(block, 0, rejections);
    }

    /// Adds the counts and the rejection samples of `block`.
    pub(crate) fn add_block(&mut self, block: &FileBlock, accepted_count: u64, rejections: &Rejections) {
        self.file_summary.totals.add_counts(accepted_count, &rejections.counts);
        if accepted_count + rejections.total_count() > 0 {
            self.non_empty_files.insert(block.file_index);
        }
        if !rejections.samples.is_empty() {
            self.rejections.extend(rejections.samples.iter().map(|rejection| FileRejection {
                file_index: block.file_index,
                location: block.format_location(rejection.position),
                rejection: rejection.clone(),
            }));
            self.rejections.sort_by_key(|sample| (sample.file_index, sample.rejection.position));
            self.rejections.truncate(MAX_REJECTION_SAMPLES);
        }
    }

    /// Fails if no input had a record. Otherwise warns of each empty file, except those in a directory of `arguments`.
    pub(crate) fn check_empty_inputs(
        &self,
        inputs: &[InputFile],
        arguments: &[PathBuf],
        progress: &ProgressReporter,
    ) -> anyhow::Result<()> {
        const CAUSE: &str = "no record was read: the input is empty, or has only a header";
        if let [first, others @ ..] = inputs
            && self.non_empty_files.is_empty()
        {
            let suffix = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            anyhow::bail!("{}{suffix}: {CAUSE}", first.name);
        }
        for (index, input) in inputs.iter().enumerate() {
            let is_in_directory = || arguments.iter().any(|path| *path != input.path && input.path.starts_with(path));
            if !self.non_empty_files.contains(&index) && !is_in_directory() {
                progress.print_line(&format!("{}: {CAUSE}", input.name));
            }
        }
        Ok(())
    }

    /// The index of the first input whose times could all be spreadsheet serial dates, if there is one.
    pub(super) fn find_serial_date_file(&self) -> Option<usize> {
        self.has_only_serial_dates.iter().find_map(|(&index, &is_serial)| is_serial.then_some(index))
    }

    /// Writes the rejections to stderr, and returns whether there were any.
    pub(crate) fn print_rejections(&self) -> bool {
        let have_same_cause = |a: &FileRejection, b: &FileRejection| {
            a.file_index == b.file_index && a.rejection.cause == b.rejection.cause
        };
        let mut printed_count = 0;
        for group in self.rejections.chunk_by(have_same_cause) {
            for FileRejection { location, rejection, .. } in group.iter().take(MAX_PRINTED_REPEATS) {
                print_stderr(&format!("{location}: {rejection}"));
                printed_count += 1;
            }
        }
        let totals = &self.file_summary.totals;
        if totals.count_rejected() > printed_count {
            let reasons: Vec<String> = totals
                .rejected_counts
                .iter()
                .map(|(reason, count)| format!("{} {}", format_thousands(count), reason.name()))
                .collect();
            print_stderr(&format!(
                "{} records were rejected in all: {}",
                format_thousands(totals.count_rejected()),
                reasons.join(", ")
            ));
        }
        printed_count > 0
    }
}
