//! A log-scale histogram of label delays, with eight bins for each doubling.

use crate::util::time::{DAY, Millis};

/// The half-life of a count, so that a change in the label pipeline shows.
pub(crate) const HALF_LIFE: Millis = 30 * DAY;

/// A bin's index is the exponent and the top three mantissa bits of the delay as an `f32`.
const DROPPED_BITS: u32 = 20;
const BIN_INDEX_OFFSET: u32 = 1_f32.to_bits() >> DROPPED_BITS;

/// Counts by bin index. Bin 0 holds the delays that are not positive.
#[derive(Clone, Debug, Default)]
pub(crate) struct DelayHistogram(pub Vec<f64>);

#[inline(always)]
fn compute_bin_index(delay: Millis) -> usize {
    if delay <= 0 { 0 } else { (((delay as f32).to_bits() >> DROPPED_BITS) - BIN_INDEX_OFFSET + 1) as usize }
}

fn compute_bin_upper_bound(bin: usize) -> Millis {
    if bin == 0 { 0 } else { f32::from_bits((bin as u32 + BIN_INDEX_OFFSET) << DROPPED_BITS).ceil() as Millis }
}

impl DelayHistogram {
    /// `delay` is in milliseconds. `count` is negative in a retraction.
    #[inline(always)]
    pub(crate) fn add(&mut self, delay: Millis, count: f64) {
        let bin = compute_bin_index(delay);
        if bin >= self.0.len() {
            self.0.resize(bin + 1, 0.0);
        }
        // A retraction may exceed a count that has decayed.
        self.0[bin] = (self.0[bin] + count).max(0.0);
    }

    /// Adds the counts of `other`.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0.0);
        self.0.iter_mut().zip(&other.0).for_each(|(count, other)| *count += other);
    }

    /// Applies the exponential decay of `elapsed` milliseconds.
    pub(crate) fn decay(&mut self, elapsed: Millis) {
        let factor = 0.5_f64.powf(elapsed as f64 / HALF_LIFE as f64);
        self.0.iter_mut().for_each(|count| *count *= factor);
    }

    /// The sum of all bins.
    pub(crate) fn total_count(&self) -> f64 {
        // An empty `sum` is -0.0, whose reciprocal is negative.
        self.0.iter().fold(0.0, |sum, count| sum + count)
    }

    /// For each non-empty bin, its upper bound in milliseconds and the share of the delays up to it.
    pub(crate) fn iter_cdf(&self) -> impl Iterator<Item = (Millis, f64)> {
        let total_count = self.total_count();
        self.0.iter().enumerate().filter(|(_, count)| **count > 0.0).scan(0.0, move |sum, (bin, count)| {
            *sum += count;
            Some((compute_bin_upper_bound(bin), *sum / total_count))
        })
    }

    /// The delay within which `share` of the labels arrived, overestimated by at most an eighth. `None` if there is no
    /// count.
    pub(crate) fn compute_quantile(&self, share: f64) -> Option<Millis> {
        self.iter_cdf().find(|&(_, cumulative_share)| cumulative_share >= share).map(|(delay, _)| delay)
    }

    /// In bytes.
    pub(crate) fn memory_size(&self) -> usize {
        self.0.capacity() * size_of::<f64>()
    }
}
