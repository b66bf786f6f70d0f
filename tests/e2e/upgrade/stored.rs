//! Everything that Trimtab stores: each form of each row of "Stored formats" in `docs/architecture.md`.
//!
//! To cover something new, add it to one of the parts, or write a part and add it to [`PARTS`].

use super::{Baseline, SECRET, installation::REPORT};
use crate::{fixture::*, plane::User};

const PARTS: &[&dyn Part] = &[&OwnObjects, &Keys, &InactivePolicies, &Nodes, &Budgets, &UsersBudgets, &Placements];

trait Part {
    /// Creates policies and objects, so that the running version stores something.
    fn store(&self, cluster: &Cluster);

    /// Waits until it is all stored. It runs again after each handover, so it must change nothing.
    fn assert_stored(&self, cluster: &Cluster);

    /// Asserts what is gone and what stays, once every policy has been deleted and withdrawn.
    fn assert_withdrawn(&self, _: &Cluster) {}
}

pub fn store(cluster: &Cluster) {
    PARTS.iter().for_each(|part| part.store(cluster));
    store_offline_policies(cluster);
}

pub fn assert_stored(cluster: &Cluster) {
    PARTS.iter().for_each(|part| part.assert_stored(cluster));
}

pub fn withdraw_everything(cluster: &Cluster) {
    ["MetadataPolicy", "NodePolicy", "BudgetPolicy"].iter().for_each(|kind| cluster.delete(kind));
    // A policy leaves the ledger when it has been withdrawn. A BudgetPolicy stays while some budget names it.
    let remaining = ["BudgetPolicy/deleted", "BudgetPolicy/kept", "BudgetPolicy/users"];
    eventually(|| keys(&cluster.ledger()), remaining);
    PARTS.iter().for_each(|part| part.assert_withdrawn(cluster));
}

/// The certificate, the report, and a ledger that could not be read.
struct OwnObjects;

impl Part for OwnObjects {
    fn store(&self, cluster: &Cluster) {
        cluster.within(OWN_NAMESPACE).apply("ConfigMap/trimtab-ledger", json!({"data": {"ledger.json": "damaged"}}));
    }

    fn assert_stored(&self, cluster: &Cluster) {
        let own = cluster.within(OWN_NAMESPACE);
        eventually(|| own.get("ConfigMap/trimtab-ledger")["data"]["unreadable.json"].take(), "damaged");
        let certificate = own.get(SECRET)["data"].take();
        assert_eq!(keys(&certificate), ["ca.crt", "tls.crt", "tls.key"]);
        eventually(
            || cluster.get(CONFIGURATION)["webhooks"][0]["clientConfig"]["caBundle"].clone(),
            certificate["ca.crt"].clone(),
        );
        eventually(|| condition(&cluster.get(REPORT), "Ready")["status"].take(), "True");
    }
}

/// Labels and annotations from MetadataPolicies.
struct Keys;

const LATER_RECORD: &str = r#"{"v":99,"owners":[]}"#;

