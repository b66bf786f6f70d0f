//! Builds the entries of the webhook configuration. They cover only what the policies match, so that other writes are
//! not slowed down.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};

use super::{handlers::Rule, secret::PLAIN_PATH};
use crate::{
    k8s::{CONTROLLER_MANAGER, MIRROR, Operator, REPAIR_MANAGER, Requirement, ResourceName, Selector},
    policy::api::OWN_GROUP,
};

/// This is the name of the MutatingWebhookConfiguration.
pub const CONFIGURATION: &str = "trimtab";
/// These resources are never sent to the webhook. They are written too often, and needed too badly in an outage.
const EXCLUDED_RESOURCES: [&str; 3] = ["leases.coordination.k8s.io", "events", "events.events.k8s.io"];
/// The most selectors in one match condition. With more, evaluating it would cost the API server more than the calls
/// that it saves.
const MOST_ALTERNATIVES: usize = 64;
/// The most bytes in one match condition. The API server refuses an expression of over 100,000 characters.
const LONGEST_CONDITION: usize = 64 * 1024;

/// Where the API server finds the webhook.
#[derive(Clone, Debug)]
pub enum Endpoint {
    Service { name: String, port: u16 },
    Url { url: String, host: String },
}

impl Endpoint {
    /// Returns the host name that the certificate must be valid for.
    pub fn host(&self, namespace: &str) -> String {
        match self {
            Self::Service { name, .. } => format!("{name}.{namespace}.svc"),
            Self::Url { host, .. } => host.clone(),
        }
    }
}

/// What every entry needs to say about how to reach the webhook.
pub struct ClientConfig<'a> {
    pub namespace: &'a str,
    /// The API server is not to call for these.
    pub system_namespaces: &'a [String],
    pub endpoint: &'a Endpoint,
    pub path: &'a str,
    /// `None` leaves the bundle to someone else, such as cert-manager's injector.
    pub ca_bundle: Option<&'a [u8]>,
}

/// The union of all rules for one resource.
#[derive(Default)]
struct MergedRule {
    operations: BTreeSet<&'static str>,
    has_side_effects: bool,
    namespace_selectors: BTreeSet<Selector>,
    object_selectors: BTreeSet<Selector>,
}

/// Whether the API server has to check that a write is not Trimtab's own, so that a repair never waits for a
/// webhook that may be unreachable. The check costs each write about half a millisecond, so most creates,
/// which are never ours, go without.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Writers {
    MayBeTrimtab,
    OnlyOthers,
}

/// Rules that agree in all of this share an entry. The order of the fields decides the entries' numbers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EntryKey {
    has_side_effects: bool,
    is_for_policies: bool,
    namespaces: Selector,
    writers: Writers,
}

/// One rule of an entry.
struct EntryRule<'a> {
    resource: &'a ResourceName,
    version: String,
    operations: Vec<&'a str>,
    object_selectors: &'a BTreeSet<Selector>,
}

