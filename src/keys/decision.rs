//! What a merge has decided for one object's keys.

use std::collections::BTreeMap;

use crate::{
    k8s::{Edits, Key},
    policy::{Finding, PolicyId},
};

#[derive(Debug, Default)]
pub struct Decision {
    /// The edits include those to the ownership record and to the replaced values.
    pub edits: Edits,
    /// This has the policy behind each edit, except those two.
    pub authors: BTreeMap<Key, PolicyId>,
    /// Each of these says that an edit overwrites someone else's value.
    pub replacements: Vec<String>,
    /// Each of these gives the old and the new value of a Node's label that Trimtab owns.
    pub relabellings: Vec<String>,
    pub findings: Vec<Finding>,
    /// At admission these go to the client that is writing the object.
    pub warnings: Vec<String>,
}