impl Part for Keys {
    fn store(&self, cluster: &Cluster) {
        let theirs = |value| json!({"metadata": {"labels": {"tier": value}, "annotations": {"note": value}}});
        // With no fields, this one has no field manager, so its repair leaves `trimtab-placeholder`.
        cluster.create("ConfigMap/repaired", json!({}));
        cluster.create("ConfigMap/later", annotated(json!({RECORD: LATER_RECORD})));
        cluster.create("ConfigMap/adopted", with(case("adopted"), theirs("gold")));
        cluster.create("ConfigMap/shared", with(case("shared"), theirs("tin")));
        cluster.create("ConfigMap/kept", case("kept"));
        cluster.create("ConfigMap/deleted", case("deleted"));

        let gold = "match: {resources: [configmaps]}, labels: {tier: gold}, annotations: {note: gold}";
        policy(cluster, "MetadataPolicy/adopted", &format!("{{{gold}, adopt: true, deletionPolicy: Withdraw}}"));
        policy(cluster, "MetadataPolicy/shared", &format!("{{{gold}, mode: Enforce, deletionPolicy: Withdraw}}"));
        policy(cluster, "MetadataPolicy/kept", &format!("{{{gold}, deletionPolicy: Keep}}"));
        policy(cluster, "MetadataPolicy/deleted", &format!("{{{gold}, deletionPolicy: Keep}}"));
        cluster.await_label("ConfigMap/deleted", "tier", "gold");
        cluster.delete("MetadataPolicy/deleted");

        let spec = "
            match: {resources: [configmaps]}
            labels: {team: blue}
            annotations: {runbook: '{{ object.metadata.name }}'}
            deletionPolicy: Withdraw";
        cluster.policy("MetadataPolicy/all", spec);
        assert_eq!(label(&cluster.create("ConfigMap/admitted", json!({})), "team"), "blue");
    }

    fn assert_stored(&self, cluster: &Cluster) {
        let all = ["MetadataPolicy/all annotations runbook", "MetadataPolicy/all labels team"];
        await_record(cluster, "ConfigMap/admitted", &all);
        let repaired = await_record(cluster, "ConfigMap/repaired", &all);
        assert_eq!([label(&repaired, "team"), annotation(&repaired, "runbook")], ["blue", "repaired"]);
        until(
            || cluster.get("ConfigMap/repaired"),
            |it| it["metadata"]["managedFields"][0]["manager"] == "trimtab-placeholder",
        );
        for (name, origin) in [("adopted", " adopted"), ("shared", " shared"), ("kept", ""), ("deleted", "")] {
            let note = format!("MetadataPolicy/{name} annotations note{origin}");
            let tier = format!("MetadataPolicy/{name} labels tier{origin}");
            await_record(cluster, &format!("ConfigMap/{name}"), &[all[0], all[1], &note, &tier]);
        }
        assert_eq!(annotation(&cluster.await_label("ConfigMap/later", "team", "blue"), RECORD), LATER_RECORD);

        let entry = "resources: [configmaps], labels: [tier], annotations: [note]";
        await_ledger(cluster, "MetadataPolicy/adopted", &format!("{{{entry}, deletionPolicy: Withdraw}}"));
        await_ledger(cluster, "MetadataPolicy/kept", &format!("{{{entry}, deletionPolicy: Keep}}"));
        await_ledger(cluster, "MetadataPolicy/deleted", "null");
    }

    fn assert_withdrawn(&self, cluster: &Cluster) {
        for name in ["repaired", "admitted", "adopted"] {
            let object = cluster.get(&format!("ConfigMap/{name}"));
            assert_eq!([label(&object, "team"), label(&object, "tier")], [NULL; 2], "{name}");
            assert_eq!(object["metadata"]["annotations"], NULL, "{name}");
        }
        for name in ["shared", "kept", "deleted"] {
            let object = cluster.get(&format!("ConfigMap/{name}"));
            assert_eq!([label(&object, "tier"), annotation(&object, "note")], ["gold"; 2], "{name}");
            assert_eq!(label(&object, "team"), NULL, "{name}");
        }
        assert_eq!(label(&cluster.get("ConfigMap/later"), "team"), "blue");
    }
}

/// A suspended policy and a dry run. Each has a change pending, which no version may make.
struct InactivePolicies;

impl Part for InactivePolicies {
    fn store(&self, cluster: &Cluster) {
        let spec = |more| format!("{{match: {{resources: [configmaps]}}, deletionPolicy: Withdraw, {more}}}");
        cluster.create("ConfigMap/suspended", case("suspended"));
        policy(cluster, "MetadataPolicy/suspended", &spec("labels: {tier: gold}"));
        cluster.await_label("ConfigMap/suspended", "tier", "gold");
        policy(cluster, "MetadataPolicy/suspended", &spec("labels: {tier: tin}, suspend: true"));

        cluster.create("ConfigMap/dry-run", case("dry-run"));
        policy(cluster, "MetadataPolicy/dry-run", &spec("labels: {tier: gold}, dryRun: true"));
    }

