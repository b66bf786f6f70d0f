//! Tests of plans that are made from files.

use serde_json::{Value, json};

use super::{files::SourceFile, *};
use crate::features;
use crate::policy::SystemNamespaces;

const POLICIES: &str =
    concat!(include_str!("../../examples/ownership.yaml"), "---\n", include_str!("../../examples/budgets.yaml"));
const SHOP: &str = include_str!("../../examples/apps/shop.yaml");

fn try_plan(policies: &str, objects: &str, target: Option<&str>) -> anyhow::Result<Plan> {
    let source = |name: &str, text: &str| vec![SourceFile { name: name.into(), text: text.into() }];
    let target = target.map(|target| target.parse().unwrap());
    let mut request = features::all(None).plan_request(target, None, SystemNamespaces::around("trimtab-system"));
    let input = request.read_sources(source("p.yaml", policies), source("o.yaml", objects))?;
    Plan::of(input, &mut request.planners, "2026-01-01T00:00:00Z".parse()?)
}

fn plan(policies: &str, objects: &str) -> Value {
    json!(try_plan(policies, objects, None).unwrap())
}

fn error(policies: &str, objects: &str) -> String {
    format!("{:#}", try_plan(policies, objects, None).unwrap_err())
}

/// Returns the plan's changes, each in the form `object: action what name`.
fn changes(plan: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let of = |object: &Value| {
        let name = text(&object["name"]);
        let each = object["changes"].as_array().unwrap().iter();
        Vec::from_iter(
            each.map(|it| format!("{name}: {} {} {}", text(&it["action"]), text(&it["what"]), text(&it["name"]))),
        )
    };
    plan["objects"].as_array().unwrap().iter().flat_map(of).collect()
}

fn policy(kind: &str, spec: &str) -> String {
    format!("{{apiVersion: trimtab.dev/v1, kind: {kind}, metadata: {{name: p}}, spec: {spec}}}\n")
}

fn service(metadata: &str) -> String {
    format!("{{apiVersion: v1, kind: Service, metadata: {metadata}}}\n")
}

#[test]
fn a_workload_with_no_status_gets_its_labels_and_its_budget() {
    let expected = [
        "web: set label cost-center",
        "web: set label team",
        "web: set annotation example.com/runbook",
        "web: set budget web-trimtab",
        "cache-0: set label cost-center",
        "cache-0: set label team",
        "cache-0: set annotation example.com/runbook",
        "web-xxxxx-xxxxx: set label cost-center",
        "web-xxxxx-xxxxx: set label team",
        "web-xxxxx-xxxxx: set annotation example.com/runbook",
        "cache: set label cost-center",
        "cache: set annotation example.com/runbook",
    ];
    assert_eq!(changes(&plan(POLICIES, SHOP)), expected);
}

#[test]
fn a_workload_that_says_it_is_not_ready_gets_no_budget_yet() {
    let unready = SHOP.replacen("spec:\n", "status: {replicas: 3, readyReplicas: 1}\nspec:\n", 1);
    let text = try_plan(POLICIES, &unready, Some("deploy/web")).unwrap().render(Verbosity::Everything).into_text();
    assert!(text.contains("no budget: the workload has not been fully ready yet"), "{text}");
}

#[test]
fn lists_json_and_irregular_yaml_give_the_same_plan() {
    let documents: Vec<Value> = serde_saphyr::from_multiple(SHOP).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": documents});
    for objects in [
        format!("{list:#}"),
        serde_saphyr::to_string(&list).unwrap(),
        documents.iter().map(|document| format!("{document:#}\n")).collect(),
        SHOP.replace("---", "---\n# Source: empty.yaml\n---\n...\n---").replace('\n', "\r\n"),
        format!("---\n{SHOP}---\n"),
    ] {
        assert_eq!(plan(POLICIES, &objects), plan(POLICIES, SHOP), "{objects}");
    }
}

