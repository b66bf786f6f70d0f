//! Tests that no template, annotation or unread log can use up a replica's memory or make it wait.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    process::Command,
};

use crate::{
    fixture::*,
    plane::{Process, User},
};

const POLICY: &str = "MetadataPolicy/p";

#[test]
fn a_template_that_asks_for_gigabytes_is_unresolved_and_the_other_keys_are_set() {
    let mut cluster = Cluster::running();
    let labels = "{a: '{{ [[1]] | tojson(3000000000) }}', b: \"{{ '%s' | format(1 < 2) }}\"}";
    cluster.policy(POLICY, &format!("{{match: {{resources: [configmaps]}}, labels: {labels}}}"));

    assert_eq!(cluster.create("ConfigMap/notes", json!({}))["metadata"]["labels"], json!({"b": "true"}));

    until(|| cluster.get(POLICY)["status"].to_string(), |status| status.contains("more work than is allowed"));
    let mut replica = cluster.replica.take().unwrap();
    assert!(replica.process.terminate().unwrap().success());
    assert_mentions(replica.process.log(), &["stopping"]);
}

#[test]
fn annotations_take_memory_only_once_a_policy_names_them() {
    const PODS: usize = 120;
    let cluster = Cluster::running();
    cluster.policy("BudgetPolicy/p", "{}");
    let create = |number: usize| {
        let annotations = json!({"bulk": format!("{number:03}-").repeat(63_000), "owner": "theirs", "tier": "gold"});
        cluster.create(&format!("Pod/pod-{number}"), with(pod(json!({"app": "a"})), annotated(annotations)));
    };
    create(0);
    cluster.settle();
    let before = cluster.replica().process.memory_mib("VmRSS");
    (1..PODS).for_each(create);
    cluster.settle();
    let growth = cluster.replica().process.memory_mib("VmRSS") - before;
    assert!(growth < 15.0, "29 MiB of annotations took {growth} MiB");

    // This policy names annotations that the cache has dropped, and one that does not fit beside those.
    (2..PODS).for_each(|number| cluster.delete(&format!("Pod/pod-{number}?gracePeriodSeconds=0")));
    let spec = json!({
        "match": {"resources": ["pods"], "namespaceSelector": {"matchLabels": {"test": cluster.namespace}}},
        "labels": {"tier": "{{ object.metadata.annotations.tier | default('missing') }}"},
        "annotations": {"owner": "ours", "large": "a".repeat(8000)},
    });
    let plan = cluster.plan(&format!("-n {}", cluster.namespace), &[manifest(POLICY, json!({"spec": spec}))]);
    assert!(plan.contains(r#"label tier: "gold""#) && !plan.contains("ours"), "{plan}");
    cluster.apply(POLICY, json!({"spec": spec}));

    let pod = until(|| cluster.get("Pod/pod-1"), |pod| !label(pod, "tier").is_null());
    assert_eq!([label(&pod, "tier"), annotation(&pod, "owner")], ["gold", "theirs"]);
    assert!(annotation(&pod, "bulk").is_string() && annotation(&pod, "large").is_null());
    assert_mentions(cluster.await_status(POLICY, "unresolved", 2), &["annotation large", "256 KiB"]);
}

/// A pipe for a process's log, which is read only when the test says so.
struct LogPipe(File);

impl LogPipe {
    /// Returns a full pipe, and a command for the binary that logs to it.
    fn full(cluster: &Cluster, user: User) -> (Self, Command) {
        let path = cluster.plane.dir().join(format!("{}.pipe", cluster.namespace));
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        let mut pipe =
            Self(File::options().read(true).write(true).custom_flags(nix::libc::O_NONBLOCK).open(&path).unwrap());
        pipe.fill();
        let mut command = Command::new("/bin/sh");
        command.env_clear().env("KUBECONFIG", cluster.plane.kubeconfig(user)).env("PIPE", path);
        command.args(["-c", r#"exec "$0" "$@" >"$PIPE" 2>&1"#]).arg(trimtab().get_program());
        (pipe, command)
    }

    fn fill(&mut self) {
        while self.0.write(b"\n").is_ok() {}
    }

    fn read_until(&mut self, wanted: &str) {
        let mut log = Vec::new();
        let has_it = || {
            let _ = self.0.read_to_end(&mut log);
            String::from_utf8_lossy(&log).contains(wanted)
        };
        eventually(has_it, true);
    }
}

#[test]
fn a_replica_whose_log_is_not_read_still_admits_leads_and_stops() {
    let mut cluster = Cluster::stopped();
    let (mut pipe, mut command) = LogPipe::full(&cluster, User::Trimtab);
    command.args(["run", &format!("--webhook-listen=:{}", cluster.webhook_port)]);
    cluster.replica = Some(Replica::of(&cluster.plane, &mut command).await_ready());
    // Each line of the log names all of these keys, and so takes 25 kB.
    let key = |number| format!("{}.com/k{number}", vec!["a".repeat(60); 4].join("."));
    let labels = Value::from_iter((0..100).map(|number| (key(number), "a")));
    cluster.policy(POLICY, &json!({"match": {"resources": ["configmaps"]}, "labels": labels}).to_string());

    for number in 0..50 {
        assert_eq!(label(&cluster.create(&format!("ConfigMap/c{number}"), json!({})), &key(0)), "a");
    }

    assert!(cluster.replica().metric("trimtab_log_lines_dropped_total") > 0.0);
    let renewed = || cluster.within(OWN_NAMESPACE).list("Lease")[0]["spec"]["renewTime"].clone();
    let before = renewed();
    until(renewed, |now| *now != before);
    pipe.read_until("log lines were dropped");
    pipe.fill();
    cluster.stop();
}

#[test]
fn an_agent_whose_log_is_not_read_still_publishes_and_stops() {
    let cluster = Cluster::stopped();
    let node = &cluster.namespace;
    cluster.create(&format!("Node/{node}"), labelled(json!({"test": node})));
    let config = cluster.plane.dir().join(format!("{node}.yaml"));
    fs::write(&config, "hostname: {enabled: true}").unwrap();
    let (_pipe, mut command) = LogPipe::full(&cluster, User::Admin);
    command.args(["agent", "--node-name", node, "--config"]).arg(&config);

    let mut agent = Process::spawn(&mut command, config.with_extension("log")).unwrap();

    until(|| cluster.get(&format!("NodeFacts/{node}")), Value::is_object);
    assert!(agent.terminate().unwrap().success());
}
