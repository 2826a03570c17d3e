//! Assigns the extracted values of a record to field slots.

use super::binding::{FieldBinding, FieldSlot, SLOT_COUNT};
use super::paths::ExtractedValue;
use crate::config::Field;
use crate::decode::mapping::field_error::FieldError;
use crate::decode::value::FieldValue;

const NO_INDEX: u16 = u16::MAX;

/// For each slot, an index into a record's extracted values.
#[derive(Clone, Copy)]
pub struct FieldIndexes([u16; SLOT_COUNT]);

impl Default for FieldIndexes {
    fn default() -> Self {
        Self([NO_INDEX; SLOT_COUNT])
    }
}

impl FieldIndexes {
    /// Returns the element of `values` that is assigned to `slot`. `None` if the slot is unassigned.
    #[inline(always)]
    pub fn get_value<'r, 'a>(
        &self,
        slot: FieldSlot,
        values: &'r [ExtractedValue<'a>],
    ) -> Option<&'r ExtractedValue<'a>> {
        values[..values.len().min(NO_INDEX.into())].get(usize::from(self.0[slot]))
    }

    /// Returns the index of the value that is assigned to `slot`. `None` if the slot is unassigned.
    pub fn find_index(&self, slot: FieldSlot) -> Option<usize> {
        (self.0[slot] != NO_INDEX).then_some(self.0[slot].into())
    }

    /// Assigns the value at `index` to `slot`, regardless of its path.
    pub fn set_index(&mut self, slot: FieldSlot, index: usize) {
        self.0[slot] = index as u16;
    }

    /// Assigns each of `values` to the slots that `binding` maps its path to.
    ///
    /// Returns true if the result depends only on the paths, so that it may be cached for the record's signature.
    pub fn assign_slots(&mut self, binding: &FieldBinding, values: &[ExtractedValue]) -> Result<bool, FieldError> {
        let mut has_conflict = false;
        for (new, index) in values.iter().zip(0..NO_INDEX) {
            for slot in binding.iter_slots(new.path) {
                let Some(old) = self.get_value(slot, values) else {
                    self.0[slot] = index;
                    continue;
                };
                // The paths that `{class}` expands to form one score, and the slot refers to the first of them.
                if slot == Field::Score as FieldSlot && !binding.class_paths.is_empty() {
                    continue;
                }
                has_conflict = true;
                if takes_precedence(binding, new, old, slot)? {
                    self.0[slot] = index;
                }
            }
        }
        for slot in 0..SLOT_COUNT {
            // Only a score and a one-hot outcome may be an array or an object.
            let may_be_nested = slot == Field::Score as FieldSlot || slot == Field::Outcome as FieldSlot;
            if !may_be_nested
                && let Some(ExtractedValue { value: FieldValue::Nested(_), .. }) = self.get_value(slot, values)
            {
                return Err(FieldError::NestedValue(slot));
            }
        }
        Ok(!has_conflict)
    }
}

/// Like [`should_replace`], but a value at a fallback path has the lowest precedence.
#[cold]
fn takes_precedence(
    binding: &FieldBinding,
    new: &ExtractedValue,
    old: &ExtractedValue,
    slot: FieldSlot,
) -> Result<bool, FieldError> {
    match [new, old].map(|extracted| binding.fallback_paths.contains(&extracted.path)) {
        [true, false] => Ok(false),
        [false, true] => Ok(true),
        _ => should_replace(new, old, slot),
    }
}

/// Whether `new` replaces `old` in `slot`. Prefers, in this order, the key in the path's exact letter case, a non-null
/// value, and the earlier `Precedence`. Fails if none of these decides.
#[cold]
pub(crate) fn should_replace(new: &ExtractedValue, old: &ExtractedValue, slot: FieldSlot) -> Result<bool, FieldError> {
    match (old.value, new.value) {
        _ if (old.path, old.precedence) == (new.path, new.precedence) && old.is_exact_case != new.is_exact_case => {
            Ok(new.is_exact_case)
        }
        (FieldValue::Null, _) => Ok(true),
        (_, FieldValue::Null) => Ok(false),
        _ if old.precedence != new.precedence => Ok(new.precedence < old.precedence),
        _ => Err(FieldError::AmbiguousField(slot, old.path, new.path)),
    }
}