#[test]
fn an_error_names_the_file_the_line_and_the_field() {
    let after_empty_documents = format!("---\n# nothing\n---\n{}", SHOP.replace("replicas: 1", "replicas: one"));
    for (found, expected) in [
        (error(POLICIES, &SHOP.replace("replicas: 3", "replicas: three")), "o.yaml:12: spec.replicas: "),
        (error(POLICIES, &after_empty_documents), "o.yaml:28: spec.replicas: "),
        (error(POLICIES, &SHOP.replace("*cache", "*typo")), "o.yaml:28: "),
        (error(&POLICIES.replace("maxUnavailable", "maxUnavailible"), SHOP), "p.yaml:24: spec.maxUnavailible: "),
        (error(&POLICIES.replace("kind: BudgetPolicy", "kind: BudgetPolcy"), SHOP), "p.yaml:20: kind: "),
        (error(&POLICIES.replace("dev/v1", "dev/v2"), SHOP), "p.yaml:2: apiVersion: "),
        (error(&POLICIES.replace("name: default", "name: De_fault"), SHOP), "p.yaml:22: metadata.name: "),
        (error(&POLICIES.replace("team }}", "team"), SHOP), "p.yaml:13: spec.labels[\"team\"]: syntax error"),
    ] {
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn deep_nesting_is_refused() {
    let deep = format!("{{\"apiVersion\": \"v1\", \"kind\": \"Pod\", \"spec\": {}}}", "[".repeat(50_000));
    assert!(error(POLICIES, &deep).starts_with("o.yaml:1: "));
}

#[test]
fn an_enforced_value_is_shown_with_the_one_it_replaces() {
    let enforce = policy("MetadataPolicy", "{mode: Enforce, match: {resources: [services]}, labels: {tier: gold}}");
    let found = plan(&enforce, &service("{name: a, namespace: shop, labels: {tier: tin}}"));
    let change = &found["objects"][0]["changes"][0];
    assert_eq!((&change["action"], &change["from"], &change["to"]), (&json!("change"), &json!("tin"), &json!("gold")));
}

#[test]
fn someone_elses_budget_in_the_files_stops_ours() {
    let theirs = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all, namespace: shop}, spec: {maxUnavailable: 1, selector: {}}}";
    assert!(!changes(&plan(POLICIES, &format!("{SHOP}---\n{theirs}"))).iter().any(|it| it.contains("budget")));
}

#[test]
fn a_missing_namespace_is_taken_to_have_no_labels_unless_its_objects_have_been_stored() {
    let policy =
        policy("MetadataPolicy", "{match: {resources: [services]}, labels: {home: '{{ namespace.metadata.name }}'}}");
    let new = plan(&policy, &service("{name: a, namespace: shop}"));
    assert_eq!(changes(&new), ["a: set label home"]);
    assert!(new["warnings"].to_string().contains("Namespace shop"));
    let stored = plan(&policy, &service("{name: a, namespace: shop, creationTimestamp: '2025-01-01T00:00:00Z'}"));
    assert_eq!((changes(&stored).len(), &stored["summary"]["problems"]), (0, &json!(1)));
}

#[test]
fn a_resource_without_its_group_is_pointed_out() {
    let policy = policy("MetadataPolicy", "{match: {resources: [deployments, statefulsets.apps]}, labels: {a: b}}");
    assert_eq!(
        plan(&policy, SHOP)["warnings"],
        json!(["MetadataPolicy/p: there is no resource deployments; did you mean deployments.apps?"])
    );
}

#[test]
fn a_commit_hash_is_not_read_as_a_number() {
    let found =
        plan(POLICIES, &SHOP.replace("{name: web, image", "{name: web, env: [{name: SHA, value: 12e4567}], image"));
    assert_eq!(changes(&found), changes(&plan(POLICIES, SHOP)));
}

/// A fleet of two clusters, both of which the only page of the Placement `p` lists.
const FLEET: &str = "
{apiVersion: cluster.open-cluster-management.io/v1beta2, kind: ManagedClusterSet, metadata: {name: s}, spec: {clusterSelector: {selectorType: LabelSelector, labelSelector: {}}}}
---
{apiVersion: cluster.open-cluster-management.io/v1beta2, kind: ManagedClusterSetBinding, metadata: {name: s}, spec: {clusterSet: s}}
---
{apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedClusterList, items: [{metadata: {name: a}}, {metadata: {name: b}}]}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: PlacementDecision
metadata:
  name: p-decision-1
  labels: {cluster.open-cluster-management.io/placement: p, cluster.open-cluster-management.io/decision-group-index: '0'}
status: {decisions: [{clusterName: a, reason: ''}, {clusterName: b, reason: ''}]}
";

