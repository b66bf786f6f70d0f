//! The policies and objects that a plan is made from, whether they were read from files or from a cluster.

use std::collections::BTreeSet;

use crate::{
    k8s::{ObjectId, Snapshot},
    policy::{PolicyId, SystemNamespaces},
    policy_set::PolicySet,
};

pub struct PlanInput {
    pub policy_set: PolicySet,
    pub objects: Snapshot,
    /// The policies from `--policy`, if that flag is given.
    pub previewed: Option<BTreeSet<PolicyId>>,
    /// The objects from `--policy`, other than policies, that are new or differ from the ones that they replace.
    pub edited: BTreeSet<ObjectId>,
    /// These objects count in the decisions and are not shown, because the user has not asked about them.
    pub hidden: BTreeSet<ObjectId>,
    pub focus: Focus,
    pub namespaces: SystemNamespaces,
    pub warnings: Vec<String>,
    /// Each of these warns of a resource that the user may not list.
    pub skipped: Vec<String>,
}

/// The objects that the plan reports on. The other objects still count in the decisions.
pub enum Focus {
    Everything,
    Namespace(String),
    Object(ObjectId),
}

impl Focus {
    pub fn includes(&self, id: &ObjectId) -> bool {
        match self {
            Self::Everything => true,
            Self::Namespace(name) => id.namespace_id().is_some_and(|namespace| *namespace.name == **name),
            Self::Object(target) => target == id,
        }
    }
}
