//! Changes in the form in which they travel from a cluster's joins to its aggregators.

use bytemuck::{Pod, Zeroable};

use super::group::GroupedCase;
use super::splitter::{RecordBatch, SegmentedRecord};
use super::{Change, DuplicateKind, EventTimes, Multiplicity, NO_TIME, Pair, Prediction, PredictionRepeat};
use crate::engine::root_cause::case_row::CaseRowBatch;
use crate::types::event::SegmentCodes;
use crate::types::model::ClassIndex;
use crate::types::score::Score;
use crate::util::time::Millis;

/// The size of one case of a group in a [`ChangeBatch`].
pub(super) const BYTES_PER_CASE: usize = size_of::<Score>() + 2 * size_of::<u32>();

/// The changes that a join made of one input, or a part of them that fits one message.
#[derive(Default)]
pub struct ChangeBatch {
    pub changes: RecordBatch<ChangeRecord>,
    /// The scores of the groups' cases; see [`ChangeRecord::combined_count`].
    pub scores: Vec<Score>,
    /// By index in `scores`, the milliseconds by which a case's time exceeds that of the previous one in its group, or
    /// for the first that of its record. Empty if all are 0.
    pub time_offsets: Vec<u32>,
    /// By index in `scores`, the milliseconds by which a case's delay exceeds that of its record. Empty if all are 0.
    pub delay_offsets: Vec<u32>,
    /// All the models that the join has a case of after these changes. `None` between two such reports.
    pub models_with_cases: Option<Vec<String>>,
    /// Whether the join emitted [`Change::EventTimes`]. In format 1 it did not, and the other changes imply them.
    pub has_event_times: bool,
    /// The pairs of earlier batches again, with their features. A batch that has these has no `changes`.
    pub case_rows: Option<CaseRowBatch>,
}

impl ChangeBatch {
    /// Appends `cases`, which are sorted and have the [`GroupKey`] of `record`, and makes `record` stand for them.
    pub(super) fn push_cases(&mut self, record: &mut ChangeRecord, cases: &[GroupedCase]) {
        let min_delay = cases.iter().map(|case| case.delay).min().unwrap_or(0);
        let mut time = cases[0].time;
        record.combined_count = cases.len() as u16;
        record.score = Score(self.scores.len() as u32);
        record.prediction_time = time;
        if record.is_pair() {
            record.outcome_time = time + min_delay;
        }
        self.scores.extend(cases.iter().map(|case| case.score));
        self.time_offsets.extend(cases.iter().map(|case| (case.time - std::mem::replace(&mut time, case.time)) as u32));
        self.delay_offsets.extend(cases.iter().map(|case| (case.delay - min_delay) as u32));
    }

    /// Empties each list of offsets that has only zeros.
    pub(super) fn drop_zero_offsets(mut self) -> Self {
        for offsets in [&mut self.time_offsets, &mut self.delay_offsets] {
            if offsets.iter().all(|&offset| offset == 0) {
                offsets.clear();
            }
        }
        self
    }

    /// Replaces `cases` by those that `record` stands for, which are none unless it is a group.
    #[inline(always)]
    pub fn decode_cases(&self, record: &ChangeRecord, cases: &mut Vec<GroupedCase>) -> Result<(), ChangeDecodeError> {
        cases.clear();
        if record.combined_count == 0 {
            return Ok(());
        }
        let start_index = record.score.0 as usize;
        let range = start_index..start_index + usize::from(record.combined_count);
        let is_complete = |offsets: &Vec<u32>| offsets.is_empty() || offsets.len() == self.scores.len();
        if range.end > self.scores.len() || ![&self.time_offsets, &self.delay_offsets].into_iter().all(is_complete) {
            return Err(ChangeDecodeError::IndexOutOfRange);
        }
        let GroupedCase { mut time, delay, .. } = record.to_grouped_case();
        let get_offset = |offsets: &[u32], index: usize| offsets.get(index).map_or(0, |&offset| Millis::from(offset));
        cases.extend(range.map(|index| {
            time += get_offset(&self.time_offsets, index);
            GroupedCase { time, delay: delay + get_offset(&self.delay_offsets, index), score: self.scores[index] }
        }));
        Ok(())
    }
}