    fn assert_stored(&self, cluster: &Cluster) {
        for (name, reason, tier) in [("suspended", "Suspended", json!("gold")), ("dry-run", "DryRun", NULL)] {
            let policy = format!("MetadataPolicy/{name}");
            cluster.await_status(&policy, "pending", 1);
            assert_eq!(condition(&cluster.get(&policy), "Ready")["reason"], reason);
            assert_eq!(label(&cluster.get(&format!("ConfigMap/{name}")), "tier"), tier);
        }
        await_ledger(
            cluster,
            "MetadataPolicy/suspended",
            "{resources: [configmaps], labels: [tier], deletionPolicy: Withdraw}",
        );
        await_ledger(cluster, "MetadataPolicy/dry-run", "null");
    }

    fn assert_withdrawn(&self, cluster: &Cluster) {
        assert_eq!(label(&cluster.get("ConfigMap/suspended"), "tier"), NULL);
    }
}

/// Sealed records with taints and delays, and NodeFacts from an agent and from someone else.
struct Nodes;

const DELAY: &str = "node-agent.gardener.cloud/reconciliation-delay";

impl Part for Nodes {
    fn store(&self, cluster: &Cluster) {
        let theirs = "spec: {taints: [{key: adopted, value: a, effect: NoSchedule}, {key: shared, value: b, effect: NoSchedule}]}";
        cluster.patch("Node/node-1", with(case("nodes"), yaml(theirs)));
        cluster.create("NodeFacts/joiner", yaml("spec: {facts: {files: {zone: west}}}"));
        let spec = "
            labels: {zone: '{{ facts.files.zone }}'}
            annotations: {rack: r1}
            taints:
              - {key: added, value: a, effect: NoSchedule}
              - {key: adopted, value: a, effect: NoSchedule}
              - {key: shared, value: a, effect: NoSchedule}
            stagger: {}
            adopt: true
            deletionPolicy: Withdraw";
        policy(cluster, "NodePolicy/nodes", spec);
        cluster.await_label("Node/node-1", "zone", "east");

        // Its name sorts first, so a version that could not read the slots would give it the first one.
        let registered = Api::new(&cluster.plane, User::Kubelet, "").create("Node/joiner", case("nodes"));
        assert_eq!([label(&registered, "zone"), annotation(&registered, DELAY)], ["west", "2m30s"]);

        cluster.patch("Node/node-2", case("kept"));
        policy(cluster, "NodePolicy/kept", "{taints: [{key: kept, effect: PreferNoSchedule}], deletionPolicy: Keep}");
    }

    fn assert_stored(&self, cluster: &Cluster) {
        for (node, slot, adopted, shared) in [("Node/node-1", 0, " adopted", " shared"), ("Node/joiner", 1, "", "")] {
            let entries = [
                &format!("NodePolicy/nodes annotations {DELAY} slot {slot}"),
                "NodePolicy/nodes annotations rack",
                "NodePolicy/nodes labels zone",
                "NodePolicy/nodes taints added:NoSchedule",
                &format!("NodePolicy/nodes taints adopted:NoSchedule{adopted}"),
                &format!("NodePolicy/nodes taints shared:NoSchedule{shared}"),
            ];
            assert!(json_annotation(&await_record(cluster, node, &entries), RECORD)["seal"].is_string());
            eventually(|| taints(&cluster.get(node)), ["added", "adopted", "shared"]);
        }
        await_record(cluster, "Node/node-2", &["NodePolicy/kept taints kept:PreferNoSchedule"]);
        let facts = cluster.get("NodeFacts/node-1");
        assert_eq!(facts["spec"]["facts"], yaml("files: {zone: east}"));
        assert_eq!(facts["metadata"]["ownerReferences"][0]["name"], "node-1");

        let entry = "
            resources: [nodes]
            labels: [zone]
            annotations: [node-agent.gardener.cloud/reconciliation-delay, rack]
            taints: ['added:NoSchedule', 'adopted:NoSchedule', 'shared:NoSchedule']
            deletionPolicy: Withdraw";
        await_ledger(cluster, "NodePolicy/nodes", entry);
        await_ledger(
            cluster,
            "NodePolicy/kept",
            "{resources: [nodes], taints: ['kept:PreferNoSchedule'], deletionPolicy: Keep}",
        );
    }

