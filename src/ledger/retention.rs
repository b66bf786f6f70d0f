//! How firmly each policy, present or deleted, holds what it owns.

use std::{collections::BTreeMap, sync::Arc};

use super::entries::LedgerEntry;
use crate::{
    k8s::ResourceName,
    policy::{Policy, PolicyId},
};

/// What becomes of the keys that a policy owns and nobody bids for. Those of a policy with no
/// tenure stay, until another inherits them.
#[derive(Clone, Debug)]
pub enum Retention {
    /// They are removed, if the ledger names them.
    Withdraw { ledger: LedgerEntry, current: LedgerEntry },
    /// They stay, and only a policy that outranks this one can take them.
    Hold(Arc<Policy>),
}

pub type Retentions = BTreeMap<PolicyId, Retention>;

impl Retention {
    /// Whether the policy is in force, and names this resource.
    pub fn covers(&self, resource: &ResourceName) -> bool {
        matches!(self, Self::Withdraw { current, .. } if current.resources.contains(resource))
    }
}
