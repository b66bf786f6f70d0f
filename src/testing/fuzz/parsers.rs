//! Fuzzes the parsers of text that comes from a cluster or a file, with damaged copies of valid examples.

use std::{fs, sync::Arc};

use serde_json::json;

use super::{damaged_text, fuzz};
use crate::policy::SystemNamespaces;
use crate::{
    agent_config::Config,
    features::{
        self,
        budget::{parse_max_unavailable, parse_ttl},
    },
    import::topomatik,
    k8s::{Key, Kind, Object, Paths, Quantity, parse_duration, patch, validation},
    keys::{
        self,
        tests::fixture::{Cluster, annotated, config_map},
    },
    ledger::Ledger,
    plan::Plan,
    policy::api::RECORD,
    testing::NOW,
};

/// Fuzzes a function that returns whether it accepted the text. Both answers must come up.
fn fuzz_parser(cases: u64, examples: &[&str], accepts: impl Fn(&str) -> bool) {
    fuzz(
        cases,
        |rng| damaged_text(rng, examples),
        |text, reach| {
            let is_accepted = accepts(text);
            reach.note("accepted", is_accepted);
            reach.note("refused", !is_accepted);
        },
    );
}

#[test]
fn durations() {
    fuzz_parser(5000, &["1h30m", "0.5s", "+2562047h47m16.854775807s", "10µs", "0"], |text| {
        assert!(parse_ttl(text).unwrap_or_default().is_none_or(|ttl| !ttl.is_zero()));
        parse_duration(text).is_some()
    });
}

#[test]
fn quantities_and_percentages() {
    fuzz_parser(5000, &["1500m", "4Gi", "-1.5e-127", "9.999Ei", "25%", "3"], |text| {
        assert_ne!(serde_json::to_value(parse_max_unavailable(text).ok()).unwrap(), 0);
        let Some(quantity) = Quantity::parse(text) else { return false };
        assert!(quantity.nanos().is_none_or(|nanos| (nanos < 0) == (quantity.to_f64() < 0.0)));
        true
    });
}

#[test]
fn label_keys_and_values() {
    fuzz_parser(5000, &["example.com/team", "Search & Ads!", "東京-1"], |text| {
        if let Some(value) = validation::to_label_value(text.into()) {
            assert!(value.len() <= 63 && value.is_ascii());
            assert_eq!(validation::to_label_value(value.clone()), Some(value));
        }
        validation::check_key(text).is_ok()
    });
}

#[test]
fn ownership_records() {
    let examples = [
        r#"{"v":1,"owners":{"MetadataPolicy/p":{"labels":{"a":"86f7e437","b":"86f7e437 shared"}}}}"#,
        r#"{"v":1,"owners":{"NodePolicy/q":{"labels":{"a":"86f7e437 adopted 0000002a slot 3"}}},"seal":"AA"}"#,
        r#"{"v":1,"owners":{"MetadataPolicy/p":{"annotations":{"c":"86f7e437"},"taints":{"d:NoSchedule":"0"}}}}"#,
    ];
    let cluster = Cluster::of(json!({"labels": {"b": "b"}}));
    fuzz_parser(2000, &examples, |text| {
        let manifest = annotated(config_map(json!({"a": "a", "b": "a"})), json!({RECORD: text, "c": "a"}));
        let repaired = cluster.repair(&manifest);
        // No policy has ever named these two, so no record can have them removed.
        assert_eq!((repaired.label("a"), repaired.annotation("c")), (Some("a"), Some("a")));
        !keys::owners(&Object::from_manifest("configmaps", &manifest)).is_empty()
    });
}

#[test]
fn the_ledger() {
    let examples = [
        r#"{"v":1,"policies":{"MetadataPolicy/p":{"resources":["pods"],"labels":["a"],"deletionPolicy":"Withdraw"}}}"#,
        r#"{"v":1,"policies":{"NodePolicy/q":{"annotations":["b"],"taints":["c:NoSchedule"]},"BudgetPolicy/r":{}}}"#,
    ];
    fuzz_parser(3000, &examples, |text| {
        let Ok(ledger) = Ledger::parse(text) else { return false };
        assert_eq!(Ledger::parse(&ledger.to_text()).map(|again| again.to_text()), Ok(ledger.to_text()));
        true
    });
}

