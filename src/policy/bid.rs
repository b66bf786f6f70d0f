//! What a feature asks of an object's keys. `merge` settles who gets them.

use std::borrow::Cow;

use super::{Head, api::Mode};
use crate::cluster::Key;

/// What one policy wants of one object.
pub struct Bid<'a> {
    pub policy: &'a Head,
    pub mode: Mode,
    /// False where it is not known whether the policy matches.
    pub matched: bool,
    pub wishes: Vec<(&'a Key, Wish<'a>)>,
}

impl PartialEq for Bid<'_> {
    fn eq(&self, other: &Self) -> bool {
        (&self.policy.id, self.matched, &self.wishes) == (&other.policy.id, other.matched, &other.wishes)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Wish<'a> {
    Value(Cow<'a, str>),
    /// A staggered delay, with the slot to record for it.
    Slot(u32, String),
    /// There is no value, for this reason. The key stays as it is.
    Unresolved(String),
    /// There is no value until more is known. The key stays as it is.
    Unknown,
}
