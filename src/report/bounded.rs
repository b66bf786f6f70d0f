//! Text and lists of limited size, which keep the report under 256 KiB in any cluster.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::k8s::Object;

/// A test checks that these limits, summed over the whole schema, keep the report under 256 KiB.
const LIST_BYTES: usize = 7 * 1024;
const LIST_ITEMS: usize = 100;
const TEXT_BYTES: usize = 400;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Text(String);

impl Text {
    pub fn of(text: impl fmt::Display) -> Self {
        let mut text = text.to_string();
        if text.len() > TEXT_BYTES {
            text.truncate(text.floor_char_boundary(TEXT_BYTES));
            text.push('…');
        }
        Self(text)
    }

    /// Returns `namespace/name`.
    pub fn name_of(object: &Object) -> Self {
        Self::of(format_args!("{}/{}", object.id.namespace, object.id.name))
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct List<T> {
    /// How many there are, listed or not.
    pub total: usize,
    /// The first of them.
    pub items: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { total: 0, items: Vec::new() }
    }
}

/// Whether lists are cut to the size that a stored report has room for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Cap {
    #[default]
    Stored,
    None,
}

impl<T: Ord + Serialize> List<T> {
    pub fn of(items: impl IntoIterator<Item = T>, cap: Cap) -> Self {
        let mut list = Self::default();
        list.append(items, cap);
        list
    }

    /// Adds items that all sort after those in the list. Once one has been left out, the rest are only counted.
    pub fn append(&mut self, items: impl IntoIterator<Item = T>, cap: Cap) {
        let (mut items, is_full) = (Vec::from_iter(items), self.total > self.items.len());
        self.total += items.len();
        if is_full {
            return;
        }
        items.sort();
        self.items.append(&mut items);
        if cap == Cap::Stored {
            let mut bytes = 0;
            let fitting = self.items.iter().take(LIST_ITEMS).take_while(|item| {
                bytes += stored_bytes(item) + 1;
                bytes <= LIST_BYTES
            });
            self.items.truncate(fitting.count());
            self.items.shrink_to_fit();
        }
    }
}

impl<T: Ord + Serialize> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::of(items, Cap::Stored)
    }
}

/// Returns the size of the value as the API server stores it. Go's JSON encoder takes six bytes for each character
/// that is special in HTML.
pub fn stored_bytes(value: &impl Serialize) -> usize {
    let json = serde_json::to_string(value).unwrap_or_default();
    json.chars().map(|c| if matches!(c, '<' | '>' | '&' | '\u{2028}' | '\u{2029}') { 6 } else { c.len_utf8() }).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_sorted_and_counts_what_it_leaves_out() {
        let list = List::from_iter((0..500).rev());
        assert_eq!((list.total, list.items), (500, Vec::from_iter(0..100)));
    }

    #[test]
    fn a_list_that_is_made_in_parts_is_cut_in_the_same_place_or_not_at_all() {
        for (cap, listed) in [(Cap::Stored, 100), (Cap::None, 500)] {
            let mut list = List::default();
            (0..500).step_by(4).for_each(|first| list.append((first..first + 4).rev(), cap));
            assert_eq!((list.total, list.items), (500, Vec::from_iter(0..listed)));
        }
    }

    #[test]
    fn a_list_of_long_texts_ends_at_its_size() {
        let list = List::from_iter((0..500).map(|_| Text::of("<".repeat(5000))));
        assert_eq!((list.total, list.items.len()), (500, 2));
        assert!(stored_bytes(&list.items) <= LIST_BYTES);
    }

    #[test]
    fn text_is_cut_between_characters() {
        assert_eq!(Text::of("€".repeat(200)).0, "€".repeat(133) + "…");
    }
}
