//! Tests the command line, and the errors that Trimtab prints when it cannot start.

use std::{net::TcpListener, time::Duration};

use crate::{
    fixture::*,
    plane::{Process, User, free_port},
};

fn failure(arguments: &str) -> String {
    let output = trimtab().args(arguments.split(' ')).output().unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn failure_on(cluster: &Cluster, arguments: &[String]) -> String {
    let mut replica = Replica::spawn(&cluster.plane, &[&["run".into()], arguments].concat());
    assert_eq!(replica.process.wait(Duration::from_secs(30)).unwrap().code(), Some(1));
    replica.process.log()
}

#[test]
fn bad_flags_are_refused_with_the_flag_to_fix() {
    for (arguments, parts) in [
        ("run --webhook-url=http://127.0.0.1", ["--webhook-url", "https://HOST"]),
        ("run --webhook-url=https://127.0.0.1/mutate", ["--webhook-url", "no path"]),
        ("run --webhook-listen=9443", ["--webhook-listen", ":PORT"]),
        ("run --webhook-listen=0.0.0.0:9443", ["cannot call 0.0.0.0:9443", "--webhook-service"]),
        ("run --namespace=Trimtab", ["--namespace", "lowercase"]),
        ("run", ["cannot tell which cluster", "--kubeconfig"]),
        ("run --kubeconfig=/nonexistent/config", ["/nonexistent/config", "--kubeconfig"]),
    ] {
        assert_mentions(failure(arguments), &parts);
    }
}

#[test]
fn an_unreachable_cluster_is_named() {
    let server = format!("https://127.0.0.1:{}", free_port());
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let config = json!({
        "clusters": [{"name": "c", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    });
    std::fs::write(&kubeconfig, config.to_string()).unwrap();

    let error = failure(&format!("run --context=c --kubeconfig={}", kubeconfig.path().display()));

    assert_mentions(error, &["cannot reach the cluster at", &server, "Connection refused"]);
}

#[test]
fn a_taken_port_and_missing_crds_say_what_to_do() {
    let mut cluster = Cluster::stopped();
    cluster.discard_afterwards();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = [format!("--webhook-listen={}", taken.local_addr().unwrap())];
    assert_mentions(failure_on(&cluster, &listen), &["cannot listen on", "--webhook-listen"]);

    cluster.kubectl("delete crd --all", &NULL);

    // Discovery goes on listing the resource for a moment.
    assert_mentions(
        until(|| failure_on(&cluster, &listen), |failure| !failure.contains("cannot listen on")),
        &["no CRD metadatapolicies.trimtab.dev", "trimtab crds | kubectl apply"],
    );
}

#[test]
fn flags_come_from_the_environment_and_a_missing_namespace_is_created() {
    let cluster = Cluster::stopped();
    let (namespace, port) = (format!("{}-own", cluster.namespace), free_port());
    let mut run = trimtab();
    run.arg("run").env("TRIMTAB_KUBECONFIG", cluster.plane.kubeconfig(User::Admin)).envs([
        ("TRIMTAB_NAMESPACE", namespace.clone()),
        ("TRIMTAB_WEBHOOK_LISTEN", format!(":{port}")),
        ("TRIMTAB_WEBHOOK_URL", format!("https://localhost:{port}")),
        ("TRIMTAB_ADMIN_LISTEN", format!(":{}", free_port())),
        ("TRIMTAB_LOG_FORMAT", "text".into()),
    ]);
    let process = Process::spawn(&mut run, cluster.plane.dir().join("from-environment.log")).unwrap();

    cluster.policy("MetadataPolicy/p", "{match: {resources: [configmaps]}, labels: {team: blue}}");

    assert_eq!(label(&cluster.create("ConfigMap/notes", json!({})), "team"), "blue");
    assert!(cluster.within(&namespace).get("Secret/trimtab-tls").is_object());
    until(|| process.log(), |log| log.contains(" INFO started"));
}

#[test]
fn every_field_is_explained() {
    fn check(path: &str, schema: &Value) {
        // Below these are a Pod's own fields, which `kubectl explain pod` describes.
        let is_of_a_pod = path.ends_with(".spec.pod") || path.ends_with(".spec.containers");
        for (name, field) in schema["properties"].as_object().into_iter().flatten().filter(|_| !is_of_a_pod) {
            assert!(field["description"].is_string() || name == "spec", "{path}.{name} has no description");
            check(&format!("{path}.{name}"), field.get("items").unwrap_or(field));
        }
    }
    let printed = String::from_utf8(trimtab().arg("crds").output().unwrap().stdout).unwrap();
    let crds: Vec<Value> = serde_saphyr::from_multiple(&printed).unwrap();

    assert_eq!(
        Vec::from_iter(crds.iter().map(name)),
        [
            "metadatapolicies.trimtab.dev",
            "budgetpolicies.trimtab.dev",
            "drainpolicies.trimtab.dev",
            "nodepolicies.trimtab.dev",
            "podpolicies.trimtab.dev",
            "nodefacts.trimtab.dev",
            "trimtabreports.trimtab.dev"
        ]
    );
    crds.iter().for_each(|crd| check(name(crd), &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]));
}

#[test]
fn import_refuses_what_the_crd_would() {
    for (flag, cause) in [
        ("--max-unavailable=0", "block every drain"),
        ("--non-ready-ttl=soon", "duration"),
        ("--pdb-name-suffix=A", "lowercase"),
    ] {
        assert_mentions(failure(&format!("import pdb-controller {flag}")), &[flag.split('=').next().unwrap(), cause]);
    }
}

#[test]
fn every_command_has_an_example_and_is_completed() {
    fn printed(arguments: &[&str]) -> String {
        String::from_utf8(trimtab().args(arguments).output().unwrap().stdout).unwrap()
    }
    fn check(command: &[&str], found: &mut Vec<String>) {
        let help = printed(&[command, &["--help"]].concat());
        assert_mentions(&help, &["Example", &[&["trimtab"], command].concat().join(" ")]);
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .map_while(|line| line.split_whitespace().next());
        for name in listed.filter(|name| *name != "help") {
            found.push(name.into());
            check(&[command, &[name]].concat(), found);
        }
    }
    let mut commands = Vec::new();
    check(&[], &mut commands);
    assert!(commands.iter().any(|name| name == "topomatik"), "{commands:?}");

    let ask = "COMP_WORDS=(trimtab report --ref); COMP_CWORD=2; _trimtab trimtab --ref report; echo $COMPREPLY";
    let script = printed(&["completions", "bash"]) + ask;
    assert_eq!(std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout, b"--refresh\n");
}