#[test]
fn objects() {
    let fields = json!({"f:metadata": {"f:labels": {"f:a": {}}}, "f:spec": {"f:taints": {}}});
    let metadata = json!({
        "name": "a", "generation": 1, "creationTimestamp": "2027-01-15T08:00:00Z", "labels": {"a": "b"},
        "annotations": {"a": "b", RECORD: "\"a\"", "c": "d"}, "ownerReferences": [{"kind": "A", "controller": true}],
        "managedFields": [{"manager": "m", "operation": "Apply", "fieldsV1": fields}],
    });
    let node =
        json!({"metadata": metadata, "spec": {"taints": [{"key": "a", "effect": "NoSchedule"}], "a": {"b": [[1]]}}});
    let kind = Arc::new(Kind::new("nodes".into(), "v1", "Node"));
    let keep = Arc::new(Paths::of(&["spec.taints", "spec.a.b", "metadata.uid"]));
    let edits = [(Key::label("a"), None), (Key::taint("b", "NoExecute"), Some("c".into()))].into();
    fuzz_parser(3000, &[&node.to_string()], |text| {
        let Ok(object) = Object::parse(text, &kind, &keep) else { return false };
        let whole = Object::parse(text, &kind, &Arc::new(Paths::Whole)).unwrap();
        assert_eq!(object.annotation_bytes(), whole.annotation_bytes());
        assert_eq!(patch::operations(&object, &edits), patch::operations(&whole, &edits));
        true
    });
}

#[test]
fn the_agents_configuration() {
    let examples = [
        "lldp: {enabled: true, interface: eth0}\nfiles:\n  zone: &a {path: /etc/zone, interval: 1m}\n  rack: *a\n",
        "hostname:\n  pattern: '^(?P<site>[a-z]{2,9})-((r\\d+)?){3}$'\nunknown: [[{a: [1]}]]\n",
    ];
    fuzz_parser(1000, &examples, |text| Config::parse(text).is_ok());
}

#[test]
fn topomatiks_templates() {
    let examples = [
        r#"{{ .lldp.hostname | trimPrefix "a" | lower }}-{{ (split "." .files.zone)._1 }}"#,
        r#"{{ if and (eq .a.b "c") (not (.a.c)) }}a{{ else if .b.c }}{{ printf "%s" (index . "a" "b") }}{{ end }}"#,
    ];
    fuzz_parser(2000, &examples, |text| {
        let mut config = Config::parse("{}").unwrap();
        config.label_templates = Some([("a".into(), Some(text.into()))].into());
        topomatik::import(&config).left_out.is_empty()
    });
}

#[test]
fn the_files_of_a_plan() {
    let examples = [
        concat!(
            include_str!("../../../examples/budgets.yaml"),
            "---\n",
            include_str!("../../../examples/apps/shop.yaml")
        ),
        "{apiVersion: v1, kind: List, a: &a [1, 1, 1], b: &b [*a, *a, *a], items: [\
         {apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {a: b}}, data: [*b, *b]}]}",
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    fuzz_parser(200, &examples, |text| {
        fs::write(&file, text).unwrap();
        let plan = || {
            let mut request = features::all(None).plan_request(None, None, SystemNamespaces::around("trimtab-system"));
            let input = request.read_files(&[], &[file.path().into()]);
            input.is_ok_and(|input| Plan::of(input, &mut request.planners, NOW).is_ok())
        };
        // `plan` runs on the main thread, whose stack is larger than a test's.
        let main_thread = std::thread::Builder::new().stack_size(8 << 20);
        std::thread::scope(|scope| main_thread.spawn_scoped(scope, plan).unwrap().join().unwrap())
    });
}
