//! Tests `--placement`, with which Trimtab replaces only Open Cluster Management's placement controller.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, WatchEvent, WatchParams};

use super::*;
use crate::plane::fleet::Fleet;
use crate::plane::{Process, User};

/// These steps share one test, because a control plane that has had the placement CRDs is not reused.
#[test]
fn it_schedules_in_place_of_ocms_controller() {
    let mut hub = Hub::new(without_the_flag_it_asks_for_nothing(), false);
    hub.start();
    until(|| hub.replica().process.log(), |log| log.contains("trimtab crds --placement"));
    hub.policy("MetadataPolicy/p", "{match: {resources: [configmaps]}, labels: {team: blue}}");
    assert_eq!(label(&hub.create("ConfigMap/notes", json!({})), "team"), "blue");

    hub.install_crds();
    hub.apply("ManagedClusterSet/s", json!({}));
    (1..=5).for_each(|number| drop(hub.apply(&format!("ManagedCluster/c{number}"), in_set("s"))));
    pages_follow_the_fleet_and_are_restored(&hub);
    a_typo_keeps_the_decisions(&hub);
    no_cluster_vanishes_while_pages_swap_or_a_write_is_refused(&hub);
    tolerations_and_scores_expire_by_themselves(&hub);
    each_placement_takes_three_writes_and_a_restart_takes_none(&mut hub);
    moves::a_spread_placement_adds_before_it_removes(&mut hub);
    moves::it_backs_off_from_another_scheduler(&hub);

    assert!(hub.writes().iter().all(|write| write.resource.starts_with("placement")), "it did a hub's duties");

    // This hub has none of OCM's webhooks.
    tenants::admit(&hub);
    tenants::the_checks_are_the_charts_and_are_restored(&hub);
    tenants::binding_and_joining_need_permission(&hub);
    tenants::a_webhook_that_nothing_serves_is_deleted(&hub);
}

fn without_the_flag_it_asks_for_nothing() -> Cluster {
    let mut cluster = Cluster::running();
    cluster.settle();
    cluster.stop();
    assert!(!json!(chart::render(&cluster.plane, &json!({}))).to_string().contains(GROUP));
    assert!(!cluster.requests().iter().any(|request| request.uri.contains(GROUP)));
    cluster
}

