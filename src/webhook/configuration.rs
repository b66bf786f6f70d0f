//! The MutatingWebhookConfiguration that covers what the policies match, so that other writes pay nothing.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};

use super::server::{GATE_PATH, PATH};
use crate::{
    budget::BudgetPolicy,
    cluster::{CONTROLLER_MANAGER, MIRROR, REPAIR_MANAGER, ResourceName},
    placement,
    policy::{Defaults, Operator, Requirement, Selector, system_namespaces},
    rulebook::Rulebook,
};

/// Written so often, and needed so badly in an outage, that no webhook belongs in their way.
const NEVER: [&str; 3] = ["leases.coordination.k8s.io", "events", "events.events.k8s.io"];
/// With more alternatives, the API server's sifting would cost more than the calls that it saves.
const MOST_ALTERNATIVES: usize = 64;

/// Where the API server finds the webhook.
#[derive(Clone, Debug)]
pub enum Endpoint {
    Service { name: String, port: u16 },
    Url { url: String, host: String },
}

impl Endpoint {
    /// The name that the certificate must have.
    pub fn host(&self, namespace: &str) -> String {
        match self {
            Self::Service { name, .. } => format!("{name}.{namespace}.svc"),
            Self::Url { host, .. } => host.clone(),
        }
    }
}

pub struct Registration<'a> {
    pub namespace: &'a str,
    pub endpoint: &'a Endpoint,
    /// `None` leaves the bundle to someone else, such as cert-manager's injector.
    pub ca_bundle: Option<&'a [u8]>,
}

/// The writes to one resource that some policy wants to see.
#[derive(Default)]
struct Interest {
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

/// One rule of an entry.
struct Rule<'a> {
    resource: &'a ResourceName,
    version: String,
    operations: &'static [&'static str],
    object_selectors: &'a BTreeSet<Selector>,
}

impl Registration<'_> {
    /// The configuration's `webhooks`. What the chart owns is carried over from `live`. `version`
    /// says at which version to ask for a resource, if at all.
    pub fn webhooks(
        &self,
        rulebook: &Rulebook,
        version: impl Fn(&ResourceName) -> Option<String>,
        live: &Value,
    ) -> Value {
        let interests = interests(rulebook);
        // An operation on a resource is in one entry only, so that no write is reviewed twice.
        let mut groups = BTreeMap::<(Selector, Writers), Vec<Rule>>::new();
        for (resource, Interest { namespace_selectors, object_selectors }) in &interests {
            let Some(version) = version(resource).filter(|_| !NEVER.contains(&resource.as_str())) else { continue };
            for &(writers, operations) in operations_by_writers(resource) {
                let rule = Rule { resource, version: version.clone(), operations, object_selectors };
                groups.entry((hull(namespace_selectors), writers)).or_default().push(rule);
            }
        }
        if groups.is_empty() {
            groups.insert((Selector::default(), Writers::MayBeTrimtab), Vec::new());
        }
        let entries = groups.iter().zip(1..).map(|(((namespaces, writers), rules), number)| {
            let mut entry = self.entry(number, &live[0]);
            let outside =
                Requirement::new("kubernetes.io/metadata.name", Operator::NotIn, system_namespaces(self.namespace));
            let objects = hull(rules.iter().flat_map(|rule| rule.object_selectors));
            entry["namespaceSelector"] = json!(LabelSelector::from(&namespaces.and([outside])));
            entry["objectSelector"] = json!(LabelSelector::from(&objects));
            let conditions = match_conditions(*writers, rules, &objects);
            // The API server drops an empty list, so with one the entry would never be as it was written.
            for (name, list) in [("matchConditions", conditions), ("rules", rules.iter().map(Rule::json).collect())] {
                if list.is_empty() {
                    entry.as_object_mut().map(|entry| entry.remove(name));
                } else {
                    entry[name] = list.into();
                }
            }
            entry
        });
        entries.collect()
    }

    fn entry(&self, number: usize, live: &Value) -> Value {
        let defaults = json!({
            "matchPolicy": "Equivalent", "reinvocationPolicy": "IfNeeded",
            "timeoutSeconds": 2,
        });
        let mut entry = if live.is_object() { live.clone() } else { defaults };

        entry["name"] =
            if number == 1 { "defaults.trimtab.dev".into() } else { format!("defaults-{number}.trimtab.dev").into() };
        // Under any other, Trimtab's absence would block writes.
        entry["failurePolicy"] = "Ignore".into();
        entry["admissionReviewVersions"] = json!(["v1"]);
        entry["sideEffects"] = "None".into();
        entry["clientConfig"] = self.client_config(PATH, live);
        entry
    }

    /// The `webhooks` of the configuration for placement's permission checks.
    pub fn gate_webhooks(&self, live: &Value) -> Value {
        let entries = placement::hub::webhooks().into_iter().enumerate().map(|(place, mut entry)| {
            entry["timeoutSeconds"] = live[place]["timeoutSeconds"].as_u64().unwrap_or(10).into();
            entry["clientConfig"] = self.client_config(GATE_PATH, &live[place]);
            entry
        });
        entries.collect()
    }

    fn client_config(&self, path: &str, live: &Value) -> Value {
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

fn interests(rulebook: &Rulebook) -> BTreeMap<ResourceName, Interest> {
    let mut interests = BTreeMap::<ResourceName, Interest>::new();
    let mut add = |resource: ResourceName, namespaces: &Selector, objects: &Selector| {
        let interest = interests.entry(resource).or_default();
        interest.namespace_selectors.insert(namespaces.clone());
        interest.object_selectors.insert(objects.clone());
    };
    let all = Selector::default();
    for (head, Defaults { scope, .. }) in rulebook.policies.keyed().filter(|(head, _)| head.is_active()) {
        head.resources.iter().for_each(|resource| add(resource.clone(), &scope.namespace_selector, &scope.selector));
    }
    for policy in rulebook.policies.budget.iter().filter(|policy| policy.head.is_active()) {
        if let Some(rules) = policy.rules.as_ref().filter(|rules| rules.labels_pods()) {
            // Its selector is for workloads, and says nothing of their pods.
            add(ResourceName::PODS.into(), &rules.scope.namespace_selector, &all);
        }
    }
    if rulebook.policies.stamps_taints() {
        add(placement::api::CLUSTERS.into(), &all, &all);
    }
    // Everywhere, and for as long as the ledger remembers: a default of ours that could not be
    // dropped would make the user's later `minAvailable` fail.
    let budgets = ResourceName::from(ResourceName::BUDGETS);
    if rulebook.ledger.0.iter().any(|(id, entry)| id.is::<BudgetPolicy>() && entry.resources.contains(&budgets)) {
        add(budgets, &all, &all);
    }
    interests
}

/// The requirements that all of these share, so it matches whatever any of them does.
fn hull<'a>(selectors: impl IntoIterator<Item = &'a Selector>) -> Selector {
    let shared = |a: Selector, b: Selector| {
        a.requirements().iter().filter(|it| b.requirements().contains(it)).cloned().collect()
    };
    selectors.into_iter().cloned().reduce(shared).unwrap_or_default()
}

