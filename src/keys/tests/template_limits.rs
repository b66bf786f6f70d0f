//! Checks that no template can take much time, memory or stack.

use std::thread;

use minijinja::Environment;
use serde_json::{Value, json};

use super::{
    fixture::{Cluster, config_map},
    templates::render,
};
use crate::{
    features::metadata::MetadataRules,
    policy::{Category, Template},
    testing::fuzz::capped,
};

const LONGEST_SOURCE: usize = 4096;

#[test]
fn a_template_that_asks_for_too_much_is_unresolved_within_the_memory_limit() {
    // This list is doubled forty times. It shares its halves, so it is small in memory until it is printed.
    let doubled = |end: &str| format!("{{% set a = ['a'] %}}{}{end}", "{% set a = [a, a] %}".repeat(40));
    let sources = [
        "{{ 'a' * 10**9 }}".into(),
        "{{ 'a' * 10**7 }}".into(),
        "{{ 'a' * 140000 }}".into(),
        "{{ range(10**9) | list }}".into(),
        "{{ ([0] * 10**8) | string }}".into(),
        "{{ [0] * 10**8 ~ '' }}".into(),
        "{{ 1 in 10**8 * [0] }}".into(),
        "{{ range(1000) | join('a' * 100000) }}".into(),
        "{{ 'a' | indent(10**9, true) }}".into(),
        "{{ '%999999999s' | format('a') }}".into(),
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}".into(),
        "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}".into(),
        format!("{{% set a = 'a' %}}{}{{{{ a }}}}", "{% set a = a ~ a %}".repeat(40)),
        doubled("{{ a }}"),
        doubled("{{ a | string }}"),
        doubled("{{ a ~ '' }}"),
        doubled("{{ a | join }}"),
        doubled("{{ a | lower }}"),
        format!("{{{{ {}1{} | upper }}}}", "[1] | batch(500, ".repeat(5), ")".repeat(5)),
        doubled("{{ a | tojson }}"),
        "{{ [[1]] | tojson(3000000000) }}".into(),
        "{{ [[1]] | tojson(none, indent=3e9) }}".into(),
        "{{ [[1]] | map('tojson', 3000000000) }}".into(),
        "{{ [[1]] | tojson(*[3000000000]) }}".into(),
        "{{ ('%(a)s' * 2000) | format(a='a' * 200000) }}".into(),
        "{{ ('%(a)(a)s' * 2000) | format(a={'a': 'a' * 200000}) }}".into(),
        "{{ ([{'a': 'a' * 100}] * 1000) | sort(attribute='a,' * 50000) }}".into(),
        "{{ ([[1]] * 3000) | map('batch', 1024) }}".into(),
        "{{ ('a' * 800000) | split('') }}".into(),
        "{{ ('\\n' * 800000) | lines }}".into(),
        "{{ ('b' * 400000) | trim('a' * 400000 ~ 'b') }}".into(),
        "{{ 'a' | map(*['map'] * 5000) }}".into(),
        format!(
            "{{% set a = 'a' * 500000 %}}{{{{ dict({}) }}}}",
            String::from_iter((0..500).map(|n| format!("k{n}=a,")))
        ),
        format!("{{% set a = 'a' * 500000 %}}{{{{ ('%s' * 900) | format({}) }}}}", "a,".repeat(900)),
        // Each level doubles the backslashes, and the compiler would evaluate all of it.
        format!("{{{{ {}'\\\\'{} }}}}", "[".repeat(32), "] ~ ''".repeat(32)),
        // Escaping expands this text the most.
        "{% set a = ['\\'\"' * 200000] %}{{ a | e }}".into(),
        "{{ ('<' * 1200000) | tojson }}".into(),
        // minijinja panics on these.
        "{% for a in [1] %}{{ loop.cycle() }}{% endfor %}".into(),
        "{{ '%.70000f' | format(1) }}".into(),
    ];
    capped(sources, |source: &String, _| {
        let length = render(source).map(|text| text.len());
        assert!(length.as_ref().is_err_and(|cause| cause.starts_with("annotation out: ")), "{length:?}");
    });
}

