//! Checks the invariants of budgets after random changes. They are judged from the manifests alone, as Kubernetes
//! would judge them.

use proptest::{prelude::*, test_runner::TestCaseResult};
use serde_json::Value;

use super::{
    cases::{Change, Scenario, parsed, scenario},
    manifests::name,
    model::Model,
};
use crate::testing::{Reach, check};

fn selects(budget: &Value, pod: &Value) -> bool {
    let (selector, labels) = (&budget["spec"]["selector"], &pod["metadata"]["labels"]);
    let holds = |expression: &Value| {
        let value = &labels[expression["key"].as_str().unwrap()];
        let is_listed = expression["values"].as_array().is_some_and(|values| values.contains(value));
        match expression["operator"].as_str().unwrap() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            operator => value.is_string() == (operator == "Exists"),
        }
    };
    selector.is_object()
        && selector["matchLabels"].as_object().into_iter().flatten().all(|(key, value)| labels[key] == *value)
        && selector["matchExpressions"].as_array().into_iter().flatten().all(holds)
}

fn is_ours(budget: &Value) -> bool {
    budget["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "trimtab"
}

/// Follows the object's owner references, and returns the last owner.
fn root<'a>(model: &'a Model, manifest: &'a Value) -> &'a Value {
    let owner = manifest["metadata"]["ownerReferences"].get(0).and_then(|owner| model.with_uid(&owner["uid"]));
    owner.map_or(manifest, |owner| root(model, owner))
}

fn no_pod_is_under_two_budgets_because_of_us(model: &Model, reach: &Reach) -> TestCaseResult {
    for pod in model.all("Pod") {
        let over: Vec<_> = model.budgets().into_iter().filter(|budget| selects(budget, pod)).collect();
        let (ours, theirs): (Vec<&Value>, Vec<&Value>) = over.iter().partition(|budget| is_ours(budget));
        reach.note("a pod is under a user's budget", !theirs.is_empty());
        prop_assert!(
            ours.is_empty() || over.len() == 1,
            "{} is under {}",
            name(pod),
            Value::from_iter(over.into_iter().cloned())
        );
    }
    Ok(())
}

fn no_budget_of_ours_blocks_a_drain(model: &Model, reach: &Reach) -> TestCaseResult {
    for budget in model.budgets().into_iter().filter(|budget| is_ours(budget)) {
        let (spec, workload) = (&budget["spec"], root(model, budget));
        reach.note("a sibling is excluded", spec.to_string().contains("NotIn"));
        reach.note("selected by hash", spec.to_string().contains("parent-resource-hash"));
        reach.note("adopted", name(budget).ends_with("pdb-controller"));
        for pod in model.all("Pod").into_iter().filter(|pod| selects(budget, pod)) {
            prop_assert!(root(model, pod) == workload, "{pod} is under {budget}");
        }
        let replicas = workload["spec"]["replicas"].as_u64().unwrap();
        let allowed = match spec["maxUnavailable"].as_str() {
            Some(percent) => (percent.strip_suffix('%').unwrap().parse::<u64>().unwrap() * replicas).div_ceil(100),
            None => spec["maxUnavailable"].as_u64().unwrap(),
        };
        prop_assert!(allowed >= 1 && spec["minAvailable"].is_null(), "{budget}");
    }
    Ok(())
}

fn each_eligible_workload_is_protected(model: &Model, policies: &[(&str, Value)], reach: &Reach) -> TestCaseResult {
    let is_idle = |spec: &Value| spec["suspend"] == true || spec["dryRun"] == true || spec["maxUnavailable"] == 0;
    for workload in [model.all("Deployment"), model.all("StatefulSet")].concat() {
        let matches =
            |spec: &Value| spec["match"]["selector"].is_null() || workload["metadata"]["labels"]["tier"] == "critical";
        let Some((_, winner)) = policies.iter().find(|(_, spec)| !is_idle(spec) && matches(spec)) else { continue };
        let (own, others): (Vec<_>, Vec<_>) =
            model.all("Pod").into_iter().partition(|pod| root(model, pod) == workload);
        let (ours, theirs): (Vec<_>, Vec<_>) = model.budgets().into_iter().partition(|budget| is_ours(budget));
        let may_have_a_twin = |pod: &&Value| pod["metadata"]["labels"]["pod-template-hash"] == "shared";
        let is_eligible = winner["generate"] == true
            && own.len() >= 2
            && workload["status"]["readyReplicas"] == own.len()
            && !(own.iter().any(may_have_a_twin) && others.iter().any(may_have_a_twin))
            && !theirs.iter().any(|budget| own.iter().any(|pod| selects(budget, pod)));
        reach.note("eligible beside a user's budget", is_eligible && !theirs.is_empty());
        if is_eligible {
            let budget = ours.into_iter().find(|budget| root(model, budget) == workload);
            prop_assert!(budget.is_some(), "no budget for {workload}");
            // A budget on hold does not follow its Pods, and the model has no webhook that gives Pods their parent
            // hash.
            let lacks_hash = own.iter().any(|pod| pod["metadata"]["labels"]["parent-resource-hash"].is_null());
            if !(policies.iter().any(|(_, spec)| is_idle(spec)) || winner["selectPodsBy"] != "Selector" && lacks_hash) {
                prop_assert!(own.iter().all(|pod| selects(budget.unwrap(), pod)), "{budget:?} misses a pod");
            }
        }
    }
    Ok(())
}

#[test]
fn whatever_happens_in_whatever_order_it_settles_and_the_invariants_hold() {
    check(300, (scenario(), any::<u8>()), |(Scenario(changes), seed), reach| {
        let (mut model, mut policies) = (Model::new(seed), Vec::new());
        for (index, (change, turns)) in changes.iter().enumerate() {
            change.apply(&mut model);
            if let Change::Policies(specs) = change {
                policies = parsed(specs);
            }
            if let Some(turns) = turns.filter(|_| index + 1 < changes.len()) {
                (0..turns).for_each(|_| _ = model.turn());
                continue;
            }
            model.settle();
            no_pod_is_under_two_budgets_because_of_us(&model, reach)?;
            no_budget_of_ours_blocks_a_drain(&model, reach)?;
            each_eligible_workload_is_protected(&model, &policies, reach)?;
            prop_assert_eq!(model.still_wanted(), [""; 0], "a change went unnoticed");
        }
        Ok(())
    });
}
