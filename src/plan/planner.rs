//! The traits that a feature implements to take part in `plan`.

use std::{fmt::Debug, sync::Arc};

use jiff::Timestamp;

use super::{entry::Entry, input::PlanInput, simulation::Simulation};
use crate::{
    k8s::{Kind, Needs, Object, ObjectId},
    ledger::Ledger,
    policy::api::Invalid,
    policy_set::PolicySet,
    terminal::Screen,
};

/// A feature's part in making a plan. Each planner is used for only one plan, so it may keep state between calls.
pub trait Planner {
    /// Returns a kind that `--policy` accepts although it is not a policy. The rest of its API group is accepted too.
    fn extra_kind(&self) -> Option<Kind> {
        None
    }

    /// Validates an object from a file, and fails if the feature could not read it.
    fn check(&self, _object: &Arc<Object>) -> Result<(), Invalid> {
        Ok(())
    }

    /// Is called once, with the objects that the user has supplied or named. It returns what must be read from a
    /// cluster besides what the policies need.
    fn prepare(&mut self, _named: &[ObjectId]) -> Needs {
        Needs::default()
    }

    /// Returns what the planner reads from a cluster only in order to warn. A user who may not list it still gets a plan.
    fn optional_needs(&self, _policy_set: &PolicySet) -> Needs {
        Needs::default()
    }

    /// Adds the keys that the object's ownership record lists to the ledger. A plan from files has no stored ledger.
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

/// A part of the plan that a feature renders itself. In the JSON output, its key is the plural of its kind.
pub trait PlanSection: erased_serde::Serialize + Debug {
    fn counts(&self) -> SectionCounts;

    fn render(&self, screen: &mut Screen, verbosity: Verbosity);
}

/// What a section adds to the plan's summary.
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
    /// The plan shows every object with all of its notes.
    Everything,
}