fn operations_by_writers(resource: &ResourceName) -> &'static [(Writers, &'static [&'static str])] {
    match resource.as_str() {
        // Trimtab creates budgets and decisions, and a Pod's creation has a condition to pay for anyway.
        ResourceName::BUDGETS | placement::api::DECISIONS | ResourceName::PODS => {
            &[(Writers::MayBeTrimtab, &["CREATE", "UPDATE"])]
        }
        _ => &[(Writers::MayBeTrimtab, &["UPDATE"]), (Writers::OnlyOthers, &["CREATE"])],
    }
}

impl Rule<'_> {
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

/// The version at which these `webhooks` ask for the resource, if they do.
pub fn registered_version(webhooks: &Value, resource: &ResourceName) -> Option<String> {
    let mut rules = webhooks.as_array()?.iter().filter_map(|entry| entry["rules"].as_array()).flatten();
    let rule = rules.find(|rule| {
        rule["apiGroups"] == json!([resource.group()]) && rule["resources"] == json!([resource.plural()])
    })?;
    rule["apiVersions"][0].as_str().map(Into::into)
}

fn match_conditions(writers: Writers, rules: &[Rule], hull: &Selector) -> Vec<Value> {
    let mut conditions = Vec::new();
    if writers == Writers::MayBeTrimtab {
        let managers = json!([REPAIR_MANAGER, CONTROLLER_MANAGER]);
        conditions.push((
            "not-by-trimtab",
            format!("!has(request.options.fieldManager) || !(request.options.fieldManager in {managers})"),
        ));
    }
    if rules.iter().any(|rule| *rule.resource == ResourceName::PODS) {
        conditions.push((
            "no-mirror-pod",
            format!("!has(object.metadata.annotations) || !({} in object.metadata.annotations)", json!(MIRROR)),
        ));
    }
    let alternatives =
        rules.iter().flat_map(|rule| rule.object_selectors.iter().map(|selector| alternative(rule.resource, selector)));
    let alternatives: Vec<_> = alternatives.collect();
    if alternatives.len() <= MOST_ALTERNATIVES && !rules.iter().all(|rule| rule.object_selectors.contains(hull)) {
        conditions.push(("selected-by-a-policy", alternatives.join(" || ")));
    }
    conditions.into_iter().map(|(name, expression)| json!({"name": name, "expression": expression})).collect()
}

/// In CEL, whose string and list literals include JSON's.
fn alternative(resource: &ResourceName, selector: &Selector) -> String {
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
