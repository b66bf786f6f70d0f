//! Tests the taints that are held back: from Trimtab's last Node, and from Nodes that wait for their turn.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use crate::{
    features::node::source::NodeKeys,
    k8s::{Field, Key, Object, ObjectId, Objects, ResourceName, Snapshot, patch},
    keys::{Decision, Holds, Input, KeySource, KeySources, Phase},
    ledger::Ledger,
    policy::{Category, Cause, SystemNamespaces},
    policy_set::PolicySet,
    testing::{NOW, check, object, policies, with},
};

const TOLERATION: Option<Cause> = Some(Cause::Toleration);
const PACE: Option<Cause> = Some(Cause::TaintPace);

struct Cluster {
    objects: Snapshot,
    policy_set: PolicySet,
    keys: Arc<NodeKeys>,
    now: Timestamp,
}

fn policy_set(spec: Value) -> PolicySet {
    PolicySet::new(1, policies("NodePolicy", [("p", spec)]), Ledger::default(), &[].into())
}

fn taint(effect: &str) -> Value {
    json!({"taints": [{"key": "k", "effect": effect}]})
}

fn node(name: &str) -> Value {
    json!({"kind": "Node", "metadata": {"name": name, "resourceVersion": "1"}, "spec": {}})
}

fn pod(name: &str, node: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "shop"});
    json!({"kind": "Pod", "metadata": metadata, "spec": {"nodeName": node}, "status": {"phase": "Running"}})
}

fn replica(name: &str, node: &str) -> Value {
    with(pod(name, node), json!({"metadata": {"namespace": "trimtab-system", "labels": {"app": "trimtab"}}}))
}

fn deployment(pod_spec: Value) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": "trimtab"}}, "template": {"spec": pod_spec}});
    json!({"kind": "Deployment", "metadata": {"name": "trimtab", "namespace": "trimtab-system"}, "spec": spec})
}

fn cause(decision: &Decision) -> Option<Cause> {
    decision.findings.iter().find_map(|it| if let Category::Held(cause) = it.category { Some(cause) } else { None })
}

impl Cluster {
    /// Returns a cluster with the Nodes `a`, `b` and `c`, and with these objects, which may replace them.
    fn new(spec: Value, more: impl IntoIterator<Item = Value>) -> Self {
        let mut cluster =
            Self { objects: Snapshot::default(), policy_set: policy_set(spec), keys: Arc::default(), now: NOW };
        ["a", "b", "c"].map(node).into_iter().chain(more).for_each(|manifest| cluster.put(&manifest));
        cluster
    }

    fn put(&mut self, manifest: &Value) {
        self.objects.insert(object(manifest));
        self.keys.resync(&self.policy_set, &self.objects, self.now);
    }

    fn node(&self, name: &str) -> Arc<Object> {
        self.objects.get(&ObjectId::new(ResourceName::NODES, "", name)).unwrap()
    }

    fn decide(&self, node: &Object, phase: Phase) -> (Option<Timestamp>, Decision) {
        let (sources, mut input) =
            (KeySources(vec![self.keys.clone()]), Input::gather(node, &self.policy_set, self.now, |_| None));
        sources.prepare(&mut input, &self.policy_set, &self.objects, phase);
        (input.recheck_at, sources.decide(&input, &self.policy_set, &self.objects, phase))
    }

    fn repair(&self, name: &str) -> Decision {
        self.decide(&self.node(name), Phase::Repair { holds: &Holds::new() }).1
    }

    /// Reconciles each Node and writes nothing, as while the writes are under way. Returns the causes of the holds.
    fn sweep(&self) -> [Option<Cause>; 3] {
        ["a", "b", "c"].map(|name| cause(&self.repair(name)))
    }

    fn admit(&self, manifest: &Value, stored: Option<&Object>) -> Option<Cause> {
        cause(&self.decide(&object(manifest), Phase::Admission { stored, by_kubelet: false }).1)
    }

    fn write(&mut self, node: &Object, decision: &Decision) {
        let mut written = node.patched(&patch::operations(node, &decision.edits)).unwrap();
        written.resource_version.push('1');
        self.objects.insert(written.into());
    }

    fn repair_and_write(&mut self, name: &str) {
        let (node, decision) = (self.node(name), self.repair(name));
        self.write(&node, &decision);
    }

    fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }
}

#[test]
fn trimtabs_deployment_is_found_under_another_name_too() {
    let renamed = with(deployment(json!({})), json!({"metadata": {"name": "defaults"}}));
    let mut cluster = Cluster::new(taint("NoSchedule"), [renamed]);
    assert_eq!(cluster.sweep(), [None; 3]);

    let (mut policies, mut namespaces) =
        (cluster.policy_set.policies.clone(), SystemNamespaces::around("trimtab-system"));
    namespaces.own_deployment = "defaults".into();
    let manifest = json!({"kind": "NodePolicy", "metadata": {"name": "p"}, "spec": taint("NoSchedule")});
    let policy = Object::from_manifest("nodepolicies.trimtab.dev", &manifest);
    policies.update(&policy.id, Some(&policy), &namespaces);
    cluster.policy_set = PolicySet::new(2, policies, Ledger::default(), &[].into());
    cluster.keys = Arc::default();
    cluster.put(&node("a"));
    assert_eq!(cluster.sweep(), [None, None, TOLERATION]);
}

