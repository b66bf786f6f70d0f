//! Reads what the report needs from Flux's CRDs, its controllers' Deployments and its objects.

use std::{borrow::Cow, collections::BTreeMap, sync::LazyLock};

use k8s_openapi::api::apps::v1::DeploymentStatus;
use regex_lite::Regex;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::status::{FluxController, KindCounts, NamedObject, RootState};
use crate::{
    k8s::{Conditions, Object, ResourceName},
    report::bounded::Text,
};

const DEPENDENCY_NOT_READY: &str = "DependencyNotReady";

pub struct FluxKind {
    pub resource: ResourceName,
    pub name: String,
    /// Flux never reconciles a kind that has no status, such as Alert.
    has_status: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdSpec {
    names: Reference,
    versions: Vec<CrdVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdVersion {
    storage: bool,
    subresources: BTreeMap<String, IgnoredAny>,
}

impl FluxKind {
    pub fn of(crd: &Object) -> Self {
        let (spec, IgnoredAny): (CrdSpec, _) = crd.spec_and_status();
        let has_status = spec.versions.iter().any(|it| it.storage && it.subresources.contains_key("status"));
        Self { resource: ResourceName::from(&*crd.id.name), name: spec.names.kind, has_status }
    }
}

pub fn controller(deployment: &Object) -> FluxController {
    // The spec is read as plain JSON, because k8s-openapi's deserialiser for a Pod's spec adds 300 KiB to the
    // binary.
    let (spec, status): (Value, DeploymentStatus) = deployment.spec_and_status();
    let wanted = spec["replicas"].as_i64().unwrap_or(1);
    let image = spec["template"]["spec"]["containers"][0]["image"].as_str();
    FluxController {
        ready: wanted > 0
            && status.observed_generation >= Some(deployment.generation)
            && status.ready_replicas.min(status.updated_replicas).map(i64::from) >= Some(wanted),
        name: Text::name_of(deployment),
        image: Text::of(image.unwrap_or_default()),
    }
}

#[derive(Debug, PartialEq)]
pub enum State {
    Ready,
    Failing,
    Progressing,
    Suspended,
}

pub struct FluxObject {
    state: State,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    suspend: bool,
    #[serde(rename = "type")]
    type_: String,
    url: Option<String>,
    path: String,
    source_ref: Reference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    kind: String,
    namespace: Option<String>,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
    artifact: Value,
    last_applied_revision: String,
    #[serde(flatten)]
    conditions: Conditions,
}

impl FluxObject {
    pub fn of(object: &Object, kind: &FluxKind) -> Self {
        let (spec, status): (Spec, Status) = object.spec_and_status();
        let is_never_reconciled = !kind.has_status || kind.name == "HelmRepository" && spec.type_ == "oci";
        let is_current = status.observed_generation.is_none_or(|observed| observed >= object.generation);
        let state = match status.conditions.get("Ready").map(|ready| (&*ready.status, &*ready.reason)) {
            _ if spec.suspend => State::Suspended,
            _ if is_never_reconciled => State::Ready,
            Some(("True", _)) if is_current => State::Ready,
            Some(("False", reason)) if reason != DEPENDENCY_NOT_READY => State::Failing,
            _ => State::Progressing,
        };
        Self { state, spec, status }
    }

    pub fn count_in(&self, counts: &mut KindCounts) {
        let size = self.status.artifact["size"].as_i64().unwrap_or(0);
        counts.artifact_bytes = counts.artifact_bytes.saturating_add(size.max(0));
        *match self.state {
            State::Ready => &mut counts.ready,
            State::Failing => &mut counts.failing,
            State::Progressing => &mut counts.progressing,
            State::Suspended => &mut counts.suspended,
        } += 1;
    }

    /// Returns the object's entry for a list, unless it is in another state.
    pub fn named_if(&self, state: State, object: &Object) -> Option<NamedObject> {
        (self.state == state).then(|| NamedObject {
            kind: Text::of(&object.kind.api.kind),
            name: Text::name_of(object),
            message: self.message(),
        })
    }

    pub fn waits_for_dependency(&self) -> bool {
        self.status.conditions.get("Ready").is_some_and(|ready| ready.reason == DEPENDENCY_NOT_READY)
    }

    pub fn url(&self) -> Option<Text> {
        self.spec.url.as_deref().map(|url| Text::of(without_credentials(url)))
    }

    /// Describes the root Kustomization. The caller fills in the URL, which is in the source's spec.
    pub fn as_root(&self, object: &Object) -> RootState {
        let Reference { kind, namespace, name } = &self.spec.source_ref;
        RootState {
            name: Text::name_of(object),
            state: Text::of(format_args!("{:?}", self.state)),
            message: self.message(),
            source: source_name(kind, namespace.as_deref().unwrap_or(&object.id.namespace), name),
            url: Text::default(),
            path: Text::of(&self.spec.path),
            revision: Text::of(&self.status.last_applied_revision),
        }
    }

    /// Returns the message of the Ready condition. Flux quotes URLs in it, so their credentials are removed.
    fn message(&self) -> Text {
        let message = self.status.conditions.get("Ready").map_or("", |ready| &ready.message);
        Text::of(without_credentials(message))
    }
}

pub fn source_name(kind: &str, namespace: &str, name: &str) -> Text {
    Text::of(format_args!("{kind}/{namespace}/{name}"))
}

/// Removes the user, the password and the query from each URL in the text, because any of them can be a token.
fn without_credentials(text: &str) -> Cow<'_, str> {
    static ADDRESS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"://(?:[^/\s]*@)?([^?\s"',]*)(?:\?[^\s"']*)?"#).expect("the pattern is valid"));
    ADDRESS.replace_all(text, "://$1")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn state(kind: &str, has_status: bool, spec: Value, ready: (&str, &str), observed: i64) -> State {
        let conditions = json!([{"type": "Ready", "status": ready.0, "reason": ready.1}]);
        let status = json!({"observedGeneration": observed, "conditions": conditions});
        let object =
            Object::from_manifest("things", &json!({"metadata": {"generation": 2}, "spec": spec, "status": status}));
        FluxObject::of(&object, &FluxKind { resource: "things".into(), name: kind.into(), has_status }).state
    }

    #[test]
    fn an_object_is_in_exactly_one_state() {
        let kustomization = |spec, ready, observed| state("Kustomization", true, spec, ready, observed);
        assert_eq!(kustomization(json!({}), ("True", "Succeeded"), 2), State::Ready);
        assert_eq!(kustomization(json!({}), ("True", "Succeeded"), 1), State::Progressing);
        assert_eq!(kustomization(json!({}), ("Unknown", "Progressing"), 2), State::Progressing);
        assert_eq!(kustomization(json!({}), ("False", "DependencyNotReady"), 2), State::Progressing);
        assert_eq!(kustomization(json!({}), ("False", "BuildFailed"), 1), State::Failing);
        assert_eq!(kustomization(json!({"suspend": true}), ("False", "BuildFailed"), 2), State::Suspended);
    }

    #[test]
    fn what_flux_never_reconciles_is_ready() {
        assert_eq!(state("Alert", false, json!({}), ("", ""), -1), State::Ready);
        assert_eq!(state("HelmRepository", true, json!({"type": "oci"}), ("", ""), -1), State::Ready);
        assert_eq!(state("HelmRepository", true, json!({}), ("", ""), -1), State::Progressing);
    }

    #[test]
    fn an_address_loses_its_credentials() {
        for (url, shown) in [
            ("https://bot:p@ss@git.example.com/a@b.git?token=x", "https://git.example.com/a@b.git"),
            ("ssh://git@git.example.com", "ssh://git.example.com"),
            (
                "a=\"https://u:1@a/x\",b='oci://u:2@b/y?t=3'\nhttps://u:4@c",
                "a=\"https://a/x\",b='oci://b/y'\nhttps://c",
            ),
            ("main@sha1:abc", "main@sha1:abc"),
        ] {
            assert_eq!(without_credentials(url), shown);
        }
    }
}
