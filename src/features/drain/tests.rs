//! Tests of the decisions, on one Deployment whose Pods run on the cordoned Node `old` or on `new`.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    attempts::Attempts,
    decide::{Action, Answer, Cleanup, Context, NoSurge, OPT_OUT, Step},
    records::REQUESTED,
    records::Request,
};
use crate::{
    k8s::{Object, ObjectId, Objects, ResourceName, Snapshot, patch},
    policy::{Policies, State},
    testing::{NOW, controlled_by, object, policies, with, yaml},
    workloads::{Index, PodState, Workload},
};

struct World {
    policies: Policies,
    objects: Snapshot,
    now: Timestamp,
}

fn manifest(kind: &str, name: &str, body: Value) -> Value {
    let metadata = json!({"namespace": "shop", "name": name, "uid": name, "resourceVersion": "1"});
    with(json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata}), body)
}

fn deployment(spec: &str) -> Value {
    let base = yaml("{replicas: 1, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}}}");
    manifest("Deployment", "web", json!({"spec": with(base, yaml(spec))}))
}

fn replica_set(name: &str, replicas: u32) -> Value {
    let metadata = json!({"ownerReferences": controlled_by(&deployment("{}")), "labels": {"pod-template-hash": name}});
    manifest("ReplicaSet", name, json!({"metadata": metadata, "spec": {"replicas": replicas}}))
}

fn budget(name: &str, limit: &str) -> Value {
    manifest("PodDisruptionBudget", name, json!({"spec": with(yaml(limit), json!({"selector": {}}))}))
}

fn seconds(seconds: u64) -> Timestamp {
    NOW + Duration::from_secs(seconds)
}

impl World {
    /// Returns a world with a default policy, and with these ready Pods on the cordoned Node.
    fn new(spec: &str, pods: &[&str]) -> Self {
        let policies = policies("DrainPolicy", [("default", json!({}))]);
        let mut world = Self { policies, objects: Snapshot::default(), now: NOW };
        world.put(&json!({"kind": "Node", "metadata": {"name": "old"}, "spec": {"unschedulable": true}}));
        world.put(&deployment(spec));
        world.put(&replica_set("set", 1));
        pods.iter().for_each(|pod| world.start(pod, "old"));
        world
    }

    fn put(&mut self, manifest: &Value) {
        self.objects.insert(object(manifest));
    }

    /// Adds a Pod that has just become ready.
    fn start(&mut self, name: &str, node: &str) {
        let labels = json!({"app": "web", "pod-template-hash": "set"});
        let metadata =
            json!({"ownerReferences": controlled_by(&replica_set("set", 1)), "labels": labels, "annotations": {}});
        let status = json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": self.now}]});
        self.put(&manifest("Pod", name, json!({"metadata": metadata, "spec": {"nodeName": node}, "status": status})));
    }

    fn pod(&self, name: &str) -> Arc<Object> {
        self.objects.get(&ObjectId::new(ResourceName::PODS, "shop", name)).unwrap()
    }

    fn decide<T>(&self, decide: impl FnOnce(&Context, &Workload) -> T) -> T {
        let index = &Index::of(self.objects.iter().filter(|it| it.id.resource != ResourceName::PODS).cloned());
        let web = index.workload(&ObjectId::new(ResourceName::DEPLOYMENTS, "shop", "web")).unwrap();
        decide(&Context { policies: &self.policies, index, objects: &self.objects, now: self.now }, web)
    }

    fn max_surge(&self) -> Result<u32, NoSurge> {
        self.decide(|context, web| context.surge(web).map(|surge| surge.max_surge))
    }

    fn annotate(&mut self, pod: &str, request: Value) {
        let note = patch::put(&["metadata", "annotations", REQUESTED], request.to_string().into());
        self.objects.insert(self.pod(pod).patched(&[note]).unwrap().into());
    }

