//! Fuzzes the template engine with every filter, and with operators, tests and statements, on extreme values.

use fastrand::Rng;
use serde_json::json;

use super::{damaged_text, fuzz};
use crate::{
    features::metadata::MetadataRules,
    policy::{NoValue, Related, Target, Template, Variables},
    testing::{NOW, object},
};

/// In these patterns, `E` stands for an expression, `V` for a value, `N` for a number, `F` for a filter's name,
/// `T` for a test's name, `K` for an argument's name, and `S` for a statement.
const NUMBERS: &str = "0; 1; 2; -1; 64; 1000; 9000; 300000; 3000000000; 2**63-1; -(2**63); 1e300; true; none";
const VALUES: &str = r"N; N; a; a; ''; 'a'; 'a,'; '\n'; '\'\\<'; 'ǆ é'; '%s'; '%(a)s'; '%999999d'; 'map'; 'F'; 'T';
    []; [[1]]; [true, 'a']; (1, 2); {'a': [1]}; [{'a': 'b'}]; object; object.spec; object.spec.text; object.spec.list;
    object.spec.missing; range(N); ('a,' * N); ([a] * N); ([{'a': a}] * N)";
const EXPRESSIONS: &str = "V; V; V|F; V|F(N); V|F(N); V|F(K=N); E|F; E|F(V); E|F(V, V); E|F(K=E); E|F(*E); E|F(**E);
    E|map('F', V); E|select('T', V); (E is T); (E is T(V)); (E * N); (E + E); (E ~ E); (E ** N); (E // V); (E % V);
    (E in E); (E < E <= V); (E == E); (E or E); (E if V); (-V); (E)[N]; (E)[N:N]; (E)[::N]; [E, E]; (E,); {V: E};
    dict(V, K=E); range(N, N, N); (range)(N)";
const STATEMENTS: &str = "{{ E }}; {{ E }}; {{ E }}; {{ E|length }}; {% set a = E %}S; {% set a = E %}SS;
    {% set a %}S{% endset %}S; {% filter F(V) %}S{% endfilter %}; {% if E %}S{% else %}S{% endif %};
    {% for a in E %}S{% endfor %}; {% for a in range(N) if E %}S{{ loop.cycle(E) }}{% endfor %};
    {% for a in [E] recursive %}{{ loop([E]) }}{% endfor %}; {% for b in V %}{{ loop.changed(loop, E) }}{% endfor %};
    {% autoescape V %}S{% endautoescape %}";
const TESTS: &str = "defined; odd; divisibleby; iterable; startingwith; endingwith; lower; sameas; eq; lt; in; filter";
const ARGUMENTS: &str = "a; attribute; base; blank; count; d; default; first; indent; precision; start; width";

/// Writes a random one of the patterns, with each capital replaced in turn.
fn expand(rng: &mut Rng, patterns: &str, depth: u8, source: &mut String) {
    let patterns = Vec::from_iter(patterns.split(';').map(str::trim));
    // The first pattern of each kind leads to an end.
    let pattern = if depth > 4 { patterns[0] } else { rng.choice(patterns).unwrap() };
    for symbol in pattern.chars() {
        match symbol {
            'E' => expand(rng, EXPRESSIONS, depth + 1, source),
            'S' => expand(rng, STATEMENTS, depth + 1, source),
            'V' => expand(rng, VALUES, 0, source),
            'N' => expand(rng, NUMBERS, 0, source),
            'T' => expand(rng, TESTS, 0, source),
            'K' => expand(rng, ARGUMENTS, 0, source),
            'F' => source.push_str(rng.choice(Template::filters()).unwrap()),
            _ => source.push(symbol),
        }
    }
}

fn template(rng: &mut Rng) -> String {
    let mut source = String::new();
    expand(rng, "{% set a = 'a' %}S; {% set a = [1] %}{% set a = V %}S", 0, &mut source);
    if rng.u8(..10) == 0 { damaged_text(rng, &[&source]) } else { source }
}

#[test]
fn no_template_passes_a_limit() {
    let spec = json!({"text": "a \"b\"\n".repeat(30_000), "list": vec![json!({"a": true}); 200]});
    let pod = object(&json!({"kind": "Pod", "metadata": {"name": "web"}, "spec": spec}));
    let target = Target::within(&pod, Related::Absent, NOW);
    let variables = Variables::new(&target, &|_| Vec::new());
    fuzz(8000, template, |source, reach| {
        let template = Template::compile(source, MetadataRules::VARIABLES);
        reach.note("refused", template.is_err());
        let Ok(template) = template else { return };
        let result = template.render(&variables);
        reach.note("rendered", result.is_ok());
        reach.note("out of fuel", matches!(&result, Err(NoValue::Unresolved(cause)) if cause.contains("more work")));
    });
}
