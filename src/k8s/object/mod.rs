//! An object of any kind, cut down to its metadata and the paths that someone reads.

mod condition;
mod digest;
mod id;
mod json;
mod key;
mod managers;
mod manifest;
pub mod patch;
mod paths;
mod resource;
mod string_map;
mod taints;

use std::sync::{Arc, LazyLock};

use compact_str::CompactString;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::value::{RawValue, to_raw_value};

pub use self::{
    condition::{ConditionValue, Conditions},
    digest::Digest,
    id::ObjectId,
    json::drop_nulls,
    key::{Edits, Field, Key},
    managers::{CONTROLLER_MANAGER, REPAIR_MANAGER},
    manifest::Manifest,
    paths::Paths,
    resource::{Kind, ResourceName},
    string_map::{StringMap, Strings},
};
use self::{json::Borrowed, managers::Managers, taints::Taints};

/// This annotation repeats the whole object, including a Secret's data, so it is never kept.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// This annotation is on a kubelet's copy of a static Pod, which only the file on the node can change.
pub const MIRROR: &str = "kubernetes.io/config.mirror";

/// One entry of `ownerReferences`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Owner {
    pub api_version: Box<str>,
    pub kind: Box<str>,
    pub name: Box<str>,
    pub uid: Arc<str>,
    controller: Option<bool>,
}

impl Owner {
    pub fn is(&self, group: &str, kind: &str) -> bool {
        &*self.kind == kind && self.api_version.split_once('/').map_or("", |(group, _)| group) == group
    }
}

/// An object of any kind. The caches may hold one for every Pod, so each byte here counts.
#[derive(Clone, Debug)]
pub struct Object {
    pub id: ObjectId,
    pub kind: Arc<Kind>,
    pub uid: Arc<str>,
    pub resource_version: CompactString,
    pub generation: i64,
    /// This is `None` for an object that is being admitted and is not stored yet.
    pub created: Option<Timestamp>,
    pub deleting: bool,
    pub owners: Arc<[Owner]>,
    pub managers: Arc<Managers>,
    labels: Option<StringMap>,
    annotations: Option<StringMap>,
    /// This is `None` for every kind but Node.
    pub taints: Option<Box<Taints>>,
    /// The size of the [`LAST_APPLIED`] annotation, which counts against Kubernetes' limit although it is not kept.
    last_applied_bytes: u32,
    /// The paths that `fields` was cut down to. Any other path is unknown here, which does not mean that it is absent.
    pub kept: Arc<Paths>,
    /// The kept paths as JSON text, which takes a tenth of the memory that a parsed tree does.
    fields: Arc<RawValue>,
}

impl Object {
    pub fn parse(json: &str, kind: &Arc<Kind>, keep: &Arc<Paths>) -> serde_json::Result<Self> {
        Self::of(&serde_json::from_str(json)?, kind, keep)
    }

    pub fn of(manifest: &Manifest, kind: &Arc<Kind>, keep: &Arc<Paths>) -> serde_json::Result<Self> {
        let metadata = &manifest.metadata;
        let last_applied = metadata.annotations.as_ref().and_then(|annotations| annotations.get(LAST_APPLIED));
        let annotations = metadata.annotations.as_ref().map(|annotations| match last_applied {
            Some(_) => annotations.iter().filter(|(name, _)| *name != LAST_APPLIED).collect(),
            None => annotations.clone(),
        });
        let node_spec = manifest.others.get("spec").filter(|_| kind.resource == ResourceName::NODES);
        Ok(Self {
            id: ObjectId::of(kind.resource.clone(), metadata.member("namespace")?, metadata.member("name")?),
            kind: kind.clone(),
            uid: metadata.member("uid")?,
            resource_version: metadata.member("resourceVersion")?,
            generation: metadata.member("generation")?,
            created: metadata.member("creationTimestamp")?,
            deleting: metadata.member::<Option<&RawValue>>("deletionTimestamp")?.is_some(),
            owners: metadata.member("ownerReferences")?,
            managers: metadata.managers.clone().unwrap_or_default(),
            labels: metadata.labels.clone(),
            annotations,
            taints: node_spec.map(|spec| Taints::parse(spec.get()).map(Box::new)).transpose()?,
            last_applied_bytes: last_applied.map_or(0, |value| (LAST_APPLIED.len() + value.len()) as u32),
            kept: keep.clone(),
            fields: cut_down(manifest, kind, keep)?.into(),
        })
    }

    /// Returns the labels, annotations or taints. A missing map is read as empty.
    pub fn strings(&self, field: Field) -> &StringMap {
        static NONE: LazyLock<StringMap> = LazyLock::new(StringMap::default);
        self.map(field).unwrap_or(&NONE)
    }

    /// Returns the labels, annotations or taints, or `None` if the map is missing, so that a patch has to create it.
    pub fn map(&self, field: Field) -> Option<&StringMap> {
        match field {
            Field::Label => self.labels.as_ref(),
            Field::Annotation => self.annotations.as_ref(),
            Field::Taint => self.taints.as_ref().map(|taints| &taints.values),
        }
    }

    pub fn labels(&self) -> &StringMap {
        self.strings(Field::Label)
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.strings(Field::Annotation).get(name)
    }

    pub fn get(&self, key: &Key) -> Option<&str> {
        self.strings(key.field).get(&key.name)
    }

