//! Tests the agent's permissions and Pod spec, as the chart installs them.

use std::path::PathBuf;

use super::{Agent, join, rendered};
use crate::fixture::{chart::try_helm, *};

const CONFINED: &str = "an agent may write only the NodeFacts of the node that its pod runs on";

/// Returns a kubeconfig with a token of the agent's ServiceAccount. `flags` are passed to `kubectl create token`.
fn sign_in(cluster: &Cluster, flags: &str) -> PathBuf {
    let token = cluster.kubectl(&format!("create token trimtab-agent --namespace={OWN_NAMESPACE}{flags}"), &NULL);
    cluster.plane.kubeconfig_with(token.trim(), cluster.plane.api_address().port()).unwrap()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap()
}

#[test]
fn each_agent_can_write_its_own_nodes_facts_and_nothing_else() {
    let cluster = Cluster::stopped();
    let (own, other) = (join(&cluster, "own"), join(&cluster, "other"));
    cluster.kubectl(&format!("taint node {own} example.com/waiting:NoExecute"), &NULL);
    let objects = rendered(&cluster, "{config: {hostname: {enabled: true, pattern: '(?P<first>\\w)'}}}");
    let items = objects.iter().map(|object| with(object.clone(), labelled(json!({"test": cluster.namespace}))));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(items)});
    cluster.kubectl(&format!("apply --server-side --force-conflicts --namespace={OWN_NAMESPACE} -f -"), &list);
    let pods = || cluster.within(OWN_NAMESPACE).list(&format!("Pod?fieldSelector=spec.nodeName={own}"));
    let pod = until(pods, |pods| !pods.is_empty()).remove(0);
    let bound = sign_in(&cluster, &format!(" --bound-object-kind=Pod --bound-object-name={}", name(&pod)));
    let unbound = sign_in(&cluster, "");
    let facts = |node: &str| manifest(&format!("NodeFacts/{node}"), json!({"spec": {"facts": {"a": {"b": "c"}}}}));
    let refusal = |kubeconfig: &PathBuf, arguments: &str, input: &Value| {
        let output = cluster.try_kubectl(&format!("--kubeconfig={} {arguments}", kubeconfig.display()), input);
        String::from_utf8(output.stderr).unwrap()
    };
    until(|| refusal(&bound, "create --dry-run=server -f -", &facts(&other)), |error| error.contains(CONFINED));

    assert_mentions(refusal(&unbound, "create -f -", &facts(&own)), &[CONFINED]);
    let config = of_kind(&objects, "ConfigMap")["data"]["agent.yaml"].as_str().unwrap();
    let agent = Agent::start_as(trimtab(), &bound, &cluster, &own, config);
    let published = until(|| agent.facts(), |facts| facts["hostname"]["first"].is_string());
    cluster.patch(&agent.object, json!({"spec": {"facts": {"hostname": null}}}));
    eventually(|| agent.facts(), published);

    // Changing an owner takes the permission to delete, where OwnerReferencesPermissionEnforcement is on.
    cluster.patch(&agent.object, json!({"metadata": {"ownerReferences": null}}));
    eventually(|| cluster.get(&agent.object)["metadata"]["ownerReferences"][0]["name"].clone(), own.as_str());

    let mut others = cluster.create(&format!("NodeFacts/{other}"), facts(&other));
    others["spec"]["facts"]["a"]["b"] = json!("changed");
    assert_mentions(refusal(&bound, "replace -f -", &others), &[CONFINED]);
    assert_mentions(refusal(&bound, &format!("delete nodefacts {other}"), &NULL), &[CONFINED]);
    assert_mentions(refusal(&bound, &format!("label node {own} a=b"), &NULL), &["cannot patch"]);
    Agent::start_as(trimtab(), &bound, &cluster, &other, config).await_log(&["cannot publish", CONFINED]);
    assert_eq!(cluster.get(&format!("NodeFacts/{other}"))["spec"], facts(&other)["spec"]);
    cluster.delete(&format!("NodeFacts/{other}"));
}

