//! Tests of the decision for one Pod, in a cluster that has the classes `standard` and `sandbox`.

use serde_json::{Value, json};

use super::{
    decide::{Decision, NewPod, decide},
    record::Record,
    rules::{PRIORITY_CLASSES, PodRules, RUNTIME_CLASSES, TOLERATION_WHITELIST},
};
use crate::{
    k8s::{Edits, Object, Objects, Snapshot},
    policy::{PolicyId, State, Target},
    testing::{NOW, controlled_by, object, policies, with, yaml},
};

const APP: &str = "{name: app, image: nginx}";

fn controller(kind: &str) -> Value {
    let metadata = json!({"namespace": "shop", "name": "web", "uid": "web"});
    let spec = yaml("selector: {matchLabels: {app: web, pod-template-hash: abc}}");
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

/// Decides for a ReplicaSet's Pod. In `pod`, `container` stands for its one container and `namespace` for its Namespace.
fn decision(specs: &[&str], pod: &str) -> (Value, Decision) {
    let pod = yaml(pod);
    let base = json!({
        "kind": "Pod",
        "metadata": {"namespace": "shop", "name": "a", "ownerReferences": controlled_by(&controller("ReplicaSet"))},
        "spec": {"containers": [with(yaml(APP), pod.get("container").cloned().unwrap_or(json!({})))]},
    });
    let namespace = json!({"kind": "Namespace", "metadata": pod.get("namespace").unwrap_or(&json!({}))});
    let manifest = with(base, with(pod, json!({"container": null, "namespace": null})));
    let mut objects = Snapshot::default();
    objects.insert(object(&with(namespace, json!({"metadata": {"name": "shop"}}))));
    objects.insert(object(&controller("ReplicaSet")));
    for (resource, class) in [
        (PRIORITY_CLASSES, "{kind: PriorityClass, metadata: {name: standard}, value: 7}"),
        (
            RUNTIME_CLASSES,
            "{kind: RuntimeClass, metadata: {name: sandbox}, scheduling: {nodeSelector: {pool: sandbox}}}",
        ),
    ] {
        objects.insert(Object::from_manifest(resource, &yaml(class)).into());
    }
    let policies = policies("PodPolicy", ["p", "q"].into_iter().zip(specs.iter().map(|spec| yaml(spec))));
    let matching = Vec::from_iter(policies.of::<PodRules>());
    assert_eq!(matching.len(), specs.len(), "a policy is invalid");
    let pod = object(&manifest);
    let target = Target::gather(&pod, NOW, |id| objects.get(id));
    let new = NewPod { target, spec: &manifest["spec"], edits: &Edits::new(), limit_ranges: Some(&[]) };
    let decision = decide(&new, &matching, &mut |id| objects.get(id));
    (manifest, decision)
}

/// Returns the spec that the patch makes.
fn defaulted(specs: &[&str], pod: &str) -> Value {
    let (mut manifest, decision) = decision(specs, pod);
    json_patch::patch(&mut manifest, &decision.operations).unwrap();
    assert_eq!(manifest["spec"], decision.spec);
    decision.spec
}

#[test]
fn the_pods_own_entries_win_and_then_the_higher_priority_field_by_field() {
    let low = "pod: {nodeSelector: {a: low, b: low, c: low}, dnsConfig: {options: [{name: ndots, value: '2'}]}}";
    let high = "{priority: 1, pod: {nodeSelector: {a: high, b: high}}}";
    let spec = defaulted(&[low, high], "spec: {nodeSelector: {a: own}, dnsConfig: {options: [{name: ndots}]}}");
    assert_eq!(spec["nodeSelector"], json!({"a": "own", "b": "high", "c": "low"}));
    assert_eq!(spec["dnsConfig"], json!({"options": [{"name": "ndots"}]}));
}

#[test]
fn fields_from_a_later_kubernetes_survive() {
    let policy =
        "{pod: {securityContext: {fsGroup: 1}}, containers: [{env: [{name: B}], resources: {requests: {cpu: 1}}}]}";
    let pod = "{spec: {new: 1, securityContext: {new: 2}}, container: {new: 3, env: [{name: A, new: 4}], resources: {new: 5}}}";
    let expected = "{new: 1, securityContext: {new: 2, fsGroup: 1}, containers: [{name: app, image: nginx, new: 3,
        env: [{name: A, new: 4}, {name: B}], resources: {new: 5, requests: {cpu: 1}}}]}";
    assert_eq!(defaulted(&[policy], pod), yaml(expected));
}