/// A [`ChangeRecord`] without its score and sign, and without the low 32 bits of its time and of its delay.
pub(super) type GroupKey = (u128, u128, u128, u128);

/// One [`Change`] in 64 bytes. The layout is part of the stored format. Fields that the kind does not use are zero.
#[repr(C, packed(4))]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ChangeRecord {
    /// A [`ChangeKind`].
    kind: u8,
    /// `IS_RETRACTION` and `IS_DEFAULTED`.
    flags: u8,
    /// If it is not 0, the record stands for this many additions that differ only in their times and scores. `score` is
    /// then the index of the first of them in [`ChangeBatch::scores`].
    pub combined_count: u16,
    /// The outcome time of a pair, or the delay of a late outcome.
    outcome_time: Millis,
    /// An index into the batch's models.
    pub model: u16,
    /// `IS_CENSORED`.
    prediction_flags: u16,
    prediction_time: Millis,
    predicted: ClassIndex,
    actual: ClassIndex,
    pub score: Score,
    pub segments: SegmentCodes,
    weight: f64,
    value: f64,
}

const IS_RETRACTION: u8 = 1;
const IS_DEFAULTED: u8 = 1 << 1;
const IS_CENSORED: u16 = 1 << 1;

/// The variants of [`Change`] and [`DuplicateKind`]. The numbers are part of the stored format.
#[derive(Clone, Copy, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
enum ChangeKind {
    Prediction = 0,
    Pair = 1,
    Expired = 2,
    PendingOutcome = 3,
    Unmatched = 4,
    Late = 5,
    Duplicate = 6,
    Conflict = 7,
    Correction = 8,
    IdenticalPrediction = 9,
    RedatedPrediction = 10,
    DisagreeingPrediction = 11,
    EventTimes = 12,
}

/// A [`ChangeRecord`] that this build cannot read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChangeDecodeError {
    #[error("a change record has the unknown kind {0}")]
    UnknownKind(u8),
    #[error("a change record refers to a model or to cases that its batch does not have")]
    IndexOutOfRange,
}

impl SegmentedRecord for ChangeRecord {
    fn set_model(&mut self, model: u16) {
        self.model = model;
    }

    fn segments_mut(&mut self) -> &mut SegmentCodes {
        &mut self.segments
    }
}

impl ChangeRecord {
    fn new(kind: ChangeKind, multiplicity: Multiplicity) -> Self {
        let flags = if multiplicity == Multiplicity::RETRACT { IS_RETRACTION } else { 0 };
        Self { kind: kind as u8, flags, weight: 1.0, ..Self::zeroed() }
    }

    fn with_prediction(self, prediction: &Prediction) -> Self {
        let Prediction { time, class, censored, score, weight, value, segments } = *prediction;
        let prediction_flags = if censored { IS_CENSORED } else { 0 };
        Self { prediction_flags, prediction_time: time, predicted: class, score, segments, weight, value, ..self }
    }

