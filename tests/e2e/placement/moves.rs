//! Tests how a Placement spreads and moves, and what happens if a second scheduler runs.

use super::*;

const SPREAD: &str = "
    numberOfClusters: 2
    clusterSets: [regions]
    spreadPolicy:
      spreadConstraints: [{topologyKey: region, topologyKeyType: Label, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]";

pub(super) fn a_spread_placement_adds_before_it_removes(hub: &mut Hub) {
    hub.apply("ManagedClusterSet/regions", json!({}));
    hub.apply("ManagedClusterSetBinding/regions", binding_of("regions"));
    let cluster = |name: &str| labelled(json!({SET_LABEL: "regions", "region": name[..2]}));
    ["ap-1", "ap-2", "eu-1"].into_iter().for_each(|it| drop(hub.apply(&format!("ManagedCluster/{it}"), cluster(it))));
    // The Balance prioritizer would prefer a cluster that the other Placement has not selected yet.
    hub.await_pages("p", "ap-1 ap-2 c2 c3 c4 eu-1");
    hub.settle();
    let place = |hub: &Hub, overlap: &str| {
        let metadata = json!({"annotations": {"trimtab.dev/move-overlap": overlap}});
        hub.apply("Placement/spread", json!({"metadata": metadata, "spec": yaml(SPREAD)}));
    };
    place(hub, "1h");
    hub.await_pages("spread", "ap-1 eu-1");

    let away = tainted(json!([{"key": "away", "effect": "NoSelect", "timeAdded": "2026-01-01T00:00:00Z"}]));
    hub.apply("ManagedCluster/ap-1", with(cluster("ap-1"), away));
    hub.await_pages("spread", "ap-1 ap-2 eu-1");
    let reason = |hub: &Hub| hub.pages("spread")[0]["status"]["decisions"][0]["reason"].as_str().unwrap().to_owned();
    let replaced = until(|| reason(hub), |reason| reason.starts_with("Replaced at "));
    assert!(hub.replica().process.log().contains("has the untolerated taint away"));

    hub.cluster.stop();
    hub.start();
    hub.settle();
    assert_eq!(reason(hub), replaced);

    place(hub, "soon");
    hub.await_reason("Placement/spread", "PlacementMisconfigured", "Misconfigured");
    assert_eq!(clusters(&hub.pages("spread")[0]), ["ap-1", "ap-2", "eu-1"]);

    // The overlap ends a few seconds from now, without any further event.
    let since: jiff::Timestamp = replaced["Replaced at ".len()..].parse().unwrap();
    place(hub, &format!("{}s", jiff::Timestamp::now().duration_since(since).as_secs() + 3));
    hub.await_pages("spread", "ap-2 eu-1");
}

pub(super) fn it_backs_off_from_another_scheduler(hub: &Hub) {
    let placement = hub.place("contested", "{numberOfClusters: 1, clusterSets: [regions]}");
    hub.await_reason("Placement/contested", "PlacementSatisfied", "AllDecisionsScheduled");
    let theirs = json!({"status": {"decisions": [{"clusterName": "ap-1", "reason": ""}]}});
    let overwrite = || {
        hub.call("PATCH", "PlacementDecision/contested-decision-1/status", "merge-patch+json", &theirs).unwrap();
        hub.events(&placement)
    };
    until(overwrite, |events| events.iter().any(|event| event.starts_with("Warning CompetingScheduler")));
    let restores = hub.writes().into_iter().filter(|write| write.name == "contested-decision-1").count();
    assert!(restores < 15, "it wrote the page {restores} times");
    // Once the other scheduler has stopped, the page is restored.
    until(|| hub.pages("contested"), |pages| clusters(&pages[0]) != ["ap-1"]);
}
