//! Reads a PodDisruptionBudget, and works out whether Trimtab, pdb-controller or someone else created it.

use std::sync::{Arc, LazyLock};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::workload::WorkloadKind;
use crate::{
    k8s::{Object, ObjectId, Owner, Paths, Rounding, Selector, Strings, scaled},
    policy::PolicyId,
};

pub static BUDGET_PATHS: LazyLock<Paths> = LazyLock::new(|| Paths::of(&["spec"]));

/// The label that Trimtab puts on its budgets.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "trimtab");
/// The label by which pdb-controller recognises its budgets.
pub const MADE_BY_PDB_CONTROLLER: (&str, &str) = ("heritage", "pdb-controller");
/// The annotation that holds a [`BudgetRecord`].
pub const BUDGET_RECORD: &str = "trimtab.dev/budget";
/// On a user's budget, this annotation records the `maxUnavailable` that a policy has filled in.
pub const DEFAULTED: &str = "trimtab.dev/defaulted";

/// The ownership record of a budget that Trimtab created. A label would not be enough, because tools copy labels.
#[derive(Debug, Serialize, Deserialize)]
pub struct BudgetRecord {
    pub v: u32,
    /// The name of the budget itself, so that a copy under another name does not count as Trimtab's.
    pub name: String,
    pub resource: WorkloadKind,
    pub workload: String,
    pub policy: String,
    /// The keys of the labels that were copied from the workload, so that they are removed when it loses them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// If the workload shares the budget with others, these are the labels that their Pods have in common.
    #[serde(default, skip_serializing_if = "Strings::is_empty")]
    pub group: Strings,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetSpec {
    /// A budget without a selector selects no Pod.
    pub selector: Option<Selector>,
    pub min_available: Option<IntOrString>,
    pub max_unavailable: Option<IntOrString>,
    pub unhealthy_pod_eviction_policy: Option<String>,
}

impl BudgetSpec {
    /// Returns how many of this many Pods must stay healthy, or `None` if the budget has no valid limit.
    pub fn min_healthy(&self, pods: u32) -> Option<u32> {
        match (&self.min_available, &self.max_unavailable) {
            (_, Some(unavailable)) => Some(pods.saturating_sub(scaled(unavailable, pods, Rounding::Up)?)),
            (Some(available), None) => scaled(available, pods, Rounding::Up),
            (None, None) => None,
        }
    }
}

/// Who created a budget, and for which workload.
#[derive(Debug)]
pub enum CreatedBy {
    /// The record is missing if someone has removed it.
    Trimtab(ObjectId, Option<BudgetRecord>),
    PdbController(ObjectId),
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
        let (spec, IgnoredAny) = object.spec_and_status();
        Self { created_by: created_by(&object).unwrap_or(CreatedBy::Other), spec, object }
    }

    pub fn name(&self) -> &str {
        &self.object.id.name
    }

    /// Returns the workload for which Trimtab or pdb-controller created the budget.
    pub fn workload(&self) -> Option<&ObjectId> {
        match &self.created_by {
            CreatedBy::Trimtab(workload, _) | CreatedBy::PdbController(workload) => Some(workload),
            CreatedBy::Other => None,
        }
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.created_by, CreatedBy::Trimtab(..))
    }

    pub fn record(&self) -> Option<&BudgetRecord> {
        let CreatedBy::Trimtab(_, record) = &self.created_by else { return None };
        record.as_ref()
    }

    /// Returns the labels of the workloads that share the budget, if it is a shared one of Trimtab's.
    pub fn group(&self) -> Option<&Strings> {
        self.record().map(|record| &record.group).filter(|group| !group.is_empty())
    }

    pub fn policy(&self) -> Option<PolicyId> {
        self.record().map(|record| PolicyId::new("BudgetPolicy", &record.policy))
    }
}

/// Returns `None` if neither Trimtab nor pdb-controller created the budget.
fn created_by(budget: &Object) -> Option<CreatedBy> {
    if let Some(record) = budget.annotation(BUDGET_RECORD).and_then(|it| serde_json::from_str::<BudgetRecord>(it).ok())
    {
        let workload = budget.id.beside(record.resource.resource(), &record.workload);
        return (record.name == *budget.id.name).then_some(CreatedBy::Trimtab(workload, Some(record)));
    }
    let has = |(key, value)| budget.labels().get(key) == Some(value);
    let workload_of = |owner: &Owner| Some(budget.id.beside(WorkloadKind::of_owner(owner)?.resource(), &owner.name));
    match budget.controller() {
        Some(owner) if has(MANAGED_BY) && budget.managers.includes_trimtab => {
            Some(CreatedBy::Trimtab(workload_of(owner)?, None))
        }
        // pdb-controller sets no controller reference, but it leaves Trimtab's in place when it takes a budget back.
        owner if has(MADE_BY_PDB_CONTROLLER) && (owner.is_none() || budget.managers.includes_trimtab) => {
            budget.owners.iter().find_map(workload_of).map(CreatedBy::PdbController)
        }
        _ => None,
    }
}
