//! What a feature implements to take part in `plan`.

use std::{fmt::Debug, sync::Arc};

use jiff::Timestamp;

use super::{entry::Entry, input::PlanInput, simulation::Simulation};
use crate::{
    k8s::{Kind, Needs, Object, ObjectId},
    ledger::Ledger,
    policy::api::Invalid,
    terminal::Screen,
};

/// A planner serves one plan, so it may keep what it learns between calls.
pub trait Planner {
    /// Names a kind that is not a policy, but that `--policy` takes, with the rest of its API group.
    fn extra_kind(&self) -> Option<Kind> {
        None
    }

    /// Refuses an object from a file that the feature could not read.
    fn check(&self, _object: &Arc<Object>) -> Result<(), Invalid> {
        Ok(())
    }

    /// Tells the planner which objects the user has supplied or named. It returns what must then be read from
    /// a cluster, besides what the policies need.
    fn prepare(&mut self, _named: &[ObjectId]) -> Needs {
        Needs::default()
    }

    /// Files come without the ledger, so this adds to it what the object's own annotations say is Trimtab's.
    fn add_to_ledger(&self, _object: &Arc<Object>, _ledger: &mut Ledger) {}

    /// Makes the feature's next writes. It is called again for as long as any planner writes something.
    fn reconcile(&mut self, _simulation: &mut Simulation) -> anyhow::Result<()> {
        Ok(())
    }

    /// Adds what the feature has done to the object, or why it has done nothing. The object may be a deleted one.
    fn describe(&self, _end: &Simulation, _object: &Arc<Object>, _entry: &mut Entry) {}

    /// Returns a part of the plan for results that are not changes to objects.
    fn section(&self, _input: &PlanInput, _now: Timestamp) -> anyhow::Result<Option<Box<dyn PlanSection>>> {
        Ok(None)
    }
}

/// In the plan's JSON, a section stands under the plural of its kind.
pub trait PlanSection: erased_serde::Serialize + Debug {
    fn counts(&self) -> SectionCounts;

    fn render(&self, screen: &mut Screen, verbosity: Verbosity);
}

#[derive(Debug)]
pub struct SectionCounts {
    pub kind: &'static str,
    pub total: usize,
    pub changed: usize,
    pub problems: usize,
}

impl SectionCounts {
    pub(super) fn plural(&self) -> String {
        self.kind.to_lowercase() + "s"
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verbosity {
    /// The plan shows the objects that change, and a count for each reason why others do not.
    Changes,
    Everything,
}