    /// The record of one change. Its `model` is set when it joins a batch.
    pub fn encode(change: Change) -> Self {
        match change {
            Change::Prediction(prediction, multiplicity) => {
                Self::new(ChangeKind::Prediction, multiplicity).with_prediction(prediction)
            }
            Change::Pair(prediction, pair, multiplicity) => {
                let record = Self::new(ChangeKind::Pair, multiplicity).with_prediction(prediction);
                let flags = record.flags | if pair.defaulted { IS_DEFAULTED } else { 0 };
                Self { flags, actual: pair.actual, outcome_time: pair.outcome_time, ..record }
            }
            Change::Expired(prediction) => {
                Self::new(ChangeKind::Expired, Multiplicity::ADD).with_prediction(prediction)
            }
            Change::PendingOutcome(actual, multiplicity) => {
                Self { actual, ..Self::new(ChangeKind::PendingOutcome, multiplicity) }
            }
            Change::Unmatched(actual) => Self { actual, ..Self::new(ChangeKind::Unmatched, Multiplicity::ADD) },
            Change::Late(actual, delay) => {
                Self { actual, outcome_time: delay, ..Self::new(ChangeKind::Late, Multiplicity::ADD) }
            }
            Change::Duplicate(repeat) => {
                let kind = match repeat {
                    DuplicateKind::Duplicate => ChangeKind::Duplicate,
                    DuplicateKind::Conflict => ChangeKind::Conflict,
                    DuplicateKind::Correction => ChangeKind::Correction,
                };
                Self::new(kind, Multiplicity::ADD)
            }
            Change::RepeatedPrediction(repeat) | Change::RetractedRepeat(repeat) => {
                let kind = match repeat {
                    PredictionRepeat::Identical => ChangeKind::IdenticalPrediction,
                    PredictionRepeat::Redated => ChangeKind::RedatedPrediction,
                    PredictionRepeat::Disagreeing => ChangeKind::DisagreeingPrediction,
                };
                let is_retraction = matches!(change, Change::RetractedRepeat(_));
                Self::new(kind, if is_retraction { Multiplicity::RETRACT } else { Multiplicity::ADD })
            }
            Change::CaseFinished(_) => unreachable!("the join's PairRecorder consumes this change"),
            Change::EventTimes(times) => Self {
                prediction_time: times.last_prediction.unwrap_or(NO_TIME),
                outcome_time: times.last_outcome.unwrap_or(NO_TIME),
                ..Self::new(ChangeKind::EventTimes, Multiplicity::ADD)
            },
        }
    }

    /// Passes the change to `apply`. For a group, [`ChangeBatch::decode_cases`] gives the times and the scores.
    #[inline(always)]
    pub fn decode(&self, apply: impl FnOnce(Change)) -> Result<(), ChangeDecodeError> {
        let kind = ChangeKind::from_repr(self.kind).ok_or(ChangeDecodeError::UnknownKind(self.kind))?;
        let prediction = Prediction {
            time: self.prediction_time,
            class: self.predicted,
            censored: self.prediction_flags & IS_CENSORED != 0,
            // In a group, this field is an index into the batch's scores.
            score: if self.combined_count == 0 { self.score } else { Score::NONE },
            weight: self.weight,
            value: self.value,
            segments: self.segments,
        };
        let multiplicity = if self.flags & IS_RETRACTION == 0 {
            Multiplicity(self.combined_count.max(1).into())
        } else {
            Multiplicity::RETRACT
        };
        let decode_repeat =
            if multiplicity == Multiplicity::RETRACT { Change::RetractedRepeat } else { Change::RepeatedPrediction };
        let change = match kind {
            ChangeKind::Prediction => Change::Prediction(&prediction, multiplicity),
            ChangeKind::Pair => {
                let defaulted = self.flags & IS_DEFAULTED != 0;
                Change::Pair(
                    &prediction,
                    Pair { actual: self.actual, outcome_time: self.outcome_time, defaulted },
                    multiplicity,
                )
            }
            ChangeKind::Expired => Change::Expired(&prediction),
            ChangeKind::PendingOutcome => Change::PendingOutcome(self.actual, multiplicity),
            ChangeKind::Unmatched => Change::Unmatched(self.actual),
            ChangeKind::Late => Change::Late(self.actual, self.outcome_time),
            ChangeKind::Duplicate => Change::Duplicate(DuplicateKind::Duplicate),
            ChangeKind::Conflict => Change::Duplicate(DuplicateKind::Conflict),
            ChangeKind::Correction => Change::Duplicate(DuplicateKind::Correction),
            ChangeKind::IdenticalPrediction => decode_repeat(PredictionRepeat::Identical),
            ChangeKind::RedatedPrediction => decode_repeat(PredictionRepeat::Redated),
            ChangeKind::DisagreeingPrediction => decode_repeat(PredictionRepeat::Disagreeing),
            ChangeKind::EventTimes => Change::EventTimes(EventTimes {
                last_prediction: prediction.known_time(),
                last_outcome: Some(self.outcome_time).filter(|&time| time != NO_TIME),
            }),
        };
        apply(change);
        Ok(())
    }

