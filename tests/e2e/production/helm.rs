//! Tests what Helm and Flux make of the chart's objects: readiness, field ownership and CRDs.

use std::{path::Path, process::Command};

use super::{POLICY, Pods};
use crate::{
    fixture::{chart::*, *},
    plane::free_port,
};

const CRD: &str = "CustomResourceDefinition/metadatapolicies.trimtab.dev";

fn with_policy(template: &str) -> Value {
    json!({"metadataPolicies": {"team": {"match": {"resources": ["services"]}, "labels": {"team": template}}}})
}

fn start_pods(cluster: &Cluster) -> Pods {
    let own = cluster.within(OWN_NAMESPACE);
    until(|| own.get("Service/trimtab"), Value::is_object);
    Pods::start(cluster, &until(|| own.get("Deployment/trimtab"), Value::is_object))
}

/// Makes the MetadataPolicy's CRD one of an earlier release.
fn drop_a_field(cluster: &Cluster, manager: &str) {
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/maxChanges";
    let patch = json!([{"op": "remove", "path": path}]);
    cluster.call("PATCH", &format!("{CRD}?fieldManager={manager}"), "json-patch+json", &patch).unwrap();
}

#[test]
fn a_wait_for_the_release_fails_on_an_invalid_policy() {
    let cluster = Cluster::empty();
    let port = json!({"service": {"port": free_port()}});
    helm(&cluster.plane, "install --create-namespace", &with(with_policy("{{ oops"), port.clone()));
    // Flux goes by the same library as Helm 4, which looks at this field first.
    assert_eq!(cluster.get(POLICY)["status"]["observedGeneration"], -1);
    until(|| cluster.within(OWN_NAMESPACE).get("Deployment/trimtab"), |it| it["status"]["readyReplicas"] == 2);
    if cluster.plane.helm_major() < 4 {
        return;
    }
    let failure = || {
        let output =
            try_helm(&cluster.plane, "upgrade --wait --timeout=3s", &with(with_policy("{{ oops"), port.clone()));
        assert!(!output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    assert_mentions(failure(), &["MetadataPolicy", "team"]);
    let _pods = start_pods(&cluster);
    assert_eq!(condition(&cluster.observed(POLICY), "Ready")["reason"], "Invalid");
    assert_mentions(failure(), &["MetadataPolicy", "team"]);
    helm(&cluster.plane, "upgrade --wait --timeout=60s", &with(with_policy("blue"), port));
    assert_eq!(condition(&cluster.get(POLICY), "Ready")["status"], "True");
}

#[test]
fn a_changed_port_is_rolled_back_and_kept_crds_are_installed_over() {
    let cluster = Cluster::empty();
    let values = |port: u16| with(with_policy("blue"), json!({"replicas": 1, "service": {"port": port}}));
    let serves_at = |port: u16| {
        let mut pods = start_pods(&cluster);
        eventually(|| cluster.get(CONFIGURATION)["webhooks"][1]["clientConfig"]["service"]["port"].clone(), port);
        cluster.observed(POLICY);
        Stream::start(&cluster).finish();
        pods.running[0].replica.process.terminate().unwrap();
    };
    let (first, second) = (free_port(), free_port());
    helm(&cluster.plane, "install --create-namespace", &values(first));
    helm(&cluster.plane, "upgrade", &values(second));
    serves_at(second);
    succeeds(cluster.plane.helm().args(["rollback", "trimtab", "--namespace", OWN_NAMESPACE]));
    serves_at(first);

    let reinstall = || {
        succeeds(cluster.plane.helm().args(["uninstall", "trimtab", "--namespace", OWN_NAMESPACE]));
        helm(&cluster.plane, "install", &values(first));
    };
    let apply_crds =
        || run_documented(&cluster.plane, "installing.md", "Upgrading", |it| it.lines().next().unwrap().into());
    reinstall();
    // The manual's command takes the CRDs over from whoever wrote them, and leaves them to Helm.
    drop_a_field(&cluster, "someone");
    apply_crds();
    reinstall();
    let managers = cluster.get(CRD)["metadata"]["managedFields"].take();
    let mut of_the_spec =
        managers.as_array().unwrap().iter().filter(|it| it["fieldsV1"]["f:spec"]["f:versions"].is_object());
    assert!(of_the_spec.all(|it| it["manager"] == "helm"), "{managers}");
}

#[test]
fn crds_that_are_older_than_the_binary_are_reported_until_they_are_replaced() {
    let mut cluster = Cluster::stopped();
    cluster.discard_afterwards();
    drop_a_field(&cluster, "helm");
    cluster.start();
    cluster.policy(POLICY, "{match: {resources: [services]}, labels: {team: blue}}");
    let message = || condition(&cluster.get(POLICY), "Ready")["message"].to_string();
    let said = "the CRDs are older than Trimtab (metadatapolicies.trimtab.dev lacks spec.maxChanges)";
    until(message, |message| message.contains(said));
    assert_mentions(cluster.replica().process.log(), &[said]);

    run_documented(&cluster.plane, "installing.md", "Upgrading", |it| it.lines().next().unwrap().into());
    eventually(message, "\"In force\"");
}

/// `helm upgrade --reuse-values` renders the new templates with the last release's defaults.
#[test]
fn the_chart_renders_with_the_values_of_the_last_release() {
    let cluster = Cluster::stopped();
    let release = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/release.sh")).output().unwrap().stdout;
    let old = Path::new(str::from_utf8(&release).unwrap().trim()).with_file_name("chart/values.yaml");
    let chart = cluster.plane.dir().join(&cluster.namespace);
    succeeds(Command::new("cp").arg("-r").arg(format!("{DEPLOY}/chart")).arg(&chart));
    std::fs::copy(old, chart.join("values.yaml")).unwrap();
    let mut helm = cluster.plane.helm();
    helm.args(["template", "--set=agent.enabled=true,agent.config.hostname.enabled=true"]).arg(chart);
    let output = helm.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let rendered = String::from_utf8(output.stdout).unwrap();
    assert!(rendered.contains("containerPort: 9443") && !rendered.contains("--system-namespaces"), "{rendered}");
}
