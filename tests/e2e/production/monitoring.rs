//! Tests the log, the metrics, and the dashboard and alerts that read those metrics.

use crate::fixture::*;

#[test]
fn the_dashboard_and_alerts_name_metrics_that_exist_and_each_change_is_logged() {
    let cluster = Cluster::running();
    cluster.create("ConfigMap/old", json!({}));
    cluster.policy("MetadataPolicy/p", "{match: {resources: [configmaps]}, labels: {team: blue}}");
    cluster.await_label("ConfigMap/old", "team", "blue");
    cluster.create("ConfigMap/new", json!({}));
    cluster.policy("MetadataPolicy/held", "{match: {resources: [configmaps]}, labels: {tier: a}, maxChanges: 1}");
    until(|| cluster.replica().metric("trimtab_held_objects{"), |objects| *objects > 0.0);

    let all = json!({"monitoring": {"serviceMonitor": true, "prometheusRule": true, "dashboard": true}});
    let objects = chart::render(&cluster.plane, &all);
    let find = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(find("ServiceMonitor")["spec"]["selector"]["matchLabels"], find("Service")["metadata"]["labels"]);
    assert_eq!(find("ServiceMonitor")["spec"]["endpoints"][0]["port"], find("Service")["spec"]["ports"][1]["name"]);
    let dashboard: Value = serde_json::from_str(find("ConfigMap")["data"]["trimtab.json"].as_str().unwrap()).unwrap();
    let exposed = cluster.replica().admin("/metrics");
    for queries in [dashboard["panels"].to_string(), find("PrometheusRule")["spec"]["groups"].to_string()] {
        let words = queries.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let names = Vec::from_iter(words.filter(|word| word.starts_with("trimtab_")));
        assert!(names.len() > 5);
        for name in names {
            // A gauge that has no series yet is only declared.
            let is_declared = exposed.contains(&format!("# TYPE {name} gauge\n"));
            let has_series = exposed.lines().any(|line| line.split(['{', ' ']).next() == Some(name));
            assert!(is_declared || has_series, "no metric is named {name}");
        }
    }

    for (name, how) in [("old", "changed"), ("new", "admitted")] {
        let object = format!("configmaps/{}/{name}", cluster.namespace);
        let lines = || {
            let log = cluster.replica().process.log();
            let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let lines = lines.filter(|line| line["object"] == object && line["level"] == "INFO");
            Vec::from_iter(lines.map(|line| json!([line["message"], line["policy"], line["reason"]])))
        };
        eventually(lines, [json!([how, "MetadataPolicy/p", "set label team"])]);
    }
}

#[test]
fn a_review_and_a_reconcile_run_in_a_span_that_names_the_object_and_the_policy() {
    let cluster = Cluster::running();
    cluster.create("ConfigMap/old", json!({}));
    cluster.policy("MetadataPolicy/p", "{match: {resources: [configmaps]}, labels: {team: blue}}");
    cluster.create("ConfigMap/new", json!({}));

    for (name, span) in [("old", "reconcile"), ("new", "review")] {
        let object = format!("configmaps/{}/{name}", cluster.namespace);
        let spans = || {
            let log = cluster.replica().process.log();
            let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let lines = lines.filter(|line| line["object"] == object && line["level"] == "INFO");
            Vec::from_iter(
                lines.map(|line| json!([line["span"]["name"], line["span"]["object"], line["span"]["policy"]])),
            )
        };
        eventually(spans, [json!([span, object, "MetadataPolicy/p"])]);
    }
}