    /// False for a change that was made under a config in which the model had more than `class_count` classes.
    pub fn fits_class_count(&self, class_count: usize) -> bool {
        [self.predicted, self.actual].iter().all(|&class| usize::from(class) < class_count || class == ClassIndex::MAX)
    }

    /// Whether the record adds a prediction or a pair that has a time. Ambiguous scores are counted by record, so they
    /// are never grouped.
    #[inline(always)]
    pub fn is_groupable(&self) -> bool {
        self.flags & IS_RETRACTION == 0
            && self.kind <= ChangeKind::Pair as u8
            && self.score != Score::AMBIGUOUS
            && self.prediction_time != NO_TIME
    }

    /// Whether the record adds or retracts a pair.
    #[inline(always)]
    pub(super) fn is_pair(&self) -> bool {
        self.kind == ChangeKind::Pair as u8
    }

    /// Whether the record adds or retracts a pair whose label is not the default.
    pub(super) fn is_explicit_pair(&self) -> bool {
        self.is_pair() && self.flags & IS_DEFAULTED == 0
    }

    pub(super) fn is_pair_retraction(&self) -> bool {
        self.is_pair() && self.flags & IS_RETRACTION != 0
    }

    #[inline(always)]
    pub(super) fn to_grouped_case(self) -> GroupedCase {
        let delay = if self.is_pair() { self.outcome_time - self.prediction_time } else { 0 };
        GroupedCase { time: self.prediction_time, delay, score: self.score }
    }

    #[inline(always)]
    pub(super) fn compute_group_key(&self) -> GroupKey {
        let GroupedCase { time, delay, .. } = self.to_grouped_case();
        let record = Self {
            flags: self.flags & !IS_RETRACTION,
            prediction_time: time >> u32::BITS,
            outcome_time: delay >> u32::BITS,
            score: Score::NONE,
            ..*self
        };
        bytemuck::cast::<_, [u128; 4]>(record).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_change_survives_encoding() {
        let prediction = Prediction {
            time: 5,
            class: 1,
            censored: true,
            score: Score::new(0.7),
            weight: 2.0,
            value: 3.0,
            segments: [4; 8],
        };
        let changes = [
            Change::Prediction(&prediction, Multiplicity::RETRACT),
            Change::Pair(&prediction, Pair { actual: 2, outcome_time: -9, defaulted: true }, Multiplicity::ADD),
            Change::Expired(&prediction),
            Change::PendingOutcome(1, Multiplicity::RETRACT),
            Change::Unmatched(1),
            Change::Late(1, 77),
            Change::Duplicate(DuplicateKind::Conflict),
            Change::RepeatedPrediction(PredictionRepeat::Redated),
            Change::RetractedRepeat(PredictionRepeat::Disagreeing),
            Change::EventTimes(EventTimes { last_prediction: None, last_outcome: Some(6) }),
        ];
        for change in changes {
            let mut decoded_text = String::new();
            ChangeRecord::encode(change).decode(|decoded| decoded_text = format!("{decoded:?}")).unwrap();
            assert_eq!(decoded_text, format!("{change:?}"));
        }
    }

    #[test]
    fn an_unknown_kind_or_a_missing_case_is_an_error() {
        let record = ChangeRecord::encode(Change::Unmatched(0));
        assert_eq!(ChangeRecord { kind: 99, ..record }.decode(|_| {}), Err(ChangeDecodeError::UnknownKind(99)));
        let combined = ChangeRecord { combined_count: 2, ..record };
        for (score_count, time_offsets) in [(1, vec![]), (2, vec![0])] {
            let batch = ChangeBatch { scores: vec![Score::NONE; score_count], time_offsets, ..ChangeBatch::default() };
            assert_eq!(batch.decode_cases(&combined, &mut Vec::new()), Err(ChangeDecodeError::IndexOutOfRange));
        }
    }
}