    /// Answers an eviction as the webhook does, and returns the time until which it has to wait.
    fn evict(&mut self, name: &str) -> Option<Timestamp> {
        let pod = self.pod(name);
        let (answer, note) =
            self.decide(|context, _| context.answer(&pod, context.node_of(&PodState::of(&pod)), self.now));
        note.into_iter().for_each(|request| self.annotate(name, json!(request)));
        match answer {
            Answer::WaitUntil(until) => Some(until),
            _ => {
                self.objects.remove(&pod.id);
                None
            }
        }
    }

    fn apply(&mut self, step: &Step) {
        self.objects.insert(step.pod.patched(&step.patch).unwrap().into());
    }

    /// Detaches what is due, and returns the names.
    fn detach(&mut self) -> String {
        let steps = self.decide(|context, web| context.detach(web)).map(|it| it.steps).unwrap_or_default();
        steps.iter().for_each(|step| self.apply(step));
        Vec::from_iter(steps.iter().map(|step| &*step.pod.id.name)).join(" ")
    }

    /// Undoes what is due, or returns the time at which it will be.
    fn clean_up(&mut self, pod: &str) -> Result<Action, Timestamp> {
        match self.decide(|context, _| context.cleanup(&self.pod(pod))) {
            Cleanup::Now(step) => {
                self.apply(&step);
                Ok(step.action)
            }
            Cleanup::At(time) => Err(time),
            Cleanup::Nothing => panic!("Pod {pod} has nothing of a surge"),
        }
    }
}

#[test]
fn a_deployment_is_surged_only_as_far_as_it_allows_for_two_pods() {
    let spread = |when| format!("[{{whenUnsatisfiable: {when}, labelSelector: {{matchLabels: {{app: web}}}}}}]");
    let spread = |replicas, when| {
        format!("{{replicas: {replicas}, template: {{spec: {{topologySpreadConstraints: {}}}}}}}", spread(when))
    };
    for (spec, expected) in [
        ("{}", Ok(1)),
        ("replicas: 5", Ok(2)),
        ("{replicas: 5, strategy: {rollingUpdate: {maxSurge: 100%, maxUnavailable: 99%}}}", Ok(5)),
        ("template: {spec: {volumes: [{name: a, emptyDir: {}}, {name: b, ephemeral: {}}]}}", Ok(1)),
        (&spread(1, "DoNotSchedule"), Ok(1)),
        (&spread(2, "ScheduleAnyway"), Ok(1)),
        (&spread(2, "DoNotSchedule"), Err(NoSurge::HardSpread)),
        ("template: {spec: {nodeName: old}}", Err(NoSurge::NodeName)),
        ("replicas: 0", Err(NoSurge::ScaledToZero)),
        ("paused: true", Err(NoSurge::InRollout)),
        ("strategy: {type: Recreate}", Err(NoSurge::Recreate)),
        ("strategy: {rollingUpdate: {maxSurge: 0%}}", Err(NoSurge::NoMaxSurge)),
        ("{replicas: 5, strategy: {rollingUpdate: {maxUnavailable: 100%}}}", Err(NoSurge::AllMayBeUnavailable)),
        ("template: {spec: {volumes: [{name: a, iscsi: {}}]}}", Err(NoSurge::Volume("a".into()))),
    ] {
        assert_eq!(World::new(spec, &[]).max_surge(), expected, "{spec}");
    }
}

#[test]
fn a_claim_must_be_known_to_be_shareable() {
    let mut world =
        World::new("template: {spec: {volumes: [{name: a, persistentVolumeClaim: {claimName: data}}]}}", &[]);
    assert!(world.max_surge().is_err());
    for (modes, is_surged) in [
        ("[ReadWriteOnce]", false),
        ("[ReadWriteOncePod]", false),
        ("[ReadWriteOnce, ReadOnlyMany]", false),
        ("[ReadWriteMany]", true),
        ("[ReadOnlyMany]", true),
    ] {
        world.put(&manifest("PersistentVolumeClaim", "data", json!({"spec": {"accessModes": yaml(modes)}})));
        assert_eq!(world.max_surge().is_ok(), is_surged, "{modes}");
    }
}