fn placement(spec: &str) -> String {
    policy("Placement", spec).replace("trimtab.dev/v1", "cluster.open-cluster-management.io/v1beta1")
}

fn with_cel(expression: &str) -> String {
    placement(&format!(
        "{{predicates: [{{requiredClusterSelector: {{celSelector: {{celExpressions: ['{expression}']}}}}}}]}}"
    ))
}

#[test]
fn other_groups_of_the_same_clusters_are_a_change() {
    assert!(!try_plan(&placement("{}"), FLEET, None).unwrap().has_changes());
    let split = try_plan(&placement("{decisionStrategy: {groupStrategy: {clustersPerDecisionGroup: 1}}}"), FLEET, None)
        .unwrap();
    assert!(split.has_changes());
    assert!(split.render(Verbosity::Changes).into_text().contains("+ p-decision-2 (group 1 \"\"): b"));
}

#[test]
fn a_placements_mistakes_are_reported() {
    assert!(error(&placement("{numberOfCluster: 1}"), FLEET).starts_with("p.yaml:1: spec.numberOfCluster: "));
    assert!(error(&with_cel("1 +"), FLEET).starts_with("Placement default/p is misconfigured: "));
    let negative = error(&placement("{numberOfClusters: -1}"), FLEET);
    assert_eq!(negative, "Placement default/p is misconfigured: numberOfClusters must not be negative");
    let typo = plan(&with_cel("managedCluster.metdata.name == \"a\""), FLEET)["placements"][0]["warnings"].to_string();
    assert!(typo.contains("fails for a") && typo.contains("metdata"), "{typo}");
}

#[test]
fn a_node_gets_its_taints_and_labels_from_its_facts() {
    let policy =
        policy("NodePolicy", "{labels: {rack: '{{ facts.files.rack }}'}, taints: [{key: gpu, effect: NoSchedule}]}");
    let objects = "{apiVersion: v1, kind: Node, metadata: {name: n1}}\n---\n\
        {apiVersion: trimtab.dev/v1, kind: NodeFacts, metadata: {name: n1}, spec: {facts: {files: {rack: r7}}}}";
    assert_eq!(changes(&plan(&policy, objects)), ["n1: set label rack", "n1: set taint gpu:NoSchedule"]);
}

#[test]
fn a_preview_tells_of_an_installed_policy_only_if_it_has_a_problem() {
    let installed = "{apiVersion: trimtab.dev/v1, kind: MetadataPolicy, metadata: {name: installed}, spec:
        {match: {resources: [services]}, labels: {own: b, broken: '{{ object.metadata.labels.missing }}'}}}";
    let objects = format!("{installed}\n---\n{}", service("{name: a, namespace: shop, labels: {own: a}}"));
    let previewed = policy("MetadataPolicy", "{match: {resources: [services], names: [other]}, labels: {a: b}}");
    let text = |verbosity| try_plan(&previewed, &objects, None).unwrap().render(verbosity).into_text();
    let shown = |text: String| {
        ["· MetadataPolicy/p:", "! MetadataPolicy/installed:", "· MetadataPolicy/installed:"]
            .map(|it| text.contains(it))
    };
    assert_eq!(shown(text(Verbosity::Changes)), [true, true, false]);
    assert_eq!(shown(text(Verbosity::Everything)), [true, true, true]);
    let mut without_the_flag = try_plan(&previewed, &objects, None).unwrap();
    without_the_flag.previewed = None;
    assert_eq!(shown(without_the_flag.render(Verbosity::Changes).into_text()), [true, true, true]);
}

