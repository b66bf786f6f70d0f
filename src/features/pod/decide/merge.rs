//! Adds one default to the draft, unless the Pod has that field or item already, or something speaks against it.

use serde_json::Value;

use super::{
    super::defaults::{FieldDefault, Merge, REQUIRED, natural_key},
    draft::{Container, Draft, Skip},
};
use crate::k8s::{items, text};

/// Kubernetes' limits on a `dnsConfig`.
const MOST_NAMESERVERS: usize = 3;
const MOST_SEARCHES: usize = 32;
const LONGEST_SEARCHES: usize = 2048;
const DEFAULT_GRACE_SECONDS: i64 = 30;

/// Where a default goes, and what its policy says besides.
#[derive(Clone, Copy, Default)]
pub struct MergeContext<'a> {
    pub container: Option<Container>,
    /// The container has an `envFrom` of its own, and the policy does not allow variables beside that.
    pub would_hide_env_from: bool,
    /// One of the policy's tolerations has been left out, and the Nodes that the policy chooses may need it.
    pub lacks_toleration: bool,
    /// The policy's own volumes.
    pub volumes: &'a [Value],
}

fn path_of(default: &FieldDefault) -> Vec<&str> {
    let key = if let Merge::Entry(key) = &default.merge { Some(key.as_str()) } else { None };
    default.field.split('.').chain(key).collect()
}

impl Draft<'_, '_> {
    /// Whether the field is present. It must not be one of the lists that are merged.
    pub fn has(&self, default: &FieldDefault, container: Option<Container>) -> bool {
        let value = self.get(container, &path_of(default));
        !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
    }

    /// Returns the value that has been set.
    pub fn merge(&mut self, default: &FieldDefault, value: &Value, context: MergeContext) -> Result<Value, Skip> {
        let (field, path, container) = (&*default.field, path_of(default), context.container);
        match (field, &default.merge, container) {
            ("resources", Merge::Entry(resource), Some(container)) => {
                return self.add_resources(container, resource, value);
            }
            ("priorityClassName", ..) => return self.set_priority_class(text(value)).map(|()| value.clone()),
            (_, Merge::Item, _) => {
                Skip::needless_if(items(self.get(container, &path)).any(|own| is_same_item(field, own, value)))?
            }
            _ => Skip::needless_if(self.has(default, container))?,
        }
        let value = self.fit_scheduling(&path, value)?;
        let chooses_nodes = matches!(path[..], ["nodeSelector", _] | [_, "nodeAffinity", REQUIRED]);
        Skip::left_out_if(chooses_nodes && context.lacks_toleration, "the policy's toleration is left out")?;
        Skip::left_out_if(
            default.merge == Merge::Item && self.would_break_an_apply(container, &path),
            "applying the Pod's manifest again would take it out of the list, which Kubernetes refuses",
        )?;
        self.check_security(container, &path, &value)?;
        self.check_references(field, &value, context)?;
        self.check_limits(container, field, &value)?;
        match (field, &default.merge) {
            ("runtimeClassName", _) => self.set_runtime_class(text(&value))?,
            // The last source wins, and that must be the container's own.
            ("envFrom", _) => self.insert(container, &path, "0", value.clone()),
            (_, Merge::Item) => self.insert(container, &path, "-", value.clone()),
            _ => self.set(container, &path, value.clone()),
        }
        Ok(value)
    }

    /// An apply replaces these lists as a whole, if the manifest has them.
    pub fn would_break_an_apply(&self, container: Option<Container>, path: &[&str]) -> bool {
        let own = container.map_or(self.original, |it| &self.original[it.list][it.index]);
        let mut own = items(path.iter().fold(own, |value, step| &value[step]));
        matches!(path[0], "tolerations" | "envFrom" | "dnsConfig" | "affinity")
            && self.pod.object.is_applied()
            && self.pod.object.controller().is_none()
            && own.any(|item| !text(&item["key"]).starts_with("node.kubernetes.io/"))
    }

    fn check_limits(&self, container: Option<Container>, field: &str, value: &Value) -> Result<(), Skip> {
        let dns = |list: &str| items(&self.spec["dnsConfig"][list]);
        match (field, container) {
            ("dnsConfig.nameservers", _) => Skip::left_out_if(
                dns("nameservers").count() >= MOST_NAMESERVERS,
                "the Pod has three nameservers already",
            ),
            ("dnsConfig.searches", _) => {
                let length = dns("searches").map(|domain| text(domain).len() + 1).sum::<usize>() + text(value).len();
                let is_full = dns("searches").count() >= MOST_SEARCHES || length > LONGEST_SEARCHES;
                Skip::left_out_if(is_full, "the Pod's list of search domains is full")
            }
            ("lifecycle.preStop", Some(container)) => {
                Skip::needless_if(!self.keeps_running(container))?;
                let grace = self.spec["terminationGracePeriodSeconds"].as_i64().unwrap_or(DEFAULT_GRACE_SECONDS);
                let is_too_long = value["sleep"]["seconds"].as_i64().is_some_and(|seconds| seconds >= grace);
                Skip::left_out_if(is_too_long, format_args!("it would use up the Pod's grace period of {grace}s"))
            }
            _ => Ok(()),
        }
    }
}

fn is_same_item(field: &str, own: &Value, default: &Value) -> bool {
    let [own_key, key] = [own, default].map(|item| text(natural_key(field, item)));
    match field {
        // A toleration without a key or an effect stands for all of them.
        "tolerations" => {
            let effects = [own, default].map(|toleration| text(&toleration["effect"]));
            let covers_all_keys = own_key.is_empty() && (effects[0].is_empty() || effects[0] == effects[1]);
            let covers_value = own["operator"] == "Exists"
                || default["operator"] != "Exists" && text(&own["value"]) == text(&default["value"]);
            covers_all_keys || own_key == key && covers_value && (effects[0] == effects[1] || effects.contains(&""))
        }
        "volumeMounts" => own_key.trim_end_matches('/') == key.trim_end_matches('/'),
        "envFrom" => own_key == key && own["secretRef"].is_null() == default["secretRef"].is_null(),
        _ => own_key == key,
    }
}
