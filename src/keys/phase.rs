//! Whether a decision is made at admission or in a repair, and which changes a repair holds back.

use std::{collections::BTreeMap, fmt};

use crate::k8s::{Digest, Key, Object};

/// When a decision is made.
#[derive(Clone, Copy, Debug)]
pub enum Phase<'a> {
    /// The webhook is reviewing a write, and `stored` is the version that an update replaces. Nothing is withdrawn,
    /// because this replica's caches may lag.
    Admission { stored: Option<&'a Object>, by_kubelet: bool },
    /// The reconciler or `plan` is looking at a stored object.
    Repair { holds: &'a Holds },
}

impl<'a> Phase<'a> {
    /// Returns the version of the object that is in etcd, if there is one.
    pub(super) fn stored(self, object: &'a Object) -> Option<&'a Object> {
        match self {
            Self::Admission { stored, .. } => stored,
            Self::Repair { .. } => object.created.map(|_| object),
        }
    }
}

/// The changes to one object that the reconciler does not try for a while, because of how earlier writes went.
pub type Holds = BTreeMap<Key, Hold>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Another controller keeps reverting the key.
    Contested,
    /// The API server refused this value, or the removal if the value is `None`.
    Refused { value: Option<Digest>, cause: String },
}

impl Hold {
    pub fn contested_message(what: impl fmt::Display) -> String {
        format!("another controller keeps reverting {what}, so Trimtab repairs it ever more rarely")
    }
}
