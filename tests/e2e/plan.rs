//! Tests `trimtab plan`, and compares its predictions with what `trimtab run` then does.

use std::{collections::BTreeSet, fs, process::Output};

use crate::{fixture::*, plane::User};

const KINDS: [&str; 3] = ["Deployment", "Service", "PodDisruptionBudget"];
const EXAMPLES: &str = "plan --policy examples/ownership.yaml examples/budgets.yaml -f examples/apps/shop.yaml";

fn run(arguments: &str) -> Output {
    trimtab().args(arguments.split(' ')).output().unwrap()
}

impl Cluster {
    /// Runs `trimtab plan` with these policies in addition to the installed ones, and returns its output.
    #[track_caller]
    pub fn plan(&self, arguments: &str, policies: &[Value]) -> String {
        let mut command = trimtab();
        command.env("KUBECONFIG", self.plane.kubeconfig(User::Admin)).arg("plan").args(arguments.split(' '));
        let file = self.plane.dir().join("policies.json");
        if !policies.is_empty() {
            fs::write(&file, String::from_iter(policies.iter().map(Value::to_string))).unwrap();
            command.arg("--policy").arg(file);
        }
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Returns one line for each label, annotation, `gpu` taint and generated budget of the test's objects.
    fn facts(&self, node: &str) -> BTreeSet<String> {
        let mut facts = BTreeSet::new();
        let objects = KINDS.iter().flat_map(|kind| self.list(kind).into_iter().map(move |object| (*kind, object)));
        for (kind, object) in objects.chain([("Node", self.get(node))]) {
            if let Some(owner) = object["metadata"]["ownerReferences"][0]["name"].as_str() {
                facts.insert(format!("Deployment/{owner} budget {} = {}", name(&object), object["spec"]));
                continue;
            }
            let mut add = |what, key: &str, value: &Value| {
                facts.insert(format!("{kind}/{} {what} {key} = {value}", name(&object)))
            };
            for (what, map) in [("label", "labels"), ("annotation", "annotations")] {
                let entries = object["metadata"][map].as_object().into_iter().flatten();
                entries
                    .filter(|(key, _)| ![RECORD, "trimtab.dev/replaced"].contains(&key.as_str()))
                    .for_each(|(key, value)| _ = add(what, key, value));
            }
            for taint in object["spec"]["taints"].as_array().into_iter().flatten().filter(|taint| taint["key"] == "gpu")
            {
                add("taint", &format!("gpu:{}", taint["effect"].as_str().unwrap()), &taint["value"]);
            }
        }
        facts
    }

    /// Plans these policies, applies them, and asserts that the outcome matches the plan. Returns the plan's summary.
    #[track_caller]
    fn check_plan(&self, node: &str, policies: &[(&str, &str)]) -> Value {
        let confined = |policy: &str| match policy.starts_with("NodePolicy") {
            true => json!({"match": {"selector": {"matchLabels": {"test": self.namespace}}}}),
            false => json!({"match": {"namespaceSelector": {"matchLabels": {"test": self.namespace}}}}),
        };
        let specs = Vec::from_iter(
            policies.iter().map(|(policy, spec)| (*policy, json!({"spec": with(confined(policy), yaml(spec))}))),
        );
        let manifests = Vec::from_iter(specs.iter().map(|(policy, spec)| manifest(policy, spec.clone())));
        let mut expected = self.facts(node);
        let plan = yaml(&self.plan("-o json", &manifests));
        for object in plan["objects"].as_array().unwrap() {
            for change in object["changes"].as_array().unwrap() {
                let [kind, name, what, key] =
                    [&object["kind"], &object["name"], &change["what"], &change["name"]].map(|it| it.as_str().unwrap());
                let fact =
                    |value: &Value| format!("{kind}/{name} {what} {key} = {}", value.get("spec").unwrap_or(value));
                assert!(
                    change["from"].is_null() || expected.remove(&fact(&change["from"])),
                    "{change} in {expected:#?}"
                );
                expected.extend(Some(&change["to"]).filter(|to| !to.is_null()).map(fact));
            }
        }

        specs.into_iter().for_each(|(policy, spec)| drop(self.apply(policy, spec)));
        eventually(|| self.facts(node), expected.clone());
        self.settle();
        assert_eq!(self.facts(node), expected);
        self.plan("--exit-code", &[]);
        plan["summary"].clone()
    }
}

#[test]
fn what_it_predicts_is_what_run_does() {
    let cluster = Cluster::running();
    let node = format!("Node/{}", cluster.namespace);
    cluster.create(&node, labelled(json!({"test": cluster.namespace})));
    cluster.deploy("Deployment/web", workload(2, json!({"app": "web"})));
    cluster.deploy("Deployment/api", with(workload(2, json!({"app": "api"})), labelled(json!({"team": "red"}))));
    cluster.deploy("Deployment/single", workload(1, json!({"app": "single"})));
    cluster.create("Service/web", json!({"spec": {"ports": [{"port": 80}]}}));
    let resources = "match: {resources: [deployments.apps, services]}";

    let first = cluster.check_plan(
        &node,
        &[
            ("MetadataPolicy/m", &format!("{{{resources}, labels: {{team: blue, tier: '{{{{ object.metadata.name }}}}'}}, annotations: {{note: hello}}}}")),
            ("BudgetPolicy/b", "{maxUnavailable: 1}"),
            ("NodePolicy/n", "{labels: {rack: r1}, taints: [{key: gpu, value: a, effect: NoSchedule}]}"),
        ],
    );
    assert_eq!([&first["set"], &first["change"], &first["withdraw"]], [15, 0, 0]);

    let second = cluster.check_plan(
        &node,
        &[
            ("MetadataPolicy/m", &format!("{{{resources}, mode: Enforce, labels: {{team: green}}}}")),
            ("BudgetPolicy/b", "{maxUnavailable: 50%, match: {selector: {matchLabels: {team: green}}}}"),
            ("NodePolicy/n", "{labels: {rack: r2}}"),
        ],
    );
    assert_eq!([&second["set"], &second["change"], &second["withdraw"]], [0, 7, 9]);

    let explained = cluster.plan(&format!("deployment/single -n {}", cluster.namespace), &[]);
    assert_mentions(explained, &["MetadataPolicy/m", "label team", "fewer than two replicas"]);
}

#[test]
fn the_readme_shows_its_real_output() {
    let (printed, readme) = (String::from_utf8(run(EXAMPLES).stdout).unwrap(), include_str!("../../README.md"));
    assert!(readme.contains(&format!("$ trimtab {EXAMPLES}\n{printed}```")), "{printed}");
}

#[test]
fn its_exit_code_distinguishes_changes_from_errors() {
    let unmatched = "plan --policy examples/nodes.yaml -f examples/apps --exit-code";
    let commands =
        [EXAMPLES, &format!("{EXAMPLES} --exit-code"), unmatched, &format!("{EXAMPLES} missing.yaml"), "plan -o xml"];
    assert_eq!(commands.map(|command| run(command).status.code().unwrap()), [0, 1, 0, 2, 2]);
}

#[test]
fn it_is_coloured_only_where_colour_is_welcome() {
    let is_coloured = |variables: &[&str]| {
        let output = trimtab().args(EXAMPLES.split(' ')).envs(variables.iter().map(|name| (name, "1"))).output();
        output.unwrap().stdout.contains(&0x1b)
    };
    assert_eq!([&[][..], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]].map(is_coloured), [false, true, false]);
}
