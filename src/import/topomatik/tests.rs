//! Tests of the Topomatik import, which compare translated templates with results recorded from Go.

use proptest::{collection::vec, prelude::*, sample::select};
use serde::Deserialize;

use super::*;
use crate::{
    features::node::facts_variable,
    k8s::Object,
    policy::{Related, Target, Variables},
    testing::{NOW, check, object},
};

/// Renders a template with these facts. Returns `None` if Trimtab would leave the key unchanged.
fn render(template: &str, facts: &Value) -> Option<String> {
    let node = object(&json!({"kind": "Node", "metadata": {"name": "a"}}));
    let facts = Object::from_manifest("nodefacts.trimtab.dev", &json!({"metadata": {}, "spec": {"facts": facts}}));
    let mut target = Target::within(&node, Related::Absent, NOW);
    target.variables.extend(facts_variable(&Related::Known(facts.into())));
    let template = Template::compile(template, NodeRules::VARIABLES).unwrap();
    Some(template.render(&Variables::new(&target, &|_| Vec::new())).ok()?.unwrap_or_default().into())
}

fn imported(text: &str) -> Import {
    import(&Config::parse(text).unwrap())
}

#[test]
fn translations_give_what_go_gives() {
    #[derive(Deserialize)]
    struct Results {
        facts: Vec<Value>,
        cases: Vec<(String, [Option<String>; 3])>,
    }
    let Results { facts, cases } = serde_saphyr::from_str(include_str!("go_results.yaml")).unwrap();
    let mut differences = Vec::new();
    for (source, from_go) in cases {
        let Ok(Translation::Template(template)) = translate(&source) else {
            panic!("{source}: {:?}", translate(&source))
        };
        let ours = Vec::from_iter(facts.iter().map(|facts| render(&template, facts)));
        if ours != from_go {
            differences.push(format!("{source} as {template} gives {ours:?}, not {from_go:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_file_becomes_a_policy_that_a_person_might_have_written() {
    let Import { policy, left_out } = imported(
        r#"
        labelTemplates:
          zone: "{{ .files.zone }}-{{ .lldp.hostname | lower }}"
          fixed: " Row 7 "
          number: 1.10
          gone:
        taintTemplates:
          edge:
            value: "{{ .hostname.rack }}"
            effect: |
              {{ if eq .hostname.site "edge" }}NoSchedule{{ end }}
          plain: {effect: NoExecute}
        "#,
    );
    let effect = "{% if facts.hostname.site == 'edge' %}NoSchedule{% endif %}";
    let spec = json!({
        "adopt": true, "deletionPolicy": "Keep", "mode": "Enforce",
        "labels": {
            "zone": "{{ facts.files.zone }}-{{ facts.lldp.hostname | lower }}",
            "fixed": "Row_7", "number": "1.10", "gone": "{{ '' }}",
        },
        "taints": [
            {"key": "edge", "value": "{{ facts.hostname.rack }}", "effect": effect},
            {"key": "plain", "value": "", "effect": "NoExecute"},
        ],
    });
    assert_eq!((&policy["spec"], left_out), (&spec, vec![]));
}

#[test]
fn a_template_that_is_left_out_is_named_and_the_others_are_kept() {
    let Import { policy, left_out } = imported(
        "{labelTemplates: {good: a, 'bad key': a}, taintTemplates: {a: {effect: Never}, b: {value: '{{ now }}'}}}",
    );
    assert_eq!((&policy["spec"]["labels"], &policy["spec"]["taints"]), (&json!({"good": "a"}), &Value::Null));
    let beginnings = [
        r#"labelTemplates["bad key"]: "bad key" is not a valid key"#,
        r#"taintTemplates["a"]: effect: "Never" is not NoSchedule"#,
        r#"taintTemplates["b"]: value: `now` has no exact equivalent"#,
    ];
    assert_eq!(left_out.len(), beginnings.len());
    left_out.iter().zip(beginnings).for_each(|(line, beginning)| assert!(line.starts_with(beginning), "{line}"));
}

#[test]
fn what_has_no_exact_translation_is_refused() {
    let doubling = format!("{{{{ .a.b{} }}}}", r#" | trimPrefix "a""#.repeat(40));
    let nested = format!("{{{{ {}.a.b{} }}}}", "(".repeat(10_000), ")".repeat(10_000));
    for (source, cause) in [
        (r#"{{ regexSplit "-" .a.b 2 }}"#, "`regexSplit` has no exact equivalent"),
        (r#"{{ regexFind `\pL` .a.b }}"#, "is not translated"),
        (r#"{{ regexFind `\<a` .a.b }}"#, "another meaning"),
        ("{{ regexFind .a.c .a.b }}", "fixed and not empty"),
        ("{{ .a.b | trunc 5 }}", "counts bytes"),
        ("{{ eq .a.b 1 }}", "none for these arguments"),
        (r#"{{ printf "%5s" .a.b }}"#, "plain %s"),
        (r#"{{ .a.b | splitList "" | first }}"#, "fixed and not empty"),
        ("{{ .lldp }}", "is a map"),
        ("{{ .a.b.c }}", r#"no field "c""#),
        ("{{ .a.b .a.c }}", "only a function"),
        ("{{ $a := .a.b }}{{ $a = .a.c }}", "assignment"),
        ("{{ range .a }}{{ . }}{{ end }}", "`range`"),
        ("{{ range .files }}{{ break }}{{ end }}", "`break`"),
        (r#"{{ define "a" }}b{{ end }}"#, "`define`"),
        ("{{ if .a.b }}c", "`end` is missing"),
        ("a{{ end }}b", "one too many"),
        ("a{{ else }}b", "not a Go template"),
        ("{{ .a.b", "not a Go template"),
        (&nested, "not a Go template"),
        (&doubling, "longer than 4096"),
    ] {
        let error = value(source).unwrap_err().to_string();
        assert!(error.contains(cause), "{source}: {error}");
    }
}

#[test]
fn any_template_is_refused_or_gives_one_that_compiles() {
    const WORDS: &[&str] = &[
        ".a.b",
        ".a.é",
        "\"{%'\\\\\"",
        "\"%s\"",
        "| lower",
        "| not",
        "| default \"\\t\"",
        "| trimSuffix \"}}\"",
        "or",
        "(eq .a.b \"\")",
        "index .a",
        "printf",
        "(",
        ")",
        "if",
        "else",
        "end",
        "define",
        "1",
        "}}{{{",
        "-}} {{",
    ];
    let action = vec(select(WORDS), 1..3).prop_map(|words| format!("{{{{ {} }}}}", words.join(" ")));
    check(1024, vec(prop_oneof![4 => action, 1 => "[{}%# a\n]{1,3}"], 1..3), |parts, reach| {
        let translation = translate(&parts.concat());
        reach.note("refused", translation.is_err());
        reach.note("translated", matches!(translation, Ok(Translation::Template(_))));
        if let Ok(Translation::Template(template)) = translation {
            prop_assert_eq!(Template::compile(&template, NodeRules::VARIABLES).err(), None, "{}", template);
        }
        Ok(())
    });
}

#[test]
fn the_helm_values_and_the_config_map_give_what_the_plain_file_gives() {
    let plain = "labelTemplates: {zone: '{{ .files.zone }}', fixed: 1.10}\nfiles: {zone: {path: /etc/zone, typo: 1}}";
    let values = format!("image: {{tag: ''}}\nconfig:\n  {}", plain.replace('\n', "\n  "));
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"config.yaml": plain}}).to_string();
    let result = |text: &str| super::parse(text).map(|it| (import(&it).policy, json!(it), it.unknown_keys));
    assert_eq!(result(plain).unwrap().2, ["files.zone.typo"]);
    assert_eq!(result(&values).unwrap(), result(plain).unwrap());
    assert_eq!(result(&config_map).unwrap(), result(plain).unwrap());
    assert!(result("kind: DaemonSet").unwrap_err().to_string().contains("no ConfigMap"));
}