fn pages_follow_the_fleet_and_are_restored(hub: &Hub) {
    let placement = hub.place("p", "{numberOfClusters: 10, sortBy: Score}");
    hub.await_reason("Placement/p", "PlacementSatisfied", "NoManagedClusterSetBindings");
    assert_eq!(hub.pages("p")[0]["status"], NULL);
    hub.apply("ManagedClusterSetBinding/s", binding_of("s"));
    let unmet = hub.await_reason("Placement/p", "PlacementSatisfied", "NotAllDecisionsScheduled");
    assert_eq!(unmet["message"], "5 cluster decisions unscheduled");
    let reported = until(
        || hub.fresh_report()["placements"].take(),
        |it| it["unsatisfied"]["items"][0]["message"] == unmet["message"],
    );
    assert_eq!([&reported["clusters"], &reported["satisfied"]], [5, 0]);
    let planned = yaml(&hub.plan(&format!("placement/p -n {} -o json --exit-code", hub.namespace), &[]));
    assert_eq!(planned["placements"][0]["selected"].as_array().unwrap().len(), 5, "{planned}");

    hub.delete("PlacementDecision/p-decision-1");
    hub.await_pages("p", "c1 c2 c3 c4 c5");
    let metadata = hub.pages("p")[0]["metadata"].take();
    let labels = json!({PLACEMENT_LABEL: "p", format!("{GROUP}/decision-group-name"): "", format!("{GROUP}/decision-group-index"): "0"});
    assert_eq!(metadata["labels"], labels);
    let owner = yaml(&format!(
        "{{apiVersion: {GROUP}/v1beta1, kind: Placement, name: p, controller: true, blockOwnerDeletion: true}}"
    ));
    assert_eq!(metadata["ownerReferences"], json!([with(owner, json!({"uid": placement["metadata"]["uid"]}))]));
    let events = until(|| hub.events(&placement), |events| events.len() >= 6);
    let created = format!(
        "Normal DecisionCreate Decision p-decision-1 is created with placement p in namespace {}",
        hub.namespace
    );
    assert_mentions(
        json!(events),
        &[&created, "Normal DecisionUpdate", "Normal ScoreUpdate c1:100 c2:100", "Warning FieldIgnored"],
    );

    hub.patch("ManagedCluster/c5", json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    hub.delete("ManagedCluster/c5");
    hub.await_pages("p", "c1 c2 c3 c4");
    hub.delete("ManagedClusterSet/s");
    hub.await_pages("p", "");
    assert_eq!(hub.pages("p")[0]["status"], json!({"decisions": []}));
    hub.apply("ManagedClusterSet/s", json!({}));
    hub.await_pages("p", "c1 c2 c3 c4");

    // The scheduler removes other labels from a page, but keeps one that a MetadataPolicy has set.
    let policy = format!("{{match: {{resources: [placementdecisions.{GROUP}]}}, labels: {{team: blue}}}}");
    hub.policy("MetadataPolicy/p", &policy);
    hub.await_label("PlacementDecision/p-decision-1", "team", "blue");
    hub.patch("PlacementDecision/p-decision-1", labelled(json!({"foreign": "label"})));
    assert_eq!(label(&hub.await_label("PlacementDecision/p-decision-1", "foreign", NULL), "team"), "blue");
    hub.delete("MetadataPolicy/p");

    let disable = |value: Value| {
        hub.patch("Placement/p", annotated(json!({format!("{GROUP}/experimental-scheduling-disable"): value})))
    };
    disable("true".into());
    hub.place("p", "numberOfClusters: 2");
    hub.place("barrier", "numberOfClusters: 0");
    hub.await_reason("Placement/barrier", "PlacementSatisfied", "NoManagedClusterMatched");
    assert_eq!(clusters(&hub.pages("p")[0]).len(), 4);
    disable(NULL);
    hub.await_pages("p", "c1 c2");
}

fn a_typo_keeps_the_decisions(hub: &Hub) {
    let with_cel = |expression: &str| {
        hub.place(
            "p",
            &json!({"predicates": [{"requiredClusterSelector": {"celSelector": {"celExpressions": [expression]}}}]})
                .to_string(),
        )
    };
    with_cel("managedCluster.metadata.name.endswith('3')");
    let condition = hub.await_reason("Placement/p", "PlacementMisconfigured", "Misconfigured");
    assert_mentions(&condition["message"], &["Predicate:compilation failed", "endswith"]);
    assert_eq!(clusters(&hub.pages("p")[0]), ["c1", "c2"]);
    assert_eq!(hub.get("Placement/p")["status"]["numberOfSelectedClusters"], 2);

    with_cel("managedCluster.metadata.name.endsWith('3') && !has(managedCluster.spec.taints)");
    hub.await_pages("p", "c3");
    hub.await_reason("Placement/p", "PlacementMisconfigured", "Succeedconfigured");
}

fn no_cluster_vanishes_while_pages_swap_or_a_write_is_refused(hub: &Hub) {
    let canary = |operator: &str| {
        let selector = format!("{{labelSelector: {{matchExpressions: [{{key: ring, operator: {operator}}}]}}}}");
        let strategy = format!("{{decisionGroups: [{{groupName: canary, groupClusterSelector: {selector}}}]}}");
        hub.place("p", &format!("decisionStrategy: {{groupStrategy: {strategy}}}"))
    };
    hub.patch("ManagedCluster/c4", labelled(json!({"ring": "canary"})));
    let placement = canary("Exists");
    hub.await_pages("p", "c4|c1 c2 c3");
    let before = hub.get(&format!("PlacementDecision?labelSelector={PLACEMENT_LABEL}=p"));

    canary("DoesNotExist");
    hub.await_pages("p", "c1 c2 c3|c4");

    // While the write that moves the second page's cluster to the first page is refused, the second page must stay.
    let rule = yaml(&format!(
        "{{apiGroups: [{GROUP}], apiVersions: ['*'], operations: [UPDATE], resources: [placementdecisions/status]}}"
    ));
    let refusal = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    hub.apply("ValidatingAdmissionPolicy/refuse", json!({"spec": refusal}));
    hub.apply("ValidatingAdmissionPolicyBinding/refuse", yaml("spec: {policyName: refuse, validationActions: [Deny]}"));
    until(
        || hub.call("PATCH", "PlacementDecision/p-decision-1/status?dryRun=All", "merge-patch+json", &json!({})),
        Result::is_err,
    )
    .unwrap_err();
    hub.place("p", "sortBy: Score");
    until(|| hub.writes().iter().filter(|write| write.code == 422).count(), |refused| *refused >= 2);
    assert_eq!(
        (hub.pages("p").len(), hub.get("Placement/p")["status"]["decisionGroups"][1]["clusterCount"].take()),
        (2, json!(1))
    );
    hub.delete("ValidatingAdmissionPolicyBinding/refuse");
    hub.await_pages("p", "c1 c2 c3 c4");
    until(|| json!(hub.events(&placement)).to_string(), |events| events.contains("DecisionDelete"));

    let states = RUNTIME.block_on(states_until_a_deletion(hub, &before));
    assert!(states.len() >= 5 && states.iter().all(|listed| listed.len() == 4), "{states:?}");
}

/// Replays the changes to the pages of `p` since `list`, and returns the clusters that a consumer sees after each one.
async fn states_until_a_deletion(hub: &Hub, list: &Value) -> Vec<BTreeSet<String>> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1beta1", "PlacementDecision"));
    let api = kube::Api::<DynamicObject>::namespaced_with(
        hub.plane.client(User::Admin).await.unwrap(),
        &hub.namespace,
        &resource,
    );
    let params = WatchParams::default().labels(&format!("{PLACEMENT_LABEL}=p")).timeout(30);
    let mut events = api.watch(&params, list["metadata"]["resourceVersion"].as_str().unwrap()).await.unwrap().boxed();
    let mut pages =
        BTreeMap::from_iter(list["items"].as_array().unwrap().iter().map(|it| (name(it).to_owned(), it.clone())));
    let mut states = Vec::new();
    while pages.len() > 1 {
        match events.next().await.unwrap().unwrap() {
            WatchEvent::Modified(page) => pages.insert(page.metadata.name.unwrap(), page.data),
            WatchEvent::Deleted(page) => pages.remove(&page.metadata.name.unwrap()),
            _ => continue,
        };
        states.push(pages.values().flat_map(clusters).map(Into::into).collect());
    }
    states
}

