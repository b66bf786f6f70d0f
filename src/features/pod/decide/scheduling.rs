//! Fits the defaults that bear on where and when a Pod is scheduled to the Pod and to the cluster's classes.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    super::{
        defaults::{PREFERRED, REQUIRED},
        rules::{PRIORITY_CLASSES, RUNTIME_CLASSES, TOLERATION_WHITELIST},
    },
    draft::{Draft, Skip},
};
use crate::{
    k8s::{ObjectId, Requirement, Selector, items, text},
    policy::Related,
};

const SPREAD: &str = "topologySpreadConstraints";
const HOSTNAME: &str = "kubernetes.io/hostname";
/// The scheduler's built-in spreading over hosts allows this skew.
const BUILT_IN_SKEW: u32 = 3;

impl Draft<'_, '_> {
    /// Checks the default, and returns it with what it leaves out filled in.
    pub fn fit_scheduling(&self, path: &[&str], value: &Value) -> Result<Value, Skip> {
        Skip::needless_if(matches!(path[0], "nodeSelector" | "affinity" | SPREAD) && self.has_its_node())?;
        let mut value = value.clone();
        match *path {
            ["nodeSelector", key] => self.check_node_label(key, text(&value))?,
            ["tolerations"] => {
                value = with_operator(&value);
                self.check_toleration(&value)?;
            }
            [SPREAD] => {
                self.select_own_pods(&mut value)?;
                let selector = Selector::deserialize(&value["labelSelector"]).unwrap_or_default();
                // Kubernetes refuses a key that is in both.
                if let Some(keys) = value.get_mut("matchLabelKeys").and_then(Value::as_array_mut) {
                    keys.retain(|key| !selector.mentions(text(key)));
                }
                let given = std::mem::replace(&mut value, json!({"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}));
                json_patch::merge(&mut value, &given);
            }
            [_, "nodeAffinity", REQUIRED] => {
                let is_possible = can_meet(&value, &|key| self.node_label(key));
                Skip::left_out_if(!is_possible, "no Node could meet both it and the Pod's nodeSelector")?;
            }
            [_, kind @ ("podAffinity" | "podAntiAffinity"), REQUIRED] => {
                let opposite = if kind == "podAffinity" { "podAntiAffinity" } else { "podAffinity" };
                let has_opposite = self.spec["affinity"][opposite][REQUIRED][0].is_object();
                Skip::left_out_if(has_opposite, format_args!("it may contradict the Pod's required {opposite}"))?;
                value.as_array_mut().into_iter().flatten().try_for_each(|term| self.select_own_pods(term))?;
            }
            [_, "podAffinity" | "podAntiAffinity", PREFERRED] => {
                value.get_mut("podAffinityTerm").into_iter().try_for_each(|term| self.select_own_pods(term))?;
            }
            _ => {}
        }
        Ok(value)
    }

    /// Any constraint turns off the scheduler's own spreading, so a Pod that had none gets one for hosts.
    pub fn keep_spreading_over_hosts(&mut self) {
        let constraints = &self.spec[SPREAD];
        if self.original[SPREAD][0].is_null()
            && constraints[0].is_object()
            && items(constraints).all(|it| it["topologyKey"] != HOSTNAME)
        {
            let selector = self.own_selector().unwrap_or_else(|| constraints[0]["labelSelector"].clone());
            let constraint = json!({
                "topologyKey": HOSTNAME, "maxSkew": BUILT_IN_SKEW, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector,
            });
            self.insert(None, &[SPREAD], "-", constraint);
        }
    }

    /// Priority admission has run before, and refuses a Pod whose other two fields disagree with its class.
    pub fn set_priority_class(&mut self, name: &str) -> Result<(), Skip> {
        let own = text(&self.spec["priorityClassName"]).to_owned();
        if !own.is_empty() {
            let is_global =
                own != name && self.class(PRIORITY_CLASSES, &own).is_ok_and(|it| it["globalDefault"] == true);
            return Err(if is_global { Skip::FilledBy(format!("the global default {own}")) } else { Skip::Needless });
        }
        let class = self.class(PRIORITY_CLASSES, name)?;
        self.set(None, &["priorityClassName"], name.into());
        self.set(None, &["priority"], class["value"].as_i64().unwrap_or(0).into());
        self.set(
            None,
            &["preemptionPolicy"],
            class["preemptionPolicy"].as_str().unwrap_or("PreemptLowerPriority").into(),
        );
        Ok(())
    }

    /// Also does what RuntimeClass admission would, because that does not run again after the last call of a webhook.
    pub fn set_runtime_class(&mut self, name: &str) -> Result<(), Skip> {
        let class = self.class(RUNTIME_CLASSES, name)?;
        let (labels, tolerations) = (&class["scheduling"]["nodeSelector"], &class["scheduling"]["tolerations"]);
        let labels = labels.as_object().into_iter().flatten();
        for (key, value) in labels.clone() {
            Skip::needless_if(self.has_its_node())?;
            self.check_node_label(key, text(value))?;
        }
        items(tolerations).try_for_each(|toleration| self.check_toleration(toleration))?;
        self.set(None, &["runtimeClassName"], name.into());
        labels.for_each(|(key, value)| self.set(None, &["nodeSelector", key], value.clone()));
        for toleration in items(tolerations) {
            if items(&self.spec["tolerations"]).all(|own| own != toleration) {
                self.insert(None, &["tolerations"], "-", toleration.clone());
            }
        }
        if class["overhead"]["podFixed"].is_object() {
            self.set(None, &["overhead"], class["overhead"]["podFixed"].clone());
        }
        Ok(())
    }

    pub fn check_toleration(&self, toleration: &Value) -> Result<(), Skip> {
        let namespace = self.namespace().ok_or_else(|| Skip::LeftOut("the Pod's Namespace is not known".into()))?;
        let whitelist =
            namespace.annotation(TOLERATION_WHITELIST).and_then(|it| serde_json::from_str::<Vec<Value>>(it).ok());
        let allows = |allowed: &Value| {
            let is_same = |field: &str| text(&allowed[field]) == text(&toleration[field]);
            let is_any_value = allowed["operator"] == "Exists";
            let seconds = |it: &Value| it["tolerationSeconds"].as_i64().unwrap_or(i64::MAX);
            (is_same("key") || is_any_value && text(&allowed["key"]).is_empty())
                && (is_any_value || is_same("value") && toleration["operator"] == "Equal")
                && (is_same("effect") || text(&allowed["effect"]).is_empty())
                && seconds(toleration) <= seconds(allowed)
        };
        let is_refused = whitelist.is_some_and(|whitelist| {
            !whitelist.is_empty() && !whitelist.iter().any(|it| it == toleration || allows(it))
        });
        Skip::left_out_if(
            is_refused,
            format_args!("the Namespace's whitelist lacks the toleration {}", toleration["key"]),
        )
    }

    fn class(&mut self, resource: &str, name: &str) -> Result<Value, Skip> {
        let class = self.find(&ObjectId::new(resource, "", name)).and_then(|class| class.fields().ok());
        class.ok_or_else(|| Skip::LeftOut(format!("there is no class {name}")))
    }

    /// Whether the Pod's Node has been chosen, so that a further demand could only keep it from running there.
    fn has_its_node(&self) -> bool {
        let mut terms = items(&self.spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]);
        !text(&self.spec["nodeName"]).is_empty()
            || self.spec["nodeSelector"][HOSTNAME].is_string()
            || terms.any(|term| items(&term["matchFields"]).any(|field| field["operator"] == "In"))
            || self.pod.object.controller().is_some_and(|it| it.is("apps", "DaemonSet"))
    }

    /// Returns the value that the Pod needs a Node's label to have.
    fn node_label(&self, key: &str) -> Option<String> {
        let os = self.spec["os"]["name"].as_str().filter(|_| key == "kubernetes.io/os");
        self.spec["nodeSelector"][key].as_str().or(os).map(Into::into)
    }

    fn check_node_label(&self, key: &str, value: &str) -> Result<(), Skip> {
        let differs = self.node_label(key).is_some_and(|own| own != value);
        Skip::left_out_if(differs, format_args!("the Pod needs a Node with another {key}"))?;
        let label = |other: &str| if other == key { Some(value.into()) } else { self.node_label(other) };
        let required = &self.spec["affinity"]["nodeAffinity"][REQUIRED];
        Skip::left_out_if(
            required.is_object() && !can_meet(required, &label),
            "the Pod's node affinity rules out such a Node",
        )
    }

    /// Gives a constraint or a term that has no selector that of the Pod's controller.
    fn select_own_pods(&self, term: &mut Value) -> Result<(), Skip> {
        if let Some(term) = term.as_object_mut().filter(|term| !term.contains_key("labelSelector")) {
            Skip::needless_if(matches!(self.pod.controller, Related::Absent))?;
            let selector =
                self.own_selector().ok_or_else(|| Skip::LeftOut("its controller's selector is not known".into()))?;
            term.insert("labelSelector".into(), selector);
        }
        Ok(())
    }

    fn own_selector(&self) -> Option<Value> {
        let Related::Known(controller) = &self.pod.controller else { return None };
        let (mut spec, IgnoredAny): (Value, _) = controller.spec_and_status();
        let selector = spec.get_mut("selector").map(Value::take);
        // The API server gives a Job its selector, so one from a file has none yet.
        let of_a_job = || Some(json!({"matchLabels": {"job-name": self.pod.object.labels().get("job-name")?}}));
        selector.filter(|it| Selector::deserialize(it).is_ok_and(|it| it.check().is_ok())).or_else(of_a_job)
    }
}

/// A Namespace's whitelist does not take a missing operator for `Equal`, although the scheduler does.
pub fn with_operator(toleration: &Value) -> Value {
    let mut spelt_out = json!({"operator": "Equal"});
    json_patch::merge(&mut spelt_out, toleration);
    spelt_out
}

/// Whether a Node that has these labels could meet one of the terms. `label` gives `None` where any value would do.
fn can_meet(required: &Value, label: &dyn Fn(&str) -> Option<String>) -> bool {
    let allows = |expression: &Value| {
        let Some(value) = label(text(&expression["key"])) else { return true };
        let numbers = value.parse::<i64>().ok().zip(text(&expression["values"][0]).parse::<i64>().ok());
        match text(&expression["operator"]) {
            "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
            _ => Deserialize::deserialize(&expression["operator"]).is_ok_and(|operator| {
                Requirement::new("", operator, items(&expression["values"]).map(text)).allows(Some(&value))
            }),
        }
    };
    items(&required["nodeSelectorTerms"]).any(|term| items(&term["matchExpressions"]).all(allows))
}
