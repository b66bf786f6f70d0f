//! Takes the chart from its install to its uninstall.

use std::{collections::BTreeSet, fs, path::Path, time::Duration};

use super::{
    RealNodes,
    container::{Container, restarts},
    is_short,
};
use crate::{fixture::*, plane::guests::NAMES};

/// The pause between a stream's creates. The short form's debug build cannot keep up with it on an emulated node.
const PACE: Duration = Duration::from_millis(100);
const IMAGES_USER: u32 = 65532;
/// OpenShift gives each namespace's pods a user such as this one.
const ASSIGNED_USER: u32 = 1_000_680_000;

/// These steps share one test, because the nodes take a minute or two to start.
#[test]
#[ignore = "run it with `make test-nodes`"]
fn it_is_installed_upgraded_and_uninstalled() {
    let nodes = RealNodes::start();
    nodes.create_namespace(OWN_NAMESPACE, json!({"pod-security.kubernetes.io/enforce": "restricted"}));
    let before = everything(&nodes);

    let replicas = nodes.deploy(&json!({}));
    nodes.show("the chart is installed with its defaults");
    nodes.policy("MetadataPolicy/team", "{match: {resources: [services]}, labels: {team: blue}}");
    until_on_guests(|| is_admitted(&nodes), |it| *it);
    nodes.show("a Service gets its label at admission, through the webhook's cluster IP");
    the_replicas_are_confined_and_probed(&nodes, &replicas);

    let values =
        with(agent(&nodes), json!({"image": {"tag": "next"}, "podSecurityContext": {"runAsUser": ASSIGNED_USER}}));
    under_a_stream(&nodes, "a rolling upgrade", || {
        for pod in nodes.deploy(&values) {
            assert_eq!(pod["spec"]["containers"][0]["image"], "trimtab:next");
            Container::of(&nodes, &pod).assert_confined(ASSIGNED_USER, 256);
        }
    });
    the_agent_labels_its_node(&nodes);
    under_a_stream(&nodes, "the leader killed", || lose_the_leader(&nodes, "KILL"));
    if !is_short() {
        under_a_stream(&nodes, "the leader frozen until its liveness probe fails", || lose_the_leader(&nodes, "STOP"));
        a_file_that_is_mounted_alone_is_followed(&nodes, &values);
        the_host_network_serves_where_pods_cannot_be_reached(&nodes, &values);
    }

    an_uninstall_leaves_only_what_the_docs_name(&nodes, &before);
    let (pids, dir) = ([nodes.plane.pids(), nodes.guests.pids().into()].concat(), nodes.plane.dir().to_owned());
    drop(nodes);
    assert!(!dir.exists() && pids.iter().all(|pid| !Path::new(&format!("/proc/{pid}")).exists()));
}

/// A dry run is never repaired, so only the webhook can have labelled it.
fn is_admitted(nodes: &RealNodes) -> bool {
    let service = manifest("Service/probe", json!({"spec": {"clusterIP": "None"}}));
    label(&nodes.call("POST", "Service?dryRun=All", "json", &service).unwrap(), "team") == "blue"
}

fn the_replicas_are_confined_and_probed(nodes: &RealNodes, replicas: &[Value]) {
    assert_ne!(replicas[0]["spec"]["nodeName"], replicas[1]["spec"]["nodeName"]);
    let peaks = replicas.iter().map(|pod| {
        let container = Container::of(nodes, pod);
        let probes =
            || nodes.kubectl(&format!("get --raw /api/v1/nodes/{}/proxy/metrics/probes", container.node), &NULL);
        let has_passed = |metrics: &str, probe: &str| {
            metrics.lines().any(|line| [name(pod), probe, "successful"].iter().all(|part| line.contains(part)))
        };
        until_on_guests(probes, |metrics| has_passed(metrics, "Liveness") && has_passed(metrics, "Readiness"));
        assert_eq!(restarts(&nodes.own().get(&format!("Pod/{}", name(pod)))), 0);
        container.assert_confined(IMAGES_USER, 256)
    });
    let peak = peaks.max().unwrap();
    nodes.show(&format!("both probes pass; no root, capability or writable root; {peak} of 256 MiB at the peak"));
}