#[test]
fn users_text_cannot_steer_the_terminal() {
    let policy = policy("MetadataPolicy", r#"{match: {resources: [services]}, annotations: {note: "a\e[2Jb\u202e"}}"#);
    let text =
        try_plan(&policy, &service("{name: a, namespace: shop}"), None).unwrap().render(Verbosity::Changes).into_text();
    assert!(text.contains("[2Jb") && !text.contains("\x1b[2J") && !text.contains('\u{202e}'), "{text:?}");
}

#[test]
fn what_the_crd_would_refuse_is_refused() {
    for (kind, spec, field) in [
        ("BudgetPolicy", "{nameSuffix: Bad_Name/x}", "spec.nameSuffix"),
        ("BudgetPolicy", "{maxUnavailable: '2'}", "spec.maxUnavailable"),
        ("BudgetPolicy", "{nonReadyTTL: soon}", "spec.nonReadyTTL"),
        ("MetadataPolicy", "{match: {resources: [Pods]}}", "spec.match.resources"),
        ("NodePolicy", "{stagger: {minDelay: 2m, maxDelay: 1m}}", "spec.stagger.maxDelay"),
    ] {
        let error = error(&policy(kind, spec), SHOP);
        assert!(error.starts_with(&format!("p.yaml:1: {field}")), "{error}");
    }
}

#[test]
fn a_deployment_without_replicas_has_those_of_its_autoscaler() {
    let autoscaler = "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a, namespace: shop},
        spec: {minReplicas: 2, scaleTargetRef: {kind: Deployment, name: web}}}";
    let has_a_budget = |objects: &str| changes(&plan(POLICIES, objects)).iter().any(|it| it.contains("budget"));
    let unscaled = SHOP.replace("  replicas: 3\n", "");
    assert_eq!([has_a_budget(&unscaled), has_a_budget(&format!("{unscaled}---\n{autoscaler}"))], [false, true]);
}

#[test]
fn each_kind_of_workload_shows_the_pod_that_it_would_create() {
    let defaults = policy("PodPolicy", "{containers: [{env: [{name: OWNER, value: '{{ workload.kind }}'}]}]}");
    let template = "{metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: app}]}}";
    let spec = format!("{{selector: {{matchLabels: {{a: b}}}}, template: {template}}}");
    for (version, kind, spec, owner) in [
        ("apps/v1", "Deployment", spec.clone(), "Deployment"),
        ("apps/v1", "StatefulSet", spec.clone(), "StatefulSet"),
        ("apps/v1", "DaemonSet", spec, "DaemonSet"),
        ("batch/v1", "Job", format!("{{template: {template}}}"), "Job"),
        ("batch/v1", "CronJob", format!("{{jobTemplate: {{spec: {{template: {template}}}}}}}"), "Job"),
    ] {
        let found =
            plan(&defaults, &format!("{{apiVersion: {version}, kind: {kind}, metadata: {{name: a}}, spec: {spec}}}"));
        let pod = found["objects"].as_array().unwrap().iter().find(|it| it["kind"] == "Pod");
        assert_eq!(pod.map(|pod| &pod["changes"][0]["to"]["value"]), Some(&json!(owner)), "{found}");
    }
}

#[test]
fn any_document_with_items_is_a_list() {
    let bundle = format!("{{apiVersion: v1, kind: Bundle, items: [{}]}}", service("{name: a}"));
    let labels = policy("MetadataPolicy", "{match: {resources: [services]}, labels: {a: b}}");
    assert_eq!(changes(&plan(&labels, &format!("# A bundle.\n{bundle}"))), ["a: set label a"]);
}

#[test]
fn a_pod_without_a_proper_spec_ends_the_plan_even_if_a_default_is_left_out() {
    let defaults = policy("PodPolicy", "{pod: {nodeSelector: {a: b}, volumes: [{name: l, hostPath: {path: /log}}]}}");
    let pod = |more: &str| format!("{{apiVersion: v1, kind: Pod, metadata: {{name: a, namespace: shop}}{more}}}");
    assert_eq!(changes(&plan(&defaults, &pod(""))).len(), 1);
    assert!(try_plan(&defaults, &pod(", spec: 7"), None).is_ok());
}

#[test]
fn an_unknown_match_is_not_blamed_on_a_namespace_that_is_known() {
    let spec = "{match: {resources: [pods], ownerKinds: [CronJob]}, labels: {a: b}}";
    let objects = "{apiVersion: v1, kind: Pod, metadata: {name: a, namespace: shop, ownerReferences:
        [{apiVersion: batch/v1, kind: Job, name: j, uid: j, controller: true}]}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}";
    let notes = plan(&policy("MetadataPolicy", spec), objects)["objects"][0]["notes"].take();
    assert_eq!(notes[0]["message"], "it depends on an owner or a cluster value that is not known");
}

#[test]
fn an_error_repeats_only_the_start_of_a_long_value() {
    let error = error(POLICIES, &format!("{{apiVersion: v1, kind: '{}', metadata: {{name: a}}}}", "é".repeat(5000)));
    assert!(error.contains("there is no kind") && error.len() < 300, "{error}");
}