fn tolerations_and_scores_expire_by_themselves(hub: &Hub) {
    let score = |cluster: &str, value: i32, until: Option<Timestamp>| {
        let within = hub.within(cluster);
        within.apply("AddOnPlacementScore/demo", json!({}));
        within.patch(
            "AddOnPlacementScore/demo/status",
            json!({"status": {"scores": [{"name": "demo", "value": value}], "validUntil": until}}),
        );
    };
    ["c2", "c3"].into_iter().for_each(|cluster| drop(hub.apply(&format!("Namespace/{cluster}"), json!({}))));
    let add_on = "{scoreCoordinate: {type: AddOn, addOn: {resourceName: demo, scoreName: demo}}}";
    let scored = hub.place(
        "scored",
        &format!("{{numberOfClusters: 1, prioritizerPolicy: {{mode: Exact, configurations: [{add_on}]}}}}"),
    );
    hub.place("p", "tolerations: [{key: away, tolerationSeconds: 3}]");
    score("c2", 40, None);
    score("c3", 50, None);
    hub.await_pages("scored", "c3");

    let now = Timestamp::now();
    let deadline = now + SignedDuration::from_secs(3);
    score("c3", 50, Some(deadline));
    hub.patch("ManagedCluster/c1", tainted(json!([{"key": "away", "effect": "NoSelect", "timeAdded": now}])));
    let has_moved = |placement, gone| {
        let has_moved = !clusters(&hub.pages(placement)[0]).contains(&gone);
        assert!(!has_moved || Timestamp::now() >= deadline, "{placement} left {gone} early");
        has_moved
    };
    eventually(|| [has_moved("p", "c1"), has_moved("scored", "c3")], [true; 2]);
    hub.await_pages("scored", "c2");
    until(|| json!(hub.events(&scored)).to_string(), |events| events.contains("AddOnPlacementScores c3/demo expired"));
}

