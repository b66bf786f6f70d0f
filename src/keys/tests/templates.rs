//! Tests what templates see, and how they print it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::fixture::{Cluster, Outcome, annotated, config_map, pod, replica_set};
use crate::{
    features::metadata::MetadataRules,
    k8s::{LAST_APPLIED, Object, Paths},
    keys::{Decision, Holds, Input, Phase},
    policy::{Category, Template},
    policy_set::PolicySet,
    testing::{NOW, controlled_by, decide_keys, object, policies, with},
};

fn admit(source: &str, manifest: &Value) -> Outcome {
    Template::compile(source, MetadataRules::VARIABLES).unwrap();
    Cluster::of(json!({"annotations": {"out": source}})).admit(manifest)
}

/// Returns the template's value, or the message that says why there is none.
pub fn render(source: &str) -> Result<String, String> {
    let spec = json!({"on": true, "off": false, "nothing": null, "items": [{"on": true}, {"on": false}]});
    let mut manifest = config_map(json!({"app": "web"}));
    manifest["spec"] = spec;
    manifest["metadata"]["creationTimestamp"] = json!(NOW);
    let outcome = admit(source, &manifest);
    outcome.annotation("out").map(String::from).ok_or_else(|| outcome.messages(Category::Unresolved))
}

#[test]
fn an_undefined_name_or_none_leaves_the_key_as_it_is_and_an_empty_default_withdraws_it() {
    let cluster = Cluster::of(json!({"labels": {"team": "a"}}));
    let ours = cluster.admit(&config_map(Value::Null)).manifest;
    let under = |source| cluster.then(&[("p", json!({"labels": {"team": source}}))]).repair(&ours);
    for source in ["{{ object.spec.team }}", "{{ none }}", "東京"] {
        assert!(under(source).is_quiet(), "{source}");
        assert!(under(source).messages(Category::Unresolved).starts_with("label team: "), "{source}");
    }
    assert_eq!(under("{{ object.spec.team | default('') }}").label("team"), None);
    assert_eq!(under("").label("team"), Some(""));
}

#[test]
fn an_undefined_path_is_named() {
    for source in ["{{ object.spec.a.b }}", "x{{ object.spec.a.b ~ 'x' }}", "{{ object.spec['a'].b | lower }}"] {
        assert_eq!(render(source).unwrap_err(), "annotation out: undefined: object.spec.a.b");
    }
}

#[test]
fn neither_none_nor_undefined_is_ever_printed() {
    for value in ["object.spec.nothing", "object.spec.missing", "object.spec['no' ~ object.kind[:0] ~ 'thing']"] {
        for source in ["a{{ X }}", "{{ 'a' ~ X }}", "{{ ['a', X] | join('-') }}", "a{{ X | string }}"] {
            let source = source.replace('X', value);
            assert!(render(&source).unwrap_err().starts_with("annotation out: "), "{source}");
        }
    }
}

#[test]
fn booleans_print_as_yaml_spells_them() {
    for source in [
        "{{ object.spec.on }}-{{ object.spec.off }}",
        "{{ 1 < 2 }}-{{ object.spec.off | string }}",
        "{{ object.spec.on ~ '-' ~ object.spec.off }}",
        "{{ (object.kind is defined) ~ '-' ~ (object.kind == 'Pod') }}",
        "{{ [object.spec.on, false] | join('-') }}",
        "{{ object.spec.items | join(d='-', attribute='on') }}",
        "{{ object.spec.items | join('-', 'on') }}",
        "{{ true ~ '-' ~ false }}",
        "{{ '%s-%s' | format(object.spec.on, false) }}",
        "{{ '%(on)s-%(off)s' | format(object.spec) }}",
        "{{ '%(a)s-%(b)s' | safe | format(a=true, b=false) }}",
        "{{ 'a-b' | replace('a', true) | replace('b', false) }}",
        "{{ object.spec.on | replace('x', 'y') }}-{{ false | trim }}",
        "{{ true | safe }}-{{ false | e }}",
        "{{ true | urlencode }}-{{ false | indent }}",
        "{{ true | pprint }}-{{ false | tojson }}",
        "{{ [true, false] | map('trim') | join('-') }}",
        "{{ ['', '-false'] | join(true) }}",
        "{{ true is startingwith('t') }}-{{ 'True' is endingwith(true) }}",
    ] {
        assert_eq!(render(source).as_deref(), Ok("true-false"), "{source}");
    }
}

#[test]
fn booleans_in_lists_and_maps_print_as_yaml_spells_them_and_text_is_left_alone() {
    for (source, text) in [
        ("{{ object.spec.items }}", "[{'on': true}, {'on': false}]"),
        ("{{ {true: (false, 'True')} | string }}", "{true: (false, 'True')}"),
        ("{{ [[true]] | join }} {{ [true] ~ '' }} {{ '%s' | format([true]) }}", "[true] [true] [true]"),
        ("{{ {'a': true} | items }} {{ {'a': true} | urlencode }}", "[('a', true)] a=true"),
        ("{{ [true] | pprint }}", "[\n    true,\n]"),
        ("{{ '%d%% %5s %03d' | format(true, true, 7) }} {{ '%(a)d %(a)s' | format(a=true) }}", "1%  true 007 1 true"),
        ("{{ [true, true] | sum }} {{ true | int }} {{ 'a\nb' | indent(1, false) }}", "2 1 a\n b"),
    ] {
        assert_eq!(render(source).as_deref(), Ok(text), "{source}");
    }
}

