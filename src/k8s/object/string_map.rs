//! An object's labels or annotations, packed into one string. As a `BTreeMap`, three short labels would take 800 bytes.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{MapAccess, Visitor},
};

use super::json::Borrowed;

pub type Strings = BTreeMap<String, String>;

/// An immutable map of strings, sorted by key. A clone shares the text.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StringMap(Arc<Packed>);

#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Packed {
    text: Box<str>,
    /// For each entry, the offsets in `text` of its key's start, its value's start and its value's end.
    entries: Box<[[u32; 3]]>,
}

impl Packed {
    fn entry(&self, bounds: &[u32; 3]) -> (&str, &str) {
        let [key, value, end] = bounds.map(|bound| bound as usize);
        (&self.text[key..value], &self.text[value..end])
    }
}

impl StringMap {
    pub fn get(&self, key: &str) -> Option<&str> {
        let Self(packed) = self;
        let key_at = |[start, end, _]: &[u32; 3]| &packed.text.as_bytes()[*start as usize..*end as usize];
        let place = packed.entries.binary_search_by(|bounds| key_at(bounds).cmp(key.as_bytes())).ok()?;
        Some(packed.entry(&packed.entries[place]).1)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.entries.iter().map(|bounds| self.0.entry(bounds))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|(key, _)| key)
    }

    /// Returns the length of all keys and values together.
    pub fn bytes(&self) -> usize {
        self.0.text.len()
    }

    pub fn to_map(&self) -> Strings {
        self.iter().map(|(key, value)| (key.into(), value.into())).collect()
    }
}

/// If two entries have the same key, the later one wins.
impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for StringMap {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        fn pack(mut pairs: Vec<(&str, &str)>) -> StringMap {
            pairs.sort_by_key(|(key, _)| *key);
            pairs.dedup_by_key(|(key, _)| *key);
            let mut text = String::with_capacity(pairs.iter().map(|(key, value)| key.len() + value.len()).sum());
            let mut push = |part| {
                text.push_str(part);
                text.len() as u32
            };
            let entries = pairs.iter().map(|(key, value)| [push(""), push(key), push(value)]).collect();
            StringMap(Arc::new(Packed { text: text.into(), entries }))
        }
        let pairs = Vec::from_iter(pairs);
        pack(pairs.iter().rev().map(|(key, value)| (key.as_ref(), value.as_ref())).collect())
    }
}

impl fmt::Debug for StringMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl Serialize for StringMap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for StringMap {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries;
        impl<'de> Visitor<'de> for Entries {
            type Value = StringMap;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a map of strings")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<StringMap, A::Error> {
                let entries = std::iter::from_fn(|| map.next_entry().transpose());
                entries.map(|entry| entry.map(|(Borrowed(key), Borrowed(value))| (key, value))).collect()
            }
        }
        deserializer.deserialize_map(Entries)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::check;

    #[test]
    fn it_reads_as_a_btree_map_does() {
        let text = || prop::sample::select(vec!["", "a", "é", "aé", "\"\n"]).prop_map(String::from);
        check(256, prop::collection::vec((text(), text()), 0..8), |pairs, _| {
            let (packed, plain) = (StringMap::from_iter(pairs.clone()), Strings::from_iter(pairs));
            prop_assert_eq!(&packed.to_map(), &plain);
            for key in ["", "a", "é", "aé", "z"] {
                prop_assert_eq!(packed.get(key), plain.get(key).map(String::as_str));
            }
            let json = serde_json::to_string(&packed).unwrap();
            prop_assert_eq!(&json, &serde_json::to_string(&plain).unwrap());
            prop_assert_eq!(serde_json::from_str::<StringMap>(&json).unwrap(), packed);
            Ok(())
        });
    }
}
