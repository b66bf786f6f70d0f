//! A compiled policy of any kind.

use std::{any::Any, cmp::Reverse, collections::BTreeSet, sync::Arc};

use super::{
    api::{DeletionPolicy, Invalid},
    id::PolicyId,
    scope::Scope,
};
use crate::k8s::{Key, Needs, ResourceName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Active,
    DryRun,
    Suspended,
    Invalid(Invalid),
}

/// What can be said of a policy without knowing its kind.
#[derive(Debug)]
pub struct PolicyMeta {
    pub id: PolicyId,
    pub uid: Arc<str>,
    pub generation: i64,
    pub state: State,
    pub priority: i32,
    pub adopt: bool,
    pub deletion: DeletionPolicy,
    pub scope: Scope,
    /// Whether the policy is valid and sets keys on the very objects that its scope matches.
    pub sets_keys: bool,
    pub resources: BTreeSet<ResourceName>,
    /// The labels, annotations and taints that it names.
    pub keys: BTreeSet<Key>,
    /// What it cannot work without.
    pub needs: Needs,
}

impl PolicyMeta {
    /// Sorts the winner first.
    pub fn rank(&self) -> (Reverse<i32>, &str, &str) {
        (Reverse(self.priority), self.id.name(), self.id.kind())
    }

    pub fn is_active(&self) -> bool {
        self.state == State::Active
    }
}

/// A compiled policy of any kind.
#[derive(Debug)]
pub struct Policy {
    pub meta: PolicyMeta,
    /// The feature's own type. An invalid policy has no rules.
    pub(super) rules: Option<Box<dyn Any + Send + Sync>>,
}

impl Policy {
    pub fn is_valid(&self) -> bool {
        self.rules.is_some()
    }

    /// Returns the policy with its rules, if it is valid and of the kind that has rules of this type.
    pub fn downcast<R: 'static>(&self) -> Option<(&PolicyMeta, &R)> {
        Some((&self.meta, self.rules.as_ref()?.downcast_ref()?))
    }
}
