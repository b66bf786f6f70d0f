//! Says what happens to the things that a policy owns once no policy wants them.

use std::{collections::BTreeMap, sync::Arc};

use super::entries::LedgerEntry;
use crate::{
    k8s::ResourceName,
    policy::{Policy, PolicyId},
};

/// What becomes of the keys and budgets that a policy owns when no policy wants them. A policy that is a dry run, or
/// was deleted with `Keep`, has no retention: what it owns stays until another policy takes it over.
#[derive(Clone, Debug)]
pub enum Retention {
    /// They are removed if `ledger` names them. `current` is what the policy's spec names, which is nothing for a
    /// deleted policy.
    Withdraw { ledger: LedgerEntry, current: LedgerEntry },
    /// The policy is suspended or invalid. They stay, and only a policy that outranks this one can take them.
    Hold(Arc<Policy>),
}

pub type Retentions = BTreeMap<PolicyId, Retention>;

impl Retention {
    /// Whether the policy is in force, and names this resource.
    pub fn covers(&self, resource: &ResourceName) -> bool {
        matches!(self, Self::Withdraw { current, .. } if current.resources.contains(resource))
    }
}
