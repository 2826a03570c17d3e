//! The input of a search: encoded cases, and the columns that they are decoded to.

use foldhash::HashMap;

use crate::types::feature::{FeatureValue, FieldLayout, LayoutId, split_off_array};
use crate::util::prefetch::prefetch;
use crate::util::sync::map_in_parallel;
use crate::util::time::Millis;

/// One or more identical labelled cases of one actual class.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SampledCase<'a> {
    /// The prediction time.
    pub time: Millis,
    /// Identifies the case in `RootCause::false_negative_keys`.
    pub key: u64,
    pub is_false_negative: bool,
    /// How many observed cases this is. Significance is computed from these counts.
    pub count: u32,
    /// The sum of their sample weights, divided by the sampling rate. Reported metrics are computed from it.
    pub weight: f64,
    /// The field values, encoded as `types::feature` describes.
    pub row: &'a [u8],
}

/// Cases are decoded in the order of time, so their rows are scattered, and are prefetched this far ahead.
const PREFETCH_DISTANCE: usize = 8;
const CACHE_LINE_BYTES: usize = 64;

pub(super) const UNKNOWN_CODE: u32 = 0;
pub(super) const MISSING_CODE: u32 = 1;
pub(super) const NUMBER_CODE: u32 = 2;
pub(super) const FIRST_TEXT_CODE: u32 = 3;

/// The values of one field, by case.
pub(super) struct FieldColumn<'a> {
    pub name: &'a str,
    /// One of the constants above, or [`FIRST_TEXT_CODE`] plus an index into `texts`.
    pub codes: Vec<u32>,
    /// Valid where the code is [`NUMBER_CODE`]. Empty if no value is a number.
    pub numbers: Vec<f64>,
    pub texts: Vec<&'a [u8]>,
    text_codes: HashMap<&'a [u8], u32>,
    /// For texts of up to 15 bytes, packed with their length, so that a lookup reads no other memory.
    short_text_codes: HashMap<u128, u32>,
}

impl<'a> FieldColumn<'a> {
    fn new(name: &'a str, case_count: usize) -> Self {
        let codes = vec![UNKNOWN_CODE; case_count];
        Self {
            name,
            codes,
            numbers: Vec::new(),
            texts: Vec::new(),
            text_codes: HashMap::default(),
            short_text_codes: HashMap::default(),
        }
    }

    #[inline]
    fn set_value(&mut self, case_index: usize, value: FeatureValue<'a>) {
        self.codes[case_index] = match value {
            FeatureValue::Unknown => UNKNOWN_CODE,
            FeatureValue::Missing => MISSING_CODE,
            FeatureValue::Number(number) => {
                if self.numbers.is_empty() {
                    self.numbers = vec![0.0; self.codes.len()];
                }
                self.numbers[case_index] = number;
                NUMBER_CODE
            }
            FeatureValue::Text(text) => self.intern_text(text),
        };
    }

    #[inline]
    fn intern_text(&mut self, text: &'a [u8]) -> u32 {
        let add_text = || {
            self.texts.push(text);
            FIRST_TEXT_CODE + self.texts.len() as u32 - 1
        };
        if text.len() < size_of::<u128>() {
            let packed = text.iter().fold(text.len() as u128, |packed, &byte| packed << 8 | u128::from(byte));
            *self.short_text_codes.entry(packed).or_insert_with(add_text)
        } else {
            *self.text_codes.entry(text).or_insert_with(add_text)
        }
    }
}

/// Decodes one column for each distinct name in `layouts`. A value in any other layout is unknown.
pub(super) fn decode_columns<'a>(
    cases: &[SampledCase<'a>],
    layouts: &'a [FieldLayout],
    thread_count: usize,
) -> Vec<FieldColumn<'a>> {
    let mut columns: Vec<FieldColumn> = Vec::new();
    let mut find_column = |name: &'a String| {
        columns.iter().position(|column| column.name == name).unwrap_or_else(|| {
            columns.push(FieldColumn::new(name, cases.len()));
            columns.len() - 1
        })
    };
    let column_indexes: Vec<(LayoutId, Vec<usize>)> = layouts
        .iter()
        .map(|layout| (layout.compute_id(), layout.names.iter().map(&mut find_column).collect()))
        .collect();
    let chunk_len = columns.len().div_ceil(thread_count).max(1);
    map_in_parallel(thread_count, columns.chunks_mut(chunk_len).enumerate(), |(chunk_index, columns)| {
        fill_columns(cases, &column_indexes, chunk_index * chunk_len, columns)
    });
    columns
}

/// Fills `columns`, the first of which has `first_index`. `column_indexes` has the index of each field of each layout.
fn fill_columns<'a>(
    cases: &[SampledCase<'a>],
    column_indexes: &[(LayoutId, Vec<usize>)],
    first_index: usize,
    columns: &mut [FieldColumn<'a>],
) {
    for (case_index, case) in cases.iter().enumerate() {
        if let Some(later_case) = cases.get(case_index + PREFETCH_DISTANCE) {
            later_case.row.iter().step_by(CACHE_LINE_BYTES).chain(later_case.row.last()).for_each(prefetch);
        }
        let mut row = case.row;
        while let Some(layout_id) = split_off_array(&mut row)
            && let Some((_, indexes)) = column_indexes.iter().find(|(id, _)| *id == layout_id)
        {
            for &column_index in indexes {
                let value = FeatureValue::decode_from(&mut row).unwrap_or(FeatureValue::Unknown);
                if let Some(column) = columns.get_mut(column_index.wrapping_sub(first_index)) {
                    column.set_value(case_index, value);
                }
            }
        }
    }
}
