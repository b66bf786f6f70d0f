//! Upgrades and rollbacks between the last release and the version under test.
//!
//! This file has the handovers, and `stored.rs` has the state that they must keep.

mod baseline;
mod installation;
mod probes;
mod stored;

use self::{
    baseline::Baseline,
    installation::{
        Installation,
        Version::{self, Current, Release},
    },
};
use crate::fixture::*;

const SECRET: &str = "Secret/trimtab-tls";

#[test]
fn what_the_release_stored_survives_upgrades_and_rollbacks_and_can_be_withdrawn() {
    let mut trimtab = Installation::running(Release);
    let mut baseline = store_everything(&trimtab);
    check(&mut trimtab, &baseline, Release, "the release alone");
    assert_eq!(stored::spread(&trimtab), ["berlin", "bonn"]);

    trimtab.stop(Release);
    trimtab.deploy(Current);
    check(&mut trimtab, &baseline, Current, "an upgrade");
    assert_eq!(stored::spread(&trimtab), ["berlin", "bonn"], "the upgrade moved a cluster");

    trimtab.stop(Current);
    trimtab.deploy(Release);
    check(&mut trimtab, &baseline, Release, "a rollback");

    trimtab.deploy(Current);
    check(&mut trimtab, &baseline, Release, "the middle of a rolling upgrade");
    trimtab.stop(Release);
    check(&mut trimtab, &baseline, Current, "the end of a rolling upgrade");

    trimtab.deploy(Release);
    check(&mut trimtab, &baseline, Current, "the middle of a rolling rollback");
    trimtab.stop(Current);
    check(&mut trimtab, &baseline, Release, "the end of a rolling rollback");

    trimtab.stop(Release);
    stored::delete_offline_policies(&trimtab, &mut baseline);
    trimtab.deploy(Current);
    stored::assert_offline_policies_withdrawn(&trimtab);
    check(&mut trimtab, &baseline, Current, "an upgrade, with policies deleted while no replica ran");

    stored::withdraw_everything(&trimtab);
}

#[test]
fn what_this_version_stored_survives_a_rollback_and_can_be_withdrawn() {
    let mut trimtab = Installation::running(Current);
    let mut baseline = store_everything(&trimtab);
    assert_eq!(stored::spread(&trimtab), ["berlin", "lyon"]);

    trimtab.stop(Current);
    stored::delete_offline_policies(&trimtab, &mut baseline);
    trimtab.deploy(Release);
    stored::assert_offline_policies_withdrawn(&trimtab);
    check(&mut trimtab, &baseline, Release, "a rollback, with policies deleted while no replica ran");

    stored::withdraw_everything(&trimtab);
}

/// The release cannot read the word `Restore`, and keeps only what it knows of the ledger's entries.
#[test]
fn the_ledgers_details_survive_a_rollback_and_count_after_the_next_upgrade() {
    let mut trimtab = Installation::running(Current);
    let own = trimtab.within(OWN_NAMESPACE);
    let data = || own.get("ConfigMap/trimtab-ledger")["data"].take();
    let setting = |key: &str, deletion_policy: &str| {
        format!("{{match: {{resources: [configmaps]}}, labels: {{{key}: a}}, deletionPolicy: {deletion_policy}}}")
    };
    for name in ["first", "second"] {
        trimtab.policy(&format!("MetadataPolicy/{name}"), &setting(name, "Restore"));
    }
    trimtab.create("ConfigMap/notes", json!({}));
    trimtab.await_label("ConfigMap/notes", "second", "a");
    let stored = data()["details.json"].take();
    let crd = trimtab.get("CustomResourceDefinition/metadatapolicies.trimtab.dev");
    let details = yaml(stored.as_str().unwrap());
    assert_eq!(details["restore"], json!(["MetadataPolicy/first", "MetadataPolicy/second"]));
    assert_eq!(details["crdUids"][name(&crd)], crd["metadata"]["uid"]);

    // The release withdraws a policy that says `Restore`, and writes the ledger anew.
    trimtab.stop(Current);
    trimtab.delete("MetadataPolicy/first");
    trimtab.deploy(Release);
    trimtab.await_label("ConfigMap/notes", "first", NULL);
    trimtab.policy("MetadataPolicy/third", &setting("third", "Withdraw"));
    trimtab.await_label("ConfigMap/notes", "third", "a");
    eventually(|| trimtab.ledger()["MetadataPolicy/first"].take(), NULL);
    assert_eq!([&data()["details.json"], &data()["unreadable.json"]], [&stored, &NULL]);

    trimtab.stop(Release);
    trimtab.delete("MetadataPolicy/third");
    trimtab.deploy(Current);
    let notes = trimtab.await_label("ConfigMap/notes", "third", NULL);
    assert_eq!(label(&notes, "second"), "a");
    let expected = with(details, json!({"restore": ["MetadataPolicy/second"]}));
    eventually(|| yaml(data()["details.json"].as_str().unwrap()), expected);
    assert_eq!(trimtab.ledger()["MetadataPolicy/second"]["deletionPolicy"], "Withdraw");
}

