//! Validates and compiles a BudgetPolicy, and says what must be cached for it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::Resource;
use regex_lite::Regex;

use super::{
    api::{BudgetPolicy, BudgetPolicySpec, SelectPodsBy},
    copy_labels::CopyLabels,
};
use crate::{
    k8s::{Key, Needs, Paths, ResourceName, Verb, parse_duration, validation},
    keys::watch_keys,
    policy::{
        Created, MatchResult, PolicyMeta, Rules, Scope, SystemNamespaces, Target, Watches,
        api::{Controls, DeletionPolicy, Invalid},
    },
    policy_set::PolicySet,
    workloads::{BUDGET_PATHS, Budget, MANAGED_BY, PARENT_HASH_LABEL, WORKLOAD_PATHS, WorkloadKind},
};

#[derive(Debug)]
pub struct BudgetRules {
    pub spec: BudgetPolicySpec,
    pub max_unavailable: IntOrString,
    pub non_ready_ttl: Option<Duration>,
    pub copy_labels: CopyLabels,
}

impl Rules for BudgetRules {
    type Api = BudgetPolicy;
    type Spec = BudgetPolicySpec;

    /// A budget that stays after its policy is deleted must still yield to one that a user creates later.
    const OUTLIVES_DELETION: bool = true;
    const EVIDENCE: &'static [&'static str] = &[ResourceName::BUDGETS, ResourceName::PODS, ResourceName::REPLICA_SETS];
    const CREATES: Option<Created> = Some(Created {
        resource: ResourceName::BUDGETS,
        label: MANAGED_BY,
        origin: |budget| {
            let budget = Budget::read(Arc::new(budget));
            Some((budget.policy()?, budget.workload()?.resource.clone()))
        },
    });

    fn common(spec: &Self::Spec) -> (Controls, DeletionPolicy) {
        (spec.controls, spec.deletion_policy)
    }

    fn compile(spec: &Self::Spec, meta: &mut PolicyMeta, namespaces: &SystemNamespaces) -> Result<Self, Invalid> {
        let max_unavailable = match &spec.max_unavailable {
            IntOrString::Int(pods) => parse_max_unavailable(&pods.to_string()),
            // The CRD refuses spellings such as `05%`, which an annotation may have.
            IntOrString::String(text) if text.ends_with('%') && text.starts_with(|c| matches!(c, '1'..='9')) => {
                parse_max_unavailable(text)
            }
            IntOrString::String(_) => Err("write a number without quotes, or a percentage from 1% to 100%".into()),
        };
        let rules = Self {
            max_unavailable: max_unavailable.map_err(|cause| Invalid::new("spec.maxUnavailable", cause))?,
            non_ready_ttl: (spec.non_ready_ttl.as_deref().map_or(Ok(None), parse_ttl_strictly))
                .map_err(|cause| Invalid::new("spec.nonReadyTTL", cause))?,
            copy_labels: CopyLabels::new(spec.copy_labels.as_deref()),
            spec: spec.clone(),
        };
        let invalid_group = |cause| Invalid::new("spec.groupBy", cause);
        spec.group_by.iter().try_for_each(|key| {
            validation::check_key(key).map_err(|cause| invalid_group(format!("{key:?}: {cause}")))
        })?;
        if !spec.group_by.is_empty() && spec.select_pods_by == SelectPodsBy::ParentResourceHash {
            return Err(invalid_group(
                "a shared budget cannot select by one workload's hash; remove selectPodsBy".into(),
            ));
        } else if spec.repair_user_budgets && !spec.default_user_budgets {
            return Err(Invalid::new("spec.repairUserBudgets", "it needs defaultUserBudgets"));
        }
        let variables = ["object", "namespace", "cluster"];
        meta.scope =
            Scope::compile(&spec.r#match.scope, spec.exclude.as_ref(), &variables, namespaces, spec.allow_overrides)?;
        meta.resources = spec.r#match.resources.iter().map(|kind| kind.resource().into()).collect();
        meta.resources.iter().for_each(|resource| meta.scope.add_needs(&mut meta.needs, resource));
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
        // An entry of the ledger comes with no needs.
        add_needs(&mut watches.needs, resources);
        add_needs(&mut needs, resources);
        // Namespaces are read whatever the policies match by, because no budget is created in one that is terminating.
        watches.needs.add(ResourceName::NAMESPACES, &Paths::default(), &[]);
        let indexed = needs.0.keys().cloned().chain([ResourceName::NAMESPACES.into()]);
        watches.awaited_by_kind.entry(BudgetPolicy::kind(&()).into()).or_default().extend(indexed);
        // The only label that a BudgetPolicy sets is the parent hash on Pods. It stays for as long as a budget
        // selects by it, so deciding on it reads the budgets.
        if names_labels {
            watch_keys(watches, &[ResourceName::PODS.into()].into(), true, &needs);
            watches.read_for_keys.entry(ResourceName::PODS.into()).or_default().insert(ResourceName::BUDGETS.into());
        }
    }
}

