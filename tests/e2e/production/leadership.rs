//! Tests leader election: only one replica writes, and every replica serves the webhook.

use super::Production;
use crate::fixture::*;

/// Creates a Service that bypasses the webhook, so that only a leader's repair can label it.
fn drift(production: &Production, name: &str) -> String {
    let service = manifest(&format!("Service/{name}"), json!({"spec": {"clusterIP": "None"}}));
    production.call("POST", "Service?fieldManager=trimtab-controller", "json", &service).unwrap();
    format!("Service/{name}")
}

#[test]
fn a_rolling_restart_hands_the_lease_over_and_misses_no_admission() {
    let mut production = Production::running();
    let stream = Stream::start(&production);

    for _ in 0..2 {
        production.pods.add(&production.cluster);
        let mut old = production.pods.running.remove(0);
        old.replica.process.signal("TERM").unwrap();
        // Another replica leads while the old one still serves, which is long before the old one's Lease would expire.
        production.pods.leader();
        until(|| old.replica.admin("/readyz"), |answer| answer.contains("stopping"));
        assert!(old.replica.process.wait(std::time::Duration::from_secs(30)).unwrap().success());
    }

    production.await_label(&drift(&production, "drifted"), "team", "blue");
    stream.finish_unbroken();
}

#[test]
fn a_killed_leader_is_replaced() {
    let mut production = Production::running();
    let stream = Stream::start(&production);

    let leader = production.pods.leader();
    production.pods.running.remove(leader).replica.process.kill();

    production.await_label(&drift(&production, "drifted"), "team", "blue");
    assert_eq!(stream.finish().unanswered, 0);
}

#[test]
fn a_leader_that_cannot_renew_stops_writing_before_another_starts() {
    let production = Production::running();
    let stream = Stream::start(&production);
    let old = &production.pods.running[production.pods.leader()];
    let (holder, name) = (production.holder(), &production.namespace);

    let leases = json!({"apiGroups": ["coordination.k8s.io"], "apiVersions": ["v1"], "resources": ["leases"], "operations": ["UPDATE"]});
    let refusal = json!({"expression": format!("object.spec.?holderIdentity.orValue('') != {holder}")});
    let spec = json!({"matchConstraints": {"resourceRules": [leases]}, "validations": [refusal]});
    production.apply(&format!("ValidatingAdmissionPolicy/{name}"), json!({"spec": spec}));
    let binding = json!({"spec": {"policyName": name, "validationActions": ["Deny"]}});
    production
        .apply(&format!("ValidatingAdmissionPolicyBinding/{name}"), with(binding, labelled(json!({"test": name}))));

    eventually(|| old.leads(), false);
    assert_eq!(production.holder(), holder);
    production.await_label(&drift(&production, "drifted"), "team", "blue");

    assert_ne!(production.holder(), holder);
    assert_eq!(old.replica.metric("trimtab_repairs_total"), 0.0);
    stream.finish_unbroken();
}