    fn assert_withdrawn(&self, cluster: &Cluster) {
        for (node, remaining) in [("Node/node-1", &["shared"][..]), ("Node/joiner", &[])] {
            let node = cluster.get(node);
            assert_eq!([label(&node, "zone"), annotation(&node, "rack"), annotation(&node, DELAY)], [NULL; 3]);
            assert_eq!(taints(&node), remaining);
        }
        assert_eq!(taints(&cluster.get("Node/node-2")), ["kept"]);
    }
}

/// The budgets that Trimtab generates.
struct Budgets;

const HASH: &str = "parent-resource-hash";

impl Part for Budgets {
    fn store(&self, cluster: &Cluster) {
        for name in ["web", "hashed", "kept", "deleted"] {
            cluster.apply(&format!("Deployment/{name}"), app(name, 2));
        }
        cluster.apply("StatefulSet/degraded", app("degraded", 2));
        cluster.deploy("Deployment/hashed", app("hashed", 2));
        policy(cluster, "BudgetPolicy/web", "{maxUnavailable: 50%, unhealthyPodEvictionPolicy: AlwaysAllow}");
        policy(cluster, "BudgetPolicy/degraded", "{nonReadyTTL: 1h}");
        policy(cluster, "BudgetPolicy/hashed", "{selectPodsBy: ParentResourceHash}");
        policy(cluster, "BudgetPolicy/kept", "{deletionPolicy: Keep}");
        policy(cluster, "BudgetPolicy/deleted", "{deletionPolicy: Keep}");

        // The first two Pods get the hash by repair, and the third gets it at admission.
        let hashed =
            || Vec::from_iter(cluster.list(&format!("Pod?labelSelector={HASH}")).iter().map(|it| name(it).to_owned()));
        let repaired = until(hashed, |pods| pods.len() == 2);
        cluster.deploy("Deployment/hashed", app("hashed", 3));
        let admitted = hashed().into_iter().find(|pod| !repaired.contains(pod)).unwrap();
        assert!(!cluster.requests().iter().any(|it| it.is_write() && it.name == admitted));

        await_budget(cluster, "degraded");
        cluster.patch("Pod/degraded-0", annotated(json!({"kubelet.test/ready": "false"})));
        await_budget(cluster, "deleted");
        cluster.delete("BudgetPolicy/deleted");
    }

    fn assert_stored(&self, cluster: &Cluster) {
        let web = await_budget(cluster, "web");
        let expected =
            "{v: 1, name: web-trimtab, resource: deployments.apps, workload: web, policy: web, labels: [case]}";
        assert_eq!(json_annotation(&web, "trimtab.dev/budget"), yaml(expected));
        assert_eq!([&label(&web, "case"), &web["spec"]["selector"]["matchLabels"]["app"]], ["web"; 2]);

        let degraded =
            until(|| await_budget(cluster, "degraded"), |it| annotation(it, "trimtab.dev/non-ready-since").is_string());
        assert_eq!(json_annotation(&degraded, "trimtab.dev/budget")["resource"], "statefulsets.apps");

        let hash =
            until(|| await_budget(cluster, "hashed")["spec"]["selector"]["matchLabels"][HASH].take(), Value::is_string);
        let pods = cluster.list("Pod?labelSelector=app=hashed");
        assert_eq!(pods.len(), 3);
        for pod in pods {
            let pod = await_record(
                cluster,
                &format!("Pod/{}", name(&pod)),
                &["BudgetPolicy/hashed labels parent-resource-hash"],
            );
            assert_eq!(label(&pod, HASH), hash);
        }

        for (name, deletion_policy) in
            [("web", "Withdraw"), ("hashed", "Withdraw"), ("kept", "Keep"), ("deleted", "Keep")]
        {
            await_budget(cluster, name);
            eventually(|| cluster.ledger()[format!("BudgetPolicy/{name}")]["deletionPolicy"].take(), deletion_policy);
        }
        assert_eq!(cluster.ledger()["BudgetPolicy/hashed"]["labels"], json!([HASH]));
    }