#[test]
fn only_the_last_node_where_trimtab_can_run_is_kept() {
    let tainted = |name, key| with(node(name), json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}));
    let (plain, no_schedule) = (|| deployment(json!({})), || taint("NoSchedule"));
    let linux = with(node("a"), json!({"metadata": {"labels": {"os": "linux"}}}));
    let only_linux = json!({"match": {"selector": {"matchLabels": {"os": "linux"}}}});
    for (spec, objects, expected) in [
        (no_schedule(), vec![plain()], [None, None, TOLERATION]),
        (taint("NoExecute"), vec![plain()], [None, None, TOLERATION]),
        (with(no_schedule(), json!({"dryRun": true})), vec![plain()], [None, None, TOLERATION]),
        (no_schedule(), vec![plain(), tainted("c", "gpu")], [None, TOLERATION, None]),
        (no_schedule(), vec![plain(), tainted("c", "node.kubernetes.io/unschedulable")], [None, TOLERATION, None]),
        (
            no_schedule(),
            vec![deployment(json!({"nodeSelector": {"os": "linux"}})), linux.clone()],
            [TOLERATION, None, None],
        ),
        (with(no_schedule(), only_linux), vec![plain(), linux], [None; 3]),
        (no_schedule(), vec![deployment(json!({"tolerations": [{"key": "k", "operator": "Exists"}]}))], [None; 3]),
        (with(no_schedule(), json!({"allowDisruption": true})), vec![plain()], [None; 3]),
        (taint("PreferNoSchedule"), vec![plain()], [None; 3]),
        (no_schedule(), vec![], [None; 3]),
    ] {
        let cluster = Cluster::new(spec.clone(), objects.clone());
        assert_eq!([cluster.sweep(), cluster.sweep()], [expected; 2], "{spec} {objects:?}");
    }
}

#[test]
fn one_node_stays_open_however_decisions_writes_and_edits_of_nodes_interleave() {
    let spec = with(taint("NoSchedule"), json!({"match": {"selector": {"matchLabels": {"wanted": "true"}}}}));
    check(200, vec((0..3usize, 0..5u8), 40), |steps, reach| {
        let (mut cluster, mut writes) = (Cluster::new(spec.clone(), [deployment(json!({}))]), [None, None, None]);
        let mut was_held = false;
        for (place, action) in steps {
            let name = ["a", "b", "c"][place];
            let node = cluster.node(name);
            match (action, writes[place].take()) {
                (0, write) => {
                    let wanted = (node.labels().get("wanted") != Some("true")).to_string();
                    let edits = [(Key::label("wanted"), Some(wanted))].into();
                    cluster.write(&node, &Decision { edits, ..Decision::default() });
                    writes[place] = write;
                }
                (1, Some((version, decision))) if version == node.resource_version => cluster.write(&node, &decision),
                _ => {
                    let decision = cluster.repair(name);
                    was_held |= cause(&decision).is_some();
                    writes[place] = Some((node.resource_version.clone(), decision)).filter(|it| !it.1.edits.is_empty());
                }
            }
            prop_assert!(["a", "b", "c"].iter().any(|it| cluster.node(it).strings(Field::Taint).keys().count() == 0));
        }
        reach.note("a hold", was_held);
        Ok(())
    });
}

#[test]
fn a_node_whose_taint_may_still_be_written_is_not_counted_on_until_that_write_has_ended() {
    let mut cluster = Cluster::new(taint("NoSchedule"), [deployment(json!({}))]);
    cluster.put(&with(node("c"), json!({"metadata": {"labels": {"pool": "c"}}})));
    assert_eq!(cluster.sweep(), [None, None, TOLERATION]);
    let only_c = json!({"match": {"selector": {"matchLabels": {"pool": "c"}}}});
    cluster.policy_set = policy_set(with(taint("NoSchedule"), only_c));
    assert_eq!(cluster.sweep(), [None, None, TOLERATION]);
    cluster.wait(30);
    assert_eq!(cluster.sweep(), [None; 3]);
}

#[test]
fn the_webhook_taints_only_a_node_that_trimtab_does_not_need() {
    let mut cluster = Cluster::new(taint("NoSchedule"), [deployment(json!({}))]);
    assert_eq!(cluster.admit(&node("new"), None), None);
    assert_eq!(cluster.admit(&node("a"), Some(&cluster.node("a"))), TOLERATION);
    ["a", "b"].into_iter().for_each(|name| cluster.repair_and_write(name));
    // Someone removes the taint from `a`, which is restored for as long as there is another Node.
    assert_eq!(cluster.admit(&node("a"), Some(&cluster.node("a"))), None);
    cluster.objects.remove(&cluster.node("c").id);
    assert_eq!(cluster.admit(&node("a"), Some(&cluster.node("a"))), TOLERATION);
    assert_eq!(cluster.admit(&node("new"), None), TOLERATION);
}

