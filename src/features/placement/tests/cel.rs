//! Tests of CEL predicates: what they can express, what is refused, and their cost limits.

use super::world::*;
use crate::{
    features::placement::decide::{STACK_BYTES, explain::Explanation},
    testing::fuzz::{damaged_text, fuzz},
};

fn spec(expressions: &[&str]) -> Value {
    json!({"predicates": [{"requiredClusterSelector": {"celSelector": {"celExpressions": expressions}}}]})
}

/// Explains a Placement with these expressions, on a stack as large as the scheduler's.
fn explain(world: &World, expressions: &[&str]) -> Explanation {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn_scoped(scope, || world.explain(spec(expressions))).unwrap().join().unwrap()
    })
}

fn holds(world: &World, expression: &str) -> bool {
    let explanation = explain(world, &[expression]);
    assert_eq!(explanation.misconfigured, None, "{expression}");
    !explanation.selected.is_empty()
}

fn of_one_cluster() -> World {
    let mut world = World::of(1);
    let cluster = r#"
        metadata: {labels: {version: v1.31.2, kube-flavour: k3s}}
        spec: {leaseDurationSeconds: 60, taints: []}
        status:
          allocatable: {cpu: 8, memory: 16Gi}
          clusterClaims: [{name: sku, value: '{"gpus": 2, "models": ["H100"]}'}]"#;
    world.cluster(1, yaml(cluster));
    world.score(1, 70, Some(jiff::Timestamp::UNIX_EPOCH));
    world
}

#[test]
fn expressions_see_the_cluster_and_have_the_libraries() {
    let world = of_one_cluster();
    for expression in [
        "managedCluster.metadata.name == 'c1' && managedCluster.metadata.labels['kube-flavour'] == 'k3s'",
        "type(managedCluster.spec.leaseDurationSeconds) == int && managedCluster.status.allocatable.cpu == '8'",
        "!has(managedCluster.spec.taints) && !has(managedCluster.metadata.annotations)",
        "managedCluster.metadata.?labels[?'absent'].orValue('x') == 'x' && optional.of(1).value() == 1",
        "managedCluster.scores('demo').exists(s, s.name == 'demo' && s.value == 70)",
        "managedCluster.status.clusterClaims.exists(c, c.value.parseJSON().models.exists_one(m, m == 'H100'))",
        "type(managedCluster.status.clusterClaims[0].value.parseJSON().gpus) == double",
        r"managedCluster.metadata.labels.version.matches('^v1\\.(30|31)\\.\\d+$') && !matches('a', '^\\w{2,63}$')",
        "semver(managedCluster.metadata.labels.version, true).isGreaterThan(semver('1.31.2-rc.1'))",
        "semver('v01.2', true) == semver('1.2.0+build') && !isSemver('v1.2.3') && isSemver('v1', true)",
        "[semver('1.2.3')].all(v, v.major() + v.minor() + v.patch() == 6 && v.compareTo(semver('1.10.0')) == -1)",
        "quantity(managedCluster.status.allocatable.memory).isLessThan(quantity('17G').add(200000000))",
        "quantity('1500m').sub(quantity('.5')).asInteger() == 1 && quantity('1k') == quantity('1000')",
        "!quantity('1m').isInteger() && quantity('-2k').sign() == -1 && quantity('1.5').asApproximateFloat() == 1.5",
        "isQuantity('1Gi') && !isQuantity('1GB')",
        "'a,B'.split(',').map(s, s.upperAscii()).join('-').replace('-', '+') == 'A+B' && 'abc'.indexOf('c') == 2",
        "'%s!'.format([' a '.trim().substring(0, 1)]) == 'a!' && strings.quote('a').size() == 3",
        "[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && 2 in [1, 2] && -(1) < 0 ? true : false",
        "timestamp('2024-01-31T00:00:00Z') + duration('24h') == timestamp('2024-02-01T00:00:00Z')",
        "managedCluster.missing || true",
    ] {
        assert!(holds(&world, expression), "{expression}");
    }
}

#[test]
fn a_type_error_is_misconfigured_and_keeps_the_decisions() {
    for expression in [
        "'true'",
        "int(managedCluster.metadata.labels.gpus) > '2'",
        "managedCluster.metadata.labels.gpus == 4",
        "managedCluster.metadata.labels['gpus'] != true",
        "int(managedCluster.metadata.labels.gpus) in ['4']",
        "semver('1.2.3') == '1.2.3'",
        "managedCluster.metadata.labels.gpus.matches(4)",
        "quantity('4').add('1').isInteger()",
        "quantity('1').isLessThan(semver('2.0.0'))",
    ] {
        let mut world = World::of(1);
        world.cluster(1, yaml("metadata: {labels: {gpus: '4'}}"));
        assert_eq!(world.place("{}"), "c1");
        world.submit(spec(&[expression]));
        assert_eq!(world.selected(), "c1", "{expression}");
        let condition = world.condition(PLACEMENT, "PlacementMisconfigured");
        assert!(condition.contains("type error"), "{condition}");
    }
}