    fn assert_withdrawn(&self, cluster: &Cluster) {
        let generated = cluster.list("PodDisruptionBudget?labelSelector=app.kubernetes.io/managed-by=trimtab");
        assert_eq!(Vec::from_iter(generated.iter().map(name)), ["deleted-trimtab", "kept-trimtab"]);
        for pod in cluster.list("Pod?labelSelector=app=hashed") {
            assert_eq!([label(&pod, HASH), annotation(&pod, RECORD)], [NULL; 2]);
        }
    }
}

/// A user's own budget that got its limit from Trimtab.
struct UsersBudgets;

const USERS_BUDGET: &str = "PodDisruptionBudget/users";

impl Part for UsersBudgets {
    fn store(&self, cluster: &Cluster) {
        cluster.apply("Deployment/users", app("users", 3));
        policy(cluster, "BudgetPolicy/users", "{maxUnavailable: 2, unhealthyPodEvictionPolicy: AlwaysAllow}");
        await_budget(cluster, "users");
        cluster.create(USERS_BUDGET, yaml("spec: {selector: {matchLabels: {app: users}}}"));
    }

    fn assert_stored(&self, cluster: &Cluster) {
        let budget = cluster.get(USERS_BUDGET);
        assert_eq!(json_annotation(&budget, "trimtab.dev/defaulted"), yaml("{v: 1, policy: users, maxUnavailable: 2}"));
        assert_eq!(budget["spec"]["maxUnavailable"], 2);
        assert_eq!(budget["spec"]["unhealthyPodEvictionPolicy"], "AlwaysAllow");
        eventually(|| cluster.get("PodDisruptionBudget/users-trimtab"), NULL);

        // Kubernetes refuses a budget with both limits, so this passes only if the webhook reads the annotation.
        let edit = yaml("spec: {minAvailable: 1}");
        cluster.call("PATCH", &format!("{USERS_BUDGET}?dryRun=All"), "merge-patch+json", &edit).unwrap();
    }

    /// The default stays, because a budget with no limit would block every drain.
    fn assert_withdrawn(&self, cluster: &Cluster) {
        self.assert_stored(cluster);
    }
}

/// A Placement with its decision, and what a hub keeps on sets, bindings and clusters.
struct Placements;

const MEMBERS: &str = "5 ManagedClusters selected";