    /// Returns the size of the annotations, as Kubernetes counts it against its limit.
    pub fn annotation_bytes(&self) -> usize {
        let kept = self.strings(Field::Annotation).iter().map(|(name, value)| name.len() + value.len());
        self.last_applied_bytes as usize + kept.sum::<usize>()
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller == Some(true))
    }

    /// Returns the entry of `ownerReferences` that makes this object the controller of another.
    pub fn controller_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.kind.api.api_version.clone(),
            kind: self.kind.api.kind.clone(),
            name: self.id.name.to_string(),
            uid: self.uid.to_string(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }

    /// Parses the kept paths as a `T`.
    pub fn fields<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.fields.get())
    }

    /// Reads the spec and the status. If they cannot be read they count as absent, so that one odd object
    /// does not fail a whole list.
    pub fn spec_and_status<Spec: Default + DeserializeOwned, Status: Default + DeserializeOwned>(
        &self,
    ) -> (Spec, Status) {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Fields<Spec: Default, Status: Default> {
            spec: Spec,
            status: Status,
        }
        let Fields { spec, status } = self.fields().unwrap_or_default();
        (spec, status)
    }

    /// Returns the object as it would be after this patch, but with its field managers unchanged.
    pub fn patched(&self, operations: &[json_patch::PatchOperation]) -> anyhow::Result<Self> {
        let mut manifest: serde_json::Value = self.fields()?;
        let metadata = serde_json::json!({
            "name": self.id.name, "namespace": self.id.namespace, "uid": self.uid,
            "resourceVersion": self.resource_version, "generation": self.generation, "creationTimestamp": self.created,
            "ownerReferences": self.owners, "labels": self.labels, "annotations": self.annotations,
        });
        json_patch::merge(&mut manifest, &serde_json::json!({"metadata": metadata}));
        json_patch::patch(&mut manifest, operations)?;
        let patched = Self::parse(&manifest.to_string(), &self.kind, &self.kept)?;
        Ok(Self { managers: self.managers.clone(), last_applied_bytes: self.last_applied_bytes, ..patched })
    }

    /// Replaces each part that equals the other object's with a shared pointer to it. This saves much memory, because
    /// the Pods of one controller differ in little.
    pub fn share_with(&mut self, other: &Self) {
        fn share<T: PartialEq + Clone>(own: &mut T, theirs: &T) {
            if own == theirs {
                *own = theirs.clone();
            }
        }
        if self.id != other.id && self.id.namespace == other.id.namespace {
            self.id = ObjectId::of(self.id.resource.clone(), other.id.namespace.clone(), self.id.name.clone());
        }
        share(&mut self.id, &other.id);
        share(&mut self.uid, &other.uid);
        share(&mut self.owners, &other.owners);
        share(&mut self.managers, &other.managers);
        share(&mut self.labels, &other.labels);
        share(&mut self.annotations, &other.annotations);
        if self.fields.get() == other.fields.get() {
            self.fields = other.fields.clone();
        }
    }

    /// Returns whether the two versions differ in anything that a reconciler acts on.
    pub fn differs_from(&self, other: &Self) -> bool {
        self.uid != other.uid
            || self.generation != other.generation
            || self.deleting != other.deleting
            || self.labels != other.labels
            || self.annotations != other.annotations
            || self.owners != other.owners
            || self.kept != other.kept
            || self.fields.get() != other.fields.get()
    }
}

/// Keeps the wanted paths, but never a Secret's data, nor what changes with every write.
fn cut_down(manifest: &Manifest, kind: &Kind, keep: &Paths) -> serde_json::Result<Box<RawValue>> {
    let metadata = keep.get("metadata").map(|_| {
        let mut stable = manifest.metadata.others.clone();
        stable.retain(|Borrowed(name), _| name != "resourceVersion" && name != "generation");
        to_raw_value(&stable)
    });
    let metadata = metadata.transpose()?;
    let is_secret = |name: &str| kind.resource == "secrets" && matches!(name, "data" | "stringData");
    let others = manifest.others.iter().map(|(name, value)| (&*name.0, *value)).filter(|(name, _)| !is_secret(name));
    keep.keep(others.chain(metadata.as_deref().map(|metadata| ("metadata", metadata))))
}

#[cfg(test)]
impl Object {
    /// Builds an object that keeps the whole manifest, for tests of decisions.
    pub fn from_manifest(resource: &str, manifest: &serde_json::Value) -> Self {
        let kind = Kind::new(resource.into(), "v1", manifest["kind"].as_str().unwrap_or("Thing"));
        Self::parse(&manifest.to_string(), &Arc::new(kind), &Arc::new(Paths::Whole)).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_the_wanted_paths_are_kept() {
        let manifest =
            json!({"metadata": {"name": "web", "uid": "u"}, "spec": {"replicas": 2, "paused": true}, "status": {}});
        let kind = Arc::new(Kind::new("deployments.apps".into(), "v1", "Deployment"));
        let keep = Arc::new(Paths::of(&["spec.replicas", "spec.missing.deeper", "metadata.uid"]));
        let object = Object::parse(&manifest.to_string(), &kind, &keep).unwrap();
        assert_eq!(object.fields::<Value>().unwrap(), json!({"metadata": {"uid": "u"}, "spec": {"replicas": 2}}));
    }

    #[test]
    fn a_secrets_data_is_never_kept() {
        let secret = Object::from_manifest(
            "secrets",
            &json!({"metadata": {"annotations": {LAST_APPLIED: "hunter2"}}, "data": {"a": "hunter2"}, "stringData": {"a": "hunter2"}}),
        );
        assert!(!format!("{secret:?}").contains("hunter2"));
        assert_eq!(secret.annotation_bytes(), LAST_APPLIED.len() + "hunter2".len());
    }
}
