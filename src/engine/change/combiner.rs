//! Gathers the additions among one model's changes into groups; see [`ChangeGroup`](super::group::ChangeGroup).

use foldhash::{HashMap, HashSet};

use super::batch::{ChangeRecord, GroupKey};
use super::group::GroupedCase;
use crate::util::time::Millis;

/// A smaller group takes longer to aggregate than its changes do.
const MIN_GROUP_SIZE: usize = 4;
/// Bounds the size of a group in a message.
const MAX_GROUP_SIZE: usize = 4096;
/// The group index of a change that cannot be in a group.
const NO_GROUP: u32 = u32::MAX;

/// Calls `emit` with each record that stands for itself and no cases, and with one record and the cases of each group.
///
/// Applied in this order, they have the effect of `records`.
pub(crate) fn combine_changes(records: &[ChangeRecord], mut emit: impl FnMut(ChangeRecord, &[GroupedCase])) {
    // An explicit pair resets the counts of consecutive unmatched events, so no change may move across the last one.
    let (earlier, later) = records.split_at(records.iter().rposition(ChangeRecord::is_explicit_pair).unwrap_or(0));
    let (last_pair, later) = later.split_at(usize::from(later.first().is_some_and(ChangeRecord::is_explicit_pair)));
    for part in [earlier, last_pair, later] {
        emit_groups(part, &mut emit);
    }
}

/// The additions with one [`GroupKey`].
struct Group {
    first_record: ChangeRecord,
    size: usize,
    /// Stays empty if `size` is below [`MIN_GROUP_SIZE`].
    cases: Vec<GroupedCase>,
}

/// Emits the groups of predictions, then the other records in their order, and then the groups of pairs. So no pair
/// precedes its prediction.
fn emit_groups(records: &[ChangeRecord], emit: &mut impl FnMut(ChangeRecord, &[GroupedCase])) {
    if records.len() < MIN_GROUP_SIZE {
        return records.iter().for_each(|&record| emit(record, &[]));
    }
    let (mut groups, group_indexes) = assign_groups(records);
    let mut ungrouped_records = Vec::new();
    for (record, index) in records.iter().zip(group_indexes) {
        match groups.get_mut(index as usize).filter(|group| group.size >= MIN_GROUP_SIZE) {
            Some(group) => {
                group.cases.reserve_exact(group.size - group.cases.len());
                group.cases.push(record.to_grouped_case());
            }
            None => ungrouped_records.push(record),
        }
    }
    groups.iter_mut().for_each(|group| group.cases.sort_unstable());
    let iter_groups = |is_pair: bool| {
        let groups = groups.iter().filter(move |group| group.first_record.is_pair() == is_pair);
        groups.flat_map(|group| group.cases.chunks(MAX_GROUP_SIZE).map(|cases| (group.first_record, cases)))
    };
    let ungrouped = ungrouped_records.into_iter().map(|&record| (record, &[][..]));
    iter_groups(false).chain(ungrouped).chain(iter_groups(true)).for_each(|(record, cases)| emit(record, cases));
}

/// Returns the groups without their cases, in the order of their first records, and the group index of each record.
fn assign_groups(records: &[ChangeRecord]) -> (Vec<Group>, Vec<u32>) {
    // A group of pairs follows all retractions, so a pair that `records` also retracts must stay out of it.
    let retracted_pairs: HashSet<(GroupKey, Millis)> =
        records.iter().filter(|record| record.is_pair_retraction()).map(identify_pair).collect();
    let mut groups: Vec<Group> = Vec::new();
    let mut indexes_by_key: HashMap<GroupKey, u32> = HashMap::default();
    let assign_group = |record: &ChangeRecord| {
        if !record.is_groupable() || (!retracted_pairs.is_empty() && retracted_pairs.contains(&identify_pair(record))) {
            return NO_GROUP;
        }
        let index = *indexes_by_key.entry(record.compute_group_key()).or_insert_with(|| {
            groups.push(Group { first_record: *record, size: 0, cases: Vec::new() });
            groups.len() as u32 - 1
        });
        groups[index as usize].size += 1;
        index
    };
    let group_indexes = records.iter().map(assign_group).collect();
    (groups, group_indexes)
}

/// Is equal for a retraction and for each addition that an aggregate may take it to retract.
fn identify_pair(record: &ChangeRecord) -> (GroupKey, Millis) {
    (record.compute_group_key(), record.to_grouped_case().time)
}
