//! After a change to policies, only some objects are reconciled again. These tests check that the decision on every
//! other object has stayed the same.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{
    bool::weighted,
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::{select, subsequence},
    test_runner::TestCaseResult,
};
use serde_json::{Value, json};

use super::fixture::{config_map, labelled, namespace};
use crate::{
    features,
    k8s::{Edits, ObjectId, Snapshot, patch},
    keys::{Holds, KeySources},
    ledger::Ledger,
    policy::{Finding, Findings, PolicyId, api::DeletionPolicy},
    policy_set::PolicySet,
    testing::{NOW, Reach, check, controlled_by, edited, object, selector, with},
    workloads::PARENT_HASH_LABEL,
};

const METADATA: &str = "MetadataPolicy";
const BUDGET: &str = "BudgetPolicy";
/// Policies set these labels.
const WRITTEN: &[&str] = &["team", "tier", PARENT_HASH_LABEL];
/// Objects have these labels, and policies select by them. No policy sets `app`.
const SELECTED: &[&str] = &["app", "app", "team", "tier", PARENT_HASH_LABEL];
const VALUES: &[&str] = &["a", "b"];

/// A policy's kind and name.
type Name = (&'static str, &'static str);

#[derive(Clone, Debug)]
enum Change {
    /// Creates the policy with the first value as its spec, or applies the second to it as a merge patch.
    Apply(Name, Value, Value),
    Delete(Name),
    /// Drops the policy's entry from the ledger, as pruning does.
    Prune(Name),
}

struct Cluster {
    sources: KeySources,
    objects: Snapshot,
    specs: BTreeMap<Name, Value>,
    policy_set: PolicySet,
}

impl Cluster {
    fn new(manifests: &[Value]) -> Self {
        let features = features::all(None);
        let mut objects = Snapshot::default();
        for manifest in manifests {
            objects.insert(object(manifest));
        }
        let policy_set = PolicySet::new(0, features.no_policies(), Ledger::default(), &[].into());
        Self { sources: features.key_sources(), objects, specs: BTreeMap::new(), policy_set }
    }

    /// Decides on every object as the reconciler does, which has nothing to say about a resource without keys.
    fn decisions(&self, policy_set: &PolicySet) -> BTreeMap<ObjectId, (Edits, Vec<Finding>)> {
        let keyed =
            self.objects.iter().filter(|object| policy_set.watches.read_for_keys.contains_key(&object.id.resource));
        let decisions = keyed.map(|object| {
            let (_, decision) = self.sources.decide_repair(object, policy_set, &self.objects, &Holds::new(), NOW);
            (object.id.clone(), (decision.edits, decision.findings))
        });
        decisions.filter(|(_, (edits, findings))| !edits.is_empty() || !findings.is_empty()).collect()
    }

    /// Writes the pending repairs that `is_written` picks, and leaves the others pending.
    fn repair(&mut self, is_written: &[bool]) {
        let decisions = self.decisions(&self.policy_set);
        for ((id, (edits, _)), _) in decisions.into_iter().zip(is_written).filter(|(_, is_written)| **is_written) {
            let object = self.objects.remove(&id).unwrap();
            self.objects.insert(object.patched(&patch::operations(&object, &edits)).unwrap().into());
        }
    }

    /// Returns the policy set that follows these changes. As in a cluster, a withdrawal starts one policy set later
    /// than the deletion.
    fn next_policy_set(&mut self, changes: Vec<Change>) -> PolicySet {
        let old = &self.policy_set;
        let mut ledger = old.ledger.clone();
        for change in changes {
            match change {
                Change::Apply(name, spec, patch) => {
                    self.specs.entry(name).and_modify(|spec| json_patch::merge(spec, &patch)).or_insert(spec);
                }
                Change::Delete(name) => _ = self.specs.remove(&name),
                Change::Prune((kind, name)) => _ = ledger.0.remove(&PolicyId::new(kind, name)),
            }
        }
        let policies =
            edited(&old.policies, self.specs.iter().map(|((kind, name), spec)| (*kind, *name, spec.clone())));
        ledger.0.retain(|id, entry| {
            entry.deletion_policy == DeletionPolicy::Withdraw
                || policies.kind_if_deleted(id).is_none_or(|kind| kind.outlives_deletion)
        });
        let withdrawn = &ledger.to_withdraw(&policies) & &old.ledger.to_withdraw(&old.policies);
        PolicySet::new(old.revision + 1, policies, ledger, &withdrawn)
    }

