//! Up to 4,096 packed cases in order of arrival: the unit in which cases are scanned for expiry and memory is freed.

use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;

use super::packed_case::{OptionalFields, PackedCase};
use crate::engine::join::ExpiryThresholds;
use crate::engine::join::case::Case;
use crate::engine::join::outcome::{Outcome, OutcomeDetails};
use crate::engine::join::retraction::copies::SupersededEvents;
use crate::types::event::IdHash;
use crate::util::time::Millis;

pub(crate) const CHUNK_CAPACITY: usize = 4096;
/// A scan for due cases skips the records of a chunk in groups of this size.
const GROUP_SIZE: usize = 32;

/// Packed cases, with side tables for the fields that few of them have. All are indexed by the record's offset.
#[derive(Clone, Default)]
pub struct CaseChunk {
    pub records: Vec<PackedCase>,
    /// Records past its end have [`OptionalFields::DEFAULT`].
    pub optional_fields: Vec<OptionalFields>,
    /// Of each record's last outcome. Records past its end have the default.
    pub outcome_details: Vec<OutcomeDetails>,
    /// Of each record's last outcome. Records past its end have 0.
    pub read_positions: Vec<u32>,
    /// All outcomes but the last, for the cases that have several.
    pub earlier_outcomes: HashMap<u16, Box<[Outcome]>>,
    /// Of each record's prediction and last outcome. Records past its end have 0.
    pub repeat_counts: Vec<[u8; 2]>,
    /// For the cases that have any.
    pub superseded_events: HashMap<u16, SupersededEvents>,
    /// Run-length encoded: the records from each offset on had arrived by the uptime beside it.
    pub arrival_uptimes: Vec<(u16, Millis)>,
    pub min_timestamps: MinTimestamps,
    /// For each group of records that has been scanned. Empty until a case of the chunk is due.
    pub group_min_timestamps: Vec<MinTimestamps>,
}

/// Lower bounds on the timestamps of some cases, so that a scan can skip them while none is due. `Millis::MAX` if there
/// is none.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MinTimestamps {
    /// Of the predictions whose horizon has not elapsed.
    pub pending_prediction_time: Millis,
    /// See [`Case::retention_timestamp`].
    pub retention_timestamp: Millis,
    pub arrival_uptime: Millis,
}

impl Default for MinTimestamps {
    fn default() -> Self {
        Self { pending_prediction_time: Millis::MAX, retention_timestamp: Millis::MAX, arrival_uptime: Millis::MAX }
    }
}

impl MinTimestamps {
    /// The timestamps of one case.
    #[inline(always)]
    pub fn from_case(case: &Case, arrival_uptime: Millis) -> Self {
        let pending_prediction = case.prediction.as_ref().filter(|_| !case.horizon_elapsed);
        Self {
            pending_prediction_time: pending_prediction.map_or(Millis::MAX, |prediction| prediction.time),
            retention_timestamp: case.retention_timestamp(),
            arrival_uptime,
        }
    }

    /// The same as [`Self::from_case`], without unpacking the live `record`.
    #[inline(always)]
    fn from_record(record: &PackedCase, arrival_uptime: Millis) -> Self {
        Self {
            pending_prediction_time: record.get_pending_prediction_time().unwrap_or(Millis::MAX),
            retention_timestamp: record.retention_timestamp(),
            arrival_uptime,
        }
    }

    /// Lowers each bound to that of `other`.
    #[inline(always)]
    pub fn merge(&mut self, other: Self) {
        self.pending_prediction_time = self.pending_prediction_time.min(other.pending_prediction_time);
        self.retention_timestamp = self.retention_timestamp.min(other.retention_timestamp);
        self.arrival_uptime = self.arrival_uptime.min(other.arrival_uptime);
    }

    /// Whether a case may be due to take the default outcome.
    pub fn is_horizon_due(&self, thresholds: &ExpiryThresholds) -> bool {
        self.pending_prediction_time < thresholds.default_before
    }

    /// Whether a case may be due to expire.
    pub fn is_expiry_due(&self, thresholds: &ExpiryThresholds) -> bool {
        self.retention_timestamp < thresholds.expire_before && self.arrival_uptime <= thresholds.max_arrival_uptime
    }

