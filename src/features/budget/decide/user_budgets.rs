//! Fills in defaults for a budget that a user writes, and warns of mistakes in it.

use std::{collections::BTreeMap, sync::Arc};

use json_patch::PatchOperation;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    super::{api::BudgetPolicy, rules::BudgetRules},
    context::{Context, Winner},
    overrides::Effective,
};
use crate::{
    k8s::{Edits, Key, Object, patch, validation::ANNOTATION_BYTES},
    policy::{MatchResult, PolicyId, PolicyMeta},
    workloads::{Budget, BudgetSpec, DEFAULTED, PodGroup, Workload},
};

pub const SELECTS_NOTHING: &str = "selects no workload in its namespace";

/// The disruption controller cannot get a replica count for these kinds. Each comes with a label that it puts on its
/// Pods.
const KINDS_WITHOUT_SCALE: [(&str, &str); 2] =
    [("Job", "batch.kubernetes.io/job-name"), ("DaemonSet", "pod-template-generation")];

/// Records a `maxUnavailable` that Trimtab filled in. Kubernetes refuses a budget that has both limits, so this one
/// has to be dropped when the user sets `minAvailable`.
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

/// Returns the policy that filled in this budget's `maxUnavailable`, if one did.
pub fn defaulted_by(budget: &Object) -> Option<PolicyId> {
    Defaulted::of(budget).map(|defaulted| PolicyId::of::<BudgetPolicy>(&defaulted.policy))
}

/// What admission does to a budget, and what it has to say about it.
#[derive(Default)]
pub struct Admitted {
    pub edits: Edits,
    pub operations: Vec<PatchOperation>,
    /// The fields that `operations` set or remove.
    pub fields: Vec<FieldChange>,
    /// What is wrong with the budget, as phrases that follow "it" or "this budget".
    pub mistakes: Vec<String>,
    /// A message for each change that was made.
    notices: Vec<String>,
}

/// A field of the spec that is set or removed.
pub struct FieldChange {
    pub verb: &'static str,
    pub name: &'static str,
    pub policy: PolicyId,
}

/// `context` is `None` while the caches are not synced. Nothing is filled in then, but an earlier default is still
/// dropped if it is in the way.
pub fn admit_budget(object: &Object, stored: Option<&Object>, context: Option<&Context>) -> Admitted {
    let mut budget = Budget::read(Arc::new(object.clone()));
    let mut admitted = Admitted::default();
    let before = stored.map(|stored| Budget::read(Arc::new(stored.clone())));
    if before.as_ref().is_some_and(|before| before.is_ours() && before.spec != budget.spec) {
        let mistake = "is Trimtab's, and its policy undoes edits; to have your own, give it another name";
        admitted.mistakes.push(mistake.into());
    }
    admitted.review_own_default(object, stored, &mut budget.spec);
    if let Some(context) = context.filter(|_| is_from_a_user(&budget))
        && let user_budget = UserBudget::new(object, &budget.spec, context)
        && let Some((policy, rules, workload)) = user_budget.policy(&PolicyMeta::is_active)
        && rules.spec.default_user_budgets
        && policy.admission
    {
        admitted.fill_in(&mut budget, before.as_ref().map(|it| &it.spec), policy, rules, workload);
        admitted.mistakes.extend(user_budget.mistakes(&budget.spec));
    }
    admitted.edits.retain(|key, value| object.get(key) != value.as_deref());
    admitted
}

/// Returns what `repairUserBudgets` fills in on a stored budget, if the policies for which `counts` holds are in force.
pub fn missing_defaults(object: &Arc<Object>, context: &Context, counts: &dyn Fn(&PolicyMeta) -> bool) -> Admitted {
    let (mut budget, mut filled) = (Budget::read(object.clone()), Admitted::default());
    if is_from_a_user(&budget)
        && let Some((policy, rules, workload)) = UserBudget::new(object, &budget.spec, context).policy(counts)
        && rules.spec.repair_user_budgets
    {
        filled.fill_in(&mut budget, None, policy, rules, workload);
    }
    filled
}

/// An operator that owns a budget would undo any default, whether or not it calls itself the controller.
fn is_from_a_user(budget: &Budget) -> bool {
    budget.workload().is_none() && budget.object.owners.is_empty() && !budget.object.deleting
}

impl Admitted {
    /// Returns the warnings that the client which writes the budget is to see.
    pub fn warnings(&self) -> Vec<String> {
        let mistakes = self.mistakes.iter().map(|mistake| format!("trimtab: this budget {mistake}"));
        self.notices.iter().map(|notice| format!("trimtab: {notice}")).chain(mistakes).collect()
    }

    /// Drops a defaulted `maxUnavailable` once the budget has a `minAvailable`. The annotation that records the
    /// default goes with it, or as soon as the user changes the value.
    fn review_own_default(&mut self, object: &Object, stored: Option<&Object>, spec: &mut BudgetSpec) {
        let Some(defaulted) = Defaulted::of(object).or_else(|| Defaulted::of(stored?)) else { return };
        let is_intact = spec.max_unavailable == Some(defaulted.max_unavailable);
        if is_intact && spec.min_available.is_some() {
            spec.max_unavailable = None;
            let policy = PolicyId::of::<BudgetPolicy>(&defaulted.policy);
            self.fields.push(FieldChange { verb: "remove", name: "maxUnavailable", policy });
            self.operations.push(patch::remove(&["spec", "maxUnavailable"]));
            self.notices.push("dropped its default for maxUnavailable, now that minAvailable is set".into());
        }
        let record = object.annotation(DEFAULTED).or_else(|| stored?.annotation(DEFAULTED));
        let stays = is_intact && spec.min_available.is_none();
        self.edits.insert(Key::annotation(DEFAULTED), record.filter(|_| stays).map(Into::into));
    }