impl ClientConfig<'_> {
    /// Returns the `webhooks` of the configuration. Settings that the Helm chart owns are carried over from
    /// `live`. `version` returns the API version to register for a resource, or `None` to leave the resource out.
    pub fn webhooks(
        &self,
        rules: Vec<Rule>,
        created_by_trimtab: &[&str],
        version: impl Fn(&ResourceName) -> Option<String>,
        live: &Value,
    ) -> Value {
        let mut merged_rules = BTreeMap::<ResourceName, MergedRule>::new();
        for rule in rules {
            let merged = merged_rules.entry(rule.resource).or_default();
            merged.operations.extend(rule.operations);
            merged.has_side_effects |= rule.has_side_effects;
            merged.namespace_selectors.insert(rule.namespace_selector);
            merged.object_selectors.insert(rule.object_selector);
        }
        // An operation on a resource is in one entry only, so that no write is reviewed twice.
        let mut groups = BTreeMap::<EntryKey, Vec<EntryRule>>::new();
        for (resource, MergedRule { operations, has_side_effects, namespace_selectors, object_selectors }) in
            &merged_rules
        {
            let Some(version) = version(resource).filter(|_| !EXCLUDED_RESOURCES.contains(&resource.as_str())) else {
                continue;
            };
            // Creating a Pod pays for a match condition anyway, the one that excludes mirror Pods.
            let checks_creates = *resource == ResourceName::PODS || created_by_trimtab.contains(&resource.as_str());
            // Every policy is reviewed. They get an entry of their own, so that the others keep their `objectSelector`.
            let is_for_policies = resource.group() == OWN_GROUP;
            let (by_anyone, by_others) =
                operations.iter().partition::<Vec<&str>, _>(|it| is_for_policies || checks_creates || **it != "CREATE");
            for (writers, operations) in [(Writers::MayBeTrimtab, by_anyone), (Writers::OnlyOthers, by_others)] {
                if !operations.is_empty() {
                    let rule = EntryRule { resource, version: version.clone(), operations, object_selectors };
                    let namespaces = common_selector(namespace_selectors);
                    let key = EntryKey { has_side_effects: *has_side_effects, is_for_policies, namespaces, writers };
                    groups.entry(key).or_default().push(rule);
                }
            }
        }
        let entries =
            groups.iter().zip(2..).map(|((EntryKey { has_side_effects, namespaces, writers, .. }, rules), number)| {
                let mut entry = self.entry(&format!("defaults-{number}"), self.path, &live[0]);
                let outside = Requirement::new("kubernetes.io/metadata.name", Operator::NotIn, self.system_namespaces);
                let objects = common_selector(rules.iter().flat_map(|rule| rule.object_selectors));
                entry["namespaceSelector"] = json!(LabelSelector::from(&namespaces.and([outside])));
                entry["objectSelector"] = json!(LabelSelector::from(&objects));
                entry["rules"] = rules.iter().map(EntryRule::json).collect();
                if *has_side_effects {
                    entry["sideEffects"] = "NoneOnDryRun".into();
                }
                let conditions = match_conditions(*writers, rules, &objects);
                // The API server drops an empty list, so an entry with one would never compare equal to the stored entry.
                if !conditions.is_empty() {
                    entry["matchConditions"] = conditions.into();
                }
                entry
            });
        // The first entry is the chart's, and only holds the settings. It has no rules, so it is never called. If it
        // had the token in its path, Helm would find a conflict with the chart's path in every upgrade and rollback.
        [self.entry("defaults", PLAIN_PATH, &live[0])].into_iter().chain(entries).collect()
    }

    /// Returns an entry that has no rules, with the settings of the live one.
    fn entry(&self, name: &str, path: &str, live: &Value) -> Value {
        let mut entry = json!({"matchPolicy": "Equivalent", "reinvocationPolicy": "IfNeeded", "timeoutSeconds": 2});
        let settings = live.as_object().into_iter().flatten();
        for (field, value) in settings.filter(|(field, _)| !["rules", "matchConditions"].contains(&field.as_str())) {
            entry[field] = value.clone();
        }
        entry["name"] = format!("{name}.trimtab.dev").into();
        // With any other failure policy, an outage of Trimtab would block writes, and the error would show the token.
        entry["failurePolicy"] = "Ignore".into();
        entry["admissionReviewVersions"] = json!(["v1"]);
        entry["sideEffects"] = "None".into();
        entry["clientConfig"] = self.with_path(path, live);
        entry["namespaceSelector"] = json!({});
        entry["objectSelector"] = json!({});
        entry
    }

    fn with_path(&self, path: &str, live: &Value) -> Value {
        let mut config = match self.endpoint {
            Endpoint::Url { url, .. } => json!({"url": format!("{url}{path}")}),
            Endpoint::Service { name, port } => {
                json!({"service": {"namespace": self.namespace, "name": name, "path": path, "port": port}})
            }
        };
        let ours = self.ca_bundle.map(|pem| BASE64_STANDARD.encode(pem).into());
        if let Some(bundle) = ours.or_else(|| live["clientConfig"].get("caBundle").cloned()) {
            config["caBundle"] = bundle;
        }
        config
    }
}

/// Returns the requirements that all of these selectors share. The result matches whatever any of them matches.
fn common_selector<'a>(selectors: impl IntoIterator<Item = &'a Selector>) -> Selector {
    let shared = |a: Selector, b: Selector| {
        a.requirements().iter().filter(|it| b.requirements().contains(it)).cloned().collect()
    };
    selectors.into_iter().cloned().reduce(shared).unwrap_or_default()
}

impl EntryRule<'_> {
    fn json(&self) -> Value {
        json!({
            "apiGroups": [self.resource.group()],
            "apiVersions": [self.version],
            "operations": self.operations,
            "resources": [self.resource.plural()],
            "scope": "*",
        })
    }
}