/// Runs `disrupt` while a user keeps creating Services. No create may fail, and each must get its label in the end.
fn under_a_stream(nodes: &RealNodes, what: &str, disrupt: impl FnOnce()) {
    let stream = Stream::paced(nodes, if is_short() { 4 * PACE } else { PACE });
    disrupt();
    until_on_guests(|| is_admitted(nodes), |it| *it);
    let (made, outcome) = stream.finish_counting();
    assert_eq!(outcome.unanswered, 0);
    nodes.show(&format!("{what}: of {made} creates, 0 were refused and {} missed and repaired", outcome.missed));
}

/// Sends the leader's process a signal, and waits until the kubelet has restarted it and a replica leads again.
fn lose_the_leader(nodes: &RealNodes, signal: &str) {
    let holder = || nodes.own().get("Lease/trimtab")["spec"]["holderIdentity"].as_str().unwrap_or_default().to_owned();
    let leader = until_on_guests(holder, |holder| !holder.is_empty());
    let object = format!("Pod/{}", leader.split('_').next().unwrap());
    let pod = nodes.own().get(&object);
    Container::of(nodes, &pod).inspect(&format!("kill -s {signal} $pid"));
    until_on_guests(|| nodes.own().get(&object), |now| restarts(now) > restarts(&pod));
    until_on_guests(holder, |holder| !holder.is_empty() && *holder != leader);
    nodes.await_replicas();
}

/// Puts files on the nodes, and returns the values for an agent and a policy that make labels of them.
fn agent(nodes: &RealNodes) -> Value {
    for node in NAMES {
        nodes.on(node, &format!("mkdir /etc/site; echo rack-of-{node} >/etc/site/rack"));
    }
    // The restricted Pod Security Standard allows no host path.
    nodes.patch(&format!("Namespace/{OWN_NAMESPACE}"), labelled(json!({"pod-security.kubernetes.io/enforce": null})));
    yaml(
        "
        agent: {enabled: true, config: {hostname: {enabled: true}, files: {rack: {path: /etc/site/rack}}}}
        nodePolicies:
          site:
            mode: Enforce
            labels:
              example.com/rack: '{{ facts.files.rack }}'
              example.com/machine: '{{ facts.hostname.value }}'
              example.com/zone: \"{{ facts.files.zone | default('none') }}\"
        ",
    )
}

fn await_label(nodes: &RealNodes, node: &str, key: &str, value: &str) {
    until_on_guests(|| label(&nodes.get(&format!("Node/{node}")), &format!("example.com/{key}")), |it| it == value);
}

fn agents(nodes: &RealNodes, node: &str) -> Vec<Value> {
    let query = format!("labelSelector=app.kubernetes.io/component=agent&fieldSelector=spec.nodeName={node}");
    nodes.own().list(&format!("Pod?{query}"))
}

fn the_agent_labels_its_node(nodes: &RealNodes) {
    for node in NAMES {
        await_label(nodes, node, "rack", &format!("rack-of-{node}"));
        await_label(nodes, node, "machine", node);
    }
    nodes.on("node-2", "echo moved >/etc/site/new; mv /etc/site/new /etc/site/rack");
    await_label(nodes, "node-2", "rack", "moved");
    let peak = Container::of(nodes, &agents(nodes, "node-2")[0]).assert_confined(IMAGES_USER, 48);
    nodes.show(&format!("each agent labels its Node and follows a renamed file; {peak} of 48 MiB at the peak"));
}