#[test]
fn paths_are_found_however_they_are_read() {
    for source in [
        "{{ object.metadata.name[:3] }}",
        "{{ object['metadata']['labels']['app'] }}",
        "{% set m = object.metadata %}{{ m.name }}",
        "{% for key, value in object.metadata.labels | items %}{{ value }}{% endfor %}",
        "{{ (object.metadata if object.spec.on else object.spec).name }}",
        "{{ (object.spec if object.spec.off else object.metadata).name }}",
        "{{ (object.metadata or object.spec).name }}",
        "{{ object.metadata['name' if object.spec.on else 'namespace'] }}",
        "{{ 'web' if object.metadata.annotations | length == 0 }}",
    ] {
        assert_eq!(render(source).as_deref(), Ok("web"), "{source}");
    }
}

#[test]
fn a_condition_without_else_yields_nothing() {
    assert_eq!(render("web{{ '-x' if object.spec.off }}").as_deref(), Ok("web"));
    assert_eq!(render("{{ object.metadata.name ~ ('-x' if object.spec.off) }}").as_deref(), Ok("web"));
}

#[test]
fn templates_see_no_secret_nothing_that_each_write_changes_and_none_of_our_keys() {
    let metadata = json!({
        "name": "web", "namespace": "shop", "resourceVersion": "7", "generation": 7, "managedFields": [{"manager": "m"}],
        "creationTimestamp": NOW, "labels": {"app": "web"}, "annotations": {LAST_APPLIED: "hunter2"},
    });
    let secret =
        json!({"kind": "Secret", "metadata": metadata, "data": {"a": "hunter2"}, "stringData": {"a": "hunter2"}});
    let cluster = Cluster::of(json!({"labels": {"team": "a"}, "annotations": {"out": "{{ object | tojson }}"}}));
    let outcome = cluster.repair(&cluster.admit(&secret).manifest);
    let seen = json!({"name": "web", "namespace": "shop", "creationTimestamp": NOW, "labels": {"app": "web"}, "annotations": {}});
    assert_eq!(
        serde_json::from_str::<Value>(outcome.annotation("out").unwrap()).unwrap(),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": seen})
    );
}

#[test]
fn a_name_that_is_yet_to_be_generated_is_waited_for_without_a_warning() {
    let unnamed = with(config_map(Value::Null), json!({"metadata": {"name": null, "generateName": "web-"}}));
    let outcome = admit("{{ object.metadata.name | default('none') }}", &unnamed);
    assert!(outcome.is_quiet() && outcome.decision.warnings.is_empty());
}

#[test]
fn an_annotation_that_the_cache_has_not_kept_is_neither_read_as_absent_nor_overwritten() {
    let spec = json!({
        "match": {"resources": ["configmaps"]},
        "labels": {"tier": "{{ object.metadata.annotations.tier | default('none') }}"},
        "annotations": {"owner": "ours"},
    });
    let policy_set = PolicySet::new(1, policies("MetadataPolicy", [("p", spec)]), Default::default(), &[].into());
    let set_by_a_repair = |annotations: Value, keep: &Arc<Paths>| {
        let manifest = annotated(config_map(Value::Null), annotations);
        let cached = Object::parse(&manifest.to_string(), &object(&manifest).kind, keep).unwrap();
        let input = Input::gather(&cached, &policy_set, NOW, |_| None);
        let Decision { edits, authors, .. } = decide_keys(&input, &policy_set, Phase::Repair { holds: &Holds::new() });
        Vec::from_iter(authors.keys().flat_map(|key| edits[key].clone()))
    };
    let needed = &policy_set.watches.needs.0[&"configmaps".into()].paths;
    let theirs = json!({"tier": "gold", "owner": "theirs", "other": "a"});
    assert!(set_by_a_repair(theirs.clone(), &Arc::default()).is_empty());
    assert_eq!(set_by_a_repair(theirs, needed), ["gold"]);
    assert_eq!(set_by_a_repair(json!({"other": "a"}), needed), ["none", "ours"]);
}

#[test]
fn a_pods_workload_is_found_through_its_replica_set() {
    let metadata = json!({"name": "web", "namespace": "shop", "uid": "deployment"});
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata});
    let set = with(replica_set(json!({})), json!({"metadata": {"ownerReferences": controlled_by(&deployment)}}));
    let cluster =
        Cluster::of(json!({"labels": {"of": "{{ workload.kind }}/{{ workload.metadata.name }}"}})).knowing(&set);
    assert!(cluster.admit(&pod(Value::Null)).is_quiet());
    assert_eq!(cluster.knowing(&deployment).admit(&pod(Value::Null)).label("of"), Some("Deployment_web"));
}

#[test]
fn what_does_not_exist_is_refused_at_compile_time() {
    for (source, cause) in [
        ("{{ objet.kind }}", "unknown name `objet`"),
        ("{{ object.kind | lowercase }}", "unknown filter `lowercase`"),
        ("{{ object.kind is nice }}", "unknown test `nice`"),
        ("{{ debug() }}", "unknown function `debug`"),
        ("{{ object.kind.lower() }}", "unknown method `lower`"),
        ("{% for a in [1] %}{{ loop.changed(*[a]) }}{% endfor %}", "without the `*`"),
        ("{% include 'other' %}", "syntax error"),
        ("{{ object.kind", "syntax error"),
    ] {
        let error = Template::compile(source, MetadataRules::VARIABLES).unwrap_err();
        assert!(error.contains(cause), "{source}: {error}");
    }
}