#[test]
fn many_templates_with_the_longest_result_stay_within_the_memory_limit_together() {
    capped(["{{ 'a' * 131000 }}"], |source, _| {
        let annotations = Value::from_iter((0..256).map(|number| (format!("a{number:03}"), *source)));
        let outcome = Cluster::of(json!({"annotations": annotations})).admit(&config_map(Value::Null));
        assert_eq!(outcome.annotation("a000").map(str::len), Some(131_000));
        assert!(outcome.messages(Category::Unresolved).contains("more than 1 MiB"));
    });
}

#[test]
fn an_error_quotes_only_the_start_of_a_long_value() {
    let cause = render("{{ [1] | sort(**{'é' * 100000: 1}) }}").unwrap_err();
    assert!(cause.contains("éé") && cause.len() < 400, "{} bytes", cause.len());
}

#[test]
fn a_short_result_hides_no_endless_work_and_no_leak() {
    let repeated = |start: &str, step: &str, times| {
        format!("{{% set a = {start} %}}{}{{{{ a | list | length }}}}", format!("{{% set a = {step} %}}").repeat(times))
    };
    let leak = "{% for a in [1] %}{{ loop.changed(loop, 'a' * 100000) }}{% endfor %}";
    let cases = [
        (repeated("[]", "a + a", 60), 1, "0"),
        (repeated("[]", "a | chain(a)", 60), 1, "0"),
        (repeated("{'k': 1}", "a | chain(a, {})", 60), 1, "1"),
        (repeated("[1]", "(a * 500)[499:500]", 10), 1, "1"),
        (leak.into(), 400, "true"),
    ];
    capped(cases, |(source, times, text), _| {
        (0..*times).for_each(|_| assert_eq!(render(source).as_deref(), Ok(*text)));
    });
}

#[test]
fn reading_a_large_value_again_and_again_takes_fuel() {
    for reading in ["a is lower", "a == a", "a[::-99999]", "[a] in 'b'", "b | select('eq', a)", "a | int(0)"] {
        let source = |times| {
            format!(
                "{{% set a, b = 'a' * 100000, [1, 2] %}}{{% for n in range({times}) %}}{{% set c = {reading} %}}{{% endfor %}}."
            )
        };
        assert_eq!(render(&source(5)).as_deref(), Ok("."), "{reading}");
        assert!(render(&source(1000)).unwrap_err().contains("more work than is allowed"), "{reading}");
    }
}

#[test]
fn metered_operators_and_filters_give_what_minijinja_gives() {
    for source in [
        "{{ 'abcdef'[1:5:2] }} {{ [1, 2, 3][::-1] }} {{ (1, 2, 3)[1:] }} {{ ([1] + [2])[-1] }} {{ 2 * 3 ~ 4 * 5 }}",
        "{{ 'y' if 1 < range(3) | length <= 3 and 2 not in range(2) and 'b' in 'a' ~ 'b' and 6 is divisibleby(3) }}",
        "{{ 'a,b,c' | split(',', 1) }} {{ 'a b' | split | last }} {{ 'a\nb' | lines }} {{ '--a-' | trim('-') }}",
        "{{ {'a': [1]} | tojson(2) }} {{ [1] | tojson(indent=true) }} {{ [1, 2, 3] | batch(2, 0) }} {{ [1] | slice(2) }}",
        "{{ [[1], [2]] | sum(start=[]) }} {{ [1] | chain([2]) }} {{ {'a': 1} | chain({'a': 2, 'b': 3}) }}",
        "{{ [{'a': 2, 'b': 1}, {'a': 1, 'b': 1}] | sort(attribute='b,a') | map(attribute='a') | map('string') | join }}",
        "{{ ([{'a': 1}] | groupby('a') | first).grouper }} {{ dict(**{'a': 1}) }} {{ [1, 2] | zip('ab') | list }}",
        "{{ '%-3s|%+.1f|%%|%x' | format('a', 1.25, 255) }} {{ '%(a)s%(a)3s' | format({'a': 'b'}) }}",
        "{% for a in [1, 1, 2, 3] if a < 3 %}{{ loop.cycle('x', 'y') }}{{ a if loop.changed(a) }}{% endfor %}",
        "{% for a in [[1, [2]], 3] recursive %}{{ '<' ~ loop(a) ~ '>' if a is sequence else a }}{% endfor %}",
        "{% filter upper | replace('A', 'b', count=1) %}aa{% endfilter %}",
    ] {
        assert_eq!(render(source), Ok(Environment::new().render_str(source, ()).unwrap()), "{source}");
    }
}

