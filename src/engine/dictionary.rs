//! Dictionary encoding of a model's segment values.

use std::cmp::Ordering;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::types::event::{BatchModel, NO_SEGMENT, OVERFLOW_SEGMENT, SegmentCode, SegmentCodes};
use crate::types::model::{ClassIndex, ModelSpec};

/// The value of the segment that holds all values past `max_segment_values`.
pub(crate) const OVERFLOW_NAME: &str = "(other)";

/// Identifies a subset of a model's predictions: those with one value in one dimension, or all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SegmentKey {
    /// An index into [`ModelSpec::dimensions`].
    pub dimension: u16,
    pub code: SegmentCode,
}

impl SegmentKey {
    /// All of the model's predictions. It sorts before all other keys.
    pub const OVERALL: Self = Self { dimension: 0, code: NO_SEGMENT };

    /// A challenger's predictions for which its champion predicted `class`.
    pub fn from_champion_class(class: ClassIndex) -> Self {
        Self { dimension: u16::MAX, code: class }
    }

    /// Whether the key is a value of `model_version`.
    pub fn is_version(self) -> bool {
        self.dimension == 0 && self != Self::OVERALL
    }

    /// Visits [`Self::OVERALL`], and then each segment of a prediction with the codes `segments`.
    #[inline(always)]
    pub fn for_each_key(segments: &[SegmentCode], mut visit: impl FnMut(Self)) {
        visit(Self::OVERALL);
        for (&code, dimension) in segments.iter().zip(0..) {
            if code != NO_SEGMENT {
                visit(Self { dimension, code });
            }
        }
    }

    /// The key after a config change. `sources` gives the old index of each new dimension. `None` if its dimension was
    /// removed.
    pub fn remap_dimension(self, sources: &[Option<usize>]) -> Option<Self> {
        let dimension = sources.iter().position(|&source| source == Some(usize::from(self.dimension)))?;
        Some(Self { dimension: dimension as u16, ..self })
    }
}

/// Entry `n - 1` is the value of code `n`, or `None` if that code is free.
pub(crate) type DictionaryEntries = Vec<Option<Arc<str>>>;

/// The values of one dimension, and their codes.
#[derive(Clone, Default)]
pub struct DimensionDictionary {
    names: DictionaryEntries,
    codes: HashMap<Arc<str>, SegmentCode>,
    /// The indexes of `None` in `names`, highest first.
    free_indexes: Vec<usize>,
}

impl From<DictionaryEntries> for DimensionDictionary {
    fn from(names: DictionaryEntries) -> Self {
        let codes = names.iter().zip(1..).filter_map(|(name, code)| Some((name.clone()?, code))).collect();
        let free_indexes = (0..names.len()).rev().filter(|&index| names[index].is_none()).collect();
        Self { names, codes, free_indexes }
    }
}

impl From<DimensionDictionary> for DictionaryEntries {
    fn from(dictionary: DimensionDictionary) -> Self {
        dictionary.names
    }
}

impl DimensionDictionary {
    /// The highest code that a value has had.
    pub fn get_max_code(&self) -> SegmentCode {
        self.names.len() as SegmentCode
    }

    fn intern_value(&mut self, name: &str, limit: u16) -> SegmentCode {
        if let Some(&code) = self.codes.get(name) {
            return code;
        }
        if self.codes.len() >= usize::from(limit) || name == OVERFLOW_NAME {
            return OVERFLOW_SEGMENT;
        }
        let index = self.free_indexes.pop().unwrap_or(self.names.len());
        self.names.resize(self.names.len().max(index + 1), None);
        let name: Arc<str> = name.into();
        self.names[index] = Some(name.clone());
        self.codes.insert(name, index as SegmentCode + 1);
        index as SegmentCode + 1
    }
}

/// One dictionary for each dimension of a model.
#[derive(Clone)]
pub struct SegmentDictionary(pub Vec<DimensionDictionary>);

/// By dimension, the model's code for each code of one batch. The default changes no code.
#[derive(Default)]
pub struct CodeMapping(Vec<Vec<SegmentCode>>);

impl CodeMapping {
    /// Whether [`Self::remap_codes`] changes nothing.
    #[inline(always)]
    pub fn is_identity(&self) -> bool {
        self.0.is_empty()
    }

