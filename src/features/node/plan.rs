//! Lets `trimtab plan --policy` take a NodeFacts, to preview what other facts would do to a Node.

use super::facts::NODE_FACTS;
use crate::{k8s::Kind, plan::Planner};

pub struct NodePlanner;

impl Planner for NodePlanner {
    fn extra_kind(&self) -> Option<Kind> {
        Some(Kind::new(NODE_FACTS.into(), "v1", "NodeFacts"))
    }
}
