//! Builds the budget that a workload should have, either as a new object or as a patch to an existing one.

use jiff::Timestamp;
use json_patch::PatchOperation;
use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use serde_json::json;

use super::super::rules::BudgetRules;
use crate::{
    k8s::{Digest, Edits, Field, Key, ResourceName, Selector, Strings, patch},
    keys::owners,
    policy::PolicyMeta,
    workloads::{
        BUDGET_RECORD, Budget, BudgetRecord, BudgetSpec, Index, MADE_BY_PDB_CONTROLLER, MANAGED_BY, Workload,
        WorkloadKind,
    },
};

/// Trimtab writes the first of these annotations, and also reads pdb-controller's.
const NON_READY_SINCE: [&str; 2] = ["trimtab.dev/non-ready-since", "pdb-controller.zalando.org/non-ready-since"];

pub struct Desired<'a> {
    pub workload: &'a Workload,
    /// The labels of the workloads that share the budget. It is empty if the budget is for one workload.
    pub group: Strings,
    pub policy: &'a PolicyMeta,
    pub rules: &'a BudgetRules,
    pub spec: BudgetSpec,
    /// This is set only while the workload is not ready and has a `nonReadyTTL`.
    pub non_ready_since: Option<Timestamp>,
}

impl Desired<'_> {
    pub fn create(&self, index: &Index) -> PodDisruptionBudget {
        let name = free_name(index, self.workload, &self.rules.spec.name_suffix);
        let mut annotations = Strings::from([(BUDGET_RECORD.into(), self.record(&name))]);
        annotations.extend(self.non_ready_since.map(|since| (NON_READY_SINCE[0].into(), since.to_string())));
        PodDisruptionBudget {
            metadata: ObjectMeta {
                name: Some(name),
                namespace: Some(self.workload.id().namespace.to_string()),
                labels: Some(self.labels().map(|(key, value)| (key.into(), value.into())).collect()),
                annotations: Some(annotations),
                owner_references: Some(vec![self.workload.object.controller_reference()]),
                ..Default::default()
            },
            spec: Some(self.api_spec()),
            status: None,
        }
    }

    /// Returns the patch that brings the budget up to date, or `None` if it already is. Other people's labels and
    /// annotations stay.
    pub fn update(&self, budget: &Budget) -> Option<Vec<PatchOperation>> {
        let object = &budget.object;
        let mut edits = Edits::new();
        edits.extend(budget.record().iter().flat_map(|record| &record.labels).map(|copied| (Key::label(copied), None)));
        edits.extend(self.labels().map(|(key, value)| (Key::label(key), Some(value.into()))));
        // Labels that a MetadataPolicy owns are left alone, or the two reconcilers would keep undoing each other's
        // writes.
        for key in owners(object).into_keys().filter(|key| key.field == Field::Label) {
            edits.remove(&key);
        }
        edits.insert(Key::annotation(BUDGET_RECORD), Some(self.record(budget.name())));
        if self.non_ready_since.is_none() || self.non_ready_since != non_ready_since(budget) {
            edits.extend(NON_READY_SINCE.map(|name| (Key::annotation(name), None)));
            edits.insert(Key::annotation(NON_READY_SINCE[0]), self.non_ready_since.map(|since| since.to_string()));
        }
        edits.retain(|key, value| object.get(key) != value.as_deref());

        let mut more = Vec::new();
        if object.controller().is_none_or(|owner| owner.uid != self.workload.object.uid) {
            more.push(patch::put(
                &["metadata", "ownerReferences"],
                json!([self.workload.object.controller_reference()]),
            ));
        }
        // The spec is written only if it differs, because each change blocks evictions until the status has caught
        // up.
        if budget.spec != self.spec {
            more.push(patch::put(&["spec"], json!(self.api_spec())));
        }
        (!edits.is_empty() || !more.is_empty()).then(|| [patch::guarded(object, &edits), more].concat())
    }

    fn copied_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.workload.object.labels().iter().filter(|(key, _)| self.rules.copy_labels.includes(key))
    }

    fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        // A policy that adopts budgets keeps pdb-controller's label on them, so that pdb-controller can take them
        // back.
        self.copied_labels().chain([MANAGED_BY]).chain(self.policy.adopt.then_some(MADE_BY_PDB_CONTROLLER))
    }

    fn record(&self, name: &str) -> String {
        let record = BudgetRecord {
            v: 1,
            name: name.into(),
            resource: self.workload.kind,
            workload: self.workload.id().name.to_string(),
            policy: self.policy.id.name().into(),
            labels: self.copied_labels().map(|(key, _)| key.into()).collect(),
            group: self.group.clone(),
        };
        serde_json::to_string(&record).unwrap_or_default()
    }

    fn api_spec(&self) -> PodDisruptionBudgetSpec {
        let BudgetSpec { selector, min_available, max_unavailable, unhealthy_pod_eviction_policy } = self.spec.clone();
        PodDisruptionBudgetSpec {
            selector: selector.as_ref().map(Into::into),
            min_available,
            max_unavailable,
            unhealthy_pod_eviction_policy,
        }
    }
}

/// Returns a patch that changes the budget's selector and nothing else.
pub fn selector_patch(budget: &Budget, selector: &Selector) -> Vec<PatchOperation> {
    patch::put_if_at(&budget.object.resource_version, &["spec", "selector"], json!(LabelSelector::from(selector)))
}

pub fn non_ready_since(budget: &Budget) -> Option<Timestamp> {
    NON_READY_SINCE.iter().find_map(|name| budget.object.annotation(name)?.parse().ok())
}

/// Returns the first name that no budget has yet: `<workload>-<suffix>`, then `<workload>-<kind>-<suffix>`, then
/// that with a hash appended.
fn free_name(index: &Index, workload: &Workload, suffix: &str) -> String {
    let id = workload.id();
    let with_suffix = |stem: &str| if suffix.is_empty() { stem.to_owned() } else { format!("{stem}-{suffix}") };
    // If workloads of several kinds share a name, the order of the kinds decides which gets the short name, so that
    // it does not depend on which workload is ready first.
    let has_first_claim = !WorkloadKind::ALL
        .iter()
        .any(|kind| *kind < workload.kind && index.workload(&id.beside(kind.resource(), &id.name)).is_some());
    let with_kind = with_suffix(&format!("{}-{}", id.name, workload.kind.name().to_lowercase()));
    let hashed = (0u32..).map(|attempt| format!("{with_kind}-{}", Digest::of(&format!("{id}/{attempt}"))));
    (has_first_claim.then(|| with_suffix(&id.name)).into_iter().chain([with_kind.clone()]).chain(hashed))
        .find(|name| !index.has_budget(&id.beside(ResourceName::BUDGETS, name)))
        .unwrap_or_default()
}