impl Part for Placements {
    fn store(&self, cluster: &Cluster) {
        bind_cluster_set(cluster, "europe", "paris");
        cluster.create("Placement/web", yaml("spec: {numberOfClusters: 1}"));
        eventually(|| decided(cluster), "paris");
        // Names break ties, so a version that ignored the stored decision would move to this cluster.
        let in_country = |country: &str| with(in_set("europe"), labelled(json!({"country": country})));
        for (name, country) in [("berlin", "de"), ("bonn", "de"), ("lyon", "fr")] {
            cluster.create(&format!("ManagedCluster/{name}"), in_country(country));
        }
        let away = yaml("spec: {taints: [{key: away, effect: NoSelect}]}");
        cluster.create("ManagedCluster/rome", with(in_set("europe"), away));
        eventually(
            || condition(&cluster.get("ManagedClusterSet/europe"), "ClusterSetEmpty")["message"].take(),
            MEMBERS,
        );

        // The last release ignores a spread. Its CRD is changed to keep one, as OCM's does.
        let term = "{topologyKey: country, topologyKeyType: Label, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}";
        let spread = yaml(&format!("spec: {{numberOfClusters: 2, spreadPolicy: {{spreadConstraints: [{term}]}}}}"));
        let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/spreadPolicy";
        let keep = json!([{"op": "replace", "path": path, "value": {"x-kubernetes-preserve-unknown-fields": true}}]);
        let crd = "CustomResourceDefinition/placements.cluster.open-cluster-management.io";
        cluster.call("PATCH", crd, "json-patch+json", &keep).unwrap();
        let try_it =
            || cluster.call("POST", "Placement?dryRun=All", "json", &manifest("Placement/spread", spread.clone()));
        _ = until(try_it, |stored| stored.as_ref().is_ok_and(|it| it["spec"] == spread["spec"]));
        cluster.create("Placement/spread", spread);
    }

    fn assert_stored(&self, cluster: &Cluster) {
        assert_eq!(decided(cluster), "paris");
        eventually(|| condition(&cluster.get("Placement/spread"), "PlacementSatisfied")["status"].take(), "True");
        assert!(cluster.get("ManagedCluster/rome")["spec"]["taints"][0]["timeAdded"].is_string());
        for (object, type_, field, expected) in [
            ("Placement/web", "PlacementSatisfied", "status", "True"),
            ("ManagedClusterSetBinding/europe", "Bound", "status", "True"),
            ("ManagedClusterSet/europe", "ClusterSetEmpty", "message", MEMBERS),
        ] {
            eventually(|| condition(&cluster.get(object), type_)[field].take(), expected);
        }
    }
}

/// One policy of each kind has this name, and is deleted while no replica runs.
const OFFLINE: &str = "offline";
const OFFLINE_POLICIES: [&str; 3] = ["MetadataPolicy/offline", "NodePolicy/offline", "BudgetPolicy/offline"];

fn store_offline_policies(cluster: &Cluster) {
    cluster.create("Node/offline", case(OFFLINE));
    cluster.create("Deployment/offline", app(OFFLINE, 2));
    let [metadata, node, budget] = OFFLINE_POLICIES;
    policy(
        cluster,
        metadata,
        "{match: {resources: [deployments.apps]}, labels: {tier: gold}, deletionPolicy: Withdraw}",
    );
    policy(cluster, node, "{taints: [{key: offline, effect: NoSchedule}], deletionPolicy: Withdraw}");
    policy(cluster, budget, "{deletionPolicy: Withdraw}");
    await_offline_policies_applied(cluster);
}

fn await_offline_policies_applied(cluster: &Cluster) {
    cluster.await_label("Deployment/offline", "tier", "gold");
    cluster.await_label("PodDisruptionBudget/offline-trimtab", "tier", "gold");
    eventually(|| taints(&cluster.get("Node/offline")), [OFFLINE]);
}

pub fn delete_offline_policies(cluster: &Cluster, baseline: &mut Baseline) {
    await_offline_policies_applied(cluster);
    baseline.assert_untouched(cluster);
    baseline.exempt(OFFLINE);
    OFFLINE_POLICIES.iter().for_each(|policy| cluster.delete(policy));
}

pub fn assert_offline_policies_withdrawn(cluster: &Cluster) {
    assert_eq!(annotation(&cluster.await_label("Deployment/offline", "tier", NULL), RECORD), NULL);
    eventually(|| cluster.get("PodDisruptionBudget/offline-trimtab"), NULL);
    until(|| taints(&cluster.get("Node/offline")), Vec::is_empty);
    OFFLINE_POLICIES.iter().for_each(|policy| await_ledger(cluster, policy, "null"));
}

