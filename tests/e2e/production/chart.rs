//! Tests the chart with the real Helm.

use std::{fs, process::Command};

use super::Pods;
use crate::{
    fixture::{chart::*, *},
    plane::free_port,
};

const COMMON_KINDS: &str = "[deployments.apps, statefulsets.apps, daemonsets.apps, replicasets.apps, jobs.batch, \
    cronjobs.batch, pods, services, ingresses.networking.k8s.io, persistentvolumeclaims, namespaces, nodes]";
const TEAM: &str = "{{ namespace.metadata.labels.team | default('blue') }}";

/// These steps share one test, because each depends on the one before.
#[test]
fn it_is_installed_upgraded_uninstalled_and_installed_again() {
    let cluster = Cluster::empty();
    let own = cluster.create_namespace(OWN_NAMESPACE, json!({"pod-security.kubernetes.io/enforce": "restricted"}));
    let mut values = json!({
        "service": {"port": free_port()},
        "metadataPolicies": {
            "team": {"match": {"resources": yaml(COMMON_KINDS)}, "labels": {"team": TEAM}, "priority": 1000000},
            "eager": {"match": {"resources": ["deployments.apps"]}, "labels": {"eager": "yes"}, "deletionPolicy": "Withdraw"},
        },
        "budgetPolicies": {"default": {}},
        "networkPolicy": {"enabled": true, "webhookFrom": [{"ipBlock": {"cidr": "127.0.0.1/32"}}]},
    });
    let all_are_ready = || {
        for policy in ["MetadataPolicy/team", "MetadataPolicy/eager", "BudgetPolicy/default"] {
            assert_eq!(condition(&cluster.observed(policy), "Ready")["message"], "In force");
        }
    };

    helm(&cluster.plane, "install", &values);
    let deployment = until(|| own.get("Deployment/trimtab"), |it| it["status"]["readyReplicas"] == 2);
    let pods = Pods::start(&cluster, &deployment);
    all_are_ready();
    assert_eq!(cluster.get("MetadataPolicy/team")["spec"]["labels"]["team"], TEAM);
    assert_eq!(cluster.get("BudgetPolicy/default")["spec"]["deletionPolicy"], "Keep");
    assert_ne!(own.list("Pod")[0]["spec"]["nodeName"], own.list("Pod")[1]["spec"]["nodeName"]);
    eventually(|| own.get("PodDisruptionBudget/trimtab")["status"]["disruptionsAllowed"].take(), 1);
    cluster.deploy("Deployment/web", workload(2, json!({"app": "web"})));
    until(|| cluster.get("PodDisruptionBudget/web-trimtab"), Value::is_object);
    cluster.await_label("Node/node-1", "team", "blue");
    it_has_no_more_rights_than_it_needs(&cluster);
    an_aggregated_role_adds_a_kind(&cluster);

    let stream = Stream::start(&cluster);
    let registered = cluster.get(CONFIGURATION);
    values["podLabels"] = json!({"upgraded": "yes"});
    helm(&cluster.plane, "upgrade", &values);
    succeeds(cluster.plane.helm().args(["rollback", "trimtab", "--namespace", OWN_NAMESPACE]));
    // Flux applies the configuration on the server side, and Argo CD by default on the client side.
    // Neither may change it.
    let declared = render(&cluster.plane, &values).into_iter().find(|it| it["kind"] == registered["kind"]).unwrap();
    cluster.kubectl("apply --server-side --force-conflicts -f -", &declared);
    cluster.kubectl("apply -f -", &declared);
    assert_eq!(cluster.get(CONFIGURATION)["metadata"]["generation"], registered["metadata"]["generation"]);
    assert_eq!(cluster.get(CONFIGURATION)["webhooks"], registered["webhooks"]);
    stream.finish_unbroken();

    // Helm can still upgrade and delete a configuration that Trimtab has had to recreate.
    cluster.delete(CONFIGURATION);
    eventually(|| cluster.get(CONFIGURATION)["webhooks"].take(), registered["webhooks"].clone());
    helm(&cluster.plane, "upgrade", &values);

    succeeds(cluster.plane.helm().args(["uninstall", "trimtab", "--namespace", OWN_NAMESPACE, "--wait"]));
    // The leader may lose its ServiceAccount before it sees that the policies are deleted. It then loses the Lease.
    let endings = ["part of an uninstall", "so withdrawals wait", "lost the Lease"];
    let has_had_time = |log: &String| endings.iter().any(|ending| log.contains(ending));
    until(|| pods.running.iter().map(|pod| pod.replica.process.log()).collect(), has_had_time);
    assert_eq!(cluster.get(CONFIGURATION), NULL);
    drop(pods);
    let web = cluster.get("Deployment/web");
    assert_eq!([label(&web, "team"), label(&web, "eager")], ["blue", "yes"]);
    assert!(cluster.get("PodDisruptionBudget/web-trimtab").is_object());

    helm(&cluster.plane, "install", &values);
    let _pods = Pods::start(&cluster, &own.get("Deployment/trimtab"));
    all_are_ready();
    Stream::start(&cluster).finish_unbroken();
}

