//! Which parts of an object someone reads, so that caches keep only those.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use super::json::Members;

/// A set of paths into an object, stored as a tree of member names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Paths {
    /// The value at this path is included, with everything below it.
    Whole,
    /// Only these members of the value are included. Of a list of conditions, `type=Ready` names one.
    Within(BTreeMap<String, Paths>),
}

impl Default for Paths {
    fn default() -> Self {
        Self::Within(BTreeMap::new())
    }
}

impl Paths {
    /// Builds the set from dotted paths, such as `spec.replicas`.
    pub fn of(dotted: &[&str]) -> Self {
        let mut paths = Self::default();
        dotted.iter().for_each(|path| paths.insert(path.split('.')));
        paths
    }

    /// Builds the set that has the annotations with these names.
    pub fn of_annotations<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut paths = Self::default();
        names.into_iter().for_each(|name| paths.insert(["metadata", "annotations", name]));
        paths
    }

    pub fn insert<'a>(&mut self, path: impl IntoIterator<Item = &'a str>) {
        let mut node = self;
        for step in path {
            match node {
                Self::Whole => return,
                Self::Within(children) => node = children.entry(step.to_owned()).or_default(),
            }
        }
        *node = Self::Whole;
    }

    pub fn extend(&mut self, other: &Self) {
        match (self, other) {
            (Self::Whole, _) => {}
            (this, Self::Whole) => *this = Self::Whole,
            (Self::Within(ours), Self::Within(theirs)) => {
                for (name, below) in theirs {
                    ours.entry(name.clone()).or_default().extend(below);
                }
            }
        }
    }

    /// Makes a copy only if `other` adds a path.
    pub fn union(mut self: Arc<Self>, other: Arc<Self>) -> Arc<Self> {
        if !self.covers(&other) {
            Arc::make_mut(&mut self).extend(&other);
        }
        self
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Whole => Some(self),
            Self::Within(children) => children.get(name),
        }
    }

    /// Returns whether these paths include all of the other ones.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Whole, _) => true,
            (Self::Within(_), Self::Whole) => false,
            (Self::Within(ours), Self::Within(theirs)) => {
                theirs.iter().all(|(name, below)| ours.get(name).is_some_and(|kept| kept.covers(below)))
            }
        }
    }

    /// Removes the paths that every cached object has anyway, so that reading a label does not widen a cache.
    pub fn beyond_basics(mut self) -> Self {
        if let Self::Within(top) = &mut self {
            top.retain(|name, below| match (name.as_str(), below) {
                ("apiVersion" | "kind", _) => false,
                ("metadata", Self::Within(metadata)) => {
                    metadata.retain(|name, _| !matches!(name.as_str(), "name" | "namespace" | "labels"));
                    !metadata.is_empty()
                }
                _ => true,
            });
        }
        self
    }

    pub fn is_only_metadata(&self) -> bool {
        matches!(self, Self::Within(top) if top.keys().all(|name| name == "metadata"))
    }

    /// Returns the members that these paths reach, as the text of a JSON object.
    pub(super) fn keep<'a>(
        &self,
        members: impl Iterator<Item = (&'a str, &'a RawValue)>,
    ) -> serde_json::Result<Box<RawValue>> {
        let mut kept = BTreeMap::new();
        for (name, value) in members {
            match self.get(name) {
                Some(below @ Self::Within(_)) if value.get().starts_with('{') => {
                    kept.insert(name, Cow::Owned(below.keep_of(value)?))
                }
                Some(Self::Within(names)) if value.get().starts_with('[') && are_types(names) => {
                    kept.insert(name, Cow::Owned(keep_types(names, value)?))
                }
                Some(_) => kept.insert(name, Cow::Borrowed(value)),
                None => None,
            };
        }
        to_raw_value(&kept)
    }

    fn keep_of(&self, object: &RawValue) -> serde_json::Result<Box<RawValue>> {
        let members: Members = serde_json::from_str(object.get())?;
        self.keep(members.iter().map(|(name, value)| (&*name.0, *value)))
    }
}

const TYPE_PREFIX: &str = "type=";

fn are_types(names: &BTreeMap<String, Paths>) -> bool {
    !names.is_empty() && names.keys().all(|name| name.starts_with(TYPE_PREFIX))
}

fn keep_types(names: &BTreeMap<String, Paths>, list: &RawValue) -> serde_json::Result<Box<RawValue>> {
    #[derive(Deserialize)]
    struct Item<'a> {
        r#type: &'a str,
    }
    let mut items: Vec<&RawValue> = serde_json::from_str(list.get())?;
    let is_named = |item: Item| names.keys().any(|name| name.strip_prefix(TYPE_PREFIX) == Some(item.r#type));
    items.retain(|item| serde_json::from_str(item.get()).is_ok_and(is_named));
    to_raw_value(&items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_covers_what_is_below_it_and_not_what_is_above() {
        let (spec, replicas) = (Paths::of(&["spec"]), Paths::of(&["spec.replicas"]));
        assert!(spec.covers(&replicas));
        assert!(!replicas.covers(&spec));
        assert!(!replicas.covers(&Paths::of(&["spec.paused"])));
        assert_eq!(Paths::of(&["spec.replicas", "spec", "spec.paused"]), spec);
    }

    #[test]
    fn one_condition_can_be_kept_alone_unless_someone_else_reads_the_list() {
        let status = RawValue::from_string(r#"{"conditions":[{"type":"A"},{"type":"Ready","x":1},7]}"#.into()).unwrap();
        let kept = |paths: &[&str]| Paths::of(paths).keep_of(&status).unwrap().to_string();
        assert_eq!(kept(&["conditions.type=Ready"]), r#"{"conditions":[{"type":"Ready","x":1}]}"#);
        assert_eq!(kept(&["conditions.type=Ready", "conditions"]), status.get());
        assert_eq!(kept(&["conditions.type=Ready", "conditions.0"]), status.get());
    }

    #[test]
    fn reading_labels_and_names_does_not_widen_a_cache() {
        let reads = Paths::of(&["kind", "metadata.name", "metadata.labels.team"]);
        assert_eq!(reads.beyond_basics(), Paths::default());
    }
}