#[test]
fn the_containers_own_sources_of_variables_still_win() {
    let own = "container: {envFrom: [{configMapRef: {name: own}}]}";
    let policy = "containers: [{envFrom: [{configMapRef: {name: a}}, {configMapRef: {name: b}}], env: [{name: TZ}]}]";
    let container = defaulted(&[policy], own)["containers"][0].take();
    assert_eq!([0, 1, 2].map(|it| container["envFrom"][it]["configMapRef"]["name"].clone()), ["a", "b", "own"]);
    assert_eq!(container["env"], Value::Null);
    let beside = policy.replace("env: [", "besideEnvFrom: true, env: [");
    assert_eq!(defaulted(&[&beside], own)["containers"][0]["env"], json!([{"name": "TZ"}]));
}

#[test]
fn a_spread_selects_one_revision_and_keeps_the_spreading_over_hosts() {
    let spec = defaulted(&["pod: {topologySpreadConstraints: [{topologyKey: zone}]}"], "{}");
    let constraint = |key: &str, skew: u32| {
        let selector = controller("ReplicaSet")["spec"]["selector"].take();
        json!({"topologyKey": key, "maxSkew": skew, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector})
    };
    assert_eq!(
        spec["topologySpreadConstraints"],
        json!([constraint("zone", 1), constraint("kubernetes.io/hostname", 3)])
    );
}

#[test]
fn nothing_picks_a_node_for_a_pod_that_has_one() {
    let policy =
        "pod: {nodeSelector: {pool: a}, runtimeClassName: sandbox, topologySpreadConstraints: [{topologyKey: zone}]}";
    let of_a_daemon_set = json!({"metadata": {"ownerReferences": controlled_by(&controller("DaemonSet"))}});
    let by_field = "spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
        {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [a]}]}]}}}}";
    for pod in [
        "spec: {nodeName: a}",
        "spec: {nodeSelector: {kubernetes.io/hostname: a}}",
        by_field,
        &of_a_daemon_set.to_string(),
    ] {
        assert_eq!(decision(&[policy], pod).1.operations, [], "{pod}");
    }
}

