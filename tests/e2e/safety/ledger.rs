//! Tests that Trimtab removes nothing on a guess: not on a stale cache, not in a restore, and not ahead of its ledger.

use crate::{
    fixture::*,
    plane::{Proxy, free_port},
};

const POLICY: &str = "MetadataPolicy/p";
const BUDGETS: &str = "BudgetPolicy/p";
const NOTES: &str = "ConfigMap/notes";
const BUDGET: &str = "PodDisruptionBudget/web-trimtab";
const LEDGER: &str = "ConfigMap/trimtab-ledger";
const WITHDRAW: &str = "deletionPolicy: Withdraw";

fn setting(labels: &str) -> String {
    format!("{{match: {{resources: [configmaps]}}, {WITHDRAW}, labels: {{{labels}}}}}")
}

fn labels(cluster: &Cluster) -> Value {
    cluster.get(NOTES)["metadata"]["labels"].take()
}

/// Returns the budget's uid, which changes if the budget is deleted and created again.
fn budget(cluster: &Cluster) -> Value {
    until(|| cluster.get(BUDGET)["metadata"]["uid"].take(), Value::is_string)
}

fn deploy_web(cluster: &Cluster) {
    let labels = json!({"app": "web"});
    cluster.deploy("Deployment/web", with(workload(2, labels.clone()), labelled(labels)));
}

/// Starts a replica whose watches can be silenced.
fn behind_a_proxy(cluster: &Cluster) -> (Replica, Proxy) {
    let proxy = Proxy::start(&cluster.plane).unwrap();
    (Replica::behind(&cluster.plane, &proxy, free_port(), &[]).await_ready(), proxy)
}

/// Lets time pass. Each renewal of the Lease takes 2 s.
fn await_renewals(cluster: &Cluster, count: usize) {
    let renewed = || cluster.within(OWN_NAMESPACE).get("Lease/trimtab")["spec"]["renewTime"].take();
    for _ in 0..count {
        let before = renewed();
        until(renewed, |now| *now != before);
    }
}

/// Deletes Trimtab's CRDs of these resources, and applies them again as soon as they are gone.
fn recreate_crds(cluster: &mut Cluster, plurals: &[&str]) {
    cluster.discard_afterwards();
    let objects = Vec::from_iter(plurals.iter().map(|it| format!("CustomResourceDefinition/{it}.trimtab.dev")));
    let specs = Vec::from_iter(objects.iter().map(|object| cluster.get(object)["spec"].take()));
    objects.iter().for_each(|object| cluster.delete(object));
    for (object, spec) in objects.iter().zip(specs) {
        eventually(|| cluster.get(object), NULL);
        cluster.create(object, json!({"spec": spec}));
    }
    cluster.kubectl("wait --for=condition=Established crd --all", &NULL);
}

#[test]
fn a_standby_whose_policy_watches_are_silent_takes_over_and_removes_nothing() {
    let mut cluster = Cluster::running();
    cluster.policy(POLICY, &setting("old: a"));
    let (standby, proxy) = behind_a_proxy(&cluster);
    proxy.silence(&["metadatapolicies", "budgetpolicies"]);
    cluster.policy(POLICY, &setting("old: a, added: b"));
    cluster.policy("MetadataPolicy/unseen", &setting("unseen: c"));
    cluster.policy(BUDGETS, WITHDRAW);
    let notes = cluster.create(NOTES, json!({}));
    assert_eq!(labels(&cluster), json!({"old": "a", "added": "b", "unseen": "c"}));
    deploy_web(&cluster);
    let before = budget(&cluster);

    cluster.stop();
    cluster.replica = Some(standby);

    // The repair shows that the standby writes, although its watches are still silent.
    cluster.create("ConfigMap/later", json!({}));
    cluster.await_label("ConfigMap/later", "old", "a");
    // This outlasts a grace period. `settle` cannot be used while a cache is kept from catching up.
    await_renewals(&cluster, 3);
    proxy.silence(&[]);
    cluster.settle();
    assert_eq!((cluster.get(NOTES), budget(&cluster)), (notes, before));
}

