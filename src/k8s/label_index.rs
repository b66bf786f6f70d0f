//! Finds what a selector may match, and what may select given labels, without a scan.
//!
//! A label only counts within its partition, which is a namespace for objects and a resource for policies.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

use super::selector::{Operator, Requirement, Selector};

/// A key of a [`LabelIndex`]. It is a hash, so that the index holds no copy of any label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndexKey(u64);

impl IndexKey {
    pub fn of(value: impl Hash) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(value))
    }

    /// Returns one key for each label, and one for the partition as a whole.
    pub fn of_labels<'a>(
        partition: &str,
        labels: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> impl Iterator<Item = Self> {
        labels.map(move |(key, value)| Self::of((partition, key, value))).chain([Self::of(partition)])
    }

    /// Returns one list of keys for each `In` requirement. An object that the selector matches has a key from every
    /// list.
    fn required_keys(partition: &str, selector: &Selector) -> impl Iterator<Item = Vec<Self>> {
        let lists = selector.requirements().iter().filter(|requirement| requirement.operator == Operator::In);
        lists.map(move |Requirement { key, values, .. }| {
            values.iter().map(|value| Self::of((partition, key, value))).collect()
        })
    }
}

/// Items by [`IndexKey`]. A look-up returns candidates, which the caller still has to match.
#[derive(Debug)]
pub struct LabelIndex<T>(HashMap<IndexKey, Vec<Arc<T>>>);

impl<T> Default for LabelIndex<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> LabelIndex<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, keys: impl IntoIterator<Item = IndexKey>, item: &Arc<T>) {
        for key in keys {
            self.0.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(item.clone());
        }
    }

    pub fn remove(&mut self, keys: impl IntoIterator<Item = IndexKey>, item: &Arc<T>) {
        for key in keys {
            if let Some(items) = self.0.get_mut(&key) {
                items.retain(|other| !Arc::ptr_eq(other, item));
                if items.is_empty() {
                    self.0.remove(&key);
                }
            }
        }
    }

    pub fn get(&self, keys: impl IntoIterator<Item = IndexKey>) -> impl Iterator<Item = &Arc<T>> {
        keys.into_iter().filter_map(|key| self.0.get(&key)).flatten()
    }

    /// Returns the keys of the `In` requirement that has the fewest items, so that a label which everything shares does
    /// not make every look-up long. A selector with no such requirement gets the partition's key.
    pub fn rarest(&self, partition: &str, selector: &Selector) -> Vec<IndexKey> {
        let count = |keys: &Vec<IndexKey>| keys.iter().filter_map(|key| self.0.get(key)).map(Vec::len).sum::<usize>();
        IndexKey::required_keys(partition, selector).min_by_key(count).unwrap_or_else(|| vec![IndexKey::of(partition)])
    }

    /// Inserts an item so that [`IndexKey::of_labels`] finds it for any labels that its selector matches.
    pub fn insert_selector(&mut self, partition: &str, selector: &Selector, item: &Arc<T>) {
        self.insert(self.rarest(partition, selector), item);
    }

    /// Undoes `insert_selector`. It tries every key, because the rarest one may have changed since then.
    pub fn remove_selector(&mut self, partition: &str, selector: &Selector, item: &Arc<T>) {
        self.remove(IndexKey::required_keys(partition, selector).flatten().chain([IndexKey::of(partition)]), item);
    }
}
