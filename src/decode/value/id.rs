//! Normalizes and hashes ids.

use siphasher::sip128::SipHasher13;
use twox_hash::XxHash3_128;

use super::strip_zero_fraction;
use crate::types::event::IdHash;

/// The maximum length of an id.
pub(crate) const MAX_ID_BYTES: usize = 1024;

/// The secret SipHash key for ids. Without it, nobody can construct a collision or test a guessed id against a hash.
#[derive(Clone, Copy)]
pub struct IdKey(pub [u8; 16]);

/// The function that ids are hashed with.
#[derive(Clone, Copy)]
pub enum IdHasher {
    /// SipHash, for hashes that are stored, and for a sender who can observe their effects.
    Persistent(IdKey),
    /// XXH3, for hashes that do not outlive one pass over files. It is several times as fast.
    Ephemeral { seed: u64 },
}

/// Why an id cannot be used as a join key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdError {
    /// It is longer than [`MAX_ID_BYTES`].
    TooLong,
    /// It is a number that has lost digits, so distinct ids may be equal.
    Rounded,
}

impl IdKey {
    /// Generates a key from the operating system's random source.
    pub fn generate_random() -> Self {
        let mut key = [0; 16];
        getrandom::fill(&mut key).expect("the system has a source of randomness");
        Self(key)
    }

    /// Hashes `bytes` without normalization.
    #[inline(always)]
    pub fn hash_bytes(&self, bytes: &[u8]) -> IdHash {
        truncate_hash(SipHasher13::new_with_key(&self.0).hash(bytes).into())
    }
}

#[inline(always)]
fn truncate_hash(hash: u128) -> IdHash {
    [hash as u32, (hash >> 32) as u32, (hash >> 64) as u32]
}

impl From<IdKey> for IdHasher {
    fn from(key: IdKey) -> Self {
        Self::Persistent(key)
    }
}

impl IdHasher {
    /// Creates a [`Self::Ephemeral`] with a seed from the operating system's random source.
    pub fn generate_ephemeral() -> Self {
        Self::Ephemeral { seed: u128::from_le_bytes(IdKey::generate_random().0) as u64 }
    }

    /// Hashes `bytes` without normalization.
    #[inline(always)]
    pub fn hash_bytes(&self, bytes: &[u8]) -> IdHash {
        match self {
            Self::Persistent(key) => key.hash_bytes(bytes),
            Self::Ephemeral { seed } => truncate_hash(XxHash3_128::oneshot_with_seed(*seed, bytes)),
        }
    }

    /// Hashes the id `text`, so that `70`, `"70"` and `70.0` are equal. `is_number` is true if its type in the input is
    /// numeric.
    #[inline(always)]
    pub fn hash_id(&self, text: &str, is_number: bool) -> Result<IdHash, IdError> {
        if text.len() > MAX_ID_BYTES {
            return Err(IdError::TooLong);
        }
        let has_exponent = if is_number {
            text.contains(['e', 'E'])
        } else {
            text.as_bytes().get(1) == Some(&b'.') && (text.contains("E+") || text.contains("e+"))
        };
        if has_exponent && let Ok(number) = text.parse::<f64>() {
            // A spreadsheet's 1.23457E+11, or a float above 2^53, is the rounded form of many ids.
            if !is_number || number.abs() >= 9e15 {
                return Err(IdError::Rounded);
            }
            return Ok(self.hash_bytes(number.to_string().as_bytes()));
        }
        let normalized = if is_number && text.contains('.') {
            text.trim_end_matches('0').trim_end_matches('.')
        } else {
            strip_zero_fraction(text)
        };
        Ok(self.hash_bytes(normalized.as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hash_ignores_number_formatting_except_leading_zeros() {
        let key = IdHasher::generate_ephemeral();
        let expected = key.hash_id("70", false);
        for (text, is_number) in [("70", true), ("70.0", true), ("70.0", false), ("70,0", false), ("7e1", true)] {
            assert_eq!(key.hash_id(text, is_number), expected, "{text}");
        }
        for other in ["070", "7", "7e1", "70.1", "070.0"] {
            assert_ne!(key.hash_id(other, false), expected, "{other}");
        }
        assert_ne!(key.hash_id("9007199254740993", true), key.hash_id("9007199254740992", true));
        assert_eq!(key.hash_id("1.23457E+11", false), Err(IdError::Rounded));
    }
}
