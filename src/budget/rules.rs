//! A BudgetPolicy, checked and compiled.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{
    Allowance, BudgetPolicy, BudgetPolicySpec, SelectPodsBy, WorkloadKind, existing, parent_hash, terms::parse_ttl,
    workload,
};
use crate::{
    cluster::{Key, Needs, Paths, ResourceName, Verb},
    policy::{
        self, Head, Invalid, Scope, Subject, Verdict,
        api::{Controls, DeletionPolicy},
    },
};

#[derive(Debug)]
pub struct Rules {
    pub scope: Scope,
    pub(super) spec: BudgetPolicySpec,
    pub(super) allowance: Allowance,
    pub(super) non_ready_ttl: Option<Duration>,
}

impl policy::Rules for Rules {
    type Api = BudgetPolicy;
    type Spec = BudgetPolicySpec;

    fn common(spec: &Self::Spec) -> (&Controls, DeletionPolicy) {
        (&spec.controls, spec.deletion_policy)
    }

    fn compile(spec: &Self::Spec, head: &mut Head, own_namespace: &str) -> Result<Self, Invalid> {
        let allowance = match &spec.max_unavailable {
            IntOrString::Int(pods) => pods.to_string().parse(),
            IntOrString::String(text) if text.ends_with('%') => text.parse(),
            IntOrString::String(_) => Err("write a number without quotes, or a percentage from 1% to 100%".into()),
        };
        let rules = Self {
            allowance: allowance.map_err(|cause| Invalid::new("spec.maxUnavailable", cause))?,
            non_ready_ttl: (spec.non_ready_ttl.as_deref().map_or(Ok(None), parse_ttl))
                .map_err(|cause| Invalid::new("spec.nonReadyTTL", cause))?,
            scope: Scope::compile(&spec.r#match.scope, own_namespace, spec.allow_overrides, &mut head.needs)?,
            spec: spec.clone(),
        };
        head.resources = spec.r#match.resources.iter().map(|kind| kind.resource().into()).collect();
        add_needs(&mut head.needs, &head.resources);
        if rules.labels_pods() {
            head.resources.insert(ResourceName::PODS.into());
            head.keys.insert(Key::label(parent_hash::LABEL));
            head.needs.add(ResourceName::PODS, &Paths::default(), &[Verb::Patch]);
        }
        if spec.default_user_budgets {
            head.resources.insert(ResourceName::BUDGETS.into());
        }
        Ok(rules)
    }
}

impl Rules {
    pub fn labels_pods(&self) -> bool {
        self.spec.generate && self.spec.select_pods_by == SelectPodsBy::ParentResourceHash
    }

    pub fn names(&self, resource: &ResourceName) -> bool {
        self.spec.r#match.resources.iter().any(|kind| *resource == kind.resource())
    }

    pub fn judge(&self, workload: &Subject) -> Verdict {
        match self.names(&workload.object.id.resource) {
            true => self.scope.judge(workload, |name| workload.object.labels().get(name)),
            false => Verdict::Differs("the policy does not name its kind"),
        }
    }
}

/// Without all of these no workload is examined, so finding no budget means nothing.
pub const EVIDENCE: [&str; 3] = [ResourceName::BUDGETS, ResourceName::PODS, ResourceName::REPLICA_SETS];

/// What it takes to keep budgets for the workloads among these resources.
pub fn add_needs<'a>(needs: &mut Needs, resources: impl IntoIterator<Item = &'a ResourceName>) {
    for kind in resources.into_iter().filter_map(WorkloadKind::of) {
        needs.add(kind.resource(), &workload::PATHS, &[]);
        if kind == WorkloadKind::Rollout {
            // For `workloadRef`.
            needs.add(ResourceName::DEPLOYMENTS, &workload::PATHS, &[]);
        }
    }
    needs.add(ResourceName::BUDGETS, &existing::PATHS, &[Verb::Create, Verb::Patch, Verb::Delete]);
    // Only the pods themselves show the labels that they gain at run time.
    needs.add(ResourceName::PODS, &Paths::default(), &[]);
    needs.add(ResourceName::REPLICA_SETS, &Paths::default(), &[]);
}