#[test]
fn every_listed_filter_exists() {
    for name in Template::filters() {
        assert_eq!(render(&format!("{{{{ '{name}' is filter }}}}")).as_deref(), Ok("true"), "{name}");
    }
}

#[test]
fn ordinary_work_is_well_within_the_limits() {
    let source =
        "{% for n in range(200) | select('odd') %}{{ n ~ ',' if n > 195 and (n or 1) }}{% else %}no{% endfor %}";
    assert_eq!(render(source).as_deref(), Ok("197,199,"));
    assert_eq!(render("é*{{ 'é*' * 2 }}{{ 7 // 2*3**2 }}{{ range(*[2]) | join }}").as_deref(), Ok("é*é*é*2701"));
    assert_eq!(render("{{ ('a' * 100000) | upper }}").map(|text| text.len()), Ok(100_000));
}

#[test]
fn a_source_over_the_limit_is_refused() {
    let source = |bytes: usize| format!("{{{{ 1 }}}}{}", "a".repeat(bytes - 7));
    assert!(render(&source(LONGEST_SOURCE)).is_ok());
    assert!(
        Template::compile(&source(LONGEST_SOURCE + 1), MetadataRules::VARIABLES)
            .unwrap_err()
            .contains("the limit is 4096")
    );
}

#[test]
fn the_deepest_template_of_each_shape_fits_the_stack_of_a_tokio_worker() {
    for shape @ [start, open, core, close, end] in [
        ["{{", "(", "1", ")", "}}"],
        ["{{", "[", "object", "]", "}}"],
        ["{{", "{1:", "object", "} ", "}}"],
        ["{{", "1|d(", "1", ")", "}}"],
        ["{{ ", "-", "1", "", "}}"],
        ["{{", "not ", "object", "", "}}"],
        ["{{", "", "1", "+1", "}}"],
        ["{{", "", "object.kind", "~1", "}}"],
        ["{{", "", "object", ".a", "}}"],
        ["{{", "", "range", "()", "}}"],
        ["{{", "", "1", "|e", "}}"],
        ["{{", "", "[1]", "|batch(1)", "|tojson}}"],
        ["{{'a'|map(", "'map',", "'d'", "", ")}}"],
        ["{{", "1 if 0 else ", "1", "", "}}"],
        ["", "{%if 1%}", "a", "{%endif%}", ""],
        ["{%if 0%}", "{%elif 0%}", "", "", "{%else%}a{%endif%}"],
        ["{%for ", "(", "a", ",)", " in []%}{%endfor%}a"],
        ["{%set a=1%}", "{%set a=[[[[[[[[a]]]]]]]]%}", "", "", "{{a}}{{a==a}}{{a|tojson}}{{a|pprint}}"],
    ] {
        let source = move |depth| [start, &open.repeat(depth), core, &close.repeat(depth), end].concat();
        let deepest = move || {
            let depths = Vec::from_iter(1..=LONGEST_SOURCE);
            let depth =
                depths.partition_point(|depth| Template::compile(&source(*depth), MetadataRules::VARIABLES).is_ok());
            (depth, render(&source(depth)))
        };
        let worker = thread::Builder::new().name(shape.concat()).stack_size(2 * 1024 * 1024);
        let (depth, rendered) = worker.spawn(deepest).unwrap().join().unwrap();
        assert!(depth >= 10, "{shape:?} is refused at a depth of {depth}");
        assert_ne!(rendered, Err(String::new()), "{shape:?} has neither a value nor a cause");
    }
}
