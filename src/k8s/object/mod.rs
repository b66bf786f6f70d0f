//! An object of any kind, cut down to its metadata and the paths that someone reads.

mod annotations;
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
    annotations::{MIRROR, RECORD},
    condition::{ConditionValue, Conditions},
    digest::Digest,
    id::ObjectId,
    json::{drop_nulls, items, text},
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
        &*self.kind == kind && self.group() == group
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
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
    /// The size of the other annotations that are not kept, because nothing reads them.
    unread_annotation_bytes: u32,
    /// The paths that `fields` was cut down to. Any other path is unknown here, which does not mean that it is absent.
    pub kept: Arc<Paths>,
    /// The kept paths as JSON text, which takes a tenth of the memory that a parsed tree does.
    fields: Arc<RawValue>,
}

impl Object {
    /// Reads an object that may stay in memory for long, so it has only the annotations that something reads.
    pub fn parse(json: &str, kind: &Arc<Kind>, keep: &Arc<Paths>) -> serde_json::Result<Self> {
        let mut object = Self::of(&serde_json::from_str(json)?, kind, keep)?;
        if let Some(annotations) = &mut object.annotations {
            object.unread_annotation_bytes = annotations::drop_unread(annotations, keep) as u32;
        }
        Ok(object)
    }

    /// Whether the object comes from a manifest that kubectl, Helm or a GitOps tool may apply again.
    pub fn is_applied(&self) -> bool {
        self.last_applied_bytes > 0
            || self.managers.includes_an_apply
            || self.labels().get("app.kubernetes.io/managed-by") == Some("Helm")
    }

    /// Reads an object with all of its annotations but [`LAST_APPLIED`].
    pub fn of(manifest: &Manifest, kind: &Arc<Kind>, keep: &Arc<Paths>) -> serde_json::Result<Self> {
        let metadata = &manifest.metadata;
        let last_applied = metadata.annotations.as_ref().and_then(|annotations| annotations.get(LAST_APPLIED));
        let annotations = metadata.annotations.as_ref().map(|annotations| match last_applied {
            Some(_) => annotations.iter().filter(|(name, _)| *name != LAST_APPLIED).collect(),
            None => annotations.clone(),
        });
        let mut managers = metadata.managers.clone().unwrap_or_default();
        // Declarations matter only for the keys in a record, and parsing this annotation is not cheap.
        if let Some(text) = last_applied.filter(|_| annotations.as_ref().is_some_and(|it| it.contains_key(RECORD))) {
            Arc::make_mut(&mut managers).add_last_applied(text);
        }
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
            managers,
            labels: metadata.labels.clone(),
            annotations,
            taints: node_spec.map(|spec| Taints::parse(spec.get()).map(Box::new)).transpose()?,
            last_applied_bytes: last_applied.map_or(0, |value| (LAST_APPLIED.len() + value.len()) as u32),
            unread_annotation_bytes: 0,
            kept: keep.clone(),
            fields: cut_down(manifest, kind, keep)?.into(),
        })
    }

    /// Returns the labels, the taints or the annotations that are kept. A missing map is read as empty.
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

    /// Returns an annotation that is always kept, or that the caller's [`Paths`] name.
    pub fn annotation(&self, name: &str) -> Option<&str> {
        debug_assert!(self.knows(&Key::annotation(name)), "the annotation {name} is read, but it is not kept");
        self.strings(Field::Annotation).get(name)
    }

    pub fn get(&self, key: &Key) -> Option<&str> {
        self.strings(key.field).get(&key.name)
    }

    /// Returns false for an annotation that the object may have although [`Self::get`] does not find it.
    pub fn knows(&self, key: &Key) -> bool {
        key.field != Field::Annotation
            || self.unread_annotation_bytes == 0
            || self.get(key).is_some()
            || annotations::is_read(&key.name, &self.kept)
    }

    /// Returns the size of all annotations, kept or not, as Kubernetes counts it against its limit.
    pub fn annotation_bytes(&self) -> usize {
        self.last_applied_bytes as usize
            + self.unread_annotation_bytes as usize
            + self.strings(Field::Annotation).bytes()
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
        let patched = Self::of(&serde_json::from_str(&manifest.to_string())?, &self.kind, &self.kept)?;
        let Self { last_applied_bytes, unread_annotation_bytes, .. } = *self;
        Ok(Self { managers: self.managers.clone(), last_applied_bytes, unread_annotation_bytes, ..patched })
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
            || self.unread_annotation_bytes != other.unread_annotation_bytes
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

    fn pod(annotations: Value, keep: &[&str]) -> Object {
        let kind = Arc::new(Kind::new("pods".into(), "v1", "Pod"));
        let manifest = json!({"metadata": {"annotations": annotations}}).to_string();
        Object::parse(&manifest, &kind, &Arc::new(Paths::of(keep))).unwrap()
    }

    #[test]
    fn only_the_annotations_that_something_reads_are_kept_and_all_are_counted() {
        let record = r#"{"annotations":{"recorded":"86f7e437"}}"#;
        let all = json!({"trimtab.dev/managed": record, MIRROR: "", "recorded": "a", "named": "a", "other": "a"});
        let (some, whole) = (pod(all.clone(), &["metadata.annotations.named"]), pod(all, &["metadata"]));
        let names = |pod: &Object| Vec::from_iter(pod.strings(Field::Annotation).keys()).join(" ");
        assert_eq!(names(&some), format!("{MIRROR} named recorded trimtab.dev/managed"));
        assert_eq!(names(&whole), format!("{MIRROR} named other recorded trimtab.dev/managed"));
        assert_eq!(some.annotation_bytes(), whole.annotation_bytes());
        assert_eq!(some.patched(&[]).unwrap().annotation_bytes(), whole.annotation_bytes());
    }

    #[test]
    fn an_annotation_that_is_not_kept_is_unknown_and_outlives_a_patch() {
        let pod = pod(json!({"other": "a"}), &["metadata.annotations.named"]);
        let known = ["other", "missing", "named", "trimtab.dev/ignore"].map(|name| pod.knows(&Key::annotation(name)));
        assert_eq!(known, [false, false, true, true]);

        let mut stored = json!({"metadata": {"annotations": {"other": "a"}}});
        let edits = [(Key::annotation("named"), Some("b".into()))].into();
        json_patch::patch(&mut stored, &patch::operations(&pod, &edits)).unwrap();
        assert_eq!(stored["metadata"]["annotations"], json!({"named": "b", "other": "a"}));
    }

    #[test]
    fn only_the_size_of_an_unread_annotation_matters_because_it_decides_whether_ours_fit() {
        let [long, as_long, short] = ["aa", "bb", "a"].map(|value| pod(json!({"other": value}), &[]));
        assert!(!long.differs_from(&as_long) && long.differs_from(&short));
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
