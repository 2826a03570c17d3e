//! The changes that a cluster's joins send to its aggregators.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytemuck::Pod;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::engine::change::Prediction;
use crate::engine::change::batch::{ChangeBatch, ChangeRecord};
use crate::engine::change::encoder::{ChangeEncoder, ModelChangeBuffer};
use crate::engine::change::splitter::RecordBatch;
use crate::engine::dictionary::SegmentDictionary;
use crate::engine::root_cause::case_row::CaseRowBatch;
use crate::engine::source_activity::WatermarkHold;
use crate::storage::format::encoding::{plain_bytes, trimmed};
use crate::storage::format::impl_stored;
use crate::types::event::{BatchModel, SegmentCodes};
use crate::types::model::{ClassIndex, ModelSpec};
use crate::types::score::Score;
use crate::util::time::Millis;

impl_stored! {
    ChangeBatch => StoredChangeBatch,
    ChangeEncoder => StoredChangeEncoder,
    ModelChangeBuffer => StoredModelChangeBuffer,
    Prediction => StoredPrediction,
    RecordBatch<ChangeRecord> => StoredRecordBatch,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ChangeBatch", deny_unknown_fields)]
struct StoredChangeBatch {
    #[serde(alias = "batch")]
    changes: RecordBatch<ChangeRecord>,
    #[serde(with = "plain_bytes")]
    scores: Vec<Score>,
    #[serde(default, with = "plain_bytes", skip_serializing_if = "Vec::is_empty")]
    time_offsets: Vec<u32>,
    #[serde(default, with = "plain_bytes", skip_serializing_if = "Vec::is_empty")]
    delay_offsets: Vec<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    models_with_cases: Option<Vec<String>>,
    #[serde(default)]
    has_event_times: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    case_rows: Option<CaseRowBatch>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ChangeEncoder", deny_unknown_fields)]
struct StoredChangeEncoder {
    models: IndexMap<String, ModelChangeBuffer>,
    watermark_holds: BTreeMap<String, WatermarkHold>,
    #[serde(default)]
    case_rows: Vec<CaseRowBatch>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ModelChangeBuffer", deny_unknown_fields)]
struct StoredModelChangeBuffer {
    spec: Arc<ModelSpec>,
    dictionary: Arc<SegmentDictionary>,
    #[serde(default, with = "trimmed")]
    records: Vec<ChangeRecord>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Prediction", deny_unknown_fields)]
struct StoredPrediction {
    time: Millis,
    class: ClassIndex,
    censored: bool,
    score: Score,
    weight: f64,
    value: f64,
    segments: SegmentCodes,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "RecordBatch", deny_unknown_fields, bound = "R: Pod")]
struct StoredRecordBatch<R> {
    models: Vec<BatchModel>,
    #[serde(with = "trimmed", alias = "events")]
    records: Vec<R>,
}
