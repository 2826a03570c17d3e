//! A model's history: its buffer, and the metadata of its blocks. `engine/history/page.rs` defines a block's bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::engine::history::block::{Block, BlockFile, BlockHash, BlockLocation, DimensionId};
use crate::engine::history::resolution::Day;
use crate::engine::history::series::{Point, SeriesCell, SeriesKey, SeriesTable};
use crate::engine::history::{History, HistoryDimension};
use crate::storage::format::encoding::plain_bytes;
use crate::storage::format::{impl_stored, impl_stored_via};
use crate::types::event::SegmentCodes;
use crate::util::time::Millis;

impl_stored! {
    History => StoredHistory,
    HistoryDimension => StoredHistoryDimension,
    Block => StoredBlock,
    BlockLocation => StoredBlockLocation,
}

impl_stored_via!(SeriesTable, StoredSeriesTable);

#[derive(Serialize, Deserialize)]
#[serde(remote = "History", deny_unknown_fields)]
struct StoredHistory {
    buffer: SeriesTable,
    days: BTreeMap<Day, Vec<Block>>,
    dimensions: Vec<HistoryDimension>,
    next_dimension_id: DimensionId,
    reference_time: Millis,
    reference_uptime: Millis,
    retention: Millis,
    grace_end_uptime: Option<Millis>,
    retained_from: Millis,
    expired_before: Millis,
    complete_from: Millis,
    min_outcome_time: Millis,
    #[serde(skip)]
    is_compacted: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "HistoryDimension", deny_unknown_fields)]
struct StoredHistoryDimension {
    id: DimensionId,
    complete_from: Millis,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Block", deny_unknown_fields)]
struct StoredBlock {
    resolution: Millis,
    point_count: usize,
    dimension_ids: Vec<DimensionId>,
    pages: Vec<(u32, u32)>,
    hash: BlockHash,
    location: BlockLocation,
    #[serde(skip)]
    is_pinned: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "BlockLocation", deny_unknown_fields)]
enum StoredBlockLocation {
    Inline(#[serde(with = "plain_bytes")] Arc<[u8]>),
    File {
        file_id: u64,
        offset: u64,
        #[serde(skip)]
        file: Option<Arc<dyn BlockFile>>,
    },
}

/// The key is the segment codes, then the actual class, the predicted class, the champion's class and the quantity.
#[derive(Serialize, Deserialize)]
struct StoredSeriesTable(HashMap<(SegmentCodes, [u16; 4]), StoredPoints>);

#[derive(Serialize, Deserialize)]
struct StoredPoints(#[serde(with = "plain_bytes")] Vec<Point>);

impl From<SeriesTable> for StoredSeriesTable {
    fn from(table: SeriesTable) -> Self {
        let convert_series = |(SeriesKey { segments, cell }, points)| {
            let SeriesCell { actual, predicted, champion, quantity } = cell;
            ((segments, [actual, predicted, champion, quantity]), StoredPoints(points))
        };
        Self(table.series.into_iter().map(convert_series).collect())
    }
}

impl From<StoredSeriesTable> for SeriesTable {
    fn from(stored: StoredSeriesTable) -> Self {
        let series = HashMap::from_iter(stored.0.into_iter().map(|((segments, cell), StoredPoints(points))| {
            let [actual, predicted, champion, quantity] = cell;
            (SeriesKey { segments, cell: SeriesCell { actual, predicted, champion, quantity } }, points)
        }));
        Self { point_count: series.values().map(Vec::len).sum(), series }
    }
}
