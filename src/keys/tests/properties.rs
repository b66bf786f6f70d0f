//! Checks the properties that hold for any object under any policies.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::cases::{BYSTANDERS, case};
use crate::{
    policy::{Category, api::RECORD},
    testing::{check, with},
};

const CASES: u32 = 500;

/// Returns the labels and annotations, by field and name.
fn keys(manifest: &Value) -> BTreeMap<(&str, &str), &str> {
    let map = |field| manifest["metadata"][field].as_object().into_iter().flatten().map(move |entry| (field, entry));
    let all = map("labels").chain(map("annotations"));
    all.map(|(field, (name, value))| ((field, name.as_str()), value.as_str().unwrap())).collect()
}

/// Returns the keys without the `ballast` annotation, which is too large to print.
fn shown(manifest: &Value) -> BTreeMap<(&str, &str), &str> {
    keys(manifest).into_iter().filter(|((_, name), _)| *name != "ballast").collect()
}

/// Whether the text matches Kubernetes' `([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]` and has at most 63 bytes.
fn is_a_name(text: &str) -> bool {
    let bytes = text.as_bytes();
    (1..=63).contains(&bytes.len())
        && (bytes.iter().enumerate())
            .all(|(at, byte)| byte.is_ascii_alphanumeric() || b"-_.".contains(byte) && at != 0 && at != bytes.len() - 1)
}

#[test]
fn a_second_decision_changes_nothing() {
    check(CASES, case(), |case, reach| {
        let (cluster, manifest) = case.present();
        let (repaired, admitted) = (cluster.repair(&manifest), cluster.admit(&manifest));
        for verb in ["set", "update", "remove", "record", "let go of"] {
            reach.note(verb, repaired.messages(Category::Pending).contains(verb));
        }
        reach.note("overridden", !repaired.messages(Category::Overridden).is_empty());
        prop_assert_eq!(cluster.repair(&repaired.manifest).decision.edits, [].into(), "after {:?}", repaired.decision);
        prop_assert_eq!(cluster.admit(&admitted.manifest).decision.edits, [].into(), "after {:?}", admitted.decision);
        prop_assert_eq!(cluster.admit(&repaired.manifest).decision.edits, [].into(), "after {:?}", repaired.decision);
        Ok(())
    });
}

#[test]
fn the_patch_applies_is_valid_and_touches_only_labels_and_annotations() {
    check(CASES, case(), |case, reach| {
        let (cluster, manifest) = case.present();
        let rest = |manifest: &Value| {
            with(manifest.clone(), json!({"metadata": {"labels": null, "annotations": null, "managedFields": null}}))
        };
        let bytes = |manifest| -> usize {
            let annotations = keys(manifest).into_iter().filter(|((field, _), _)| *field == "annotations");
            annotations.map(|((_, name), value)| name.len() + value.len()).sum()
        };
        let (before, outcomes) = (keys(&manifest), [cluster.admit(&manifest), cluster.repair(&manifest)]);
        for outcome in &outcomes {
            let after = keys(&outcome.manifest);
            reach.note(
                "a map is created",
                manifest["metadata"]["labels"].is_null() && outcome.manifest["metadata"]["labels"].is_object(),
            );
            reach.note("no room", outcome.messages(Category::Unresolved).contains("256 KiB"));
            reach.note("a value is cut", after.values().any(|value| value.len() > 60 && value.len() < 64));
            for (&(field, name), value) in after.iter().filter(|(key, value)| before.get(key) != Some(value)) {
                prop_assert!(name.splitn(2, '/').all(is_a_name), "key {name:?}");
                prop_assert!(field == "annotations" || value.is_empty() || is_a_name(value), "value {value:?}");
            }
            for key in before.keys().filter(|(_, name)| BYSTANDERS.contains(name)) {
                prop_assert_eq!(after.get(key), before.get(key), "no policy names {:?}", key);
            }
            prop_assert!(bytes(&outcome.manifest) <= bytes(&manifest).max(256 * 1024));
            prop_assert_eq!(rest(&outcome.manifest), rest(&manifest));
        }
        Ok(())
    });
}

#[test]
fn an_object_ends_the_same_with_or_without_admission() {
    // Policies that depend on each other in a circle can have more than one stable result.
    check(CASES, case().prop_filter("a circle", |case| !case.has_a_circle()), |case, reach| {
        let (cluster, manifest) = case.present();
        let admitted = cluster.admit(&manifest);
        let (with_it, without) = (cluster.repair(&admitted.manifest), cluster.repair(&manifest));
        reach.note("both have work", !admitted.is_quiet() && !with_it.is_quiet());
        prop_assert_eq!(shown(&with_it.manifest), shown(&without.manifest));
        Ok(())
    });
}

#[test]
fn admission_never_removes_a_key() {
    check(CASES, case(), |case, reach| {
        let (cluster, manifest) = case.present();
        reach.note("a repair would", cluster.repair(&manifest).messages(Category::Pending).contains("remove"));
        let admitted = cluster.admit(&manifest).manifest;
        let after = keys(&admitted);
        for key in keys(&manifest).keys().filter(|(_, name)| *name != RECORD) {
            prop_assert!(after.contains_key(key), "{key:?} is gone");
        }
        Ok(())
    });
}

#[test]
fn withdrawing_all_policies_takes_back_exactly_what_was_added() {
    check(CASES, case(), |case, reach| {
        let earlier = case.cluster(&case.earlier);
        let later = earlier.then(&case.policies);
        let held = later.repair(&earlier.admit(&case.original).manifest).manifest;
        let withdrawn = later.then(&[]).repair(&held).manifest;
        let (before, after) = (shown(&case.original), shown(&withdrawn));
        reach.note("keys were added", shown(&held).len() > before.len() + 2);
        reach
            .note("a value was replaced", before.iter().any(|(key, value)| after.get(key).is_some_and(|v| v != value)));
        for key in after.keys() {
            prop_assert!(before.contains_key(key), "{key:?} is left");
        }
        for (key @ (field, name), value) in &before {
            let naming = || case.earlier.iter().chain(&case.policies).filter(|(_, spec)| spec[field][name].is_string());
            if !naming().any(|(_, spec)| spec["adopt"] == true) {
                let may_differ = naming().any(|(_, spec)| spec["mode"] == "Enforce");
                prop_assert!(after.get(key).is_some_and(|now| now == value || may_differ), "{key:?} was theirs");
            }
        }
        Ok(())
    });
}
