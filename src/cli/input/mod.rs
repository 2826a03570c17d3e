//! Decodes a command's input files on several threads, and reports progress, rejections and warnings.

mod diagnostics;
mod file_fields;
mod progress;
mod summary;

use std::collections::hash_map::Entry;
use std::path::PathBuf;

use foldhash::HashMap;
use parking_lot::Mutex;

pub(crate) use self::diagnostics::DiagnosticLog;
pub(crate) use self::file_fields::FileFieldArgs;
pub(crate) use self::progress::ProgressReporter;
pub(crate) use self::summary::ReadSummary;
use crate::config::{Config, SourceConfig};
use crate::decode::{DecodeContext, DecodeOutput, Decoder, SourcePlan};
use crate::source::correlation::{ArrivalTime, CorrelatedBatches, Correlator, ExchangeBatch};
use crate::source::file::inputs::InputFile;
use crate::source::file::{BlockBuffer, BlockReader, FileBlock, FileError};
use crate::util::sync::run_in_parallel;
use crate::util::time::Millis;

/// An input's source name and its `--file-field` mappings.
type FilePlanKey<'a> = (Option<&'a str>, &'a [(String, String)]);

/// The files to decode, and the settings to decode them with.
pub(crate) struct DecodeJob<'a> {
    /// The command's arguments: files, directories, `SOURCE=PATH` or `-`.
    pub paths: &'a [PathBuf],
    pub file_fields: &'a FileFieldArgs,
    pub decode_context: &'a DecodeContext,
    /// The source whose settings apply; `None` for the default settings.
    pub source: Option<&'a str>,
    /// A record with a later time is rejected.
    pub max_event_time: Millis,
    pub thread_count: usize,
}

/// The block that a model server's request or response was read from.
#[derive(Clone)]
struct BlockOrigin<'a>(FileBlock<'a>);

impl PartialEq for BlockOrigin<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.0.file_index == other.0.file_index && self.0.first_position == other.0.first_position
    }
}

