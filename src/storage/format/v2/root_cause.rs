//! The features that wait in the join, and the sample of labelled cases.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::SpillFile;
use crate::engine::join::feature_table::{FeatureKey, FeatureRowMap, FeatureRun, FeatureTable};
use crate::engine::join::spill::bloom_filter::BloomFilter;
use crate::engine::root_cause::case_row::{CaseHeader, CaseRowBatch};
use crate::engine::root_cause::sample::{CaseSample, ClassBlocks, SampleBlock};
use crate::engine::root_cause::sampling::SamplingLevel;
use crate::storage::format::encoding::plain_bytes;
use crate::storage::format::impl_stored;
use crate::types::feature::{FeatureRows, FieldLayout, LayoutId};
use crate::util::time::Millis;

impl_stored! {
    FeatureTable => StoredFeatureTable,
    FeatureRun => StoredFeatureRun,
    CaseRowBatch => StoredCaseRowBatch,
    CaseSample => StoredCaseSample,
    ClassBlocks => StoredClassBlocks,
    SampleBlock => StoredSampleBlock,
    SamplingLevel => StoredSamplingLevel,
    FieldLayout => StoredFieldLayout,
}

/// Stores each row of a [`FeatureTable`] as a byte string, where serde would write an array of integers.
mod feature_rows {
    use serde::{Deserialize, Deserializer, Serializer};
    use serde_bytes::{ByteBuf, Bytes};

    use super::{FeatureKey, FeatureRowMap};
    use crate::storage::format::v2::paged_map::serialize_sequence;

    pub(super) fn serialize<S: Serializer>(rows: &FeatureRowMap, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_sequence(rows.len(), rows.iter().map(|(key, row)| (key, Bytes::new(row))), serializer)
    }

    pub(super) fn deserialize<'de, Rows: From<FeatureRowMap>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Rows, D::Error> {
        let rows = Vec::<(FeatureKey, ByteBuf)>::deserialize(deserializer)?;
        Ok(FeatureRowMap::from_iter(rows.into_iter().map(|(key, row)| (key, row.into_vec().into()))).into())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FeatureTable", deny_unknown_fields)]
struct StoredFeatureTable {
    #[serde(with = "feature_rows")]
    rows: FeatureRowMap,
    #[serde(default, with = "feature_rows", skip_serializing_if = "FeatureRowMap::is_empty")]
    spilling_rows: Arc<FeatureRowMap>,
    spillable_bytes: usize,
    runs: Vec<FeatureRun>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FeatureRun", deny_unknown_fields)]
struct StoredFeatureRun {
    spill_file_id: u64,
    #[serde(skip)]
    spill_file: Option<Arc<dyn SpillFile>>,
    page_keys: Arc<[FeatureKey]>,
    filter: Arc<BloomFilter>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CaseRowBatch", deny_unknown_fields)]
struct StoredCaseRowBatch {
    model: String,
    #[serde(with = "plain_bytes")]
    headers: Vec<CaseHeader>,
    rows: FeatureRows,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CaseSample", deny_unknown_fields)]
struct StoredCaseSample {
    classes: Vec<ClassBlocks>,
    layouts: Vec<FieldLayout>,
    segment_layout_id: LayoutId,
    row_count: usize,
    revision: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ClassBlocks", deny_unknown_fields)]
struct StoredClassBlocks {
    blocks: Vec<Arc<SampleBlock>>,
    last_time: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SampleBlock", deny_unknown_fields)]
struct StoredSampleBlock {
    start_time: Millis,
    level: SamplingLevel,
    #[serde(with = "plain_bytes")]
    headers: Vec<CaseHeader>,
    rows: FeatureRows,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SamplingLevel")]
struct StoredSamplingLevel(u8);

#[derive(Serialize, Deserialize)]
#[serde(remote = "FieldLayout", deny_unknown_fields)]
struct StoredFieldLayout {
    names: Vec<String>,
}
