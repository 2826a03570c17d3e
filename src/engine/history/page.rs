//! The encoding of a block's pages, which is part of the stored format. Every integer is a zigzag LEB128 varint.
//!
//! A series page has, for each series: its segment codes, its [`SeriesCell`], the sum of its values, the byte length of
//! its points, and the points. A point is the distance from the previous one in buckets, and a value. A reader that
//! needs only the sum skips the points. A dictionary page has, for each code: the code, a byte length and UTF-8 text.

use bytemuck::Zeroable;

use super::series::{Point, SeriesCell, SeriesKey};
use crate::types::event::SegmentCode;
use crate::util::time::Millis;

/// The parameters of a series page that its bytes do not store.
#[derive(Clone, Copy)]
pub(super) struct PageLayout {
    pub day_start: Millis,
    /// The bucket width in milliseconds.
    pub resolution: Millis,
    pub dimension_count: usize,
}

#[inline(always)]
fn write_varint(bytes: &mut Vec<u8>, value: i128) {
    let mut bits = ((value << 1) ^ (value >> 127)) as u128;
    while bits >= 0x80 {
        bytes.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    bytes.push(bits as u8);
}

/// Consumes one integer of `bytes`. `None` at their end.
#[inline(always)]
fn read_varint(bytes: &mut &[u8]) -> Option<i128> {
    let mut byte = *bytes.split_off_first()?;
    let mut bits = u128::from(byte & 0x7f);
    let mut shift = 7;
    while byte >= 0x80 {
        byte = *bytes.split_off_first()?;
        bits |= u128::from(byte & 0x7f).checked_shl(shift)?;
        shift += 7;
    }
    Some((bits >> 1) as i128 ^ -((bits & 1) as i128))
}

fn write_slice(bytes: &mut Vec<u8>, slice: &[u8]) {
    write_varint(bytes, slice.len() as i128);
    bytes.extend_from_slice(slice);
}

#[inline(always)]
fn read_slice<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = read_varint(bytes)? as usize;
    bytes.split_off(..length)
}

/// Builds a series page.
pub(super) struct PageWriter {
    pub layout: PageLayout,
    pub bytes: Vec<u8>,
    pub point_count: usize,
    point_bytes: Vec<u8>,
}

impl PageWriter {
    pub(super) fn new(layout: PageLayout) -> Self {
        Self { layout, bytes: Vec::new(), point_count: 0, point_bytes: Vec::new() }
    }

    /// Sums `points`, which are sorted and lie in the page's day, by bucket. Writes the sums that are not 0.
    pub(super) fn write_series(&mut self, key: &SeriesKey, points: &[Point]) {
        let PageLayout { day_start, resolution, dimension_count } = self.layout;
        self.point_bytes.clear();
        let mut total = 0;
        let mut previous_bucket = 0;
        let mut points = points.iter().copied().peekable();
        while let Some(Point { time, mut value }) = points.next() {
            let bucket = (time - day_start) / resolution;
            let bucket_end = day_start + (bucket + 1) * resolution;
            while let Some(point) = points.next_if(|point| point.time < bucket_end) {
                value += point.value;
            }
            if value != 0 {
                write_varint(&mut self.point_bytes, (bucket - previous_bucket).into());
                write_varint(&mut self.point_bytes, value);
                previous_bucket = bucket;
                total += value;
                self.point_count += 1;
            }
        }
        if self.point_bytes.is_empty() {
            return;
        }
        for &field in key.segments[..dimension_count].iter().chain(bytemuck::cast_ref::<_, [u16; 4]>(&key.cell)) {
            write_varint(&mut self.bytes, field.into());
        }
        write_varint(&mut self.bytes, total);
        write_slice(&mut self.bytes, &self.point_bytes);
    }
}

/// One series of a page, with its points still encoded.
pub(super) struct EncodedSeries<'a> {
    pub key: SeriesKey,
    /// The sum of all its points.
    pub total: i128,
    point_bytes: &'a [u8],
    layout: PageLayout,
}

impl EncodedSeries<'_> {
    /// Iterates in order of time. A point's time is the start of its bucket.
    #[inline(always)]
    pub(super) fn iter_points(&self) -> impl Iterator<Item = Point> {
        let mut bytes = self.point_bytes;
        let mut time = self.layout.day_start;
        std::iter::from_fn(move || {
            time += read_varint(&mut bytes)? as Millis * self.layout.resolution;
            Some(Point { time, value: read_varint(&mut bytes)? })
        })
    }
}

/// Iterates over the series page `bytes`.
#[inline(always)]
pub(super) fn iter_series(mut bytes: &[u8], layout: PageLayout) -> impl Iterator<Item = EncodedSeries<'_>> {
    std::iter::from_fn(move || {
        let mut key = SeriesKey::zeroed();
        let cell_fields = bytemuck::cast_mut::<SeriesCell, [u16; 4]>(&mut key.cell);
        for fields in [&mut key.segments[..layout.dimension_count], cell_fields] {
            for field in fields {
                *field = read_varint(&mut bytes)? as u16;
            }
        }
        let total = read_varint(&mut bytes)?;
        Some(EncodedSeries { key, total, point_bytes: read_slice(&mut bytes)?, layout })
    })
}

/// Appends one entry to the dictionary page `bytes`.
pub(super) fn write_dictionary_entry(bytes: &mut Vec<u8>, code: SegmentCode, value: &[u8]) {
    write_varint(bytes, code.into());
    write_slice(bytes, value);
}

/// Iterates over the codes and the values of the dictionary page `bytes`.
pub(super) fn iter_dictionary(mut bytes: &[u8]) -> impl Iterator<Item = (SegmentCode, &[u8])> {
    std::iter::from_fn(move || Some((read_varint(&mut bytes)? as SegmentCode, read_slice(&mut bytes)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_round_trip_and_have_the_stored_layout() {
        let values = [0, -1, 1, 64, i128::MAX, i128::MIN];
        let mut bytes = Vec::new();
        for value in values {
            write_varint(&mut bytes, value);
        }
        assert_eq!(bytes[..5], [0, 1, 2, 0x80, 1]);
        let mut remaining = &bytes[..];
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| read_varint(&mut remaining))), values);
    }
}