#[test]
fn a_silent_watch_of_namespaces_costs_no_label_and_no_budget() {
    let mut cluster = Cluster::stopped();
    let (replica, proxy) = behind_a_proxy(&cluster);
    cluster.replica = Some(replica);
    let select = |tier: &str| {
        cluster.patch(&format!("Namespace/{}", cluster.namespace), labelled(json!({"tier": tier})));
        let selector = json!({"match": {"namespaceSelector": {"matchLabels": {"tier": tier}}}});
        cluster.submit(POLICY, &with(yaml(&setting("team: blue")), selector.clone()).to_string());
        cluster.submit(BUDGETS, &selector.to_string());
    };
    select("gold");
    cluster.create(NOTES, json!({}));
    deploy_web(&cluster);
    let before = budget(&cluster);
    cluster.settle();
    let notes = cluster.await_label(NOTES, "team", "blue");

    proxy.silence(&["namespaces"]);
    select("silver");

    // The cache catches up only because Trimtab finds that it is behind, and lists the Namespaces again.
    cluster.settle();
    assert_eq!((cluster.get(NOTES), budget(&cluster)), (notes, before));
    assert!(cluster.replica().metric(r#"trimtab_repairs_total{reconciler="keys",outcome="stale"}"#) > 0.0);
}

#[test]
fn a_ledger_that_is_restored_before_its_policies_withdraws_nothing() {
    let mut cluster = Cluster::running();
    let own = cluster.within(OWN_NAMESPACE);
    cluster.policy(POLICY, &setting("team: blue"));
    cluster.policy(BUDGETS, WITHDRAW);
    let notes = cluster.create(NOTES, json!({}));
    deploy_web(&cluster);
    let before = budget(&cluster);
    cluster.stop();
    let backup = own.get(LEDGER)["data"].take();

    [POLICY, BUDGETS].iter().for_each(|policy| cluster.delete(policy));
    own.delete(LEDGER);
    own.create(LEDGER, json!({"data": backup}));
    cluster.start();

    cluster.settle();
    assert_eq!((cluster.get(NOTES), budget(&cluster)), (notes, before));
    cluster.policy(POLICY, &setting("team: blue"));
    cluster.delete(POLICY);
    cluster.await_label(NOTES, "team", NULL);
}

#[test]
fn crds_that_are_deleted_and_applied_again_withdraw_nothing_and_taint_nothing() {
    let mut cluster = Cluster::running();
    let mine = json!({"test": cluster.namespace});
    let until_facts = json!({
        "match": {"selector": {"matchLabels": mine}},
        "taints": [{"key": "waiting", "effect": "{% if not facts %}NoSchedule{% endif %}"}],
    });
    let is_waiting = |cluster: &Cluster, node| cluster.get(node)["spec"]["taints"].to_string().contains("waiting");
    let facts = json!({"spec": {"facts": {"zone": "a"}}});
    cluster.apply("NodeFacts/old", facts.clone());
    cluster.create("Node/old", labelled(mine.clone()));
    cluster.policy("NodePolicy/p", &until_facts.to_string());
    cluster.policy(POLICY, &setting("team: blue"));
    let notes = cluster.create(NOTES, json!({}));
    // Creation times are whole seconds.
    await_renewals(&cluster, 2);

    recreate_crds(&mut cluster, &["metadatapolicies", "nodefacts"]);

    eventually(|| cluster.ledger()[POLICY].take(), NULL);
    cluster.create("Node/new", labelled(mine));
    eventually(|| is_waiting(&cluster, "Node/new"), true);
    cluster.settle();
    assert_eq!(cluster.get(NOTES), notes);

    // Under the new CRDs, a deletion is a deletion again.
    cluster.apply("NodeFacts/new", facts);
    eventually(|| is_waiting(&cluster, "Node/new"), false);
    cluster.delete("NodeFacts/new");
    eventually(|| is_waiting(&cluster, "Node/new"), true);
    cluster.policy(POLICY, &setting("team: blue"));
    cluster.delete(POLICY);
    cluster.await_label(NOTES, "team", NULL);

    // The stored uids show a CRD that was replaced while no replica ran.
    cluster.policy(POLICY, &setting("team: blue"));
    cluster.await_label(NOTES, "team", "blue");
    cluster.stop();
    recreate_crds(&mut cluster, &["metadatapolicies"]);
    cluster.start();
    cluster.settle();
    assert_eq!(labels(&cluster), json!({"team": "blue"}));
    assert!(!cluster.requests().iter().any(|it| it.is_write() && it.resource == "nodes" && it.name == "old"));
}

#[test]
fn a_policy_does_nothing_until_the_ledger_is_stored_and_says_why() {
    let mut cluster = Cluster::running();
    cluster.discard_afterwards();
    cluster.policy("MetadataPolicy/stored", &setting("stored: a"));
    cluster.patch(&format!("Namespace/{OWN_NAMESPACE}"), labelled(json!({"test": cluster.namespace})));
    let validator = cluster.forbid("ledger", "configmaps", "request.name == 'trimtab-ledger'");
    deploy_web(&cluster);

    let policy = cluster.policy(POLICY, &setting("team: blue"));
    cluster.policy(BUDGETS, WITHDRAW);

    assert_mentions(condition(&policy, "Ready"), &["False", "NotInstalled", "trimtab-ledger", &validator]);
    assert_eq!(cluster.create(NOTES, json!({}))["metadata"]["labels"], json!({"stored": "a"}));
    cluster.settle();
    assert_eq!((labels(&cluster), cluster.get(BUDGET)), (json!({"stored": "a"}), NULL));

    cluster.permit(&validator);
    cluster.await_label(NOTES, "team", "blue");
    budget(&cluster);
    eventually(|| condition(&cluster.get(POLICY), "Ready")["reason"].take(), "InForce");
}

#[test]
fn a_policy_that_is_split_in_two_hands_its_keys_and_budgets_over() {
    let cluster = Cluster::running();
    let for_app = |app: &str| format!("match: {{selector: {{matchLabels: {{app: {app}}}}}}}");
    cluster.policy(POLICY, &setting("stays: old, moves: a, goes: b"));
    cluster.policy(BUDGETS, &for_app("web"));
    cluster.create(NOTES, json!({}));
    deploy_web(&cluster);
    let before = budget(&cluster);

    cluster.submit(BUDGETS, &for_app("other"));
    cluster.submit(POLICY, &setting("stays: new"));
    let edited = cluster.await_label(NOTES, "stays", "new");
    cluster.submit("BudgetPolicy/heir", &for_app("web"));
    cluster.submit("MetadataPolicy/heir", &setting("moves: a"));

    assert_eq!(edited["metadata"]["labels"], json!({"stays": "new", "moves": "a", "goes": "b"}));
    cluster.settle();
    assert_eq!((labels(&cluster), budget(&cluster)), (json!({"stays": "new", "moves": "a"}), before));
    let log = cluster.replica().process.log();
    assert!(log.contains("remove label goes") && !log.contains("remove label moves"));
}

#[test]
fn one_apply_that_splits_a_node_policy_strips_no_node_even_where_facts_are_missing() {
    let cluster = Cluster::running();
    let mine = json!({"test": cluster.namespace});
    let policy = |name: &str, spec: Value| {
        let common = json!({"match": {"selector": {"matchLabels": mine}}, "deletionPolicy": "Withdraw"});
        manifest(&format!("NodePolicy/{name}"), json!({"spec": with(common, spec)}))
    };
    let apply =
        |items: &[Value]| cluster.kubectl("apply -f -", &json!({"apiVersion": "v1", "kind": "List", "items": items}));
    let stays = json!({"labels": {"pool": "edge"}});
    let moves = json!({"labels": {"zone": "{{ facts.zone }}"}, "taints": [{"key": "edge", "effect": "NoSchedule"}]});
    let nodes = ["Node/with-facts", "Node/without-facts"];
    apply(&[policy("all", with(stays.clone(), moves.clone()))]);
    for node in nodes {
        cluster.apply(&node.replace("Node", "NodeFacts"), json!({"spec": {"facts": {"zone": "a"}}}));
        cluster.create(node, labelled(mine.clone()));
        cluster.await_label(node, "zone", "a");
    }
    cluster.delete("NodeFacts/without-facts");

    apply(&[policy("all", stays), policy("heir", moves)]);

    cluster.settle();
    for node in nodes.map(|node| cluster.get(node)) {
        assert_eq!(label(&node, "zone"), "a");
        assert_mentions(&node["spec"]["taints"], &["edge"]);
        let record = yaml(annotation(&node, RECORD).as_str().unwrap());
        assert!(record["owners"]["NodePolicy/heir"]["labels"]["zone"].is_string(), "{record}");
    }
    let log = cluster.replica().process.log();
    assert!(!log.contains("remove label") && !log.contains("remove taint"));
}

#[test]
fn withdrawals_count_against_max_changes_and_wait_for_an_heir_that_needs_approval() {
    let cluster = Cluster::running();
    let capped = |spec: &str| with(yaml(spec), json!({"maxChanges": 0})).to_string();
    let approve = |policy: &str| {
        let generation = cluster.get(policy)["metadata"]["generation"].to_string();
        cluster.patch(policy, annotated(json!({"trimtab.dev/approve": generation})));
    };
    cluster.policy(POLICY, &setting("stays: a, moves: a, goes: a"));
    cluster.policy(BUDGETS, WITHDRAW);
    let notes = cluster.create(NOTES, json!({}));
    deploy_web(&cluster);
    let before = budget(&cluster);

    let waiting = [
        ("MetadataPolicy/heir", setting("moves: b")),
        (POLICY, setting("stays: a")),
        (BUDGETS, "match: {selector: {matchLabels: {app: other}}}".into()),
    ];
    for (policy, spec) in waiting {
        assert_eq!(condition(&cluster.policy(policy, &capped(&spec)), "Ready")["reason"], "NeedsApproval", "{policy}");
    }
    cluster.settle();
    assert_eq!((cluster.get(NOTES), budget(&cluster)), (notes, before));

    [POLICY, BUDGETS].into_iter().for_each(approve);
    cluster.await_label(NOTES, "goes", NULL);
    eventually(|| cluster.get(BUDGET), NULL);
    assert_eq!(labels(&cluster), json!({"stays": "a", "moves": "a"}));
    assert_mentions(cluster.await_status(POLICY, "unresolved", 2), &["label moves stays until MetadataPolicy/heir"]);
    approve("MetadataPolicy/heir");
    cluster.await_label(NOTES, "moves", "b");
    assert!(!cluster.replica().process.log().contains("remove label moves"));
}

#[test]
fn a_policy_that_does_not_fit_in_the_ledger_is_invalid_and_holds_up_no_other() {
    let mut cluster = Cluster::stopped();
    let names = |count| Vec::from_iter((0..count).map(|n| format!("{}.example.com/{n:0>60}", "a".repeat(24))));
    // Trimtab never prunes the entry of a kind that it does not know.
    let entries = json!({"v": 1, "policies": {"LaterPolicy/large": {"resources": ["pods"], "labels": names(10_200)}}});
    let data = json!({"ledger.json": entries.to_string(), "unreadable.json": "x".repeat(28_400)});
    cluster.within(OWN_NAMESPACE).create(LEDGER, json!({"data": data}));
    cluster.start();

    let many = Vec::from_iter(names(60).iter().map(|name| format!("{name}: a"))).join(", ");
    let large = cluster.policy("MetadataPolicy/large", &setting(&many));
    let small = cluster.policy(POLICY, &setting("team: blue"));

    assert_mentions(condition(&large, "Ready"), &["Invalid", "do not fit in the ledger"]);
    assert_eq!(condition(&small, "Ready")["reason"], "InForce");
    assert_eq!(cluster.create(NOTES, json!({}))["metadata"]["labels"], json!({"team": "blue"}));
    cluster.delete(POLICY);
    cluster.await_label(NOTES, "team", NULL);
}

#[test]
fn it_goes_on_after_etcd_is_restored_from_a_snapshot() {
    let mut cluster = Cluster::running();
    cluster.discard_afterwards();
    cluster.policy(POLICY, &setting("team: blue"));
    cluster.create(NOTES, json!({}));
    cluster.settle();
    cluster.plane.stop_controllers();
    let snapshot = cluster.plane.save_snapshot().unwrap();
    // The versions get so far ahead of the snapshot that they do not come back within the test.
    (0..500).for_each(|n| drop(cluster.patch(NOTES, annotated(json!({"n": n.to_string()})))));
    cluster.policy(POLICY, &setting("team: green"));
    cluster.policy("MetadataPolicy/lost", &setting("lost: a"));
    cluster.settle();

    cluster.plane.restore_snapshot(&snapshot).unwrap();

    cluster.policy(POLICY, &setting("team: red, after: b"));
    eventually(|| labels(&cluster), json!({"team": "red", "after": "b"}));
    cluster.patch_unseen(NOTES, labelled(json!({"after": null})));
    cluster.await_label(NOTES, "after", "b");
    eventually(|| cluster.ledger()["MetadataPolicy/lost"].take(), NULL);
    assert_eq!(cluster.ledger()[POLICY]["labels"], json!(["after", "team"]));
}

#[test]
fn a_catch_all_that_wants_no_budgets_deletes_none_that_a_waiting_heir_will_take_over() {
    let cluster = Cluster::running();
    cluster.policy("BudgetPolicy/rest", "{generate: false, priority: -1}");
    cluster.policy(BUDGETS, "{}");
    deploy_web(&cluster);
    let before = budget(&cluster);

    cluster.policy("BudgetPolicy/heir", "{maxChanges: 0}");
    cluster.policy(BUDGETS, "{match: {selector: {matchLabels: {app: other}}}}");
    cluster.settle();
    assert_eq!(budget(&cluster), before);

    cluster.delete("BudgetPolicy/heir");
    eventually(|| cluster.get(BUDGET), NULL);
}
