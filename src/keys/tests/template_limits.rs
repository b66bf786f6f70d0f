//! Checks that no template can take much time, memory or stack.

use std::thread;

use super::templates::render;
use crate::{features::metadata::MetadataRules, policy::Template};

const LONGEST_SOURCE: usize = 4096;

#[test]
fn a_template_that_asks_for_too_much_is_unresolved() {
    // This list is doubled forty times. It shares its halves, so it is small in memory until it is printed.
    let doubled = |end: &str| format!("{{% set a = ['a'] %}}{}{end}", "{% set a = [a, a] %}".repeat(40));
    for source in [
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
    ] {
        let length = render(&source).map(|text| text.len());
        assert!(length.as_ref().is_err_and(|cause| cause.starts_with("annotation out: ")), "{source}: {length:?}");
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
