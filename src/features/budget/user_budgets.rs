//! Defaults and warnings for a budget that a user writes.

use std::{collections::BTreeMap, sync::Arc};

use json_patch::PatchOperation;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    api::BudgetPolicy,
    context::{Context, Winner},
    overrides::Effective,
    rules::BudgetRules,
};
use crate::{
    k8s::{Edits, Key, Object, patch, validation::ANNOTATION_BYTES},
    policy::{Category, Finding, MatchResult, PolicyId, PolicyMeta, Target},
    workloads::{Budget, BudgetSpec, CreatedBy, Parent, PodGroup, Workload},
};

/// The annotation that holds a [`Defaulted`].
const DEFAULTED: &str = "trimtab.dev/defaulted";

/// Kinds whose size the disruption controller cannot learn, and the label that each puts on its pods.
const UNSCALED: [(&str, &str); 2] = [("Job", "batch.kubernetes.io/job-name"), ("DaemonSet", "pod-template-generation")];

/// A `maxUnavailable` that is ours. Kubernetes refuses a budget with both limits, so ours has to go
/// when the user sets `minAvailable`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Defaulted {
    v: u32,
    policy: String,
    max_unavailable: IntOrString,
}

impl Defaulted {
    fn of(budget: &Object) -> Option<Self> {
        serde_json::from_str(budget.annotation(DEFAULTED)?).ok()
    }
}

/// The policy whose default this budget carries.
pub fn defaulted_by(budget: &Object) -> Option<PolicyId> {
    Defaulted::of(budget).map(|defaulted| PolicyId::of::<BudgetPolicy>(&defaulted.policy))
}

#[derive(Debug, Default)]
pub struct Admitted {
    pub edits: Edits,
    pub operations: Vec<PatchOperation>,
    /// What the operations do.
    pub fields: Vec<FieldChange>,
    /// What is wrong with the budget, each to follow "it".
    pub mistakes: Vec<String>,
    remarks: Vec<String>,
}

/// A field of the spec that is set or removed.
#[derive(Debug)]
pub struct FieldChange {
    verb: &'static str,
    pub field: &'static str,
    pub policy: PolicyId,
}

/// `context` is `None` while the caches are not complete; then only our own default is dropped.
pub fn admit_budget(object: &Object, stored: Option<&Object>, context: Option<&Context>) -> Admitted {
    let Budget { mut spec, created_by, .. } = Budget::read(Arc::new(object.clone()));
    let mut admitted = Admitted::default();
    let before = stored.map(|stored| Budget::read(Arc::new(stored.clone())));
    if before.is_some_and(|before| before.is_ours() && before.spec != spec) {
        admitted
            .mistakes
            .push("is Trimtab's, and its policy undoes edits; to have your own, give it another name".into());
    }
    admitted.review_own_default(object, stored, &mut spec);
    let is_a_users = created_by == CreatedBy::Other && object.controller().is_none() && !object.deleting;
    if let Some(context) = context.filter(|_| is_a_users) {
        let user_budget = UserBudget::new(object, &spec, context);
        if let Some((policy, rules, workload)) =
            user_budget.policy().filter(|(_, rules, _)| rules.spec.default_user_budgets)
        {
            admitted.fill_in(object, &mut spec, policy, rules, workload);
            admitted.mistakes.extend(user_budget.mistakes(&spec));
        }
    }
    admitted.edits.retain(|key, value| object.get(key) != value.as_deref());
    admitted
}

impl Admitted {
    /// For the log.
    pub fn changes(&self) -> impl Iterator<Item = Finding> {
        self.fields
            .iter()
            .map(|it| Finding::new(&it.policy, Category::Pending, format!("{} spec.{}", it.verb, it.field)))
    }

    /// For whoever is writing the budget.
    pub fn warnings(&self) -> Vec<String> {
        let mistakes = self.mistakes.iter().map(|mistake| format!("trimtab: this budget {mistake}"));
        self.remarks.iter().map(|remark| format!("trimtab: {remark}")).chain(mistakes).collect()
    }

    /// Drops a `maxUnavailable` of ours once there is a `minAvailable`, and its annotation once it is not ours.
    fn review_own_default(&mut self, object: &Object, stored: Option<&Object>, spec: &mut BudgetSpec) {
        let Some(defaulted) = Defaulted::of(object).or_else(|| Defaulted::of(stored?)) else { return };
        let is_intact = spec.max_unavailable == Some(defaulted.max_unavailable);
        if is_intact && spec.min_available.is_some() {
            spec.max_unavailable = None;
            let policy = PolicyId::of::<BudgetPolicy>(&defaulted.policy);
            self.fields.push(FieldChange { verb: "remove", field: "maxUnavailable", policy });
            self.operations.push(patch::remove(&["spec", "maxUnavailable"]));
            self.remarks.push("dropped its default for maxUnavailable, now that minAvailable is set".into());
        }
        let record = object.annotation(DEFAULTED).or_else(|| stored?.annotation(DEFAULTED));
        let stays = is_intact && spec.min_available.is_none();
        self.edits.insert(Key::annotation(DEFAULTED), record.filter(|_| stays).map(Into::into));
    }