impl BudgetRules {
    /// Whether the policy puts the parent hash on Pods.
    pub fn labels_pods(&self) -> bool {
        self.spec.generate && self.spec.select_pods_by == SelectPodsBy::ParentResourceHash
    }

    pub fn names_resource(&self, resource: &ResourceName) -> bool {
        self.spec.r#match.resources.iter().any(|kind| *resource == kind.resource())
    }

    pub fn evaluate(&self, policy: &PolicyMeta, workload: &Target) -> MatchResult {
        match self.names_resource(&workload.object.id.resource) {
            true => policy.scope.evaluate(workload),
            false => MatchResult::Differs("the policy does not name its kind"),
        }
    }
}

/// Returns the resources that the index must hold. The set is empty while no BudgetPolicy exists or is in the
/// ledger.
pub fn indexed_resources(policy_set: &PolicySet) -> &BTreeSet<ResourceName> {
    policy_set.watches.awaited_for(&BudgetPolicy::kind(&()))
}

/// Adds the caches and permissions that are needed to keep budgets for the workloads among these resources.
fn add_needs<'a>(needs: &mut Needs, resources: impl IntoIterator<Item = &'a ResourceName>) {
    for kind in resources.into_iter().filter_map(WorkloadKind::of) {
        needs.add(kind.resource(), &WORKLOAD_PATHS, &[]);
        if kind == WorkloadKind::Rollout {
            // A Rollout can take its template from the Deployment that its `workloadRef` names.
            needs.add(ResourceName::DEPLOYMENTS, &WORKLOAD_PATHS, &[]);
        }
    }
    needs.add(ResourceName::BUDGETS, &BUDGET_PATHS, &[Verb::Create, Verb::Patch, Verb::Delete]);
    // Templates are not enough, because Pods can gain labels while they run.
    needs.add(ResourceName::PODS, &Paths::default(), &[]);
    needs.add(ResourceName::REPLICA_SETS, &Paths::default(), &[]);
}

const NOT_A_DURATION: &str = "it is not a duration such as 90s, 15m or 1h30m";

/// Repeats the CRD's validation rule, which a policy from a file has not been through.
fn parse_ttl_strictly(text: &str) -> Result<Option<Duration>, String> {
    let is_plain = Regex::new("^(0|([0-9]+([.][0-9]+)?(ns|us|ms|s|m|h))+)$").is_ok_and(|plain| plain.is_match(text));
    if is_plain { parse_ttl(text) } else { Err(NOT_A_DURATION.into()) }
}

/// Parses a duration in Go's syntax. Zero means that there is no limit, and gives `None`.
pub fn parse_ttl(text: &str) -> Result<Option<Duration>, String> {
    let ttl = parse_duration(text.trim()).ok_or(NOT_A_DURATION)?;
    Ok(Some(ttl).filter(|ttl| !ttl.is_zero()))
}

/// Parses a number of Pods or a percentage. Zero is refused and Kubernetes rounds a percentage up, so the result
/// always lets a drain go on.
pub fn parse_max_unavailable(text: &str) -> Result<IntOrString, String> {
    let percent = text.trim().strip_suffix('%');
    match (percent.unwrap_or(text.trim()).parse::<u32>().map(u32::cast_signed), percent) {
        (Ok(0), _) => Err("zero would block every drain".into()),
        (Ok(pods @ 1..), None) => Ok(IntOrString::Int(pods)),
        (Ok(percent @ 1..=100), Some(_)) => Ok(IntOrString::String(format!("{percent}%"))),
        _ => Err("it is neither a number of pods nor a percentage from 1% to 100%".into()),
    }
}
