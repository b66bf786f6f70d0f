//! A PodDisruptionBudget as it is in the cluster, and whose it is.

use std::sync::{Arc, LazyLock};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};

use super::{BudgetPolicy, WorkloadKind};
use crate::{
    cluster::{Object, ObjectId, Owner, Paths},
    policy::{PolicyId, Selector},
};

pub static PATHS: LazyLock<Paths> = LazyLock::new(|| Paths::of(&["spec"]));

pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "trimtab");
pub const MADE_BY_PDB_CONTROLLER: (&str, &str) = ("heritage", "pdb-controller");
/// The annotation that holds a [`Stamp`].
pub const STAMP: &str = "trimtab.dev/budget";

/// What marks a budget as ours. Labels cannot: tools copy them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub v: u32,
    /// The budget's own, so that a copy under another name is not ours.
    pub name: String,
    pub resource: WorkloadKind,
    pub workload: String,
    pub policy: String,
    /// The keys that were copied from the workload, so that they can follow it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    pub min_available: Option<IntOrString>,
    pub max_unavailable: Option<IntOrString>,
    pub unhealthy_pod_eviction_policy: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Maker {
    /// The stamp is missing if someone has removed it.
    Trimtab {
        workload: ObjectId,
        stamp: Option<Stamp>,
    },
    PdbController {
        workload: ObjectId,
    },
    Other,
}

#[derive(Debug)]
pub struct Budget {
    pub object: Arc<Object>,
    pub spec: Spec,
    pub maker: Maker,
}

impl Budget {
    pub fn read(object: Arc<Object>) -> Self {
        #[derive(Deserialize)]
        struct Manifest {
            spec: Spec,
        }
        let spec = object.fields::<Manifest>().map(|manifest| manifest.spec).unwrap_or_default();
        Self { maker: maker(&object), spec, object }
    }

    pub fn name(&self) -> &str {
        &self.object.id.name
    }

    /// The workload that it was made for, by us or by pdb-controller.
    pub fn workload(&self) -> Option<&ObjectId> {
        match &self.maker {
            Maker::Trimtab { workload, .. } | Maker::PdbController { workload } => Some(workload),
            Maker::Other => None,
        }
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.maker, Maker::Trimtab { .. })
    }

    pub fn stamp(&self) -> Option<&Stamp> {
        match &self.maker {
            Maker::Trimtab { stamp, .. } => stamp.as_ref(),
            _ => None,
        }
    }

    pub fn policy(&self) -> Option<PolicyId> {
        self.stamp().map(|stamp| PolicyId::of::<BudgetPolicy>(&stamp.policy))
    }
}

pub fn is_ours(budget: Arc<Object>) -> bool {
    Budget::read(budget).is_ours()
}

fn maker(budget: &Object) -> Maker {
    let has = |(key, value): (&str, &str)| budget.labels().get(key).is_some_and(|found| found == value);
    let workload_of = |owner: &Owner| Some(budget.id.beside(WorkloadKind::of_owner(owner)?.resource(), &owner.name));
    match (budget.annotation(STAMP).and_then(|text| serde_json::from_str::<Stamp>(text).ok()), budget.controller()) {
        (Some(stamp), _) if stamp.name == *budget.id.name => Maker::Trimtab {
            workload: budget.id.beside(stamp.resource.resource(), &stamp.workload),
            stamp: Some(stamp),
        },
        (None, Some(controller)) if has(MANAGED_BY) && budget.managers.includes_trimtab => {
            workload_of(controller).map_or(Maker::Other, |workload| Maker::Trimtab { workload, stamp: None })
        }
        // Taking a budget back, pdb-controller leaves the owner reference as we wrote it.
        (None, controller)
            if has(MADE_BY_PDB_CONTROLLER) && (controller.is_none() || budget.managers.includes_trimtab) =>
        {
            budget
                .owners
                .iter()
                .find_map(workload_of)
                .map_or(Maker::Other, |workload| Maker::PdbController { workload })
        }
        _ => Maker::Other,
    }
}