    /// Whether a case may be due to default or to expire.
    pub fn is_due(&self, thresholds: &ExpiryThresholds) -> bool {
        self.is_horizon_due(thresholds) || self.is_expiry_due(thresholds)
    }

    pub fn retention_timestamp(&self) -> Millis {
        self.retention_timestamp
    }

    /// Whether the bounds cover no case.
    pub fn is_empty(&self) -> bool {
        self.retention_timestamp == Millis::MAX
    }
}

/// Sets `values[offset]`, in a vector that ends after its last value that is not `default`.
#[inline(always)]
fn store_sparse<T: Copy + PartialEq>(values: &mut Vec<T>, offset: usize, value: T, default: T, capacity: usize) {
    if let Some(stored) = values.get_mut(offset) {
        *stored = value;
    } else if value != default {
        values.reserve_exact(capacity - values.len());
        values.resize(offset, default);
        values.push(value);
    }
}

impl CaseChunk {
    /// Unpacks the case at `offset`.
    #[inline(always)]
    pub fn load_case(&self, offset: usize) -> Case {
        let mut case = Case::default();
        self.load_case_into(offset, &mut case);
        case
    }

    /// Unpacks in place, since moving a case just after writing it would stall store forwarding.
    #[inline(always)]
    pub fn load_case_into(&self, offset: usize, case: &mut Case) {
        let record = &self.records[offset];
        let earlier_outcomes =
            if record.has_earlier_outcomes() { &*self.earlier_outcomes[&(offset as u16)] } else { &[] };
        record.unpack(self.optional_fields.get(offset).unwrap_or(&OptionalFields::DEFAULT), earlier_outcomes, case);
        if let Some(outcome) = case.outcomes.last_mut() {
            outcome.details = self.outcome_details.get(offset).copied().unwrap_or_default();
            outcome.read_position = self.read_positions.get(offset).copied().unwrap_or(0);
        }
        if self.has_copies() {
            self.load_copies(offset, case);
        }
    }

    #[inline(always)]
    fn has_copies(&self) -> bool {
        !self.repeat_counts.is_empty() || !self.superseded_events.is_empty()
    }

    #[inline(never)]
    fn load_copies(&self, offset: usize, case: &mut Case) {
        let [prediction_count, outcome_count] = self.repeat_counts.get(offset).copied().unwrap_or_default();
        case.prediction_repeat_count = prediction_count;
        if let Some(outcome) = case.outcomes.last_mut() {
            outcome.repeat_count = outcome_count;
        }
        case.superseded = self.superseded_events.get(&(offset as u16)).cloned().map(Box::new);
    }

    #[inline(never)]
    fn store_copies(&mut self, offset: usize, case: &Case) {
        let counts = [case.prediction_repeat_count, case.outcomes.last().map_or(0, |outcome| outcome.repeat_count)];
        store_sparse(&mut self.repeat_counts, offset, counts, [0; 2], self.records.capacity());
        match &case.superseded {
            Some(superseded) => self.superseded_events.insert(offset as u16, SupersededEvents::clone(superseded)),
            None => self.superseded_events.remove(&(offset as u16)),
        };
    }

    /// Packs `case` into the record at `offset`. `id` is `None` for a case that has none.
    #[inline(always)]
    pub fn store_case(&mut self, offset: usize, id: Option<IdHash>, case: &Case) {
        let (record, optional_fields) = PackedCase::pack(id, case);
        self.records[offset] = record;
        let capacity = self.records.capacity();
        store_sparse(&mut self.optional_fields, offset, optional_fields, OptionalFields::DEFAULT, capacity);
        if let Some(outcome) = case.outcomes.last() {
            store_sparse(&mut self.outcome_details, offset, outcome.details, OutcomeDetails::DEFAULT, capacity);
            store_sparse(&mut self.read_positions, offset, outcome.read_position, 0, capacity);
        }
        if record.has_earlier_outcomes() {
            self.earlier_outcomes.insert(offset as u16, case.outcomes[..case.outcomes.len() - 1].into());
        }
        if case.has_copies() || self.has_copies() {
            self.store_copies(offset, case);
        }
    }

