//! How firmly each policy, present or deleted, holds what it owns.

use std::collections::BTreeMap;

use super::{Head, PolicyId, ledger};
use crate::cluster::ResourceName;

/// What becomes of the keys that a policy owns and nobody bids for. Those of a policy with no
/// tenure stay, until another inherits them.
#[derive(Clone, Debug)]
pub enum Tenure {
    /// They are removed, if the ledger names them.
    Releases { ledger: ledger::Entry, current: ledger::Entry },
    /// They stay, and only a policy that outranks this one can take them.
    Holds(Head),
}

pub type Tenures = BTreeMap<PolicyId, Tenure>;

impl Tenure {
    /// Whether the policy is in force, and names this resource.
    pub fn covers(&self, resource: &ResourceName) -> bool {
        matches!(self, Self::Releases { current, .. } if current.resources.contains(resource))
    }
}