/// In a system directory, the chart mounts only the file. This shows what `docs/agent.md` says of that.
fn a_file_that_is_mounted_alone_is_followed(nodes: &RealNodes, values: &Value) {
    let values = with(values.clone(), json!({"agent": {"config": {"files": {"zone": {"path": "/etc/zone"}}}}}));
    chart::helm(&nodes.plane, "upgrade", &values);
    let events = || nodes.own().list("Event?fieldSelector=reason=FailedMount");
    until_on_guests(events, |events| events.iter().any(|it| it["message"].to_string().contains("/etc/zone")));
    NAMES.into_iter().for_each(|node| drop(nodes.on(node, "echo a >/etc/zone")));
    NAMES.into_iter().for_each(|node| await_label(nodes, node, "zone", "a"));

    nodes.on("node-1", "echo b >/etc/zone");
    await_label(nodes, "node-1", "zone", "b");
    nodes.on("node-1", "echo c >/etc/zone.new; mv /etc/zone.new /etc/zone");
    nodes.own().delete(&format!("Pod/{}", name(&agents(nodes, "node-1")[0])));
    await_label(nodes, "node-1", "zone", "c");
    nodes.show("a file that is mounted alone holds up its agent until it exists, and is then followed");
}

/// The API server's connections start from `node-1`, so a firewall there makes the cluster one like EKS with another
/// CNI.
fn the_host_network_serves_where_pods_cannot_be_reached(nodes: &RealNodes, values: &Value) {
    nodes.on("node-1", "iptables -I OUTPUT -d 10.244.0.0/16 -p tcp ! --dport 8080 -j REJECT --reject-with tcp-reset");
    until_on_guests(|| is_admitted(nodes), |it| !it);
    let values = with(values.clone(), documented_values("Amazon EKS"));
    nodes.deploy(&values);
    until_on_guests(|| is_admitted(nodes), |it| *it);
    nodes.show("with the pods' addresses cut off, the values for EKS bring admission back");
    // There are only as many nodes as replicas, so no pod can be added for the rollout.
    let values = with(values, json!({"image": {"tag": ""}}));
    under_a_stream(nodes, "a rolling upgrade on the host network", || drop(nodes.deploy(&values)));
}

fn an_uninstall_leaves_only_what_the_docs_name(nodes: &RealNodes, before: &BTreeSet<String>) {
    nodes.delete("MetadataPolicy/team");
    let uninstall = ["uninstall", "trimtab", "--namespace", OWN_NAMESPACE, "--wait", "--timeout=3m"];
    assert!(nodes.plane.helm().args(uninstall).output().unwrap().status.success());
    until_on_guests(|| nodes.own().list("Pod"), Vec::is_empty);
    for node in NAMES {
        until_on_guests(|| nodes.on(node, "pidof trimtab || true"), String::is_empty);
    }

    let manual = fs::read_to_string(format!("{DOCS}/installing.md")).unwrap();
    let section = manual.split("\n## ").find(|section| section.starts_with("Uninstalling")).unwrap();
    let is_named = |object: &str| {
        let (resource, name) = object.split_once('/').unwrap();
        let kind = resource.split('.').next().unwrap();
        let in_plural = |plural: &str| section.contains(plural);
        match kind {
            "customresourcedefinition" => name.ends_with(".trimtab.dev") && in_plural("CRDs"),
            "nodefacts" => in_plural("NodeFacts"),
            _ => section.to_lowercase().contains(&format!("{kind} `{name}`")),
        }
    };
    let left = || Vec::from_iter(everything(nodes).difference(before).cloned());
    let left = until_on_guests(left, |left| left.iter().all(|object| is_named(object)));
    nodes.show(&format!("an uninstall leaves no process, and {} objects that the manual names", left.len()));
}

/// Lists every object of the cluster as `kind.group/name`, except Events and what the API server keeps for itself.
fn everything(nodes: &RealNodes) -> BTreeSet<String> {
    let stdout = |arguments: &str| String::from_utf8(nodes.try_kubectl(arguments, &NULL).stdout).unwrap();
    let resources = stdout("api-resources --verbs=list --output=name");
    let resources = resources.lines().filter(|it| !it.starts_with("events") && !it.starts_with("apiservices"));
    let listed = stdout(&format!("get {} --all-namespaces --output=name", Vec::from_iter(resources).join(",")));
    assert_mentions(&listed, &["node/node-1"]);
    // A kubelet can create its Lease some time after its Node is Ready.
    listed.lines().filter(|it| !it.starts_with("lease.coordination.k8s.io/node-")).map(String::from).collect()
}
