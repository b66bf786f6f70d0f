//! Decides whether a Deployment needs a surge, and whether it allows for one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    super::{
        api::When,
        records::{Request, detached_to},
        rules::{CLAIMS, DrainRules},
    },
    context::{Context, Pod, after},
};
use crate::{
    k8s::{Object, ResourceName, Rounding, Selector, items, scaled, text},
    policy::{MatchResult, PolicyMeta},
    workloads::{Budget, PodState, Workload},
};

/// A Deployment that has this annotation with the value `"false"` is never surged.
pub const OPT_OUT: &str = "trimtab.dev/surge";
/// A Pod can name these kinds of disk without a claim. Only one Node at a time can write to such a disk.
const DISKS: [&str; 10] = [
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "fc",
    "gcePersistentDisk",
    "iscsi",
    "photonPersistentDisk",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
];

/// How a policy surges one Deployment.
pub struct Surge<'a> {
    pub deployment: &'a Workload,
    pub policy: &'a PolicyMeta,
    pub rules: &'a DrainRules,
    /// The one ReplicaSet that wants Pods. A Deployment from a file has none.
    pub replica_set: Option<Arc<Object>>,
    /// At most this many Pods are detached at once. It is at least 1.
    pub max_surge: u32,
    pub min_ready: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoSurge {
    #[error("no DrainPolicy in force matches it")]
    NoPolicy,
    #[error("it wants no replicas")]
    ScaledToZero,
    #[error("it is annotated {OPT_OUT}: \"false\"")]
    OptedOut,
    #[error("its budget allows evictions")]
    Unneeded,
    #[error("it is being rolled out, or its rollout is paused")]
    InRollout,
    #[error("its strategy is Recreate")]
    Recreate,
    #[error("its maxSurge is 0")]
    NoMaxSurge,
    #[error("its maxUnavailable covers every replica")]
    AllMayBeUnavailable,
    #[error("its volume {0} may not be usable on two Nodes at once")]
    Volume(String),
    #[error("its Pod template names a Node")]
    NodeName,
    #[error("an extra Pod would unbalance its topology spread, which is DoNotSchedule")]
    HardSpread,
    #[error("two budgets select its Pods, which then cannot be evicted")]
    TwoBudgets,
    #[error("budget {0} has no limit, and so refuses every eviction")]
    Budget(String),
}

impl NoSurge {
    /// Whether a policy wants the Deployment surged, and only a change to its manifests can make that possible.
    pub fn is_unresolved(&self) -> bool {
        !matches!(self, Self::NoPolicy | Self::ScaledToZero | Self::OptedOut | Self::Unneeded | Self::InRollout)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    min_ready_seconds: u32,
    paused: bool,
    strategy: Value,
    template: Value,
}

impl<'a> Context<'a> {
    /// Returns how the policy in force surges the Deployment.
    pub fn surge(&self, deployment: &'a Workload) -> Result<Surge<'a>, NoSurge> {
        let mut matches = self.matches(deployment).into_iter();
        match matches.find(|(policy, _, result)| policy.is_active() && result.may_match()) {
            Some((policy, rules, MatchResult::Matches)) => Surge::of(deployment, policy, rules, self),
            _ => Err(NoSurge::NoPolicy),
        }
    }

    pub fn pods(&self, surge: &Surge) -> Vec<Pod> {
        let attached =
            surge.replica_set.iter().flat_map(|set| self.objects.controlled_by(&ResourceName::PODS.into(), &set.uid));
        let pods = self.detached_pods(surge.deployment).into_iter().chain(attached).filter(|pod| !pod.deleting);
        let read = |object: Arc<Object>| Pod {
            state: PodState::of(&object),
            is_detached: detached_to(&object).is_some(),
            object,
        };
        pods.map(read).filter(|pod| !pod.state.has_finished).collect()
    }
}

impl<'a> Surge<'a> {
    /// Works out what this policy does for a Deployment that it matches, whether or not it is in force.
    pub fn of(
        deployment: &'a Workload,
        policy: &'a PolicyMeta,
        rules: &'a DrainRules,
        context: &Context,
    ) -> Result<Self, NoSurge> {
        if deployment.replicas == 0 {
            return Err(NoSurge::ScaledToZero);
        }
        let is_opted_out =
            deployment.object.annotation(OPT_OUT).is_some_and(|it| it.trim().eq_ignore_ascii_case("false"));
        match check_budgets(deployment, rules.when, context) {
            // The report lists an opted-out Deployment only if it would need a surge.
            budgets if is_opted_out && budgets != Err(NoSurge::Unneeded) => return Err(NoSurge::OptedOut),
            budgets => budgets?,
        }
        let (spec, IgnoredAny): (Spec, _) = deployment.object.spec_and_status();
        let max_surge = max_surge(&spec.strategy, deployment.replicas)?;
        let list = |field: &str| items(&spec.template["spec"][field]);
        if let Some(volume) = list("volumes").find(|volume| !is_shareable(volume, deployment, context)) {
            return Err(NoSurge::Volume(text(&volume["name"]).into()));
        } else if !list("topologySpreadConstraints").all(|spread| stays_balanced(spread, deployment, context)) {
            return Err(NoSurge::HardSpread);
        } else if spec.template["spec"]["nodeName"].as_str().is_some_and(|name| !name.is_empty()) {
            return Err(NoSurge::NodeName);
        }
        let mut replica_sets =
            context.objects.controlled_by(&ResourceName::REPLICA_SETS.into(), &deployment.object.uid);
        replica_sets.retain(|set| set.spec_and_status::<Value, IgnoredAny>().0["replicas"] != 0);
        // A rollout may have used up maxSurge already, and a paused template may not be the one that runs.
        if replica_sets.len() > 1 || spec.paused {
            return Err(NoSurge::InRollout);
        }
        let min_ready = Duration::from_secs(spec.min_ready_seconds.into());
        Ok(Self { deployment, policy, rules, replica_set: replica_sets.pop(), max_surge, min_ready })
    }