    /// Adds an empty record, and returns its offset.
    #[inline(always)]
    pub fn push_empty_record(&mut self, arrival_uptime: Millis) -> usize {
        let offset = self.records.len();
        self.records.push(PackedCase::zeroed());
        if self.arrival_uptimes.last().is_none_or(|&(_, last)| last != arrival_uptime) {
            self.arrival_uptimes.push((offset as u16, arrival_uptime));
        }
        offset
    }

    /// Appends a case that arrived at `arrival_uptime`, and returns its offset.
    pub fn append_case(&mut self, id: Option<IdHash>, case: &Case, arrival_uptime: Millis) -> usize {
        let offset = self.push_empty_record(arrival_uptime);
        self.store_case(offset, id, case);
        self.lower_min_timestamps(offset, MinTimestamps::from_case(case, arrival_uptime));
        offset
    }

    /// Makes the bounds cover `timestamps`, which are those of the record at `offset`.
    #[inline(always)]
    pub fn lower_min_timestamps(&mut self, offset: usize, timestamps: MinTimestamps) {
        self.min_timestamps.merge(timestamps);
        if let Some(group) = self.group_min_timestamps.get_mut(offset / GROUP_SIZE) {
            group.merge(timestamps);
        }
    }

    /// Passes each case whose timestamps are selected, with its id and arrival uptime, to `update`, which returns whether
    /// to keep it. Calls `on_erased` with the id and the offset of each case that is not kept.
    ///
    /// Only those cases are unpacked, and only their groups are read, so the cost follows the number that are due.
    pub fn retain_cases(
        &mut self,
        is_selected: impl Fn(&MinTimestamps) -> bool,
        mut update: impl FnMut(Option<IdHash>, &mut Case, Millis) -> bool,
        mut on_erased: impl FnMut(IdHash, usize),
    ) {
        let scanned_count = self.group_min_timestamps.len();
        self.group_min_timestamps.resize(self.records.len().div_ceil(GROUP_SIZE), MinTimestamps::default());
        let mut chunk_bounds = MinTimestamps::default();
        let mut case = Case::default();
        for group_index in 0..self.group_min_timestamps.len() {
            let mut bounds = self.group_min_timestamps[group_index];
            if group_index >= scanned_count || is_selected(&bounds) {
                bounds = MinTimestamps::default();
                let start = group_index * GROUP_SIZE;
                let mut run_index = self.find_arrival_run(start);
                for offset in start..self.records.len().min(start + GROUP_SIZE) {
                    let next_run = self.arrival_uptimes.get(run_index + 1);
                    run_index += usize::from(next_run.is_some_and(|&(first, _)| usize::from(first) == offset));
                    let arrival_uptime = self.arrival_uptimes[run_index].1;
                    if !self.records[offset].is_live() {
                        continue;
                    }
                    let mut timestamps = MinTimestamps::from_record(&self.records[offset], arrival_uptime);
                    if is_selected(&timestamps) {
                        let id = self.records[offset].indexed_id();
                        self.load_case_into(offset, &mut case);
                        if !update(id, &mut case, arrival_uptime) {
                            self.erase_record(offset);
                            if let Some(id) = id {
                                on_erased(id, offset);
                            }
                            continue;
                        }
                        self.store_case(offset, id, &case);
                        timestamps = MinTimestamps::from_case(&case, arrival_uptime);
                    }
                    bounds.merge(timestamps);
                }
                self.group_min_timestamps[group_index] = bounds;
            }
            chunk_bounds.merge(bounds);
        }
        self.min_timestamps = chunk_bounds;
    }

    /// The id, the case and the arrival uptime of the record at `offset`.
    pub fn load_stored_case(&self, offset: usize) -> (Option<IdHash>, Case, Millis) {
        (self.records[offset].indexed_id(), self.load_case(offset), self.get_arrival_uptime(offset))
    }

    /// The uptime by which the record at `offset` had arrived.
    pub fn get_arrival_uptime(&self, offset: usize) -> Millis {
        self.arrival_uptimes[self.find_arrival_run(offset)].1
    }

