//! A BudgetPolicy, checked and compiled.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::Resource;

use super::{
    api::{BudgetPolicy, BudgetPolicySpec, SelectPodsBy},
    max_unavailable::MaxUnavailable,
};
use crate::{
    k8s::{Key, Needs, Paths, ResourceName, Verb, parse_duration},
    keys::watch_keys,
    policy::{
        MatchResult, PolicyMeta, Rules, Scope, Target, Watches,
        api::{Controls, DeletionPolicy, Invalid},
    },
    policy_set::PolicySet,
    workloads::{BUDGET_PATHS, PARENT_HASH_LABEL, WORKLOAD_PATHS, WorkloadKind},
};

#[derive(Debug)]
pub struct BudgetRules {
    pub(super) spec: BudgetPolicySpec,
    pub(super) max_unavailable: MaxUnavailable,
    pub(super) non_ready_ttl: Option<Duration>,
}

impl Rules for BudgetRules {
    type Api = BudgetPolicy;
    type Spec = BudgetPolicySpec;

    /// A budget that is kept must still yield to one that a user creates later.
    const OUTLIVES_DELETION: bool = true;
    const EVIDENCE: &'static [&'static str] = &[ResourceName::BUDGETS, ResourceName::PODS, ResourceName::REPLICA_SETS];

    fn common(spec: &Self::Spec) -> (&Controls, DeletionPolicy) {
        (&spec.controls, spec.deletion_policy)
    }

    fn compile(spec: &Self::Spec, meta: &mut PolicyMeta, own_namespace: &str) -> Result<Self, Invalid> {
        let max_unavailable = match &spec.max_unavailable {
            IntOrString::Int(pods) => pods.to_string().parse(),
            IntOrString::String(text) if text.ends_with('%') => text.parse(),
            IntOrString::String(_) => Err("write a number without quotes, or a percentage from 1% to 100%".into()),
        };
        let rules = Self {
            max_unavailable: max_unavailable.map_err(|cause| Invalid::new("spec.maxUnavailable", cause))?,
            non_ready_ttl: (spec.non_ready_ttl.as_deref().map_or(Ok(None), parse_ttl))
                .map_err(|cause| Invalid::new("spec.nonReadyTTL", cause))?,
            spec: spec.clone(),
        };
        meta.scope = Scope::compile(&spec.r#match.scope, own_namespace, spec.allow_overrides, &mut meta.needs)?;
        meta.resources = spec.r#match.resources.iter().map(|kind| kind.resource().into()).collect();
        add_needs(&mut meta.needs, &meta.resources);
        if rules.labels_pods() {
            meta.resources.insert(ResourceName::PODS.into());
            meta.keys.insert(Key::label(PARENT_HASH_LABEL));
            meta.needs.add(ResourceName::PODS, &Paths::default(), &[Verb::Patch]);
        }
        if spec.default_user_budgets {
            meta.resources.insert(ResourceName::BUDGETS.into());
        }
        Ok(rules)
    }

    fn watch(watches: &mut Watches, resources: &BTreeSet<ResourceName>, names_labels: bool, mut needs: Needs) {
        add_needs(&mut needs, resources);
        watches.needs.extend(&needs);
        watches.indexed.entry(BudgetPolicy::kind(&()).into()).or_default().extend(needs.0.keys().cloned());
        // The only label that a BudgetPolicy names is the parent hash on Pods, which stays while a budget selects by it.
        if names_labels {
            watch_keys(watches, &[ResourceName::PODS.into()].into(), true, &needs);
            watches.keyed.entry(ResourceName::PODS.into()).or_default().insert(ResourceName::BUDGETS.into());
        }
    }
}

impl BudgetRules {
    pub fn labels_pods(&self) -> bool {
        self.spec.generate && self.spec.select_pods_by == SelectPodsBy::ParentResourceHash
    }

    pub fn names(&self, resource: &ResourceName) -> bool {
        self.spec.r#match.resources.iter().any(|kind| *resource == kind.resource())
    }

    pub fn evaluate(&self, policy: &PolicyMeta, workload: &Target) -> MatchResult {
        match self.names(&workload.object.id.resource) {
            true => policy.scope.evaluate(workload, |name| workload.object.labels().get(name)),
            false => MatchResult::Differs("the policy does not name its kind"),
        }
    }
}

/// Returns the resources that budgets are decided from. There are none while no budget is kept.
pub fn indexed_resources(policy_set: &PolicySet) -> &BTreeSet<ResourceName> {
    policy_set.watches.indexed_for(&BudgetPolicy::kind(&()))
}

/// What it takes to keep budgets for the workloads among these resources.
fn add_needs<'a>(needs: &mut Needs, resources: impl IntoIterator<Item = &'a ResourceName>) {
    for kind in resources.into_iter().filter_map(WorkloadKind::of) {
        needs.add(kind.resource(), &WORKLOAD_PATHS, &[]);
        if kind == WorkloadKind::Rollout {
            // For `workloadRef`.
            needs.add(ResourceName::DEPLOYMENTS, &WORKLOAD_PATHS, &[]);
        }
    }
    needs.add(ResourceName::BUDGETS, &BUDGET_PATHS, &[Verb::Create, Verb::Patch, Verb::Delete]);
    // Only the pods themselves show the labels that they gain at run time.
    needs.add(ResourceName::PODS, &Paths::default(), &[]);
    needs.add(ResourceName::REPLICA_SETS, &Paths::default(), &[]);
}

/// In Go's syntax. Zero means no limit.
pub fn parse_ttl(text: &str) -> Result<Option<Duration>, String> {
    let ttl = parse_duration(text.trim()).ok_or("it is not a duration such as 90s, 15m or 1h30m")?;
    Ok(Some(ttl).filter(|ttl| !ttl.is_zero()))
}
