//! An immutable, encoded part of one day's history. The counts of a day are the sums over its blocks.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use siphasher::sip128::SipHasher13;

use super::page::{PageLayout, PageWriter, iter_series, write_dictionary_entry};
use super::resolution::{COARSEST_RESOLUTION, Day, get_resolution, round_down, to_day};
use super::series::{Point, SeriesKey, SeriesTable};
use crate::types::event::{NO_SEGMENT, SegmentCode, SegmentCodes};
use crate::util::time::{DAY, Millis};

/// A block with fewer points is quick to scan, so it has no rollups.
const MIN_ROLLUP_POINT_COUNT: usize = 256;

/// Identifies one declaration of a segment field. A field that is removed and added again gets a new id.
pub(crate) type DimensionId = u32;
/// A hash of a block's bytes.
pub(crate) type BlockHash = [u64; 2];

/// An immutable file that holds blocks.
pub(crate) trait BlockFile: Send + Sync {
    /// Fills `buffer` from `offset`. An error names the file.
    fn read_bytes(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// The size in bytes.
    fn get_length(&self) -> u64;
}

/// Where a block's bytes are.
#[derive(Clone)]
pub(crate) enum BlockLocation {
    /// In memory, and in the snapshot.
    Inline(Arc<[u8]>),
    /// `file` is `None` until storage has opened it, and if it is missing.
    File { file_id: u64, offset: u64, file: Option<Arc<dyn BlockFile>> },
}

/// The pages of a block, in their stored order.
#[derive(Clone, Copy)]
pub(super) enum PageKind {
    /// The series of every combination of segment values, at the block's resolution.
    Joint,
    /// Hourly series without segments. It is empty if it would not be much smaller than [`Self::Joint`].
    OverallRollup,
    /// The values of one of the block's dimensions.
    Dictionary(usize),
    /// As [`Self::OverallRollup`], but with the segments of one dimension.
    DimensionRollup(usize),
}

impl PageKind {
    fn to_index(self) -> usize {
        match self {
            Self::Joint => 0,
            Self::OverallRollup => 1,
            Self::Dictionary(dimension) => 2 + 2 * dimension,
            Self::DimensionRollup(dimension) => 3 + 2 * dimension,
        }
    }
}

/// The metadata of a block, which stays in memory.
#[derive(Clone)]
pub(crate) struct Block {
    /// The bucket width of [`PageKind::Joint`], in milliseconds.
    pub resolution: Millis,
    /// The number of points in [`PageKind::Joint`].
    pub point_count: usize,
    pub dimension_ids: Vec<DimensionId>,
    /// The byte length and the CRC-32 of each page.
    pub pages: Vec<(u32, u32)>,
    pub hash: BlockHash,
    pub location: BlockLocation,
    /// Merging or moving the block has failed since the daemon started, so neither is tried again.
    pub is_pinned: bool,
}

impl Block {
    /// The size of all pages in bytes.
    pub(crate) fn get_length(&self) -> u64 {
        self.pages.iter().map(|&(length, _)| u64::from(length)).sum()
    }

    /// Returns all the block's bytes, without verifying them.
    pub(crate) fn read_all(&self) -> io::Result<Cow<'_, [u8]>> {
        self.read_range(0, self.get_length() as usize)
    }

    /// Reads every page, and verifies its checksum.
    pub(crate) fn verify_pages(&self) -> io::Result<()> {
        (0..self.pages.len()).try_for_each(|index| self.read_page_at(index).map(drop))
    }

    pub(super) fn has_page(&self, kind: PageKind) -> bool {
        self.pages[kind.to_index()].0 > 0
    }

    /// Returns the verified bytes of one page.
    pub(super) fn read_page(&self, kind: PageKind) -> io::Result<Cow<'_, [u8]>> {
        self.read_page_at(kind.to_index())
    }

    /// The layout of the series page `kind`, given that the block belongs to `day`.
    pub(super) fn get_layout(&self, kind: PageKind, day: Day) -> PageLayout {
        let resolution = if matches!(kind, PageKind::Joint) { self.resolution } else { COARSEST_RESOLUTION };
        PageLayout { day_start: day * DAY, resolution, dimension_count: self.dimension_ids.len() }
    }

    fn read_page_at(&self, index: usize) -> io::Result<Cow<'_, [u8]>> {
        let start = self.pages[..index].iter().map(|&(length, _)| length as usize).sum();
        let (length, checksum) = self.pages[index];
        let bytes = self.read_range(start, length as usize)?;
        if crc32fast::hash(&bytes) == checksum { Ok(bytes) } else { Err(self.create_error("fails its checksum")) }
    }

    fn read_range(&self, start: usize, length: usize) -> io::Result<Cow<'_, [u8]>> {
        match &self.location {
            BlockLocation::Inline(bytes) => Ok(Cow::Borrowed(&bytes[start..start + length])),
            BlockLocation::File { file: None, .. } => Err(self.create_error("is missing")),
            BlockLocation::File { file: Some(file), offset, .. } => {
                let mut bytes = vec![0; length];
                file.read_bytes(offset + start as u64, &mut bytes)?;
                Ok(Cow::Owned(bytes))
            }
        }
    }

    fn create_error(&self, reason: &str) -> io::Error {
        io::Error::other(match self.location {
            BlockLocation::Inline(_) => format!("a block in the snapshot {reason}"),
            BlockLocation::File { file_id, .. } => format!("a block of the file history-{file_id} {reason}"),
        })
    }
}