#[test]
fn the_pod_asks_only_for_what_its_sources_need() {
    let cluster = Cluster::stopped();
    let mounted =
        "volumes: [{name: racks, configMap: {name: racks}}], volumeMounts: [{name: racks, mountPath: /racks/}]";
    let files = "a: {path: /etc/site/a}, b: {path: /etc/site/b}, c: {path: /racks/c}, d: {path: /racks2/d}";
    let url = "{config: {lldp: {enabled: false}, files: {a: {path: 'http://127.0.0.1/a', interval: 1m}}}}";
    // Each case expects `hostNetwork`, the user id, the added capabilities and the mounted host directories.
    for (values, expected) in [
        (url, json!([null, null, null, []])),
        ("{config: {lldp: {enabled: true}}}", json!([true, 0, ["NET_RAW"], []])),
        ("{config: {hardware: {enabled: true}}}", json!([null, 0, null, []])),
        ("{config: {network: {enabled: true}}}", json!([true, null, null, []])),
        (
            &format!("{{config: {{files: {{{files}}}}}, {mounted}}}"),
            json!([null, null, null, ["/etc/site", "/racks2/d"]]),
        ),
    ] {
        let objects = rendered(&cluster, values);
        let daemon_set = of_kind(&objects, "DaemonSet");
        let stored = cluster.within(OWN_NAMESPACE).call(
            "POST",
            "DaemonSet?dryRun=All&fieldValidation=Strict",
            "json",
            daemon_set,
        );
        let pod = &stored.unwrap()["spec"]["template"]["spec"];
        let directories = pod["volumes"].as_array().unwrap().iter().filter_map(|it| it["hostPath"]["path"].as_str());
        let added = &pod["containers"][0]["securityContext"]["capabilities"]["add"];
        let asked =
            json!([pod["hostNetwork"], pod["securityContext"]["runAsUser"], added, Vec::from_iter(directories)]);
        assert_eq!(asked, expected, "{values}");
        if values.contains(files) {
            let config = yaml(of_kind(&objects, "ConfigMap")["data"]["agent.yaml"].as_str().unwrap());
            assert_eq!(
                [&config["files"]["a"]["path"], &config["files"]["c"]["path"]],
                ["/host/etc/site/a", "/racks/c"]
            );
            assert_eq!(pod["containers"][0]["volumeMounts"][1]["mountPath"], "/host/etc/site");
        }
    }
    for (config, cause) in [("{}", "enables no source"), ("{files: {a: {path: relative}}}", "does not match pattern")] {
        let output = try_helm(&cluster.plane, "template", &json!({"agent": {"enabled": true, "config": yaml(config)}}));
        assert_mentions(String::from_utf8(output.stderr).unwrap(), &[cause]);
    }
}

#[test]
fn of_a_system_directory_only_the_named_file_is_mounted() {
    let cluster = Cluster::stopped();
    let alone = [
        "/zone",
        "/etc/zone",
        "/etc/kubernetes/pki/zone",
        "/var/lib/zone",
        "/var/lib/kubelet/zone",
        "/root/a/b",
        "/usr/local/etc/zone",
    ];
    let in_own_directory = [("/etc/site/zone", "/etc/site"), ("/var/lib/site/zone", "/var/lib/site")];
    let cases =
        (alone.into_iter().map(|path| (path, path, "File")).chain([("/etc/site/../zone", "/etc/zone", "File")]))
            .chain(in_own_directory.map(|(path, directory)| (path, directory, "DirectoryOrCreate")));
    for (path, mounted, type_) in cases {
        let objects = rendered(&cluster, &format!("config: {{files: {{zone: {{path: {path}}}}}}}"));
        let pod = &objects.iter().find(|it| it["kind"] == "DaemonSet").unwrap()["spec"]["template"]["spec"];
        assert_eq!(pod["volumes"][1]["hostPath"], json!({"path": mounted, "type": type_}));
        assert_eq!(pod["containers"][0]["volumeMounts"][1]["mountPath"], format!("/host{mounted}"));
    }
}