fn each_placement_takes_three_writes_and_a_restart_takes_none(hub: &mut Hub) {
    let within = hub.create_namespace("fleet", json!({}));
    let fleet = Fleet { namespace: "fleet", clusters: 101, placements: 20, clusters_each: 10 };
    hub.cluster.stop();
    RUNTIME.block_on(fleet.create(&hub.admin(), &json!({}))).unwrap();
    within.apply("Placement/all", json!({"spec": {}}));
    let is_satisfied = |placement: &Value| condition(placement, "PlacementSatisfied")["status"] == "True";
    hub.start();
    eventually(|| within.list("Placement").into_iter().filter(is_satisfied).count(), 21);
    let group = within.get("Placement/all")["status"]["decisionGroups"][0].take();
    assert_eq!(
        [&group["clusterCount"], &group["decisions"]],
        [&json!(101), &json!(["all-decision-1", "all-decision-2"])]
    );
    assert_eq!(hub.replica().metric("trimtab_scheduling_duration_seconds_count"), 24.0);
    eventually(|| hub.writes().iter().filter(|write| write.namespace == "fleet").count(), 20 * 3 + 5);

    let before = hub.writes().len();
    hub.cluster.stop();
    hub.start();
    eventually(|| hub.replica().metric("trimtab_scheduling_duration_seconds_count"), 24.0);
    hub.settle();
    assert_eq!(hub.writes()[before..], []);
}

/// The scheduler stands in for OCM's placement controller, because both elect their leader with client-go.
#[test]
fn the_manuals_command_keeps_a_controller_from_leading_until_its_lease_is_deleted() {
    let mut cluster = Cluster::stopped();
    cluster.discard_afterwards();
    let hub = cluster.create_namespace("open-cluster-management-hub", json!({}));
    let start = |log: &str| {
        let mut controller = cluster.plane.as_admin("kube-scheduler");
        controller.arg("--kubeconfig").arg(cluster.plane.kubeconfig(User::Admin)).args([
            "--v=4",
            "--secure-port=0",
            "--leader-elect-resource-namespace=open-cluster-management-hub",
            "--leader-elect-resource-name=placement-lock",
            "--leader-elect-lease-duration=3s",
            "--leader-elect-renew-deadline=2s",
            "--leader-elect-retry-period=200ms",
        ]);
        Process::spawn(&mut controller, cluster.plane.dir().join(log)).unwrap()
    };
    let holder = || hub.get("Lease/placement-lock")["spec"]["holderIdentity"].take();
    let mut first = start("first.log");
    until(holder, Value::is_string);

    run_documented(&cluster.plane, "placement.md", "On a hub that has OCM", str::to_owned);
    first.wait(std::time::Duration::from_secs(30)).unwrap();
    // Twenty attempts take longer than the controller's own lease duration.
    let restarted = start("restarted.log");
    until(|| restarted.log().to_lowercase().matches("failed to acquire lease").count(), |attempts| *attempts >= 20);
    assert_eq!(holder(), "trimtab");

    hub.delete("Lease/placement-lock");
    until(holder, |holder| holder.is_string() && holder != "trimtab");
}
