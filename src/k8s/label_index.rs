//! Finds what a selector may match, and what may select given labels, without a scan.
//!
//! Labels count only within their partition: a namespace for objects, a resource for policies.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

use super::selector::{Operator, Requirement, Selector};

/// What items are filed under: a hash, so that no label is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IndexKey(u64);

impl IndexKey {
    pub fn of(value: impl Hash) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(value))
    }

    /// One for the partition, and one for each label.
    pub fn of_labels<'a>(
        partition: &str,
        labels: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> impl Iterator<Item = Self> {
        labels.map(move |(key, value)| Self::of((partition, key, value))).chain([Self::of(partition)])
    }

    /// Whatever the selector matches has a term of each of these lists.
    fn anchors(partition: &str, selector: &Selector) -> impl Iterator<Item = Vec<Self>> {
        let lists = selector.requirements().iter().filter(|requirement| requirement.operator == Operator::In);
        lists.map(move |Requirement { key, values, .. }| {
            values.iter().map(|value| Self::of((partition, key, value))).collect()
        })
    }
}

/// A look-up gives candidates, which the caller still has to match.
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

    pub fn insert(&mut self, terms: impl IntoIterator<Item = IndexKey>, item: &Arc<T>) {
        for term in terms {
            self.0.entry(term).or_insert_with(|| Vec::with_capacity(1)).push(item.clone());
        }
    }

    pub fn remove(&mut self, terms: impl IntoIterator<Item = IndexKey>, item: &Arc<T>) {
        for term in terms {
            if let Some(items) = self.0.get_mut(&term) {
                items.retain(|filed| !Arc::ptr_eq(filed, item));
                if items.is_empty() {
                    self.0.remove(&term);
                }
            }
        }
    }

    pub fn get(&self, terms: impl IntoIterator<Item = IndexKey>) -> impl Iterator<Item = &Arc<T>> {
        terms.into_iter().filter_map(|term| self.0.get(&term)).flatten()
    }

    /// The selector's terms under which least is filed, so that a label which everything shares
    /// does not make every look-up long.
    pub fn rarest(&self, partition: &str, selector: &Selector) -> Vec<IndexKey> {
        let filed =
            |terms: &Vec<IndexKey>| terms.iter().filter_map(|term| self.0.get(term)).map(Vec::len).sum::<usize>();
        IndexKey::anchors(partition, selector).min_by_key(filed).unwrap_or_else(|| vec![IndexKey::of(partition)])
    }

    /// Files an item so that [`IndexKey::of_labels`] finds it for any labels that its selector matches.
    pub fn insert_selector(&mut self, partition: &str, selector: &Selector, item: &Arc<T>) {
        self.insert(self.rarest(partition, selector), item);
    }

    pub fn remove_selector(&mut self, partition: &str, selector: &Selector, item: &Arc<T>) {
        self.remove(IndexKey::anchors(partition, selector).flatten().chain([IndexKey::of(partition)]), item);
    }
}