    /// The index of the entry of `arrival_uptimes` that covers `offset`.
    fn find_arrival_run(&self, offset: usize) -> usize {
        self.arrival_uptimes.partition_point(|&(first_offset, _)| usize::from(first_offset) <= offset) - 1
    }

    /// Marks the record at `offset` as free. Its slot is not reused.
    pub fn erase_record(&mut self, offset: usize) {
        self.records[offset] = PackedCase::zeroed();
        if !self.earlier_outcomes.is_empty() {
            self.earlier_outcomes.remove(&(offset as u16));
        }
        if !self.superseded_events.is_empty() {
            self.superseded_events.remove(&(offset as u16));
        }
    }

    /// The offsets of the records that have not been erased.
    #[inline(always)]
    pub fn iter_live_offsets(&self) -> impl Iterator<Item = usize> {
        (0..self.records.len()).filter(|&offset| self.records[offset].is_live())
    }

    /// In bytes.
    pub fn memory_size(&self) -> usize {
        const ALLOCATION_OVERHEAD: usize = 16;
        let outcome_lists = self.earlier_outcomes.values().map(|list| size_of_val(&**list) + ALLOCATION_OVERHEAD);
        let superseded_lists = self.superseded_events.values().map(|events| events.memory_size() + ALLOCATION_OVERHEAD);
        self.records.capacity() * size_of::<PackedCase>()
            + self.repeat_counts.capacity() * size_of::<[u8; 2]>()
            + self.superseded_events.capacity() * size_of::<(u16, SupersededEvents)>()
            + superseded_lists.sum::<usize>()
            + self.optional_fields.capacity() * size_of::<OptionalFields>()
            + self.arrival_uptimes.capacity() * size_of::<(u16, Millis)>()
            + self.outcome_details.capacity() * size_of::<OutcomeDetails>()
            + self.group_min_timestamps.capacity() * size_of::<MinTimestamps>()
            + self.read_positions.capacity() * size_of::<u32>()
            + self.earlier_outcomes.capacity() * size_of::<(u16, Box<[Outcome]>)>()
            + outcome_lists.sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::change::Prediction;
    use crate::engine::test_support::{START_TIME, create_prediction_event};

    fn append_prediction(chunk: &mut CaseChunk, time_offset: Millis, arrival_uptime: Millis) {
        let event = create_prediction_event(1, time_offset, 1);
        let case = Case { prediction: Some(Prediction::from_event(&event)), ..Case::default() };
        chunk.append_case(Some(event.id), &case, arrival_uptime);
    }

    /// Expires the cases before `time_offset`. Returns their times and arrival uptimes, and how many bounds were tested.
    fn expire_before(chunk: &mut CaseChunk, time_offset: Millis) -> (Vec<(Millis, Millis)>, usize) {
        let test_count = std::cell::Cell::new(0);
        let is_due = |timestamps: &MinTimestamps| {
            test_count.set(test_count.get() + 1);
            timestamps.retention_timestamp < START_TIME + time_offset
        };
        let mut expired = Vec::new();
        let expire = |_, case: &mut Case, arrival_uptime| {
            expired.push((case.retention_timestamp() - START_TIME, arrival_uptime));
            false
        };
        chunk.retain_cases(is_due, expire, |_, _| {});
        (expired, test_count.get())
    }

    #[test]
    fn a_scan_reads_only_the_groups_with_due_cases_and_finds_late_arrivals() {
        let mut chunk = CaseChunk::default();
        for index in 0..4001 {
            append_prediction(&mut chunk, index, index / 3);
        }
        assert_eq!(expire_before(&mut chunk, 2).0, [(0, 0), (1, 0)]);
        let (expired, test_count) = expire_before(&mut chunk, 4);
        assert_eq!(expired, [(2, 0), (3, 1)]);
        assert!(test_count < 200, "{test_count}");

        append_prediction(&mut chunk, 1, 9000);
        assert_eq!(expire_before(&mut chunk, 4).0, [(1, 9000)]);
        assert_eq!(chunk.min_timestamps.retention_timestamp, START_TIME + 4);
    }
}
