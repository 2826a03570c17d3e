//! An ordered map whose clones share their entries, so that a snapshot copies one pointer for hundreds of them.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

/// A page is split in two when it exceeds this many entries.
const MAX_PAGE_ENTRIES: usize = 512;

/// A sequence of B-trees with disjoint key ranges. A page that a clone shares is copied at its first write.
#[derive(Clone)]
pub struct PagedMap<K, V> {
    /// No page is empty. Each but the first is paired with a lower bound on its keys, which is above all earlier keys.
    pages: Vec<(K, Arc<BTreeMap<K, V>>)>,
    len: usize,
}

impl<K, V> Default for PagedMap<K, V> {
    fn default() -> Self {
        Self { pages: Vec::new(), len: 0 }
    }
}

impl<K: Ord + Copy, V: Clone> PagedMap<K, V> {
    /// The number of entries.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no entry.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The index of the page whose range has `key`; 0 if there is no page.
    fn find_page(&self, key: &K) -> usize {
        self.pages.get(1..).map_or(0, |pages| pages.partition_point(|(lower_bound, _)| lower_bound <= key))
    }

    /// The value of `key`. `None` if there is none.
    pub fn get(&self, key: &K) -> Option<&V> {
        self.pages.get(self.find_page(key))?.1.get(key)
    }

    /// Whether `key` has a value.
    pub fn contains_key(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    /// The index and the unshared entries of the page of `key`. `None` if `key` is absent from a shared page.
    fn find_page_mut(&mut self, key: &K) -> Option<(usize, &mut BTreeMap<K, V>)> {
        let index = self.find_page(key);
        let (_, page) = self.pages.get_mut(index)?;
        (Arc::strong_count(page) == 1 || page.contains_key(key)).then(|| (index, Arc::make_mut(page)))
    }

    /// The value of `key`. `None` if there is none.
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.find_page_mut(key)?.1.get_mut(key)
    }

    /// Returns the value that `value` replaces.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if self.pages.is_empty() {
            self.pages.push((key, Arc::default()));
        }
        let index = self.find_page(&key);
        let page = Arc::make_mut(&mut self.pages[index].1);
        let replaced = page.insert(key, value);
        self.len += usize::from(replaced.is_none());
        if page.len() > MAX_PAGE_ENTRIES
            && let Some(&median_key) = page.keys().nth(page.len() / 2)
        {
            let upper_half = page.split_off(&median_key);
            self.pages.insert(index + 1, (median_key, Arc::new(upper_half)));
        }
        replaced
    }

    /// Returns the value that `key` had.
    pub fn remove(&mut self, key: &K) -> Option<V> {
        let (index, page) = self.find_page_mut(key)?;
        let value = page.remove(key)?;
        if page.is_empty() {
            self.pages.remove(index);
        }
        self.len -= 1;
        Some(value)
    }

    /// The entries in `keys`, in key order.
    pub fn range<R: RangeBounds<K>>(&self, keys: R) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        let bounds = (keys.start_bound().cloned(), keys.end_bound().cloned());
        let first_index = match &bounds.0 {
            Bound::Included(key) | Bound::Excluded(key) => self.find_page(key),
            Bound::Unbounded => 0,
        };
        let pages = &self.pages[first_index..];
        // Most ranges lie in one page, so this is faster than a second binary search.
        let later_count = pages.iter().skip(1).take_while(|(lower_bound, _)| bounds.contains(lower_bound)).count();
        pages.iter().take(1 + later_count).flat_map(move |(_, page)| page.range(bounds))
    }

    /// All entries, in key order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.pages.iter().flat_map(|(_, page)| page.iter())
    }

    /// Removes and returns the entries in `keys` that satisfy `predicate`, in key order.
    pub fn remove_matching(&mut self, keys: impl RangeBounds<K>, predicate: impl Fn(&K, &V) -> bool) -> Vec<(K, V)> {
        let matches = self.range(keys).filter(|(key, value)| predicate(key, value));
        let matching_keys: Vec<K> = matches.map(|(&key, _)| key).collect();
        matching_keys.into_iter().filter_map(|key| Some((key, self.remove(&key)?))).collect()
    }

    /// Removes and returns the fewest leading pages that have `min_count` entries in all.
    pub fn split_off_front(&mut self, min_count: usize) -> Self {
        let mut len = 0;
        let is_needed = |(_, page): &&(K, Arc<BTreeMap<K, V>>)| (len < min_count).then(|| len += page.len()).is_some();
        let page_count = self.pages.iter().take_while(is_needed).count();
        self.len -= len;
        Self { pages: self.pages.drain(..page_count).collect(), len }
    }
}

impl<K: Ord + Copy, V: Clone> Extend<(K, V)> for PagedMap<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        for (key, value) in entries {
            self.insert(key, value);
        }
    }
}

impl<K: Ord + Copy, V: Clone> FromIterator<(K, V)> for PagedMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::default();
        map.extend(entries);
        map
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_match_a_btree_and_do_not_change_a_clone() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut map = PagedMap::<u32, u32>::default();
        let mut expected = BTreeMap::<u32, u32>::new();
        let mut clones = Vec::new();
        for step in 0..60_000_u32 {
            let key = rng.u32(..20_000);
            let keys = key..key + rng.u32(..3000);
            match rng.u32(..2000) {
                0 => clones.push((map.clone(), expected.clone())),
                1 => {
                    let removed =
                        Vec::from_iter(expected.extract_if(keys.clone(), |_, value| !value.is_multiple_of(64)));
                    assert_eq!(map.remove_matching(keys, |_, value| !value.is_multiple_of(64)), removed);
                }
                2 => {
                    let front = map.split_off_front(600);
                    assert!(front.len() < 600 + MAX_PAGE_ENTRIES && (front.len() >= 600 || map.is_empty()));
                    front.iter().for_each(|(&key, &value)| assert_eq!(expected.pop_first(), Some((key, value))));
                }
                3..100 => assert!(map.range(keys.clone()).rev().eq(expected.range(keys).rev())),
                100..400 => assert_eq!(map.remove(&key), expected.remove(&key)),
                400..600 => {
                    let replace = |value: &mut u32| std::mem::replace(value, step);
                    assert_eq!(map.get_mut(&key).map(replace), expected.get_mut(&key).map(replace));
                }
                _ => assert_eq!(map.insert(key, step), expected.insert(key, step)),
            }
            assert_eq!((map.len(), map.get(&key)), (expected.len(), expected.get(&key)));
        }
        assert!(map.pages.len() > 4 && clones.len() > 4);
        assert!(clones.iter().all(|(map, expected)| map.iter().eq(expected)));
    }
}