    /// Returns the time until which the request's eviction can be made to wait.
    pub fn waits_until(&self, request: &Request) -> Timestamp {
        // Whoever may edit the Pod can write the number, so it is limited to what the Deployment could need.
        after(
            request.at,
            self.rules.timeout.saturating_mul(request.waves.min(self.deployment.replicas.saturating_add(1))),
        )
    }
}

/// Fails if the budgets make a surge needless, or useless. They are judged as they would be with every Pod ready.
fn check_budgets(deployment: &Workload, when: When, Context { index, .. }: &Context) -> Result<(), NoSurge> {
    // A budget that selects by the parent hash does not match the template, because only the Pods get that label.
    let budgets = index.budgets_over(&deployment.template).chain(index.budgets_made_for(deployment.id()));
    let budgets = BTreeMap::<_, &Budget>::from_iter(budgets.map(|budget| (budget.name(), &**budget)));
    let Some((name, budget)) = budgets.first_key_value() else { return Ok(()) };
    let selected =
        budget.spec.selector.iter().map(|selector| index.replicas_under(&deployment.id().namespace, selector));
    let pods = selected.fold(deployment.replicas, u32::max);
    match budget.spec.min_healthy(pods) {
        _ if budgets.len() > 1 => Err(NoSurge::TwoBudgets),
        Some(needed) if needed < pods && deployment.replicas > 1 && when == When::Needed => Err(NoSurge::Unneeded),
        // A budget that asks for more Pods than these may also select those of a StatefulSet, which are not counted.
        Some(_) => Ok(()),
        None => Err(NoSurge::Budget((*name).into())),
    }
}

/// Resolves the limits as the Deployment controller does.
fn max_surge(strategy: &Value, replicas: u32) -> Result<u32, NoSurge> {
    let limit = |field: &str, rounding| {
        let given = IntOrString::deserialize(&strategy["rollingUpdate"][field]);
        scaled(&given.unwrap_or_else(|_| IntOrString::String("25%".into())), replicas, rounding).unwrap_or(0)
    };
    match limit("maxSurge", Rounding::Up) {
        _ if strategy["type"] == "Recreate" => Err(NoSurge::Recreate),
        0 => Err(NoSurge::NoMaxSurge),
        _ if limit("maxUnavailable", Rounding::Down) >= replicas => Err(NoSurge::AllMayBeUnavailable),
        pods => Ok(pods),
    }
}

/// Whether a second Pod on another Node can use the volume. A claim that is not known does not count as shareable.
fn is_shareable(volume: &Value, deployment: &Workload, context: &Context) -> bool {
    let Some(name) = volume["persistentVolumeClaim"]["claimName"].as_str() else {
        return DISKS.iter().all(|disk| volume[disk].is_null());
    };
    let claim = context.objects.get(&deployment.id().beside(CLAIMS, name));
    let (spec, IgnoredAny): (Value, _) = claim.map(|claim| claim.spec_and_status()).unwrap_or_default();
    spec["accessModes"]
        .as_array()
        .is_some_and(|modes| modes.iter().all(|it| it == "ReadWriteMany" || it == "ReadOnlyMany"))
}

/// The scheduler counts the detached Pod, and so sends its replacement to another zone: a spread of 1/1/1 would end
/// as 0/2/1. A Pod that is counted alone cannot be out of balance.
fn stays_balanced(spread: &Value, deployment: &Workload, Context { index, .. }: &Context) -> bool {
    match Option::<Selector>::deserialize(&spread["labelSelector"]) {
        Ok(Some(selector)) if spread["whenUnsatisfiable"] != "ScheduleAnyway" => {
            deployment.replicas == 1 && index.replicas_under(&deployment.id().namespace, &selector) <= 1
        }
        _ => true,
    }
}