/// Turns series into blocks.
pub(super) struct BlockEncoder<'a> {
    pub dimension_ids: Vec<DimensionId>,
    /// Returns the value of a code in a dimension.
    pub get_value: &'a dyn Fn(usize, SegmentCode) -> Arc<[u8]>,
    /// Determines each day's resolution.
    pub reference_time: Millis,
}

impl BlockEncoder<'_> {
    /// Returns one block for each day in which the points of `table` do not cancel out.
    pub(super) fn encode_blocks(&self, table: SeriesTable) -> impl Iterator<Item = (Day, Block)> {
        let mut joint_pages: BTreeMap<Day, PageWriter> = BTreeMap::new();
        for (key, points) in table.into_sorted() {
            let mut remaining = &points[..];
            while let Some(first) = remaining.first() {
                let day = to_day(first.time);
                let (day_points, later) =
                    remaining.split_at(remaining.partition_point(|point| point.time < (day + 1) * DAY));
                let create_page = || {
                    PageWriter::new(PageLayout {
                        day_start: day * DAY,
                        resolution: get_resolution(day, self.reference_time),
                        dimension_count: self.dimension_ids.len(),
                    })
                };
                joint_pages.entry(day).or_insert_with(create_page).write_series(&key, day_points);
                remaining = later;
            }
        }
        joint_pages
            .into_iter()
            .filter(|(_, page)| page.point_count > 0)
            .map(|(day, page)| (day, self.finish_block(page)))
    }

    /// Adds the dictionaries and the rollups to the page `joint`.
    fn finish_block(&self, joint: PageWriter) -> Block {
        let keys = Vec::from_iter(iter_series(&joint.bytes, joint.layout).map(|series| series.key));
        let has_rollups = joint.point_count >= MIN_ROLLUP_POINT_COUNT;
        let hourly_series = if has_rollups { sum_by_hour(&joint) } else { Vec::new() };
        let mut pages = vec![encode_rollup(&hourly_series, None, &joint)];
        for dimension in 0..self.dimension_ids.len() {
            let mut codes = Vec::from_iter(keys.iter().map(|key| key.segments[dimension]));
            codes.sort_unstable();
            codes.dedup();
            let mut dictionary = Vec::new();
            for &code in codes.iter().filter(|&&code| code != NO_SEGMENT) {
                write_dictionary_entry(&mut dictionary, code, &(self.get_value)(dimension, code));
            }
            let may_be_smaller = !dictionary.is_empty() && codes.len() * 4 <= joint.point_count;
            let rollup =
                if may_be_smaller { encode_rollup(&hourly_series, Some(dimension), &joint) } else { Vec::new() };
            pages.extend([dictionary, rollup]);
        }
        pages.insert(0, joint.bytes);
        let bytes = pages.concat();
        Block {
            resolution: joint.layout.resolution,
            point_count: joint.point_count,
            dimension_ids: self.dimension_ids.clone(),
            pages: pages.iter().map(|page| (page.len() as u32, crc32fast::hash(page))).collect(),
            hash: SipHasher13::new().hash(&bytes).as_u64().into(),
            location: BlockLocation::Inline(bytes.into()),
            is_pinned: false,
        }
    }
}

/// Returns each series of `joint`, with one point for each hour.
fn sum_by_hour(joint: &PageWriter) -> Vec<(SeriesKey, Vec<Point>)> {
    let all_series = iter_series(&joint.bytes, joint.layout).map(|series| {
        let mut hours: Vec<Point> = Vec::new();
        for Point { time, value } in series.iter_points() {
            match hours.last_mut() {
                Some(hour) if time < hour.time + COARSEST_RESOLUTION => hour.value += value,
                _ => hours.push(Point { time: round_down(time, COARSEST_RESOLUTION), value }),
            }
        }
        (series.key, hours)
    });
    all_series.collect()
}

/// Sums `hourly_series` over all dimensions but `kept_dimension`. Returns no bytes if they would exceed half of `joint`.
fn encode_rollup(
    hourly_series: &[(SeriesKey, Vec<Point>)],
    kept_dimension: Option<usize>,
    joint: &PageWriter,
) -> Vec<u8> {
    let mut table = SeriesTable::default();
    for (key, points) in hourly_series {
        let mut segments = SegmentCodes::default();
        if let Some(dimension) = kept_dimension {
            segments[dimension] = key.segments[dimension];
        }
        table.extend_series(SeriesKey { segments, ..*key }, points.iter().copied());
    }
    let mut page = PageWriter::new(PageLayout { resolution: COARSEST_RESOLUTION, ..joint.layout });
    for (key, points) in table.into_sorted() {
        page.write_series(&key, &points);
    }
    if page.bytes.len() * 2 <= joint.bytes.len() { page.bytes } else { Vec::new() }
}
