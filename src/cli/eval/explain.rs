//! The root causes in `eval`. The first pass over the files joins the cases and notes the columns' names. If there is
//! something to explain, a second pass reads those columns for a sample of the cases.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};

use crate::batch::explanation::CaseCollector;
use crate::batch::labelled_sample::LabelledSample;
use crate::cli::input::DecodeJob;
use crate::cli::print_stderr;
use crate::decode::{DecodeContext, DecodeOutput};
use crate::engine::ModelView;
use crate::engine::root_cause::requests::{list_collapse_requests, list_period_requests};
use crate::source::file::FileBlock;
use crate::source::file::inputs::InputFile;
use crate::types::event::EventBatch;
use crate::types::feature::{FeatureKind, FeatureSpec};
use crate::types::model::{ModelSpec, ModelSpecs};
use crate::util::time::Millis;

/// At most this many undeclared columns are searched.
const MAX_DISCOVERED_COLUMNS: usize = 500;

/// With `--explain-since`, the columns of one in this many predictions are listed. It is prime, to match no cycle of a log.
pub(super) const DENSE_COLUMN_SAMPLE_INTERVAL: u32 = 31;
/// The interval without `--explain-since`, when most runs search nothing.
pub(super) const SPARSE_COLUMN_SAMPLE_INTERVAL: u32 = 1021;

/// The undeclared columns that some prediction had. Any thread may add to it.
#[derive(Default)]
pub(super) struct ColumnCatalog {
    /// It keeps the first names in sort order, and one more than the limit.
    names: Mutex<BTreeSet<String>>,
}

impl ColumnCatalog {
    /// Adds the columns that were noted while `block` was decoded.
    pub(super) fn add_block(&self, block: &FileBlock, output: &mut DecodeOutput) {
        if output.unmapped_columns.is_empty() && block.input.partition_columns.is_empty() {
            return;
        }
        let partition_columns = block.input.partition_columns.iter().map(|(name, _)| name);
        let mut names = self.names.lock();
        names.extend(partition_columns.filter(|name| block.plan.paths.match_column(name).is_empty()).cloned());
        names.append(&mut output.unmapped_columns);
        while names.len() > MAX_DISCOVERED_COLUMNS + 1 {
            names.pop_last();
        }
    }

    fn into_names(self) -> Vec<String> {
        let mut names = Vec::from_iter(self.names.into_inner());
        if names.len() > MAX_DISCOVERED_COLUMNS {
            names.truncate(MAX_DISCOVERED_COLUMNS);
            print_stderr(&format!(
                "the root-cause search reads only the first {MAX_DISCOVERED_COLUMNS} columns by name; \
                 list any others in `segments` or `numeric_segments`"
            ));
        }
        names
    }
}

/// The results of the first pass that the search needs.
pub(super) struct RootCauseJob<'a> {
    pub first_pass: &'a DecodeJob<'a>,
    pub inputs: &'a [InputFile],
    pub columns: ColumnCatalog,
    /// By model name.
    pub samples: BTreeMap<String, LabelledSample>,
    /// The value of `--explain-since`. With `None`, the open collapses are explained.
    pub since: Option<Millis>,
    /// The time of the report.
    pub now: Millis,
}

impl RootCauseJob<'_> {
    /// Sets the `explanations` of `models`. It does nothing if an input is a pipe, which cannot be read again.
    pub(super) fn explain_models(mut self, models: &mut [ModelView]) -> anyhow::Result<()> {
        let list_requests = |model: &ModelView| match self.since {
            Some(since) => list_period_requests(&model.spec, since, None, &model.alarm.collapses),
            None => list_collapse_requests(&model.alarm.collapses),
        };
        let requests: Vec<_> = models.iter().map(list_requests).collect();
        if requests.iter().all(Vec::is_empty) || self.inputs.iter().any(|input| input.size_bytes.is_none()) {
            return Ok(());
        }
        let columns = self.columns.into_names();
        let mut config = self.first_pass.decode_context.config().clone();
        let specs: Vec<&mut Arc<ModelSpec>> = match &mut config.models {
            ModelSpecs::Any(spec) => vec![spec],
            ModelSpecs::Named(specs) => specs.values_mut().collect(),
        };
        for spec in specs {
            add_searched_fields(Arc::make_mut(spec), &columns);
        }
        let mut collectors = BTreeMap::new();
        for (model, requests) in models.iter().zip(requests).filter(|(_, requests)| !requests.is_empty()) {
            if let Some((spec, sample)) = config.models.get(&model.name).zip(self.samples.remove(&model.name)) {
                let collector = CaseCollector::new(ModelSpec::clone(spec), requests, sample, self.now);
                collectors.insert(model.name.clone(), collector);
            }
        }

        let model_names = models.iter().map(|model| model.name.as_str());
        let context = DecodeContext::new(&config, self.first_pass.decode_context.id_hasher, model_names);
        DecodeJob { decode_context: &context, ..*self.first_pass }.repeat_run(self.inputs, |block, output| {
            let EventBatch { events, models, .. } = &output.batch;
            let mut event_indexes: Vec<usize> = (0..events.len()).collect();
            event_indexes.sort_by_key(|&index| events[index].model);
            for indexes in event_indexes.chunk_by(|&left, &right| events[left].model == events[right].model) {
                if let Some(collector) = collectors.get(&models[usize::from(events[indexes[0]].model)].name) {
                    collector.add_events(&output.batch, indexes, block.get_read_position());
                }
            }
        })?;
        for model in models {
            if let Some(collector) = collectors.remove(&model.name) {
                model.explanations = collector.explain_requests(self.first_pass.thread_count);
            }
        }
        Ok(())
    }
}

/// Copies each pipe among `inputs` to a temporary file, so that it can be read twice. The files last as long as the result.
pub(super) fn copy_pipes_to_files(inputs: &mut [InputFile]) -> anyhow::Result<Vec<TempPath>> {
    let copy_pipe = |input: &mut InputFile| -> io::Result<TempPath> {
        let mut file = NamedTempFile::new()?;
        let mut pipe: Box<dyn Read> =
            if input.is_stdin() { Box::new(io::stdin()) } else { Box::new(File::open(&input.path)?) };
        input.size_bytes = Some(io::copy(&mut pipe, &mut file)?);
        input.path = file.path().to_owned();
        Ok(file.into_temp_path())
    };
    let pipes = inputs.iter_mut().filter(|input| input.size_bytes.is_none());
    let format_error = |name| format!("{name}: --explain-since reads it twice, but it cannot be copied to TMPDIR");
    pipes.map(|input| copy_pipe(input).with_context(|| format_error(input.name.clone()))).collect()
}

/// Makes the dimensions of `spec` and `columns` features too, so that a decoded row has every field to search.
fn add_searched_fields(spec: &mut ModelSpec, columns: &[String]) {
    let dimensions = spec.dimensions.iter().map(|name| FeatureSpec { name: name.clone(), kind: FeatureKind::Text });
    spec.features.splice(..0, dimensions);
    for name in columns {
        if spec.features.iter().all(|feature| feature.name != *name) {
            spec.features.push(FeatureSpec { name: name.clone(), kind: FeatureKind::Discovered });
        }
    }
}
