//! Cuts a policy's `pod` or one of its `containers` into defaults, each of which is set or left out by itself.

use std::{borrow::Cow, collections::BTreeSet};

use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

use super::validation;
use crate::{
    k8s::{items, text, validation::check_key},
    policy::{NoValue, Template, Variables, api::Invalid},
};

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
/// Each member of these fields is a default of its own.
const MAPS: [&str; 9] = [
    "",
    "affinity",
    "affinity.nodeAffinity",
    "affinity.podAffinity",
    "affinity.podAntiAffinity",
    "dnsConfig",
    "lifecycle",
    "securityContext",
    "securityContext.capabilities",
];
/// These lists are set only as a whole. Each item of any other list is a default of its own.
const ATOMIC_LISTS: [&str; 4] = [REQUIRED, "supplementalGroups", "add", "drop"];

#[derive(Debug)]
pub struct FieldDefault {
    /// The path below the Pod's spec or below a container, with dots.
    pub field: String,
    /// The path as people are shown it.
    short_field: String,
    pub merge: Merge,
    value: Value,
    /// These replace the texts at these places in `value`.
    pub templates: Vec<(PointerBuf, Template)>,
}

#[derive(Debug, PartialEq)]
pub enum Merge {
    Whole,
    /// The default is one entry of a map. For `resources`, it is the request and the limit of this resource.
    Entry(String),
    Item,
}

impl FieldDefault {
    /// `place` is where `defaults` is in the policy, for errors.
    pub fn compile_all(defaults: &Value, place: &str, variables: &[&str]) -> Result<Vec<Self>, Invalid> {
        let mut parts = Vec::new();
        cut(defaults, "", &mut parts);
        let compile = |(field, merge, value): (String, Merge, Value)| {
            let invalid = |cause| Invalid::new(format!("{place}.{field}"), cause);
            let mut templates = Vec::new();
            find_templates(&value, &PointerBuf::new(), variables, &mut templates).map_err(invalid)?;
            if let Merge::Entry(key) = &merge {
                check_key(key).map_err(invalid)?;
            }
            if templates.is_empty() {
                validation::check(&field, &value).map_err(invalid)?;
            }
            Ok(Self {
                short_field: field.replace("DuringSchedulingIgnoredDuringExecution", ""),
                field,
                merge,
                value,
                templates,
            })
        };
        parts.into_iter().map(compile).collect()
    }

    /// Returns the value, which is valid by itself. It is `None` if a template gives an empty text.
    pub fn render(&self, variables: &Variables) -> Result<Option<Cow<'_, Value>>, String> {
        let mut value = Cow::Borrowed(&self.value);
        for (place, template) in &self.templates {
            let Some(text) = render(template, variables)? else { return Ok(None) };
            place.assign(value.to_mut(), text).map_err(|error| error.to_string())?;
        }
        if !self.templates.is_empty() {
            validation::check(&self.field, &value)?;
        }
        Ok(Some(value))
    }

    /// Names the default for people, such as `env[TZ]`. `value` is the rendered one, if there is one.
    pub fn describe(&self, value: Option<&Value>) -> String {
        let field = &self.short_field;
        match &self.merge {
            Merge::Whole => field.clone(),
            Merge::Entry(key) => format!("{field}.{key}"),
            Merge::Item => format!("{field}[{:.100}]", text(natural_key(&self.field, value.unwrap_or(&self.value)))),
        }
    }

    /// Whether the default names a Secret, which a ServiceAccount may forbid.
    pub fn names_a_secret(&self) -> bool {
        secret_of(&self.field, &self.value).is_some()
    }
}

pub fn render(template: &Template, variables: &Variables) -> Result<Option<String>, String> {
    match template.render(variables) {
        Ok(text) => Ok(text.map(Cow::into_owned)),
        Err(NoValue::Unknown) => Err("its template reads something that is not known when the Pod is created".into()),
        Err(NoValue::Unresolved(cause)) => Err(cause),
    }
}

/// Returns what tells an item of this list from the others.
pub fn natural_key<'a>(field: &str, item: &'a Value) -> &'a Value {
    match field {
        "tolerations" => &item["key"],
        "topologySpreadConstraints" => &item["topologyKey"],
        "volumeMounts" => &item["mountPath"],
        "envFrom" => item.get("configMapRef").or(item.get("secretRef")).map_or(item, |source| &source["name"]),
        "dnsConfig.nameservers" | "dnsConfig.searches" => item,
        _ if field.starts_with("affinity.nodeAffinity") => &item["preference"]["matchExpressions"][0]["key"],
        _ if field.starts_with("affinity.") => &item["podAffinityTerm"]["topologyKey"],
        _ => &item["name"],
    }
}

pub fn secret_of<'a>(field: &str, value: &'a Value) -> Option<&'a str> {
    match field {
        "imagePullSecrets" => value["name"].as_str(),
        "volumes" => value["secret"]["secretName"].as_str(),
        "env" => value["valueFrom"]["secretKeyRef"]["name"].as_str(),
        "envFrom" => value["secretRef"]["name"].as_str(),
        _ => None,
    }
}

fn cut(value: &Value, field: &str, parts: &mut Vec<(String, Merge, Value)>) {
    let members = value.as_object().into_iter().flatten().filter(|(_, member)| !member.is_null());
    match field {
        // These choose the containers, and are no defaults.
        "names" | "images" | "besideEnvFrom" => {}
        "nodeSelector" => {
            parts.extend(members.map(|(key, value)| (field.into(), Merge::Entry(key.clone()), value.clone())))
        }
        "resources" => {
            let names =
                BTreeSet::from_iter(members.filter_map(|(_, amounts)| amounts.as_object()).flat_map(|it| it.keys()));
            let amounts = |name: &str| json!({"requests": value["requests"][name], "limits": value["limits"][name]});
            parts.extend(names.into_iter().map(|name| (field.into(), Merge::Entry(name.clone()), amounts(name))));
        }
        _ if MAPS.contains(&field) => {
            members.for_each(|(name, member)| cut(member, format!("{field}.{name}").trim_start_matches('.'), parts));
        }
        _ if value.is_array() && !ATOMIC_LISTS.iter().any(|list| field.ends_with(list)) => {
            let mut list = Vec::from_iter(items(value).map(|item| (field.into(), Merge::Item, item.clone())));
            // Each of these is put before the others, so this keeps their order.
            if field == "envFrom" {
                list.reverse();
            }
            parts.append(&mut list);
        }
        _ => parts.push((field.into(), Merge::Whole, value.clone())),
    }
}

fn find_templates(
    value: &Value,
    place: &PointerBuf,
    variables: &[&str],
    templates: &mut Vec<(PointerBuf, Template)>,
) -> Result<(), String> {
    let mut below = |step: String, value| find_templates(value, &place.with_trailing_token(step), variables, templates);
    match value {
        Value::Object(members) => members.iter().try_for_each(|(name, member)| below(name.clone(), member)),
        Value::Array(list) => {
            list.iter().zip(0..).try_for_each(|(item, index): (_, usize)| below(index.to_string(), item))
        }
        Value::String(source) => {
            let template = Template::compile(source, variables)?;
            templates.extend((!matches!(template, Template::Literal(_))).then(|| (place.clone(), template)));
            Ok(())
        }
        _ => Ok(()),
    }
}