    /// Makes the changes, and fails if they alter the decision on an object that the controller would not requeue.
    fn change(&mut self, changes: Vec<Change>, reach: &Reach) -> TestCaseResult {
        let new = self.next_policy_set(changes);
        let (before, after) = (self.decisions(&self.policy_set), self.decisions(&new));
        let mut findings = Findings::default();
        for (id, (_, of_object)) in &before {
            findings.set(id, of_object.clone());
        }
        let changes = new.changes_since(&self.policy_set);
        let mut requeued = BTreeSet::from_iter(self.sources.affected_by(&changes, &self.objects, NOW));
        requeued.extend(changes.ids.iter().flat_map(|policy| findings.objects_of(policy)).cloned());

        for id in self.objects.iter().map(|object| &object.id) {
            let is_left_out = !requeued.contains(id);
            prop_assert!(
                !is_left_out || before.get(id) == after.get(id),
                "{id} is left out after a change to {:?}, but goes\nfrom {:?}\nto {:?}\nunder {:?}",
                changes.ids,
                before.get(id),
                after.get(id),
                self.specs.iter().map(|(name, spec)| format!("{name:?} {spec}")).collect::<Vec<_>>(),
            );
            let is_left_out_by = |kind| {
                let mut versions = changes.versions().map(|policy| &policy.meta);
                is_left_out && versions.any(|meta| meta.id.kind() == kind && meta.resources.contains(&id.resource))
            };
            let is_pending = before.get(id).is_some_and(|(edits, _)| !edits.is_empty());
            reach.note("a decision changes", before.get(id) != after.get(id));
            reach.note("an object is left out although the policy names its resource", is_left_out_by(METADATA));
            reach.note("an object with a pending repair is left out", is_left_out_by(METADATA) && is_pending);
            reach.note("a Pod is left out although the BudgetPolicy labels Pods", is_left_out_by(BUDGET));
        }
        self.policy_set = new;
        Ok(())
    }
}

/// Returns a Deployment, its ReplicaSet and its Pod, a ConfigMap, and their Namespace.
fn manifests(namespace_name: &str) -> [Value; 5] {
    let manifest = |api_version, kind, owner: Option<&Value>| {
        let (uid, owners) = (format!("{kind}/{namespace_name}"), owner.map(controlled_by));
        let metadata = json!({"name": "web", "namespace": namespace_name, "uid": uid, "ownerReferences": owners});
        with(json!({"apiVersion": api_version, "kind": kind}), json!({"metadata": metadata}))
    };
    let deployment = manifest("apps/v1", "Deployment", None);
    let selector = json!({"spec": {"selector": {"matchLabels": {"app": "a"}}}});
    let replica_set = with(manifest("apps/v1", "ReplicaSet", Some(&deployment)), selector);
    let pod = manifest("v1", "Pod", Some(&replica_set));
    let namespace = with(namespace(Value::Null), json!({"metadata": {"name": namespace_name}}));
    [deployment, replica_set, pod, manifest("v1", "ConfigMap", None), namespace]
}

/// Generates [`manifests`] with random labels. Any of them may be missing from the cache.
fn namespace_with_objects(name: &'static str) -> impl Strategy<Value = Vec<Value>> {
    let labels = option::weighted(0.92, btree_map(select(SELECTED), select(VALUES), 0..=2));
    vec(labels, 5).prop_map(move |labels| {
        let pairs = manifests(name).into_iter().zip(labels);
        pairs.filter_map(|(manifest, labels)| Some(labelled(manifest, json!(labels?)))).collect()
    })
}

/// Generates the fields that all kinds of policy have.
fn common_spec() -> impl Strategy<Value = Value> {
    let scope = (selector(SELECTED, VALUES), option::weighted(0.25, selector(SELECTED, VALUES)));
    (scope, 0..3, weighted(0.15), weighted(0.15), select(&["Keep", "Withdraw"][..])).prop_map(
        |((selector, namespaces), priority, suspend, dry_run, deletion)| {
            json!({
                "match": {"selector": selector, "namespaceSelector": namespaces},
                "priority": priority, "suspend": suspend, "dryRun": dry_run, "deletionPolicy": deletion,
            })
        },
    )
}

fn metadata_spec() -> impl Strategy<Value = Value> {
    let template = "{{ namespace.metadata.labels.team | default('') }}";
    let sources = prop_oneof![20 => select(VALUES), 1 => Just(template), 1 => Just("{{ invalid")];
    let resources = subsequence(&["configmaps", "namespaces", "pods"][..], 2..=3);
    let keys = (btree_map(select(WRITTEN), sources, 0..=2), select(&["Default", "Enforce"][..]), weighted(0.2));
    (common_spec(), resources, keys).prop_map(|(common, resources, (labels, mode, adopt))| {
        with(common, json!({"match": {"resources": resources}, "labels": labels, "mode": mode, "adopt": adopt}))
    })
}

fn budget_spec() -> impl Strategy<Value = Value> {
    (common_spec(), weighted(0.7), weighted(0.05)).prop_map(|(common, by_hash, is_invalid)| {
        let max_unavailable = if is_invalid { "many" } else { "10%" };
        let select_pods_by = by_hash.then_some("ParentResourceHash");
        with(common, json!({"selectPodsBy": select_pods_by, "maxUnavailable": max_unavailable}))
    })
}