#[test]
fn a_missing_key_or_a_bad_value_is_no_match() {
    let world = of_one_cluster();
    for expression in [
        "false",
        "managedCluster.metadata.labels.absent != 'x'",
        "managedCluster.scores('absent').size() == 0",
        "'{'.parseJSON() != 1",
        "semver('1') != semver('2.0.0')",
        "1 / 0 == 0",
    ] {
        assert!(!holds(&world, expression), "{expression}");
    }
    assert!(explain(&world, &["true", "false"]).selected.is_empty());
}

#[test]
fn a_new_score_moves_a_placement_that_reads_it_only_in_cel() {
    let mut world = World::of(2);
    world.score(1, 70, None);
    world.score(2, 90, None);
    world.submit(spec(&[r#"managedCluster.scores("demo").filter(s, s.name == 'demo').all(e, e.value > 80)"#]));
    assert_eq!(world.selected(), "c2");
    world.score(1, 81, None);
    assert_eq!(world.selected(), "c1 c2");
}

#[test]
fn what_could_never_run_is_refused_when_compiled() {
    let world = of_one_cluster();
    for (expression, cause) in [
        ("1 +", "Syntax error"),
        ("", "Syntax error"),
        ("managedcluster.metadata.name == 'a'", "undeclared reference to 'managedcluster'"),
        ("true || [1].all(x, y)", "undeclared reference to 'y'"),
        ("[1].all(x, true) && x == 1", "undeclared reference to 'x'"),
        ("'a'.startswith('a')", "undeclared reference to 'startswith'"),
        (".nosuch(1)", "undeclared reference"),
        ("'a'.startsWith()", "undeclared reference to 'startsWith'"),
        ("parseJSON('1') == 1.0", "undeclared reference to 'parseJSON'"),
        ("isURL('a')", "undeclared reference to 'isURL'"),
        ("Thing{a: 1} == 1", "undeclared reference to 'Thing'"),
        ("'a'.matches('(')", "invalid regular expression"),
        ("'a'.matches('((a{99}){99}){99}')", "invalid regular expression"),
        (&format!("'{}' == ''", "a".repeat(4096)), "at most 4096 bytes"),
        (&format!("{}1{}", "[".repeat(2000), "]".repeat(2000)), ""),
        (&format!("{}1", "1+".repeat(2000)), ""),
        (&format!("managedCluster{}", ".a".repeat(2000)), ""),
    ] {
        let message = explain(&world, &[expression]).misconfigured.unwrap_or_else(|| panic!("{expression} compiles"));
        assert!(message.starts_with("Predicate:compilation failed: ") && message.contains(cause), "{message}");
    }
    assert!(explain(&world, &["true"; 65]).misconfigured.unwrap().contains("at most 64"));
    assert!(holds(&world, &format!("{}1 == 61", "1+".repeat(60))));
    assert!(holds(&world, &format!("{}true{}", "[1].all(x, ".repeat(20), ")".repeat(20))));
}

/// Each of these expressions is true, but would take hours or gigabytes to evaluate.
#[test]
fn one_costly_expression_is_no_match_and_an_exceeded_budget_is_misconfigured() {
    let world = of_one_cluster();
    let (ten, long) = ("[0,1,2,3,4,5,6,7,8,9]", format!("'{}'", "a".repeat(1000)));
    let nested = |body: &str| format!("{}{body}{}", format!("{ten}.all(x, ").repeat(12), ")".repeat(12));
    for expression in [
        nested("true"),
        nested("managedCluster.missing") + " || true",
        format!("['ab']{}[0] != ''", ".map(s, s + s + s + s)".repeat(25)),
        format!("[[1]]{} != []", ".map(l, [l, l, l, l])".repeat(25)),
        format!("[{long}].all(s, s.replace('', s).replace('', s).replace('', s) != '')"),
        format!("[{long}].all(s, {ten}.all(x, {ten}.all(y, !s.matches('(a?){{60}}b'))))"),
    ] {
        assert!(!holds(&world, &expression), "{expression}");
    }
    assert!(holds(&world, &format!("{ten}.all(x, {ten}.all(y, {ten}.all(z, x + y + z < 28)))")));

    let mut world = World::of(12);
    world.place("{}");
    let explanation = explain(&world, &[&format!("{long}.replace('', {long} + {long}) != ''")]);
    assert!(explanation.misconfigured.unwrap().contains("too much work"));
    assert_eq!(explanation.selected.len(), 12);
}

#[test]
fn no_fuzzed_expression_passes_a_limit() {
    let examples = [
        "[1, 2, 3].map(a, [a, a] + [4, 5]).map(b, b + b).all(c, c.exists(d, d in c))",
        "'a,b'.replace('', 'cd').replace('c', 'ee').split('').join('ff').matches('(a{9}|.){2}')",
        "'%.9f %s'.format([1.5, managedCluster]).substring(1, 9).charAt(2) != '[[1]]'.parseJSON()[0][0]",
        "quantity('16Gi').add(1).isInteger() && semver('v1.31', true).major() * 2 / 1 % 3 > -1",
        "timestamp('2027-01-15T08:00:00Z') + duration('1h') > timestamp(0) || managedCluster.scores('demo')[0].value > 1",
    ];
    let world = of_one_cluster();
    fuzz(
        1500,
        |rng| damaged_text(rng, &examples),
        |expression, reach| {
            let explanation = explain(&world, &[expression.as_str()]);
            reach.note("refused", explanation.misconfigured.is_some());
            reach.note("matched", !explanation.selected.is_empty());
        },
    );
}