#[test]
fn a_default_that_would_keep_the_pod_from_running_is_left_out_with_a_reason() {
    let required = |pool: &str| {
        let term = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": [pool]}]});
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}})
    };
    let whitelist = json!({"namespace": {"annotations": {TOLERATION_WHITELIST: r#"[{"key": "gpu"}]"#}}}).to_string();
    for (policy, pod, reason) in [
        ("pod: {nodeSelector: {pool: a}}", &*format!("spec: {{affinity: {}}}", required("b")), "node affinity"),
        (&*format!("pod: {{affinity: {}}}", required("b")), "spec: {nodeSelector: {pool: a}}", "nodeSelector"),
        ("pod: {nodeSelector: {kubernetes.io/os: linux}}", "spec: {os: {name: windows}}", "another kubernetes.io/os"),
        ("pod: {runtimeClassName: sandbox}", "spec: {nodeSelector: {pool: a}}", "another pool"),
        ("pod: {tolerations: [{key: spot}]}", &whitelist, "whitelist"),
        (
            "pod: {securityContext: {runAsNonRoot: true}}",
            "container: {securityContext: {runAsUser: 0}}",
            "runAsUser: 0",
        ),
        ("pod: {nodeSelector: {pool: '{{ namespace.metadata.labels.pool }}'}}", "{}", "undefined"),
        ("containers: [{volumeMounts: [{name: a, mountPath: /a}]}]", "{}", "no volume a"),
        ("pod: {tolerations: [{key: spot}], nodeSelector: {pool: spot}}", &whitelist, "toleration is left out"),
        ("images: [{from: docker.io, to: m.example.com}]", "container: {imagePullPolicy: Never}", "never pulls"),
        (
            "containers: [{volumeMounts: [{name: a, mountPath: /etc/ssl/more}]}]",
            "{spec: {volumes: [{name: a}]}, container: {volumeMounts: [{name: a, mountPath: /etc/ssl, readOnly: true}]}}",
            "nested",
        ),
        (
            "pod: {tolerations: [{key: spot}]}",
            "{metadata: {ownerReferences: null, managedFields: [{operation: Apply}]}, spec: {tolerations: [{key: own}]}}",
            "applying the Pod's manifest again",
        ),
        ("containers: [{lifecycle: {preStop: {sleep: {seconds: 30}}}}]", "{}", "grace period"),
    ] {
        let Decision { operations, record, .. } = decision(&[policy], pod).1;
        let reasons = json!(record.policies["p"].left_out).to_string();
        assert!(operations.is_empty() && reasons.contains(reason), "{policy}: {operations:?} {reasons}");
    }
}

#[test]
fn a_container_gets_no_field_that_its_pod_sets_for_all() {
    let policy = "containers: [{securityContext: {runAsUser: 5, readOnlyRootFilesystem: true}}]";
    let spec = defaulted(&[policy], "spec: {securityContext: {runAsUser: 1}}");
    assert_eq!(spec["containers"][0]["securityContext"], json!({"readOnlyRootFilesystem": true}));
}

#[test]
fn a_rule_chooses_containers_by_name_and_by_the_image_as_it_was_written() {
    let policy = "{images: [{from: docker.io, to: m.example.com}], containers: [
        {names: [a*], env: [{name: A}]}, {names: ['!app'], env: [{name: B}]}, {images: [docker.io/*], env: [{name: C}]}]}";
    let container = defaulted(&[policy], "{}")["containers"][0].take();
    assert_eq!(container, yaml("{name: app, image: m.example.com/library/nginx, env: [{name: A}, {name: C}]}"));
}

#[test]
fn a_priority_class_brings_its_value() {
    let spec = defaulted(&["pod: {priorityClassName: standard}"], "spec: {priority: 0}");
    assert_eq!([&spec["priority"], &spec["preemptionPolicy"]], [&json!(7), &json!("PreemptLowerPriority")]);
}

#[test]
fn a_policy_that_no_pod_could_take_is_invalid() {
    for (spec, cause) in [
        ("containers: [{resources: {limits: {cpu: 1}}}]", "spec.containers[0].resources: a limit needs a request"),
        ("containers: [{resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]", "above the limit"),
        ("containers: [{resources: {requests: {memory: lots}}}]", "not a quantity"),
        ("containers: [{securityContext: {privileged: true}}]", "privileged"),
        ("pod: {tolerations: [{key: a, operator: Exists, value: b}]}", "takes no value"),
        ("pod: {nodeSelector: {zone: '{{ node.metadata.name }}'}}", "node"),
        ("images: [{from: nginx, to: example.com}]", "spec.images[0].from"),
        ("match: {includeSystemNamespaces: true}", "system namespaces"),
    ] {
        let policies = policies("PodPolicy", [("p", yaml(spec))]);
        let State::Invalid(invalid) = &policies.meta(&PolicyId::new("PodPolicy", "p")).unwrap().state else {
            panic!("{spec} is valid");
        };
        assert!(invalid.to_string().contains(cause), "{invalid}");
    }
}

#[test]
fn a_toleration_is_added_beside_one_for_another_value_and_names_its_operator() {
    let spec = defaulted(
        &["pod: {tolerations: [{key: pool, value: spot}]}"],
        "spec: {tolerations: [{key: pool, value: own}]}",
    );
    assert_eq!(spec["tolerations"], yaml("[{key: pool, value: own}, {key: pool, operator: Equal, value: spot}]"));
}

#[test]
fn a_policys_rule_for_a_container_wins_over_its_default_for_all() {
    let policy = "{pod: {securityContext: {runAsUser: 1}}, containers: [{securityContext: {runAsUser: 2}}]}";
    let spec = defaulted(&[policy], "{}");
    assert_eq!([&spec, &spec["containers"][0]].map(|it| it["securityContext"]["runAsUser"].clone()), [1, 2]);
}

#[test]
fn a_second_call_does_not_match_a_rewritten_image_anew() {
    let policy =
        "{images: [{from: docker.io, to: m.example.com}], containers: [{images: ['!nginx'], env: [{name: A}]}]}";
    let Decision { spec, record, .. } = decision(&[policy], "{}").1;
    let pod = json!({"metadata": {"annotations": {Record::ANNOTATION: json!(record).to_string()}}, "spec": spec});
    assert_eq!(decision(&[policy], &pod.to_string()).1.operations, []);
}