/// Applies a policy that matches only the objects whose [`case`] is the policy's name.
#[track_caller]
fn policy(cluster: &Cluster, policy: &str, spec: &str) {
    let selector = json!({"match": {"selector": {"matchLabels": {"case": policy.split_once('/').unwrap().1}}}});
    let spec = with(yaml(spec), selector).to_string();
    assert_eq!(condition(&cluster.policy(policy, &spec), "Ready")["status"], "True", "{policy}");
}

fn case(name: &str) -> Value {
    labelled(json!({"case": name}))
}

fn app(name: &str, replicas: u32) -> Value {
    with(case(name), workload(replicas, json!({"app": name})))
}

fn in_set(set: &str) -> Value {
    labelled(json!({"cluster.open-cluster-management.io/clusterset": set}))
}

/// Creates a ManagedClusterSet with one member, and binds it to the namespace.
pub fn bind_cluster_set(api: &Api, set: &str, member: &str) {
    api.create(&format!("ManagedClusterSet/{set}"), json!({}));
    api.create(&format!("ManagedCluster/{member}"), in_set(set));
    api.create(&format!("ManagedClusterSetBinding/{set}"), json!({"spec": {"clusterSet": set}}));
}

fn decided(cluster: &Cluster) -> Value {
    cluster.get("PlacementDecision/web-decision-1")["status"]["decisions"][0]["clusterName"].clone()
}

#[track_caller]
fn await_budget(cluster: &Cluster, workload: &str) -> Value {
    until(|| cluster.get(&format!("PodDisruptionBudget/{workload}-trimtab")), Value::is_object)
}

#[track_caller]
fn await_ledger(cluster: &Cluster, policy: &str, entry: &str) {
    eventually(|| cluster.ledger()[policy].take(), yaml(entry));
}

/// Waits until the ownership record has exactly these entries, in any order, and returns the object.
#[track_caller]
fn await_record(cluster: &Cluster, object: &str, entries: &[&str]) -> Value {
    let mut expected = entries.to_vec();
    expected.sort();
    eventually(|| record_entries(&cluster.get(object)), expected);
    cluster.get(object)
}

/// Each entry reads `<policy> <field> <key>`, followed by what is stored for the key apart from digests.
fn record_entries(object: &Value) -> Vec<String> {
    let is_digest = |word: &str| word.len() == 8 && u32::from_str_radix(word, 16).is_ok();
    let owners = json_annotation(object, RECORD)["owners"].take();
    let mut entries = Vec::new();
    for policy in keys(&owners) {
        for field in keys(&owners[&policy]) {
            for (key, stored) in owners[&policy][&field].as_object().unwrap() {
                let words = stored.as_str().unwrap().split(' ').filter(|word| !is_digest(word));
                entries.push(Vec::from_iter([&*policy, &field, key].into_iter().chain(words)).join(" "));
            }
        }
    }
    entries.sort();
    entries
}

fn json_annotation(object: &Value, key: &str) -> Value {
    annotation(object, key).as_str().map_or(NULL, |text| serde_json::from_str(text).unwrap())
}

fn keys(map: &Value) -> Vec<String> {
    sorted(map.as_object().into_iter().flatten().map(|(key, _)| key.as_str()))
}

/// Returns the keys of a Node's taints.
fn taints(node: &Value) -> Vec<String> {
    sorted(node["spec"]["taints"].as_array().into_iter().flatten().filter_map(|taint| taint["key"].as_str()))
}

fn sorted<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut texts = Vec::from_iter(texts.map(String::from));
    texts.sort();
    texts
}

/// Returns the clusters of the Placement that has a spread.
pub fn spread(cluster: &Cluster) -> Vec<Value> {
    let decisions = cluster.get("PlacementDecision/spread-decision-1")["status"]["decisions"].take();
    decisions.as_array().into_iter().flatten().map(|it| it["clusterName"].clone()).collect()
}