    fn fill_in(
        &mut self,
        object: &Object,
        spec: &mut BudgetSpec,
        policy: &PolicyMeta,
        rules: &BudgetRules,
        workload: Option<&Workload>,
    ) {
        let mut default = |field: &'static str, value: serde_json::Value| {
            self.fields.push(FieldChange { verb: "set", field, policy: policy.id.clone() });
            self.remarks.push(format!("{} set spec.{field} to {value}", policy.id));
            if self.operations.is_empty()
                && object.fields::<serde_json::Value>().is_ok_and(|fields| !fields["spec"].is_object())
            {
                self.operations.push(patch::put(&["spec"], json!({})));
            }
            self.operations.push(patch::put(&["spec", field], value));
        };
        if let (None, Some(unhealthy)) = (&spec.unhealthy_pod_eviction_policy, rules.spec.unhealthy_pod_eviction_policy)
        {
            default("unhealthyPodEvictionPolicy", json!(unhealthy));
        }
        // Half of the limit, since MetadataPolicies may be adding annotations in the same patch.
        let can_record = object.annotation_bytes() < ANNOTATION_BYTES / 2;
        if spec.min_available.is_none() && spec.max_unavailable.is_none() && can_record {
            let max_unavailable = IntOrString::from(
                workload
                    .map_or(rules.max_unavailable, |workload| Effective::of(rules, &workload.object).max_unavailable),
            );
            default("maxUnavailable", json!(max_unavailable));
            spec.max_unavailable = Some(max_unavailable.clone());
            let defaulted = Defaulted { v: 1, policy: policy.id.name().into(), max_unavailable: max_unavailable };
            self.edits.insert(Key::annotation(DEFAULTED), serde_json::to_string(&defaulted).ok());
        }
    }
}

struct UserBudget<'a> {
    object: &'a Object,
    context: &'a Context<'a>,
    selected: Vec<&'a PodGroup>,
    workloads: Vec<&'a Workload>,
}

impl<'a> UserBudget<'a> {
    fn new(object: &'a Object, spec: &BudgetSpec, context: &'a Context) -> Self {
        let selected =
            spec.selector.iter().flat_map(|selector| context.index.selected_by(&object.id.namespace, selector));
        let selected: Vec<&PodGroup> = selected.map(Arc::as_ref).collect();
        let workloads = selected.iter().filter_map(|group| match context.index.parent(group) {
            Parent::Workload(workload) => Some((workload.id(), &**workload)),
            Parent::Other | Parent::Unknown => None,
        });
        Self { object, context, workloads: BTreeMap::from_iter(workloads).into_values().collect(), selected }
    }

    /// The best of the policies that win its workloads, or else of those that take its whole namespace.
    fn policy(&self) -> Option<(&'a PolicyMeta, &'a BudgetRules, Option<&'a Workload>)> {
        let target = Target::within(self.object, self.context.namespace.clone(), self.context.now);
        let mut winners = Vec::new();
        for &workload in &self.workloads {
            match self.context.winner(workload) {
                Winner::Policy(policy, rules) => winners.push((policy, rules, Some(workload))),
                Winner::Nobody => {}
                Winner::Unknown => return None,
            }
        }
        if let Some(best) = winners.into_iter().min_by_key(|(policy, ..)| policy.rank()) {
            return Some(best).filter(|(policy, ..)| !policy.scope.is_waived_by(self.object));
        }
        let active =
            self.context.policies.of().filter(|(policy, _)| policy.is_active() && policy.scope.selector.is_empty());
        let mut results = active.map(|(policy, rules)| (policy, rules, policy.scope.evaluate(&target, |_| None)));
        let (policy, rules, result) = results.find(|(.., result)| result.may_match())?;
        (result == MatchResult::Matches).then_some((policy, rules, None))
    }

    fn mistakes(&self, spec: &BudgetSpec) -> Vec<String> {
        let mut mistakes = Vec::new();
        if self.selected.is_empty() {
            mistakes.push("selects no workload in its namespace".into());
        }
        // A budget for a few of a workload's pods, such as its primary, expects just those.
        let is_whole = |workload: &&&Workload| self.selected.contains(&&*workload.template);
        let replicas = self.workloads.iter().filter(is_whole).map(|workload| u64::from(workload.replicas)).sum();
        if allows_no_eviction(spec, replicas) {
            mistakes.push("allows no eviction, so it would block every drain".into());
        }
        let needs_a_scale =
            spec.max_unavailable.is_some() || matches!(spec.min_available, Some(IntOrString::String(_)));
        for (kind, label) in UNSCALED.iter().filter(|_| needs_a_scale) {
            if self.selected.iter().any(|group| group.labels.contains_key(label)) {
                mistakes.push(format!(
                    "selects a {kind}'s pods, so it would block every drain unless minAvailable is a number"
                ));
            }
        }
        let others = self.selected.iter().flat_map(|group| self.context.index.others_budgets_over(group));
        if let Some(other) = others.map(|other| other.name()).filter(|name| **name != *self.object.id.name).min() {
            mistakes.push(format!("overlaps budget {other:?}, and a pod under two budgets cannot be evicted"));
        }
        mistakes
    }
}

/// `replicas` is zero where the number is not known.
fn allows_no_eviction(spec: &BudgetSpec, replicas: u64) -> bool {
    let percent = |text: &str| text.strip_suffix('%')?.parse::<u64>().ok().filter(|percent| *percent <= 100);
    match (&spec.min_available, &spec.max_unavailable) {
        (None, None) => true,
        (_, Some(IntOrString::Int(pods))) => *pods == 0,
        (_, Some(IntOrString::String(text))) => percent(text) == Some(0),
        (Some(IntOrString::Int(pods)), None) => replicas > 0 && u64::try_from(*pods).is_ok_and(|pods| pods >= replicas),
        // Kubernetes rounds up: 75% of 3 is 3.
        (Some(IntOrString::String(text)), None) => percent(text)
            .is_some_and(|percent| percent == 100 || replicas > 0 && (percent * replicas).div_ceil(100) >= replicas),
    }
}