/// The release ignores the fields that limit a policy, so a policy that has them is suspended for the rollback.
#[test]
fn a_limited_policy_that_is_suspended_for_a_rollback_goes_on_after_the_next_upgrade() {
    const POLICY: &str = "MetadataPolicy/limited";
    let mut trimtab = Installation::running(Current);
    let spec = |team: &str, suspend: bool| {
        let limits = "maxChanges: 0, admission: false, allowDisruption: true, deletionPolicy: Withdraw";
        format!(
            "{{match: {{resources: [configmaps], percent: 50}}, labels: {{team: {team}}}, suspend: {suspend}, {limits}}}"
        )
    };
    let teams = |trimtab: &Installation| Vec::from_iter(trimtab.list("ConfigMap").iter().map(|it| label(it, "team")));
    let await_reason = |trimtab: &Installation, reason: &str| {
        until(|| trimtab.observed(POLICY), |it| condition(it, "Ready")["reason"] == reason)["status"].take()
    };
    (0..40).for_each(|n| drop(trimtab.create(&format!("ConfigMap/notes-{n}"), json!({}))));
    trimtab.submit(POLICY, &spec("blue", false));
    assert_eq!(await_reason(&trimtab, "NeedsApproval")["holds"][0]["cause"], "Approval");
    trimtab.patch(POLICY, annotated(json!({"trimtab.dev/approve": "1"})));
    assert_eq!(await_reason(&trimtab, "InForce")["approvedGeneration"], 1);
    trimtab.await_status(POLICY, "pending", 0);
    let before = teams(&trimtab);
    assert!(before.contains(&json!("blue")) && before.contains(&NULL));

    // The release finds a status with fields that it does not know, and has to replace it.
    trimtab.submit(POLICY, &spec("green", false));
    let held = await_reason(&trimtab, "NeedsApproval")["held"].take();
    trimtab.stop(Current);
    trimtab.submit(POLICY, &spec("green", true));
    trimtab.deploy(Release);
    await_reason(&trimtab, "Suspended");
    trimtab.await_idle();
    assert_eq!(teams(&trimtab), before);

    trimtab.stop(Release);
    trimtab.deploy(Current);
    trimtab.submit(POLICY, &spec("green", false));
    assert_eq!(await_reason(&trimtab, "NeedsApproval")["held"], held);
    assert_eq!(teams(&trimtab), before);
    trimtab.delete(POLICY);
    until(|| teams(&trimtab), |teams| teams.iter().all(Value::is_null));
}

/// This form of the Secret does not last, so it cannot be part of the stored state.
#[test]
fn a_certificate_rotation_that_one_version_began_is_continued_by_the_other() {
    for (first, second) in [(Release, Current), (Current, Release)] {
        let mut trimtab = Installation::running(first);
        let own = trimtab.within(OWN_NAMESPACE);
        let files = || own.get(SECRET)["data"].take();
        own.delete(SECRET);
        let begun = until(files, |files| files["next.crt"].is_string() && files["next.key"].is_string());

        trimtab.stop(first);
        // With this lifetime, each step of a rotation takes 5 s instead of a minute.
        trimtab.deploy_with(second, &["--certificate-lifetime=40s"]);

        let continued = until(files, |files| files["tls.crt"] != begun["tls.crt"]);
        assert_eq!([&continued["tls.crt"], &continued["tls.key"]], [&begun["next.crt"], &begun["next.key"]]);
    }
}

fn store_everything(trimtab: &Installation) -> Baseline {
    stored::store(trimtab);
    probes::create(trimtab);
    stored::assert_stored(trimtab);
    trimtab.await_idle();
    Baseline::take(trimtab)
}

/// Asserts that the stored state is untouched, that `leader` repairs, and that the replicas admit.
fn check(trimtab: &mut Installation, baseline: &Baseline, leader: Version, stage: &str) {
    println!("Checking {stage}");
    trimtab.await_leader(leader);
    trimtab.await_idle();
    baseline.assert_untouched(trimtab);

    probes::assert_repaired(trimtab, leader);
    for version in trimtab.versions() {
        trimtab.route_to(version);
        // The release does not serve the secret path that this version registers.
        if version == Current || leader == Release {
            probes::assert_admitted(trimtab, version);
            baseline.assert_admission_changes_nothing(trimtab, version);
        } else {
            probes::assert_missed_and_repaired(trimtab);
            trimtab.route_to(leader);
        }
        stored::assert_stored(trimtab);
    }
    if leader == Current {
        assert_eq!(trimtab.status_of_plain_path(Current), "404");
    }
    baseline.assert_untouched(trimtab);
}