#[test]
fn a_surge_is_needed_where_the_budget_has_no_room_and_one_more_pod_makes_some() {
    for (replicas, limit, expected) in [
        (1, "maxUnavailable: 1", Ok(1)),
        (3, "maxUnavailable: 0", Ok(1)),
        (3, "minAvailable: 75%", Ok(1)),
        (3, "minAvailable: 3", Ok(1)),
        (3, "minAvailable: 2", Err(NoSurge::Unneeded)),
        (3, "maxUnavailable: 1%", Err(NoSurge::Unneeded)),
        (3, "minAvailable: 4", Ok(1)),
        (3, "{}", Err(NoSurge::Budget("b".into()))),
    ] {
        let mut world = World::new(&format!("replicas: {replicas}"), &[]);
        world.put(&budget("b", limit));
        assert_eq!(world.max_surge(), expected, "{limit} of {replicas}");
        world.put(&budget("second", limit));
        assert_eq!(world.max_surge(), Err(NoSurge::TwoBudgets));
    }
}

#[test]
fn opting_out_is_the_reason_only_where_a_surge_would_be_needed() {
    for (limit, expected) in [("minAvailable: 3", NoSurge::OptedOut), ("minAvailable: 2", NoSurge::Unneeded)] {
        let mut world = World::new("{}", &[]);
        world.put(&with(deployment("replicas: 3"), json!({"metadata": {"annotations": {OPT_OUT: "false"}}})));
        world.put(&budget("b", limit));
        assert_eq!(world.max_surge(), Err(expected));
    }
}

#[test]
fn pods_are_surged_in_waves_and_each_replacement_lets_one_go() {
    let mut world = World::new("{replicas: 3, strategy: {rollingUpdate: {maxSurge: 2}}}", &["a", "b", "c"]);
    assert_eq!(["a", "b", "c"].map(|pod| world.evict(pod)), [Some(seconds(180)); 3]);
    assert_eq!([world.detach(), world.detach()], ["a b", ""]);
    assert_eq!(world.evict("a"), Some(seconds(90)));

    world.now = seconds(60);
    world.start("x", "new");
    assert_eq!(["b", "a", "b"].map(|pod| world.evict(pod).is_none()), [false, true, false]);
    assert_eq!(world.detach(), "c");
    assert_eq!(world.evict("c"), Some(seconds(150)));
    world.now = seconds(90);
    assert_eq!(["b", "c"].map(|pod| world.evict(pod).is_none()), [true, false]);
}

#[test]
fn a_replacement_counts_once_it_has_been_ready_for_min_ready_seconds() {
    let mut world = World::new("minReadySeconds: 10", &["a"]);
    world.evict("a");
    world.detach();
    world.start("x", "new");
    world.now = seconds(9);
    assert!(world.evict("a").is_some());
    world.now = seconds(10);
    assert!(world.evict("a").is_none());
}

#[test]
fn a_degraded_deployment_waits_only_for_what_it_had() {
    let mut world = World::new("replicas: 3", &["a"]);
    world.evict("a");
    world.detach();
    world.start("x", "new");
    assert!(world.evict("a").is_none());
}

#[test]
fn a_note_that_a_user_has_written_cannot_prolong_the_wait() {
    let mut world = World::new("{}", &["a"]);
    world.annotate("a", json!({"v": 1, "at": NOW, "last": NOW, "waves": u32::MAX}));
    assert_eq!(world.evict("a"), Some(seconds(180)));
    for note in [json!({"v": 1, "at": Timestamp::MAX, "last": NOW, "waves": 1}), json!("nonsense")] {
        world.annotate("a", note.clone());
        assert_eq!(world.clean_up("a"), Ok(Action::Forget));
        world.annotate("a", note);
        assert_eq!(world.evict("a"), Some(seconds(90)));
    }
}

#[test]
fn a_note_lasts_while_its_drain_keeps_asking_and_outlasts_a_cache_that_lacks_the_cordon() {
    let mut world = World::new("replicas: 3", &["a", "b", "c"]);
    for time in [0, 100, 200] {
        world.now = seconds(time);
        assert_eq!((world.evict("a"), world.clean_up("a")), (Some(seconds(270)), Err(seconds(time + 120))));
    }
    world.now = seconds(320);
    assert_eq!((world.detach(), world.evict("a")), (String::new(), Some(seconds(590))));
    world.put(&json!({"kind": "Node", "metadata": {"name": "old"}}));
    assert_eq!((world.detach(), world.clean_up("a")), (String::new(), Err(seconds(330))));
}

