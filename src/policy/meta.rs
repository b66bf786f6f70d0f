//! A compiled policy of any kind: its identity, the fields that all kinds share, and its own rules.

use std::{any::Any, cmp::Reverse, collections::BTreeSet, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Related,
    api::{DeletionPolicy, Invalid},
    scope::Scope,
};
use crate::k8s::{Key, Needs, ResourceName, stands_for};

/// Identifies a policy as `<Kind>/<name>`. It has no uid, so a policy that is created again owns what it owned before.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PolicyId(Arc<str>);

impl PolicyId {
    pub fn new(kind: &str, name: &str) -> Self {
        Self(format!("{kind}/{name}").into())
    }

    pub fn of<K: kube::Resource<DynamicType = ()>>(name: &str) -> Self {
        Self::new(&K::kind(&()), name)
    }

    pub fn is<K: kube::Resource<DynamicType = ()>>(&self) -> bool {
        self.kind() == K::kind(&())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn kind(&self) -> &str {
        self.0.split_once('/').map_or("", |(kind, _)| kind)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }
}

impl fmt::Display for PolicyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Only an active policy is in force, which means that it changes objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Active,
    DryRun,
    Suspended,
    /// The policy has `maxChanges`, and acts as if suspended until this generation has been counted or approved.
    Unapproved,
    /// The policy acts as if suspended until the stored ledger names its keys and resources.
    AwaitsLedger,
    /// Trimtab was started without what this kind of policy needs. The text says how to change that.
    Disabled(&'static str),
    Invalid(Invalid),
}

/// The part of a compiled policy that is the same for all kinds.
#[derive(Debug)]
pub struct PolicyMeta {
    pub id: PolicyId,
    pub uid: Arc<str>,
    pub generation: i64,
    pub state: State,
    pub priority: i32,
    pub adopt: bool,
    /// Whether the webhook acts for the policy.
    pub admission: bool,
    pub allow_disruption: bool,
    pub max_changes: Option<i64>,
    pub deletion: DeletionPolicy,
    pub scope: Scope,
    /// Whether the policy is valid and sets keys on the very objects that its scope matches.
    pub sets_keys: bool,
    /// Whether the policy changes Pods as they are created, and so has nothing in the ledger to withdraw.
    pub defaults_pods: bool,
    /// The resources that the policy acts on.
    pub resources: BTreeSet<ResourceName>,
    /// The labels, annotations and taints that the policy names. Those that it copies may be globs.
    pub keys: BTreeSet<Key>,
    /// The keys that the policy gives up without removing them.
    pub orphans: BTreeSet<Key>,
    /// Whether some of its keys depend on who created the object, which is known only at that moment.
    pub reads_user: bool,
    /// What Trimtab must be able to read and write for the policy to work.
    pub needs: Needs,
}

impl PolicyMeta {
    /// Returns a sort key that puts the winner of a conflict first: by priority, and then by name.
    pub fn rank(&self) -> (Reverse<i32>, &str, &str) {
        (Reverse(self.priority), self.id.name(), self.id.kind())
    }

    pub fn names(&self, key: &Key) -> bool {
        self.keys.iter().any(|it| it.field == key.field && stands_for(&it.name, &key.name))
    }

    /// Whether the policy reads this related object of that resource, and it is not known. An object that no policy
    /// reads is never looked up, so being unknown is not enough.
    pub fn lacks(&self, related: &Related, resource: &str) -> bool {
        matches!(related, Related::Unknown) && self.needs.0.contains_key(&resource.into())
    }

    pub fn is_active(&self) -> bool {
        self.state == State::Active
    }

    /// Whether the policy is meant to be in force, and has yet to get there.
    pub fn is_waiting(&self) -> bool {
        matches!(self.state, State::Unapproved | State::AwaitsLedger)
    }
}

/// A compiled policy of any kind.
#[derive(Debug)]
pub struct Policy {
    pub meta: PolicyMeta,
    /// This holds the feature's implementation of `Rules`. An invalid policy has none.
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
