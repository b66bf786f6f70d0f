//! Tests Trimtab as a client of an API server whose API Priority and Fairness allows it one request at a time.

use std::{fs, process::Command, sync::Arc, thread, time::Duration};

use parking_lot::Mutex;

use crate::{
    fixture::*,
    plane::{Process, User},
};

const POLICY: &str = "MetadataPolicy/team";
const SERVICES: usize = 40;

/// Gives Trimtab's user a single seat and no queue. Its Lease stays at a level with room, as the manual advises.
fn limit_to_one_seat(cluster: &Cluster) {
    let limited =
        json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    cluster.apply("PriorityLevelConfiguration/tight", json!({"spec": {"type": "Limited", "limited": limited}}));
    let everything = json!({
        "subjects": [{"kind": "User", "user": {"name": User::Trimtab.name()}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true}],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    });
    let spec =
        json!({"matchingPrecedence": 600, "priorityLevelConfiguration": {"name": "tight"}, "rules": [everything]});
    cluster.kubectl("apply -f -", &yaml(&documented("operating.md", "When the API server is busy", "yaml")));
    cluster.apply("FlowSchema/tight", json!({"spec": spec}));
    eventually(|| condition(&cluster.get("FlowSchema/tight"), "Dangling")["status"].take(), "False");
}

/// Runs `meanwhile` while the seat is taken by a write that a webhook does not answer.
fn with_the_seat_taken<T>(cluster: &Cluster, meanwhile: impl FnOnce() -> T) -> T {
    let (gate, is_waiting) = (Arc::new(Mutex::new(())), Arc::new(Mutex::new(false)));
    let (their_gate, has_arrived) = (gate.clone(), is_waiting.clone());
    let slow = Neighbour::serve(move |_| {
        *has_arrived.lock() = true;
        drop(their_gate.lock());
        json!({})
    });
    cluster.register(&slow, "Validating", "secrets", &["CREATE"]);
    let timeout = json!([{"op": "add", "path": "/webhooks/0/timeoutSeconds", "value": 30}]);
    let configuration = format!("ValidatingWebhookConfiguration/{}-validating", cluster.namespace);
    cluster.call("PATCH", &configuration, "json-patch+json", &timeout).unwrap();
    limit_to_one_seat(cluster);
    let as_trimtab = Api::new(&cluster.plane, User::Trimtab, &cluster.namespace);
    thread::scope(|scope| {
        let _closed = gate.lock();
        scope.spawn(|| {
            until(|| as_trimtab.try_create("Secret/seat", json!({})), |it| !it.as_ref().is_err_and(|it| it.code == 429))
        });
        eventually(|| *is_waiting.lock(), true);
        meanwhile()
    })
}

fn busy_cluster() -> Cluster {
    let mut cluster = Cluster::running();
    cluster.discard_afterwards();
    cluster.bind_to_trimtab("cluster-admin");
    cluster.policy(POLICY, "{match: {resources: [services]}, labels: {team: blue}}");
    (0..SERVICES).for_each(|it| _ = cluster.create(&format!("Service/s-{it}"), json!({"spec": {"clusterIP": "None"}})));
    cluster
}

fn count(cluster: &Cluster, resource: &str, verb: &str, code: u16) -> usize {
    cluster.requests().iter().filter(|it| (&*it.resource, &*it.verb, it.code) == (resource, verb, code)).count()
}

/// Lets time pass by the leader's own clock, which also shows that its Lease does not wait.
fn await_renewals(cluster: &Cluster, renewals: usize) {
    let goal = count(cluster, "leases", "update", 200) + renewals;
    until(|| count(cluster, "leases", "update", 200), |done| *done >= goal);
}

#[test]
fn a_replica_slows_down_as_a_whole_keeps_its_lease_and_catches_up() {
    let cluster = busy_cluster();
    cluster.settle();
    let lists = count(&cluster, "services", "list", 200);

    let refused = with_the_seat_taken(&cluster, || {
        (0..SERVICES)
            .for_each(|it| _ = cluster.patch_unseen(&format!("Service/s-{it}"), labelled(json!({"team": null}))));
        // This is longer than a watch lasts, and than a renewal may be late.
        await_renewals(&cluster, 13);
        cluster.requests().iter().filter(|it| it.code == 429).count()
    });
    // Without the pause, each Service alone would have been tried eight times.
    assert!((1..2 * SERVICES).contains(&refused), "{refused}");

    until(|| cluster.list("Service?labelSelector=!team").len(), |left| *left == 0);
    let replica = cluster.replica();
    assert_eq!(count(&cluster, "services", "list", 200), lists);
    assert_mentions(replica.process.log(), &["the API server is overloaded"]);
    assert!(!replica.process.log().contains("lost the Lease"));
}

#[test]
fn plan_the_report_and_the_agent_wait_and_lose_nothing() {
    let cluster = busy_cluster();
    until(|| cluster.get("TrimtabReport/cluster")["status"].take(), Value::is_object);
    let config = cluster.plane.dir().join("agent.yaml");
    fs::write(&config, "hostname: {enabled: true}").unwrap();
    let spawn = |name: &str, command: &mut Command| {
        command.env("KUBECONFIG", cluster.plane.kubeconfig(User::Trimtab));
        Process::spawn(command, cluster.plane.dir().join(format!("{name}.log"))).unwrap()
    };

    let [mut plan, mut report, mut agent] = with_the_seat_taken(&cluster, || {
        let commands = [
            spawn("plan", trimtab().args(["plan", "--verbose"])),
            spawn("report", trimtab().args(["report", "--refresh", "--output=json"])),
            spawn("agent", trimtab().args(["agent", "--node-name=node-1", "--config"]).arg(&config)),
        ];
        let refused =
            || cluster.requests().iter().filter(|it| it.code == 429 && it.uri.starts_with("/version")).count();
        until(refused, |refused| *refused >= 3);
        await_renewals(&cluster, 2);
        // Each of the three asks at most once a second, and two renewals take up to four.
        assert!(refused() <= 3 * 7, "{}", refused());
        commands
    });

    for command in [&mut plan, &mut report] {
        assert!(command.wait(Duration::from_secs(120)).unwrap().success(), "{}", command.log());
        assert!(!command.log().to_lowercase().contains("too many requests"), "{}", command.log());
    }
    assert_mentions(plan.log(), &["s-39"]);
    assert_eq!(yaml(&report.log())["status"]["webhook"]["registered"], true);
    until(|| cluster.get("NodeFacts/node-1")["spec"]["facts"]["hostname"].take(), Value::is_object);
    // A watch is in the audit log once it has ended.
    agent.terminate().unwrap();
    let is_the_agents = |uri: &str| uri.contains("nodefacts") && uri.contains("timeoutSeconds=290");
    until(|| cluster.requests().iter().any(|it| is_the_agents(&it.uri)), |it| *it);
}
