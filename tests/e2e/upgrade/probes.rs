//! Objects that are changed on purpose, because a replica that does nothing would be quiet too.
//!
//! They have their own namespace and policies, so that repairing them touches none of the stored state.

use super::{Installation, Version, stored::bind_cluster_set};
use crate::fixture::*;

/// This is the name of the probes' namespace, and the beginning of the name of each probe outside it.
pub const PROBE: &str = "probe";

const BUDGET: &str = "PodDisruptionBudget/probe-trimtab";
const DECISION: &str = "PlacementDecision/probe-decision-1";

pub fn create(cluster: &Cluster) {
    cluster.apply("Namespace/probe", labelled(json!({"test": PROBE})));
    let probes = cluster.within(PROBE);
    let confined = json!({"spec": {"match": {"namespaceSelector": {"matchLabels": {"test": PROBE}}}}});
    let labels = yaml("spec: {match: {resources: [configmaps]}, labels: {probed: 'yes'}}");
    cluster.apply("MetadataPolicy/probe", with(confined.clone(), labels));
    cluster.apply("BudgetPolicy/probe", confined);
    cluster.apply(
        "NodePolicy/probe",
        yaml("spec: {match: {selector: {matchLabels: {test: probe}}}, labels: {zone: '{{ facts.files.zone }}'}}"),
    );

    cluster.patch("Node/probe", labelled(json!({"test": PROBE})));
    probes.create("ConfigMap/probe", json!({}));
    probes.create("Deployment/probe", workload(2, json!({"app": PROBE})));
    bind_cluster_set(&probes, PROBE, PROBE);
    probes.create("Placement/probe", json!({"spec": {}}));
    await_reconciled(&probes);
}

/// Gives each reconciler, and an agent, something to do.
pub fn assert_repaired(trimtab: &Installation, leader: Version) {
    let probes = trimtab.within(PROBE);
    let repairs = || trimtab.metric(leader, "trimtab_repairs_total");
    let before = repairs();

    let drifted = probes.patch_unseen("ConfigMap/probe", labelled(json!({"probed": null})));
    assert_eq!(label(&drifted, "probed"), NULL);
    probes.delete(BUDGET);
    probes.delete(DECISION);
    let zone = if label(&trimtab.get("Node/probe"), "zone") == "east" { "west" } else { "east" };
    trimtab.set_zone(PROBE, zone);

    await_reconciled(&probes);
    trimtab.await_label("Node/probe", "zone", zone);
    until(repairs, |now| *now > before);
}

pub fn assert_admitted(trimtab: &Installation, version: Version) {
    let probes = trimtab.within(PROBE);
    let patched = || trimtab.metric(version, "trimtab_admissions_total{outcome=\"patched\"}");
    let before = patched();
    // The webhook fails open, so a call on a connection that has just been closed sets nothing.
    let create = || probes.create("ConfigMap/", json!({"metadata": {"generateName": "probe-"}}));
    until(create, |created| label(created, "probed") == "yes");
    until(patched, |now| *now > before);
}

pub fn assert_missed_and_repaired(trimtab: &Installation) {
    let probes = trimtab.within(PROBE);
    let created = probes.create("ConfigMap/", json!({"metadata": {"generateName": "probe-"}}));
    assert_eq!(label(&created, "probed"), NULL);
    eventually(|| label(&probes.get(&format!("ConfigMap/{}", name(&created))), "probed"), "yes");
}

fn await_reconciled(probes: &Api) {
    eventually(|| label(&probes.get("ConfigMap/probe"), "probed"), "yes");
    until(|| label(&probes.get("Node/probe"), "zone"), Value::is_string);
    until(|| probes.get(BUDGET), Value::is_object);
    eventually(|| probes.get(DECISION)["status"]["decisions"][0]["clusterName"].clone(), PROBE);
}