/// Returns the API version at which these `webhooks` register the resource, if they do.
pub fn registered_version(webhooks: &Value, resource: &ResourceName) -> Option<String> {
    let mut rules = webhooks.as_array()?.iter().filter_map(|entry| entry["rules"].as_array()).flatten();
    let rule = rules.find(|rule| {
        rule["apiGroups"] == json!([resource.group()]) && rule["resources"] == json!([resource.plural()])
    })?;
    rule["apiVersions"][0].as_str().map(Into::into)
}

/// Returns the CEL conditions that filter out what the entry's `objectSelector`, which is `common`, cannot.
fn match_conditions(writers: Writers, rules: &[EntryRule], common: &Selector) -> Vec<Value> {
    let mut conditions = Vec::new();
    if writers == Writers::MayBeTrimtab {
        let managers = json!([REPAIR_MANAGER, CONTROLLER_MANAGER]);
        let test = format!("!has(request.options.fieldManager) || !(request.options.fieldManager in {managers})");
        conditions.push(("not-by-trimtab", test));
    }
    if rules.iter().any(|rule| *rule.resource == ResourceName::PODS) {
        let test = format!("!has(object.metadata.annotations) || !({} in object.metadata.annotations)", json!(MIRROR));
        conditions.push(("no-mirror-pod", test));
    }
    let alternatives = rules
        .iter()
        .flat_map(|rule| rule.object_selectors.iter().map(|selector| cel_alternative(rule.resource, selector)));
    let alternatives: Vec<_> = alternatives.collect();
    let expression = alternatives.join(" || ");
    // The webhook checks the selectors too, so it is safe to go without this condition.
    let is_cheap = alternatives.len() <= MOST_ALTERNATIVES && expression.len() <= LONGEST_CONDITION;
    if is_cheap && !rules.iter().all(|rule| rule.object_selectors.contains(common)) {
        conditions.push(("selected-by-a-policy", expression));
    }
    conditions.into_iter().map(|(name, expression)| json!({"name": name, "expression": expression})).collect()
}

/// Returns a CEL expression that matches this resource and selector. It can quote as JSON does, because CEL's string
/// and list literals include JSON's.
fn cel_alternative(resource: &ResourceName, selector: &Selector) -> String {
    let labels = selector.requirements().iter().map(|Requirement { key, operator, values }| {
        let (key, values) = (json!(key), json!(values));
        let exists = format!("has(object.metadata.labels) && {key} in object.metadata.labels");
        match operator {
            Operator::Exists => exists,
            Operator::DoesNotExist => format!("!({exists})"),
            Operator::In => format!("{exists} && object.metadata.labels[{key}] in {values}"),
            Operator::NotIn => format!("!({exists} && object.metadata.labels[{key}] in {values})"),
        }
    });
    let (group, plural) = (json!(resource.group()), json!(resource.plural()));
    let is_it = format!("request.resource.group == {group} && request.resource.resource == {plural}");
    [is_it].into_iter().chain(labels).collect::<Vec<_>>().join(" && ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_registered_with_its_own_operations_and_subresource() {
        let endpoint = Endpoint::Service { name: "trimtab".into(), port: 443 };
        let client_config = ClientConfig {
            namespace: "own",
            system_namespaces: &[],
            endpoint: &endpoint,
            path: "/mutate/0",
            ca_bundle: None,
        };
        let rules = vec![
            Rule { operations: &["CREATE"], ..Rule::for_writes("pods/eviction") },
            Rule::for_writes("services"),
            Rule::for_writes(ResourceName::BUDGETS),
        ];
        let webhooks = client_config.webhooks(rules, &[ResourceName::BUDGETS], |_| Some("v1".into()), &Value::Null);
        let rules_of = |entry: &Value| {
            let rules = entry["rules"].as_array().unwrap().iter();
            Value::from_iter(rules.map(|rule| json!([rule["resources"][0], rule["operations"]])))
        };
        let paths = [0, 1, 2].map(|place| &webhooks[place]["clientConfig"]["service"]["path"]);
        assert_eq!(paths, ["/mutate", "/mutate/0", "/mutate/0"]);
        assert_eq!(webhooks[0]["rules"], Value::Null);
        assert_eq!(webhooks[1]["matchConditions"][0]["name"], "not-by-trimtab");
        assert_eq!(
            rules_of(&webhooks[1]),
            json!([["poddisruptionbudgets", ["CREATE", "UPDATE"]], ["services", ["UPDATE"]]])
        );
        assert_eq!(rules_of(&webhooks[2]), json!([["pods/eviction", ["CREATE"]], ["services", ["CREATE"]]]));
        assert_eq!(ResourceName::from("deployments/scale.apps").without_subresource(), "deployments.apps");
    }
}