#[test]
fn trimtabs_last_running_pod_is_not_evicted_while_the_other_is_pending() {
    let only_a = json!({"match": {"selector": {"matchLabels": {"pool": "a"}}}});
    let a = with(node("a"), json!({"metadata": {"labels": {"pool": "a"}}}));
    let objects = [deployment(json!({})), a, replica("one", "a"), replica("two", "")];
    let mut cluster = Cluster::new(with(taint("NoExecute"), only_a), objects);
    assert_eq!(cluster.sweep(), [TOLERATION, None, None]);
    cluster.put(&replica("two", "b"));
    assert_eq!(cluster.sweep(), [None; 3]);
}

#[test]
fn evictions_take_turns_and_the_pause_starts_when_a_taint_is_written_or_a_leader_takes_over() {
    let mut cluster = Cluster::new(taint("NoExecute"), ["a", "b", "c"].map(|name| pod(name, name)));
    assert_eq!(cluster.sweep(), [None, PACE, PACE]);
    cluster.wait(600);
    assert_eq!(cluster.sweep(), [None, PACE, PACE]);
    cluster.repair_and_write("a");
    assert_eq!(cluster.sweep(), [None, PACE, PACE]);
    cluster.wait(29);
    let (recheck_at, waiting) = cluster.decide(&cluster.node("b"), Phase::Repair { holds: &Holds::new() });
    assert_eq!((recheck_at, cause(&waiting)), (Some(cluster.now + SignedDuration::from_secs(1)), PACE));
    cluster.wait(1);
    assert_eq!(cluster.sweep(), [None, None, PACE]);
    cluster.keys.start_leading(cluster.now);
    assert_eq!(cluster.sweep(), [None, PACE, PACE]);
    cluster.wait(30);
    assert_eq!(cluster.sweep(), [None, None, PACE]);
}

#[test]
fn only_a_taint_that_would_evict_a_pod_waits_in_a_repair_and_at_admission() {
    let tolerating = |seconds: Value| json!({"spec": {"tolerations": [{"key": "k", "operator": "Exists", "tolerationSeconds": seconds}]}});
    for (more_spec, more_pod, expected) in [
        (json!({}), json!({}), PACE),
        (json!({}), tolerating(json!(60)), PACE),
        (json!({}), tolerating(json!(null)), None),
        (json!({}), json!({"spec": {"nodeName": "c"}}), None),
        (json!({}), json!({"status": {"phase": "Succeeded"}}), None),
        (json!({"allowDisruption": true}), json!({}), None),
        (json!({"dryRun": true}), json!({}), None),
    ] {
        let pods = [pod("a", "a"), with(pod("b", "b"), more_pod.clone())];
        let cluster = Cluster::new(with(taint("NoExecute"), more_spec.clone()), pods);
        let admitted = cluster.admit(&node("b"), Some(&cluster.node("b")));
        assert_eq!([cluster.sweep()[1], admitted], [expected; 2], "{more_spec} {more_pod}");
    }
}

#[test]
fn a_node_keeps_its_old_effect_while_it_waits_for_no_execute() {
    let templated = |effect: &str| taint(&format!("{{{{ '{effect}' }}}}"));
    let mut cluster = Cluster::new(templated("NoSchedule"), ["a", "b"].map(|name| pod(name, name)));
    ["a", "b"].into_iter().for_each(|name| cluster.repair_and_write(name));
    cluster.policy_set = policy_set(templated("NoExecute"));
    ["a", "b"].into_iter().for_each(|name| cluster.repair_and_write(name));
    let taints = ["a", "b"].map(|name| String::from_iter(cluster.node(name).strings(Field::Taint).keys()));
    assert_eq!(taints, ["k:NoExecute", "k:NoSchedule"]);
}

#[test]
fn deployments_and_pods_are_cached_only_for_the_taints_that_need_them() {
    for (spec, expected) in [
        (taint("PreferNoSchedule"), [false, false]),
        (taint("{% if not facts %}NoSchedule{% endif %}"), [true, false]),
        (taint("{{ facts.effect }}"), [true, true]),
        (taint("NoExecute"), [true, true]),
        (with(taint("NoExecute"), json!({"allowDisruption": true})), [false, false]),
    ] {
        let needs = policy_set(spec.clone()).watches.needs;
        let cached = [ResourceName::DEPLOYMENTS, ResourceName::PODS].map(|it| needs.0.contains_key(&it.into()));
        assert_eq!(cached, expected, "{spec}");
    }
}