    /// Fills in what this write leaves out. What the `stored` budget lacks too stays missing, because a validator may
    /// forbid the change, and would then refuse an unrelated edit.
    fn fill_in(
        &mut self,
        budget: &mut Budget,
        stored: Option<&BudgetSpec>,
        policy: &PolicyMeta,
        rules: &BudgetRules,
        workload: Option<&Workload>,
    ) {
        let Budget { object, spec, .. } = budget;
        let mut default = |field: &'static str, value: Value| {
            self.fields.push(FieldChange { verb: "set", name: field, policy: policy.id.clone() });
            self.notices.push(format!("{} set spec.{field} to {value}", policy.id));
            if self.operations.is_empty() && object.fields::<Value>().is_ok_and(|fields| !fields["spec"].is_object()) {
                self.operations.push(patch::put(&["spec"], json!({})));
            }
            self.operations.push(patch::put(&["spec", field], value));
        };
        if let (None, Some(unhealthy)) = (&spec.unhealthy_pod_eviction_policy, rules.spec.unhealthy_pod_eviction_policy)
            && stored.is_none_or(|it| it.unhealthy_pod_eviction_policy.is_some())
        {
            default("unhealthyPodEvictionPolicy", json!(unhealthy));
        }
        // Only half of the size limit is used, because MetadataPolicies may add annotations in the same patch.
        let can_record = object.annotation_bytes() < ANNOTATION_BYTES / 2;
        let has_a_limit = |spec: &BudgetSpec| spec.min_available.is_some() || spec.max_unavailable.is_some();
        if !has_a_limit(spec) && stored.is_none_or(has_a_limit) && can_record {
            let overridden = workload.map(|workload| Effective::of(rules, &workload.object).max_unavailable);
            let max_unavailable = overridden.unwrap_or_else(|| rules.max_unavailable.clone());
            default("maxUnavailable", json!(max_unavailable));
            spec.max_unavailable = Some(max_unavailable.clone());
            let defaulted = Defaulted { v: 1, policy: policy.id.name().into(), max_unavailable };
            self.edits.insert(Key::annotation(DEFAULTED), serde_json::to_string(&defaulted).ok());
        }
    }
}

/// A user's budget, with the Pods and the workloads that it selects.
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
        let workloads = selected.iter().filter_map(|group| context.index.parent(group)).map(|it| (it.id(), &**it));
        Self { object, context, workloads: BTreeMap::from_iter(workloads).into_values().collect(), selected }
    }

    /// Returns the policy that supplies the defaults: the highest-ranked one that wins any of the budget's
    /// workloads, together with that workload, or else the highest-ranked one that matches the whole namespace.
    fn policy(
        &self,
        counts: &dyn Fn(&PolicyMeta) -> bool,
    ) -> Option<(&'a PolicyMeta, &'a BudgetRules, Option<&'a Workload>)> {
        let target = self.context.target(self.object);
        let mut winners = Vec::new();
        for &workload in &self.workloads {
            match Winner::among_those(&self.context.policy_set.policies, &self.context.target(&workload.object), counts)
            {
                Winner::Policy(policy, rules) => winners.push((policy, rules, Some(workload))),
                Winner::Nobody => {}
                Winner::Unknown => return None,
            }
        }
        if let Some(best) = winners.into_iter().min_by_key(|(policy, ..)| policy.rank()) {
            return Some(best).filter(|(policy, ..)| !policy.scope.is_waived_by(self.object));
        }
        let policies = self.context.policy_set.policies.of();
        let active = policies.filter(|(policy, _)| counts(policy) && policy.scope.takes_whole_namespaces());
        let mut results = active.map(|(policy, rules)| (policy, rules, policy.scope.evaluate(&target)));
        let (policy, rules, result) = results.find(|(.., result)| result.may_match())?;
        (result == MatchResult::Matches).then_some((policy, rules, None))
    }

    fn mistakes(&self, spec: &BudgetSpec) -> Vec<String> {
        let mut mistakes = Vec::new();
        if self.selected.is_empty() {
            mistakes.push(SELECTS_NOTHING.into());
        }
        // A workload's replicas count only if the budget selects all of its Pods, and not just some, such as a
        // primary.
        let is_whole = |workload: &&&Workload| self.selected.contains(&&*workload.template);
        let replicas =
            self.workloads.iter().filter(is_whole).map(|workload| workload.replicas).fold(0, u32::saturating_add);
        if allows_no_eviction(spec, replicas) {
            mistakes.push("allows no eviction, so it would block every drain".into());
        }
        let needs_a_scale =
            spec.max_unavailable.is_some() || matches!(spec.min_available, Some(IntOrString::String(_)));
        for (kind, label) in KINDS_WITHOUT_SCALE.iter().filter(|_| needs_a_scale) {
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

/// `replicas` is the number of Pods that the budget selects, or zero if that is not known.
fn allows_no_eviction(spec: &BudgetSpec, replicas: u32) -> bool {
    let pods = if replicas == 0 { u32::MAX } else { replicas };
    let has_no_limit = spec.min_available.is_none() && spec.max_unavailable.is_none();
    has_no_limit || spec.min_healthy(pods).is_some_and(|needed| needed >= pods)
}