    /// Replaces the batch's codes in `segments` by the model's.
    #[inline(always)]
    pub fn remap_codes(&self, segments: &mut SegmentCodes) {
        for (code, codes) in segments.iter_mut().zip(&self.0) {
            *code = codes.get(usize::from(*code)).copied().unwrap_or(OVERFLOW_SEGMENT);
        }
    }
}

impl SegmentDictionary {
    /// An empty dictionary for each dimension of `spec`.
    pub fn new(spec: &ModelSpec) -> Self {
        Self(vec![DimensionDictionary::default(); spec.dimensions.len()])
    }

    /// Adds the values of `batch`. A new value past `max_segment_values` maps to [`OVERFLOW_SEGMENT`].
    pub fn intern_segments(&mut self, batch: &BatchModel, spec: &ModelSpec) -> CodeMapping {
        let mut mapping = CodeMapping::default();
        self.extend_mapping(&mut mapping, batch, spec);
        mapping
    }

    /// As [`Self::intern_segments`], for the values that `batch` has gained since `mapping` was made from it.
    pub fn extend_mapping(&mut self, mapping: &mut CodeMapping, batch: &BatchModel, spec: &ModelSpec) {
        mapping.0.resize_with(self.0.len().min(batch.segments.len()), || vec![NO_SEGMENT]);
        for ((dictionary, names), codes) in self.0.iter_mut().zip(&batch.segments).zip(&mut mapping.0) {
            let new_names = &names[codes.len() - 1..];
            codes.extend(new_names.iter().map(|name| dictionary.intern_value(name, spec.max_segment_values)));
        }
    }

    /// The segment's value. It is empty for [`SegmentKey::OVERALL`], and [`OVERFLOW_NAME`] for a code that has none.
    pub fn get_value(&self, key: SegmentKey) -> Arc<str> {
        self.find_name(key).cloned().unwrap_or_else(|| self.get_text(key).into())
    }

    /// As [`Self::get_value`], without a reference count.
    pub fn get_text(&self, key: SegmentKey) -> &str {
        self.find_name(key).map_or(if key.code == NO_SEGMENT { "" } else { OVERFLOW_NAME }, |name| name)
    }

    fn find_name(&self, key: SegmentKey) -> Option<&Arc<str>> {
        self.0[usize::from(key.dimension)].names.get(usize::from(key.code).checked_sub(1)?)?.as_ref()
    }

    /// The key of the value `name`. `None` if the dictionary does not have it.
    pub fn find_key(&self, dimension: usize, name: &str) -> Option<SegmentKey> {
        let code = self.0[dimension].codes.get(name).copied().or((name == OVERFLOW_NAME).then_some(OVERFLOW_SEGMENT))?;
        Some(SegmentKey { dimension: dimension as u16, code })
    }

    /// Orders two predictions' segments by their values.
    pub fn compare_by_value(&self, left: &SegmentCodes, right: &SegmentCodes) -> Ordering {
        let names = |codes: SegmentCodes| {
            (0..self.0.len() as u16).zip(codes).map(|(dimension, code)| self.get_value(SegmentKey { dimension, code }))
        };
        names(*left).cmp(names(*right))
    }

    /// An estimate, in bytes.
    pub fn memory_size(&self) -> usize {
        const BYTES_PER_ENTRY: usize = 80;
        self.0.iter().flat_map(|dictionary| dictionary.codes.keys()).map(|name| BYTES_PER_ENTRY + name.len()).sum()
    }

    /// Whether some dimension has more than half of `max_segment_values`.
    pub fn is_half_full(&self, spec: &ModelSpec) -> bool {
        self.0.iter().any(|dictionary| dictionary.codes.len() * 2 > usize::from(spec.max_segment_values))
    }

    /// Frees the codes that are not in `used_keys`.
    pub fn retain(&mut self, used_keys: &HashSet<SegmentKey>) {
        for (dictionary, dimension) in self.0.iter_mut().zip(0..) {
            let retained_names = dictionary
                .names
                .iter()
                .zip(1..)
                .map(|(name, code)| name.clone().filter(|_| used_keys.contains(&SegmentKey { dimension, code })));
            *dictionary = retained_names.collect::<DictionaryEntries>().into();
        }
    }

    /// Reorders the dictionaries after a config change. `sources` gives the old index of each new dimension.
    pub fn remap_dimensions(&mut self, sources: &[Option<usize>]) {
        self.0 = sources
            .iter()
            .map(|source| source.map(|old_index| std::mem::take(&mut self.0[old_index])).unwrap_or_default())
            .collect();
    }
}