impl DecodeJob<'_> {
    /// Decodes all inputs. `configure_decoder` is called with each new decoder, and `consume_output` with each block's result.
    pub(crate) fn run(
        &self,
        configure_decoder: impl Fn(&mut Decoder) + Sync,
        consume_output: impl Fn(&FileBlock, &mut DecodeOutput) + Sync,
    ) -> anyhow::Result<ReadSummary> {
        self.run_on_inputs(&self.list_inputs()?, configure_decoder, consume_output)
    }

    /// The files that [`Self::paths`] stand for, with their settings.
    pub(crate) fn list_inputs(&self) -> anyhow::Result<Vec<InputFile>> {
        let source_names: Vec<&str> = self.decode_context.config().sources.keys().map(String::as_str).collect();
        let mut inputs = InputFile::expand_arguments(self.paths, self.source, &source_names)?;
        self.file_fields.apply_to(&mut inputs)?;
        Ok(inputs)
    }

    /// As [`Self::run`], for the result of [`Self::list_inputs`].
    pub(crate) fn run_on_inputs(
        &self,
        inputs: &[InputFile],
        configure_decoder: impl Fn(&mut Decoder) + Sync,
        consume_output: impl Fn(&FileBlock, &mut DecodeOutput) + Sync,
    ) -> anyhow::Result<ReadSummary> {
        let file_plans = self.build_file_plans(inputs)?;
        let reader = self.create_reader(inputs, &file_plans);
        let progress = ProgressReporter::new(inputs);
        let summary = self.decode_blocks(&reader, &progress, configure_decoder, consume_output)?;
        for path in self.decode_context.iter_unseen_paths(file_plans.values()) {
            progress.print_line(&format!(
                "no record has `{path}`, which the settings name; is it spelled as in the files?"
            ));
        }
        summary.check_empty_inputs(inputs, self.paths, &progress)?;
        if let Some(index) = summary.find_serial_date_file() {
            progress.print_line(&format!(
                "{}: every `time` was read as epoch seconds on 1970-01-01; \
                 if they are spreadsheet serial dates, set --time-format excel",
                inputs[index].name
            ));
        }
        Ok(summary)
    }

    /// Decodes `inputs` again, without repeating the warnings of the first run.
    pub(crate) fn repeat_run(
        &self,
        inputs: &[InputFile],
        consume_output: impl Fn(&FileBlock, &mut DecodeOutput) + Sync,
    ) -> anyhow::Result<()> {
        let file_plans = self.build_file_plans(inputs)?;
        let reader = self.create_reader(inputs, &file_plans);
        self.decode_blocks(&reader, &ProgressReporter::new(inputs), |_| {}, consume_output)?;
        Ok(())
    }

    fn create_reader<'r>(
        &'r self,
        inputs: &'r [InputFile],
        file_plans: &'r HashMap<FilePlanKey<'r>, SourcePlan>,
    ) -> BlockReader<'r> {
        BlockReader::new(inputs.iter().map(|input| {
            let source = input.source.as_deref();
            let file_plan = file_plans.get(&(source, &input.field_overrides[..]));
            (input, file_plan.unwrap_or_else(|| self.decode_context.get_plan(source)))
        }))
    }

    /// Decodes and correlates the blocks of `reader` on `thread_count` threads.
    fn decode_blocks(
        &self,
        reader: &BlockReader,
        progress: &ProgressReporter,
        configure_decoder: impl Fn(&mut Decoder) + Sync,
        consume_output: impl Fn(&FileBlock, &mut DecodeOutput) + Sync,
    ) -> Result<ReadSummary, FileError> {
        let Config { models, memory_limit, .. } = self.decode_context.config();
        let summary = Mutex::new(ReadSummary::default());
        let correlator = Mutex::new(Correlator::default());
        let consume_correlated = |batches: CorrelatedBatches<BlockOrigin<'_>>| {
            for (BlockOrigin(block), mut output) in batches {
                summary.lock().reject_accepted_rows(&block, &output.rejections);
                consume_output(&block, &mut output);
            }
        };
        let run_worker = || {
            let mut buffer = BlockBuffer::default();
            let mut file_decoder: Option<(usize, Decoder)> = None;
            while let Some(block) = reader.next_block(&mut buffer)? {
                let mut decoder = match file_decoder {
                    Some((file_index, decoder)) if file_index == block.file_index => decoder,
                    _ => {
                        let mut decoder = Decoder::with_plan(self.decode_context, block.plan);
                        configure_decoder(&mut decoder);
                        decoder
                    }
                };
                let model_count = decoder.count_models();
                block.decode_records(&buffer, &mut decoder, self.max_event_time);
                let has_new_model = decoder.count_models() > model_count;
                summary.lock().record_resolved_fields(&block, &mut decoder, has_new_model);
                let mut exchanges = Vec::new();
                let next_decoder = decoder.lend_output(|output| {
                    summary.lock().add_output(&block, output);
                    exchanges = std::mem::take(&mut output.exchanges);
                    consume_output(&block, output);
                });
                file_decoder = next_decoder.map(|decoder| (block.file_index, decoder));
                let exchanges = ExchangeBatch::new(exchanges, *memory_limit);
                if !exchanges.is_empty() {
                    let origin = BlockOrigin(block);
                    let batches = correlator.lock().insert_batch(&origin, exchanges, ArrivalTime::default(), models);
                    consume_correlated(batches);
                }
                progress.set_position(reader.bytes_read());
            }
            Ok(())
        };
        run_in_parallel(self.thread_count, run_worker).into_iter().collect::<Result<(), FileError>>()?;
        consume_correlated(correlator.lock().flush_responses(models));
        Ok(summary.into_inner())
    }

    /// One plan for each distinct source and `--file-field` mapping among `inputs`.
    fn build_file_plans<'i>(&self, inputs: &'i [InputFile]) -> anyhow::Result<HashMap<FilePlanKey<'i>, SourcePlan>> {
        let config = self.decode_context.config();
        let mut plans = HashMap::default();
        for input in inputs.iter().filter(|input| !input.field_overrides.is_empty()) {
            let source = input.source.as_deref();
            if let Entry::Vacant(entry) = plans.entry((source, &input.field_overrides[..])) {
                let source_config = SourceConfig::with_file_fields(config, source, &input.field_overrides)?;
                entry.insert(SourcePlan::new(config, &source_config));
            }
        }
        Ok(plans)
    }
}
