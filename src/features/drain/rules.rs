//! Validates and compiles a DrainPolicy, and says what must be cached for it.

use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

use kube::Resource;

use super::api::{DrainPolicy, DrainPolicySpec, When};
use crate::{
    k8s::{Needs, Paths, ResourceName, Verb, parse_duration},
    policy::{
        Policies, PolicyMeta, Rules, Scope, SystemNamespaces, Watches,
        api::{Controls, DeletionPolicy, Invalid},
    },
    workloads::{BUDGET_PATHS, POD_PATHS, WORKLOAD_PATHS},
};

/// The decisions find these in a [`crate::workloads::Index`].
pub const INDEXED: [&str; 2] = [ResourceName::DEPLOYMENTS, ResourceName::BUDGETS];
pub const CLAIMS: &str = "persistentvolumeclaims";
/// These fields say whether a Deployment allows for a surge.
const DEPLOYMENT_PATHS: &[&str] = &[
    "spec.minReadySeconds",
    "spec.paused",
    "spec.strategy",
    "spec.template.spec.nodeName",
    "spec.template.spec.topologySpreadConstraints",
    "spec.template.spec.volumes",
];
/// These fields say whether a Node is being drained.
const NODE_PATHS: &[&str] = &["spec.unschedulable", "spec.taints"];

#[derive(Debug)]
pub struct DrainRules {
    pub when: When,
    pub timeout: Duration,
    pub reattach_after: Duration,
}

impl Rules for DrainRules {
    type Api = DrainPolicy;
    type Spec = DrainPolicySpec;

    fn common(&DrainPolicySpec { priority, dry_run, suspend, .. }: &Self::Spec) -> (Controls, DeletionPolicy) {
        (Controls { priority, dry_run, suspend, ..Controls::default() }, DeletionPolicy::Keep)
    }

    /// The policy names no resource, and so stays out of the ledger: a detached Pod carries all that undoes it.
    fn compile(spec: &Self::Spec, meta: &mut PolicyMeta, namespaces: &SystemNamespaces) -> Result<Self, Invalid> {
        if spec.r#match.include_system_namespaces {
            let cause = "the webhook is not called for the system namespaces, so it cannot delay their evictions";
            return Err(Invalid::new("spec.match.includeSystemNamespaces", cause));
        }
        let rules = Self {
            when: spec.when,
            timeout: duration(&spec.timeout, 1..=3600)
                .ok_or_else(|| Invalid::new("spec.timeout", "write a duration such as 90s, from 1s to 1h"))?,
            // A drain asks again every five seconds, and must get its turn before the Pod is reattached.
            reattach_after: duration(&spec.reattach_after, 10..=24 * 3600)
                .ok_or_else(|| Invalid::new("spec.reattachAfter", "write a duration such as 5m, from 10s to 24h"))?,
        };
        let variables = ["object", "namespace", "cluster"];
        meta.scope = Scope::compile(&spec.r#match, spec.exclude.as_ref(), &variables, namespaces, true)?;
        meta.scope.add_needs(&mut meta.needs, &ResourceName::DEPLOYMENTS.into());
        // Some clusters let only those who may delete a Pod change its owner.
        let writes: &[Verb] = if meta.is_active() { &[Verb::Patch, Verb::Delete] } else { &[] };
        meta.needs.add(ResourceName::PODS, &Paths::of(POD_PATHS), writes);
        meta.needs.add(ResourceName::NODES, &Paths::of(NODE_PATHS), &[]);
        meta.needs.add(ResourceName::DEPLOYMENTS, &WORKLOAD_PATHS, &[]);
        meta.needs.add(ResourceName::DEPLOYMENTS, &Paths::of(DEPLOYMENT_PATHS), &[]);
        meta.needs.add(ResourceName::REPLICA_SETS, &Paths::of(&["spec.replicas"]), &[]);
        meta.needs.add(ResourceName::BUDGETS, &BUDGET_PATHS, &[]);
        meta.needs.add(CLAIMS, &Paths::of(&["spec.accessModes"]), &[]);
        Ok(rules)
    }

    fn watch(watches: &mut Watches, _: &BTreeSet<ResourceName>, _: bool, needs: Needs) {
        watches.awaited_by_kind.entry(DrainPolicy::kind(&()).into()).or_default().extend(needs.0.into_keys());
    }
}

fn duration(text: &str, seconds: RangeInclusive<u64>) -> Option<Duration> {
    parse_duration(text.trim()).filter(|it| seconds.contains(&it.as_secs()))
}

/// Whether there is a valid DrainPolicy, in force or not.
pub fn has_policies(policies: &Policies) -> bool {
    policies.of::<DrainRules>().next().is_some()
}