fn it_has_no_more_rights_than_it_needs(cluster: &Cluster) {
    assert!(!cluster.get("ClusterRole/trimtab")["rules"].to_string().contains('*'));
    for (request, answer) in [
        ("patch mutatingwebhookconfigurations/trimtab", "yes\n"),
        ("patch mutatingwebhookconfigurations/other", "no\n"),
        ("create mutatingwebhookconfigurations", "no\n"),
        ("list secrets", "no\n"),
        ("list secrets --namespace=trimtab-system", "no\n"),
        ("delete pods", "no\n"),
        ("watch secrets/trimtab-key --namespace=trimtab-system", "yes\n"),
    ] {
        let asked = format!("auth can-i {request} --as=system:serviceaccount:trimtab-system:trimtab");
        assert_eq!(String::from_utf8(cluster.try_kubectl(&asked, &NULL).stdout).unwrap(), answer, "{request}");
    }
}

fn an_aggregated_role_adds_a_kind(cluster: &Cluster) {
    let rule = json!({"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["get", "list", "watch", "patch"]});
    let role = with(labelled(json!({"trimtab.dev/aggregate-to-trimtab": "true"})), json!({"rules": [rule]}));
    cluster.apply("ClusterRole/more", role);
    cluster.submit("MetadataPolicy/more", "{match: {resources: [serviceaccounts]}, labels: {team: blue}}");
    cluster.await_label("ServiceAccount/default", "team", "blue");
}

#[test]
fn bad_values_are_refused_by_name() {
    let cluster = Cluster::stopped();
    for (values, named) in [
        (json!({"replica": 3}), "replica"),
        (json!({"replicas": 0}), "replicas"),
        (json!({"metadataPolicies": [{"name": "a"}]}), "metadataPolicies"),
        (json!({"networkPolicy": {"enabled": true}}), "webhookFrom"),
    ] {
        let output = try_helm(&cluster.plane, "template", &values);
        assert!(!output.status.success());
        assert_mentions(String::from_utf8(output.stderr).unwrap(), &[named]);
    }
}

#[test]
fn the_generated_manifests_are_current_and_kustomize_builds_them() {
    let (cluster, fresh) = (Cluster::stopped(), tempfile::tempdir().unwrap());
    let mut generate = Command::new(format!("{DEPLOY}/generate.sh"));
    generate.arg(trimtab().get_program()).arg(cluster.plane.helm().get_program()).arg(fresh.path());
    succeeds(generate.env("KUBECONFIG", "/dev/null"));

    for file in ["chart/crds/crds.yaml", "manifests/crds.yaml", "manifests/trimtab.yaml"] {
        let is_current = fs::read(format!("{DEPLOY}/{file}")).unwrap() == fs::read(fresh.path().join(file)).unwrap();
        assert!(is_current, "deploy/{file} is stale; run `make manifests`");
    }
    let apply =
        ["apply", "--server-side", "--force-conflicts", "--dry-run=server", "-k", &format!("{DEPLOY}/manifests")];
    succeeds(cluster.plane.kubectl().args(apply));
}
