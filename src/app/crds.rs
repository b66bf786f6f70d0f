//! Notices that the installed CRDs are older than this binary. Helm and Flux do not upgrade CRDs by default, and the
//! API server then drops the new fields from whatever is written.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use kube::{Api, Client, ResourceExt};
use tokio::{sync::watch, time::sleep};
use tracing::warn;

use crate::{
    k8s::{Error, timed},
    policy::api::OWN_GROUP,
};

/// The CRDs are read again after this long. That is soon while they are outdated, because someone is about to fix them.
const WHILE_CURRENT: Duration = Duration::from_secs(600);
const WHILE_OUTDATED: Duration = Duration::from_secs(10);

/// What a CRD accepts: the path of each field, and each value of an enum.
pub struct Outline {
    name: String,
    accepted: BTreeSet<Box<str>>,
}

impl Outline {
    /// Open Cluster Management's CRDs are left out, because a hub has its own version of those.
    pub fn of_own(crds: Vec<CustomResourceDefinition>) -> Vec<Self> {
        crds.iter().filter(|crd| crd.spec.group == OWN_GROUP).map(Self::of).collect()
    }

    fn of(crd: &CustomResourceDefinition) -> Self {
        let mut accepted = BTreeSet::new();
        let schemas = crd.spec.versions.iter().filter_map(|it| it.schema.as_ref()?.open_api_v3_schema.as_ref());
        schemas.for_each(|schema| collect(schema, "", &mut accepted));
        Self { name: crd.name_any(), accepted }
    }

    /// Says what the installed CRD lacks. One that has more, as after a rollback, lacks nothing.
    fn lack(&self, installed: Option<&CustomResourceDefinition>) -> Option<String> {
        let Some(installed) = installed.map(Self::of) else { return Some(format!("{} is missing", self.name)) };
        self.accepted.difference(&installed.accepted).next().map(|field| format!("{} lacks {field}", self.name))
    }
}

fn collect(schema: &JSONSchemaProps, path: &str, accepted: &mut BTreeSet<Box<str>>) {
    let values = schema.enum_.iter().flatten().filter_map(|value| value.0.as_str());
    accepted.extend(values.map(|value| format!("{path}: {value}").into()));
    for (name, field) in schema.properties.iter().flatten() {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        collect(field, &path, accepted);
        accepted.insert(path.into());
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &schema.items {
        collect(item, path, accepted);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &schema.additional_properties {
        collect(value, path, accepted);
    }
}

/// Keeps `outdated` at a sentence that says what is wrong with the installed CRDs, or at `None`.
pub async fn check(client: &Client, own: &[Outline], outdated: &watch::Sender<Option<String>>) -> Infallible {
    loop {
        let found = first_lack(client, own).await;
        if let Ok(lack) = &found {
            let advice = "run: trimtab crds | kubectl apply --server-side --force-conflicts --field-manager=helm -f -";
            let message = lack.as_ref().map(|lack| format!("the CRDs are older than Trimtab ({lack}); {advice}"));
            if outdated.send_if_modified(|old| std::mem::replace(old, message.clone()) != message) {
                message.iter().for_each(|message| warn!("{message}"));
            }
        }
        sleep(if matches!(found, Ok(None) | Err(Error::Forbidden(_))) { WHILE_CURRENT } else { WHILE_OUTDATED }).await;
    }
}

async fn first_lack(client: &Client, own: &[Outline]) -> Result<Option<String>, Error> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    for outline in own {
        if let Some(lack) = outline.lack(timed(api.get_opt(&outline.name)).await?.as_ref()) {
            return Ok(Some(lack));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn crd(spec: Value) -> CustomResourceDefinition {
        let version =
            json!({"name": "v1", "schema": {"openAPIV3Schema": {"properties": {"spec": {"properties": spec}}}}});
        serde_json::from_value(json!({"metadata": {"name": "a"}, "spec": {"versions": [version]}})).unwrap()
    }

    #[test]
    fn a_crd_is_outdated_if_it_lacks_a_field_or_a_value_at_any_depth() {
        let list = |item| json!({"list": {"items": {"additionalProperties": {"properties": item}}}});
        let own = Outline::of(&crd(list(json!({"mode": {"enum": ["Keep", "Restore"]}}))));
        let lack = |item| own.lack(Some(&crd(list(item))));
        assert_eq!(lack(json!({})).unwrap(), "a lacks spec.list.mode");
        assert_eq!(lack(json!({"mode": {"enum": ["Keep"]}})).unwrap(), "a lacks spec.list.mode: Restore");
        assert_eq!(lack(json!({"mode": {"enum": ["Keep", "Restore", "Later"]}, "later": {}})), None);
        assert_eq!(own.lack(None).unwrap(), "a is missing");
    }
}
