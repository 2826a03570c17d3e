//! A labelled case on its way from the join to the sample: a fixed-size header, and its encoded fields.

use bytemuck::{Pod, Zeroable};

use super::sampling::{compute_case_key, mix_hash};
use crate::engine::change::{Multiplicity, Pair, Prediction};
use crate::engine::dictionary::{SegmentDictionary, SegmentKey};
use crate::types::event::{IdHash, NO_SEGMENT, SegmentCodes};
use crate::types::feature::{FeatureRows, FeatureValue, LayoutId};
use crate::types::model::ClassIndex;
use crate::util::time::Millis;

/// Less than half of a broker's default limit on a message.
const MAX_BATCH_BYTES: usize = 400 << 10;

/// One or more identical cases, without their fields. The layout is part of the stored format.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct CaseHeader {
    /// A uniform hash, which decides whether the case is sampled, and by which a retraction finds it.
    pub key: u64,
    /// The prediction time.
    pub time: Millis,
    /// The sample weight of each case.
    pub weight: f64,
    /// The number of cases. It is negative in a retraction.
    pub count: i32,
    /// The actual class.
    pub actual: ClassIndex,
    /// The predicted class.
    pub predicted: ClassIndex,
}

impl CaseHeader {
    /// The header of a pair change. `id` is that of the case's events if the model has features, and otherwise `None`.
    ///
    /// Without an id, the key is a hash of all that the sample stores, so cases with equal keys are interchangeable.
    #[inline(always)]
    pub(crate) fn new(id: Option<IdHash>, prediction: &Prediction, pair: Pair, multiplicity: Multiplicity) -> Self {
        let Prediction { time, weight, class, segments, .. } = *prediction;
        let hash_content = || {
            let [low_codes, high_codes]: [u64; 2] = bytemuck::cast(segments);
            let classes_and_weight = (u64::from(class) << 16 | u64::from(pair.actual)) ^ weight.to_bits();
            mix_hash(mix_hash(time as u64, low_codes), mix_hash(classes_and_weight, high_codes))
        };
        let key = id.map_or_else(hash_content, |id| compute_case_key(id, time));
        Self { key, time, weight, count: multiplicity.0, actual: pair.actual, predicted: class }
    }

    /// Whether `other` differs at most in its count.
    pub(super) fn is_same_case(&self, other: &Self) -> bool {
        *self == Self { count: self.count, ..*other }
    }
}

/// Appends the values of the codes `segments` to `row`, as the group `layout_id` of the model's dimensions.
pub(crate) fn encode_segments(
    layout_id: LayoutId,
    segments: &SegmentCodes,
    dictionary: &SegmentDictionary,
    row: &mut Vec<u8>,
) {
    row.extend_from_slice(&layout_id);
    for (dimension, &code) in (0..dictionary.0.len() as u16).zip(segments) {
        match code {
            NO_SEGMENT => FeatureValue::Missing.encode_to(row),
            _ => FeatureValue::Text(dictionary.get_text(SegmentKey { dimension, code }).as_bytes()).encode_to(row),
        }
    }
}

/// Cases of one model that has features, as they travel from a cluster's join to its aggregators.
pub struct CaseRowBatch {
    /// The model's name.
    pub model: String,
    /// In the order of the join's changes.
    pub headers: Vec<CaseHeader>,
    /// By index in `headers`. A retraction's row is empty.
    pub rows: FeatureRows,
}

impl CaseRowBatch {
    /// Appends a case of `model` to the last of `batches`, or to a new one if that is full or of another model.
    pub(crate) fn push_case(
        batches: &mut Vec<Self>,
        model: &str,
        header: CaseHeader,
        write_row: impl FnOnce(&mut Vec<u8>),
    ) {
        let has_capacity =
            |batch: &&mut Self| size_of_val(&batch.headers[..]) + batch.rows.memory_size() < MAX_BATCH_BYTES;
        let batch = match batches.last_mut().filter(|batch| batch.model == model).filter(has_capacity) {
            Some(batch) => batch,
            None => {
                batches.push_mut(Self { model: model.to_owned(), headers: Vec::new(), rows: FeatureRows::default() })
            }
        };
        if header.count > 0 {
            batch.rows.write_row(batch.headers.len(), write_row);
        }
        batch.headers.push(header);
    }
}