#[test]
fn a_pod_that_is_detached_later_does_not_take_an_earlier_ones_replacement() {
    let mut world = World::new("{replicas: 2, strategy: {rollingUpdate: {maxSurge: 2}}}", &["a", "b"]);
    for (time, pod) in [(0, "b"), (1, "a")] {
        world.now = seconds(time);
        world.evict(pod);
        world.detach();
    }
    world.start("x", "new");
    assert_eq!(["a", "b"].map(|pod| world.evict(pod).is_none()), [false, true]);
}

#[test]
fn a_pod_is_reattached_as_it_was_when_time_is_up_or_its_deployment_moves_on() {
    type Change = fn(&mut World);
    let changes: [(Change, &str); 4] = [
        (|world| world.now = seconds(390), "it was not evicted in time"),
        (|world| world.put(&replica_set("next", 1)), "it is being rolled out"),
        (
            |world| [replica_set("next", 1), replica_set("set", 0)].iter().for_each(|set| world.put(set)),
            "another ReplicaSet",
        ),
        (|world| world.put(&deployment("replicas: 2")), "maxSurge has no room"),
    ];
    for (change, why) in changes {
        let mut world = World::new("replicas: 8", &["a", "b"]);
        let before = world.pod("b");
        _ = ["a", "b"].map(|pod| world.evict(pod));
        assert_eq!((world.detach(), world.clean_up("b")), ("a b".into(), Err(seconds(390))));
        change(&mut world);
        assert!(matches!(world.clean_up("b"), Ok(Action::Reattach(reason)) if reason.contains(why)), "{why}");
        assert!(!world.pod("b").differs_from(&before));
    }
}

#[test]
fn a_policy_that_could_not_work_is_invalid() {
    for (spec, field) in [
        ("timeout: 0s", "spec.timeout"),
        ("timeout: 2h", "spec.timeout"),
        ("reattachAfter: soon", "spec.reattachAfter"),
        ("match: {includeSystemNamespaces: true}", "spec.match.includeSystemNamespaces"),
    ] {
        let policies = policies("DrainPolicy", [("a", yaml(spec))]);
        assert!(matches!(&policies.metas().next().unwrap().state, State::Invalid(why) if why.field == field), "{spec}");
    }
}

#[test]
fn if_the_node_cannot_be_read_only_an_eviction_that_a_drain_would_delay_waits_and_not_for_long() {
    let answer = |spec, noted_at: Option<Timestamp>, now| {
        let mut world = World::new(spec, &[]);
        world.start("a", "new");
        world.now = now;
        noted_at.into_iter().for_each(|at| world.annotate("a", json!(Request { v: 1, at, last: at, waves: 1 })));
        let (answer, note) = world.decide(|context, _| context.answer_without_node(&world.pod("a"), NOW));
        note.into_iter().for_each(|request| world.annotate("a", json!(request)));
        assert_eq!(world.detach(), "");
        answer
    };
    assert!(matches!(answer("{}", None, seconds(89)), Answer::WaitUntil(until) if until == seconds(90)));
    assert!(matches!(answer("{}", None, seconds(90)), Answer::NodeUnread));
    assert!(matches!(answer("{strategy: {type: Recreate}}", None, NOW), Answer::Pass));
    // The leader removes the note from a Pod whose Node is in service, and a newer note must not prolong the wait.
    assert!(matches!(answer("{}", Some(seconds(85)), seconds(90)), Answer::NodeUnread));
}

#[test]
fn a_pods_first_attempt_is_remembered_until_the_attempts_pause_for_two_minutes() {
    let mut attempts = Attempts::default();
    let firsts = [("a", 0), ("b", 5), ("a", 119), ("a", 238), ("a", 358)];
    let firsts = firsts.map(|(uid, now)| attempts.record(&uid.into(), seconds(now)));
    assert_eq!(firsts, [0, 5, 0, 0, 358].map(seconds));
}
