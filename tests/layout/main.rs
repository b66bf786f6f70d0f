//! Guards the layout of `src/`: features stand apart, imports point down, and decisions are pure.

mod imports;
mod source;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::sync::LazyLock;

use imports::{Import, imports};
use source::Mention;

const SRC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
/// The commands put the program together, so they may import features.
const COMMANDS: [&str; 3] = ["cli", "agent", "import"];
const CLOCKS: [&str; 4] = ["Timestamp::now", "Zoned::now", "Instant::now", "SystemTime::now"];

static IMPORTS: LazyLock<Vec<Import>> =
    LazyLock::new(|| imports(&|file| fs::read_to_string(format!("{SRC}/{file}")).ok()));

/// A check describes each violation that it finds.
type Check = fn(&[Import]) -> BTreeSet<String>;

#[test]
fn the_machinery_imports_no_feature() {
    assert_none(features_in_machinery);
}

#[test]
fn no_feature_imports_another() {
    assert_none(features_in_features);
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    assert_none(circles);
}

#[test]
fn a_decide_module_has_no_async_no_client_and_no_clock() {
    assert_none(impurities);
}

#[test]
fn the_checks_see_every_feature_and_hundreds_of_imports() {
    let imports: Vec<_> = IMPORTS.iter().filter(|import| import.to.is_some()).collect();
    assert!(imports.len() > 500, "only {} imports were found", imports.len());
    assert!(imports.iter().any(|import| module_of(&import.from).contains(&"decide")));

    let entries = fs::read_dir(format!("{SRC}/features")).expect("src/features is a folder").flatten();
    let features: Vec<_> = entries.filter(|entry| entry.path().is_dir()).map(|entry| entry.file_name()).collect();
    assert!(features.len() >= 3, "only these features were found: {features:?}");
    for feature in features {
        let folder = format!("features/{}/", feature.display());
        assert!(imports.iter().any(|import| import.from.starts_with(&folder)), "{folder} was not read");
    }
}

#[track_caller]
fn assert_none(check: Check) {
    let violations = Vec::from_iter(check(&IMPORTS));
    assert!(violations.is_empty(), "\n{}\n", violations.join("\n"));
}

/// Turns `k8s/cache/mod.rs` into `["k8s", "cache"]`.
fn module_of(file: &str) -> Vec<&str> {
    file.trim_end_matches(".rs").split('/').filter(|name| !["mod", "lib"].contains(name)).collect()
}

/// Describes the imports that break a rule about the modules at their two ends.
fn between(imports: &[Import], forbidden: fn(&[&str], &[&str]) -> bool) -> BTreeSet<String> {
    let breaks =
        |import: &&Import| import.to.as_ref().is_some_and(|to| forbidden(&module_of(&import.from), &module_of(to)));
    imports.iter().filter(breaks).map(Import::to_string).collect()
}

fn features_in_machinery(imports: &[Import]) -> BTreeSet<String> {
    between(imports, |from, to| {
        to.starts_with(&["features"]) && matches!(from, [top, ..] if *top != "features" && !COMMANDS.contains(top))
    })
}

fn features_in_features(imports: &[Import]) -> BTreeSet<String> {
    between(imports, |from, to| {
        to.starts_with(&["features"]) && matches!(from, ["features", own, ..] if to.get(1) != Some(own))
    })
}

fn impurities(imports: &[Import]) -> BTreeSet<String> {
    let is_impure = |item: &str| {
        item.split("::").any(|name| name == "async" || name == "Client")
            || CLOCKS.iter().any(|clock| format!("::{item}").ends_with(&format!("::{clock}")))
    };
    let in_decide = imports.iter().filter(|import| module_of(&import.from).contains(&"decide"));
    in_decide.filter(|import| is_impure(&import.item)).map(Import::to_string).collect()
}

/// Describes the shortest circle through each edge, so that every edge that is part of any circle is shown.
fn circles(imports: &[Import]) -> BTreeSet<String> {
    let mut edges = BTreeMap::new();
    for import in imports {
        let is_facade = import.from == "lib.rs" || import.from.ends_with("/mod.rs");
        let Some(to) = import.to.as_ref().filter(|_| !(is_facade && import.how == Mention::Reexport)) else { continue };
        // An import is an edge in the one folder where its two ends part. The folder's name stands for its mod.rs.
        let (from, to) = (module_of(&import.from), module_of(to));
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        let node = |module: &[&str]| [&["src"], &module[..module.len().min(shared + 1)]].concat().join("/");
        // To name one's own folder, as `use super::*` does, is not yet to use an item of its mod.rs.
        if !(import.item.is_empty() && to.len() == shared) {
            let edge = edges.entry((shared, node(&from), node(&to))).or_insert(import);
            if edge.item.is_empty() {
                *edge = import;
            }
        }
    }
    let circles = edges.keys().filter_map(|first| {
        let (mut walks, mut reached) = (VecDeque::from([vec![first]]), BTreeSet::new());
        while let Some(mut walk) = walks.pop_front() {
            let (depth, _, end) = walk[walk.len() - 1];
            if *end == first.1 {
                let least = (0..walk.len()).min_by_key(|&step| walk[step])?;
                walk.rotate_left(least);
                let steps = walk.iter().map(|&edge| format!("\n  {} -> {}: {}", edge.1, edge.2, edges[edge]));
                return Some(format!("A circle:{}", String::from_iter(steps)));
            }
            let onward = edges.keys().filter(|edge| edge.0 == *depth && edge.1 == *end && reached.insert(&edge.2));
            walks.extend(onward.map(|edge| [&walk[..], &[edge]].concat()));
        }
        None
    });
    circles.collect()
}