/// Generates a change to a policy of one kind. Most edits change a single field.
fn change(
    kind: &'static str,
    names: &'static [&str],
    spec: impl Strategy<Value = Value>,
) -> impl Strategy<Value = Change> {
    (select(names), spec, 0..10, any::<prop::sample::Index>()).prop_map(move |(name, spec, action, field)| {
        let (field, value) = *field.get(&Vec::from_iter(spec.as_object().unwrap()));
        match action {
            0 => Change::Delete((kind, name)),
            1 => Change::Prune((kind, name)),
            2..=4 => Change::Apply((kind, name), spec.clone(), spec.clone()),
            _ => Change::Apply((kind, name), spec.clone(), json!({field: value})),
        }
    })
}

#[test]
fn an_object_that_is_not_requeued_keeps_its_decision() {
    let change = prop_oneof![
        3 => change(METADATA, &["p", "q", "r", "s"], metadata_spec()),
        1 => change(BUDGET, &["p", "q"], budget_spec()),
    ];
    let objects = ["shop", "blog", "mail"].map(namespace_with_objects);
    let steps = vec((vec(change, 1..=2), vec(weighted(0.4), 9)), 15..25);
    check(20, (objects, steps), |(objects, steps), reach| {
        let mut cluster = Cluster::new(&objects.concat());
        for (changes, is_written) in steps {
            cluster.change(changes, reach)?;
            cluster.repair(&is_written);
        }
        Ok(())
    });
}

/// Creates a policy that sets `label` on the ConfigMaps that meet one requirement.
fn create(name: &'static str, label: &str, (key, operator): (&str, &str), more: Value) -> Change {
    let selector = json!({"matchExpressions": [{"key": key, "operator": operator}]});
    let spec = json!({"match": {"resources": ["configmaps"], "selector": selector}, "labels": {label: name}});
    Change::Apply((METADATA, name), with(spec, more), json!({}))
}

#[test]
fn a_new_policy_affects_an_object_that_it_matches_only_in_a_dry_run() {
    let mut cluster = Cluster::new(&[config_map(json!({"app": "web"}))]);
    let dry_run = create("q", "one", ("app", "Exists"), json!({"dryRun": true, "labels": {"two": "q"}}));
    cluster.change(vec![dry_run], &Reach::default()).unwrap();
    cluster.change(vec![create("p", "two", ("one", "Exists"), json!({}))], &Reach::default()).unwrap();
}

#[test]
fn a_new_policy_affects_an_object_that_it_matches_only_during_a_loop() {
    let mut cluster = Cluster::new(&[config_map(json!({"app": "web"}))]);
    let looping =
        vec![create("q", "one", ("two", "DoesNotExist"), json!({})), create("r", "two", ("one", "Exists"), json!({}))];
    cluster.change(looping, &Reach::default()).unwrap();
    cluster.change(vec![create("p", "one", ("two", "Exists"), json!({}))], &Reach::default()).unwrap();
}

#[test]
fn a_new_policy_affects_an_object_that_it_matches_once_a_label_is_withdrawn() {
    let mut cluster = Cluster::new(&[config_map(json!({"app": "web"}))]);
    cluster.change(vec![create("q", "one", ("app", "Exists"), json!({}))], &Reach::default()).unwrap();
    cluster.repair(&[true]);
    let drop_label = Change::Apply((METADATA, "q"), Value::Null, json!({"labels": null}));
    cluster.change(vec![drop_label], &Reach::default()).unwrap();
    cluster.change(vec![create("p", "two", ("one", "DoesNotExist"), json!({}))], &Reach::default()).unwrap();
}

/// The BudgetPolicy keeps its label from other policies until it is known that the Pod belongs to a Deployment.
#[test]
fn a_new_policy_that_reads_workloads_affects_pods_that_it_does_not_match() {
    let mut cluster = Cluster::new(&manifests("shop"));
    let by_hash = json!({"match": {"resources": ["statefulsets.apps"]}, "selectPodsBy": "ParentResourceHash"});
    let on_pods = || json!({"match": {"resources": ["pods"]}});
    let rival = create("q", PARENT_HASH_LABEL, ("app", "DoesNotExist"), on_pods());
    cluster.change(vec![Change::Apply((BUDGET, "a"), by_hash, json!({})), rival], &Reach::default()).unwrap();
    let reads_workload = with(on_pods(), json!({"labels": {"one": "{{ workload.kind }}"}}));
    cluster.change(vec![create("p", "one", ("app", "Exists"), reads_workload)], &Reach::default()).unwrap();
}

#[test]
fn a_higher_priority_affects_the_pods_whose_label_a_budget_policy_then_wins() {
    let mut cluster = Cluster::new(&manifests("shop"));
    let by_hash = |patch| Change::Apply((BUDGET, "z"), json!({"selectPodsBy": "ParentResourceHash"}), patch);
    let rival = create("q", PARENT_HASH_LABEL, ("app", "DoesNotExist"), json!({"match": {"resources": ["pods"]}}));
    cluster.change(vec![by_hash(json!({})), rival], &Reach::default()).unwrap();
    cluster.change(vec![by_hash(json!({"priority": 1}))], &Reach::default()).unwrap();
}
