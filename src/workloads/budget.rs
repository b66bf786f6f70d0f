//! A PodDisruptionBudget as it is in the cluster, and whose it is.

use std::sync::{Arc, LazyLock};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};

use super::workload::WorkloadKind;
use crate::{
    k8s::{Object, ObjectId, Owner, Paths, Selector},
    policy::PolicyId,
};

pub static BUDGET_PATHS: LazyLock<Paths> = LazyLock::new(|| Paths::of(&["spec"]));

pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "trimtab");
pub const MADE_BY_PDB_CONTROLLER: (&str, &str) = ("heritage", "pdb-controller");
/// The annotation that holds a [`BudgetRecord`].
pub const BUDGET_RECORD: &str = "trimtab.dev/budget";

/// What marks a budget as ours. Labels cannot: tools copy them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BudgetRecord {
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
pub struct BudgetSpec {
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    pub min_available: Option<IntOrString>,
    pub max_unavailable: Option<IntOrString>,
    pub unhealthy_pod_eviction_policy: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum CreatedBy {
    /// The record is missing if someone has removed it.
    Trimtab {
        workload: ObjectId,
        record: Option<BudgetRecord>,
    },
    PdbController {
        workload: ObjectId,
    },
    Other,
}

#[derive(Debug)]
pub struct Budget {
    pub object: Arc<Object>,
    pub spec: BudgetSpec,
    pub created_by: CreatedBy,
}

impl Budget {
    pub fn read(object: Arc<Object>) -> Self {
        #[derive(Deserialize)]
        struct Manifest {
            spec: BudgetSpec,
        }
        let spec = object.fields::<Manifest>().map(|manifest| manifest.spec).unwrap_or_default();
        Self { created_by: created_by(&object), spec, object }
    }

    pub fn name(&self) -> &str {
        &self.object.id.name
    }

    /// The workload that it was made for, by us or by pdb-controller.
    pub fn workload(&self) -> Option<&ObjectId> {
        match &self.created_by {
            CreatedBy::Trimtab { workload, .. } | CreatedBy::PdbController { workload } => Some(workload),
            CreatedBy::Other => None,
        }
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.created_by, CreatedBy::Trimtab { .. })
    }

    pub fn record(&self) -> Option<&BudgetRecord> {
        match &self.created_by {
            CreatedBy::Trimtab { record, .. } => record.as_ref(),
            _ => None,
        }
    }

    pub fn policy(&self) -> Option<PolicyId> {
        self.record().map(|record| PolicyId::new("BudgetPolicy", &record.policy))
    }
}

fn created_by(budget: &Object) -> CreatedBy {
    let has = |(key, value): (&str, &str)| budget.labels().get(key).is_some_and(|found| found == value);
    let workload_of = |owner: &Owner| Some(budget.id.beside(WorkloadKind::of_owner(owner)?.resource(), &owner.name));
    match (
        budget.annotation(BUDGET_RECORD).and_then(|text| serde_json::from_str::<BudgetRecord>(text).ok()),
        budget.controller(),
    ) {
        (Some(record), _) if record.name == *budget.id.name => CreatedBy::Trimtab {
            workload: budget.id.beside(record.resource.resource(), &record.workload),
            record: Some(record),
        },
        (None, Some(controller)) if has(MANAGED_BY) && budget.managers.includes_trimtab => {
            workload_of(controller).map_or(CreatedBy::Other, |workload| CreatedBy::Trimtab { workload, record: None })
        }
        // Taking a budget back, pdb-controller leaves the owner reference as we wrote it.
        (None, controller)
            if has(MADE_BY_PDB_CONTROLLER) && (controller.is_none() || budget.managers.includes_trimtab) =>
        {
            budget
                .owners
                .iter()
                .find_map(workload_of)
                .map_or(CreatedBy::Other, |workload| CreatedBy::PdbController { workload })
        }
        _ => CreatedBy::Other,
    }
}