/// This tree keeps every rule, though parts of it look as if they did not.
const CLEAN: [(&str, &str); 10] = [
    ("lib.rs", "mod cli; mod features; mod k8s; pub use cli::main;"),
    ("cli.rs", "use crate::features::{ALL, a::A}; pub fn main() {}"),
    ("k8s/mod.rs", "mod get; mod key; pub use {get::get, key::*}; pub struct Id; fn f(get: u8) { m!(get, x.get) }"),
    ("k8s/get.rs", "use super::{Id, Key}; use anyhow::anyhow; pub async fn get() { anyhow!(Instant::now()) }"),
    ("k8s/key.rs", "pub struct Key; #[cfg(test)] use crate::features::ALL; #[cfg(test)] mod tests;"),
    ("features/mod.rs", "pub mod a; pub mod b; pub const ALL: (a::A, b::B) = (a::A, b::B);"),
    ("features/a/mod.rs", "mod decide; pub struct A; impl A { #[cfg(test)] fn f(_: super::b::B) {} }"),
    ("features/a/decide.rs", "use crate::k8s::Key; pub fn decide(now: Timestamp, _: super::A) {}"),
    ("features/b/mod.rs", "mod decide { mod score; } pub struct B;"),
    ("features/b/decide/score.rs", ""),
];

/// Runs a check on the clean tree, with `code` added to one file.
fn planted(check: Check, file: &str, code: &str) -> Vec<String> {
    let (tree, extra) = (BTreeMap::from(CLEAN), |path: &str| if path == file { code } else { "" });
    Vec::from_iter(check(&imports(&|path| Some(format!("{} {}", tree.get(path)?, extra(path))))))
}

#[test]
fn a_clean_tree_passes_every_check() {
    for check in [features_in_machinery, features_in_features, circles, impurities] {
        assert_eq!(planted(check, "", ""), [""; 0]);
    }
}

#[test]
fn a_feature_is_found_however_it_is_named() {
    for code in [
        "use crate::{features::{b::B as Other}};",
        "pub use crate::features::b::*;",
        "fn f() { use crate::features::b::{self}; }",
        "fn f() -> Vec<crate::features::b::B> {}",
        "fn f() { m!(x, [y: ..crate::features::b::B]) }",
        "#[serde(with = \"crate::features::b::B\")] struct S;",
        "use crate::features::ALL;",
    ] {
        assert_eq!(planted(features_in_machinery, "k8s/mod.rs", code).len(), 1, "{code}");
        assert_eq!(planted(features_in_features, "features/a/decide.rs", code).len(), 1, "{code}");
    }
}

#[test]
fn a_circle_is_found_behind_a_reexport() {
    let circle = "A circle:
  src/k8s/get -> src/k8s/key: k8s/get.rs uses Key of k8s/key.rs
  src/k8s/key -> src/k8s/get: k8s/key.rs uses get of k8s/get.rs";
    for code in ["use crate::k8s::get;", "use super::*; fn f() { get() }", "use crate::k8s as k; m!(k::get());"] {
        assert_eq!(planted(circles, "k8s/key.rs", code), [circle], "{code}");
    }
}

#[test]
fn a_circle_is_found_through_a_mod_rs_and_between_folders() {
    assert_eq!(planted(circles, "k8s/mod.rs", "fn g() { let get = get(); }").len(), 1);
    assert_eq!(planted(circles, "features/a/mod.rs", "fn g() { decide::decide() }").len(), 1);
    assert_eq!(planted(circles, "k8s/key.rs", "use crate::main;")[0].matches(" -> ").count(), 3);
}

#[test]
fn an_impure_decision_is_found() {
    for code in [
        "async fn f() {}",
        "fn f() { async {} }",
        "fn f(_: kube::Client) {}",
        "fn f() { m!(jiff::Timestamp::now()) }",
        "use std::time::Instant as Clock; fn f() { g(Clock::now) }",
    ] {
        for file in ["features/a/decide.rs", "features/b/decide/score.rs"] {
            assert_eq!(planted(impurities, file, code).len(), 1, "{file}: {code}");
        }
    }
}
