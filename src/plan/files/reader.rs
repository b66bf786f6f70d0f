//! Reads the objects in files, and refuses those that Trimtab would find invalid.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    rc::Rc,
    sync::Arc,
};

use anyhow::ensure;
use serde_json::Value;

use super::{SourceFile, controllers::Autoscalers, document::Location, kinds::Kinds, manifest};
use crate::{
    k8s::{Object, ObjectId, Snapshot},
    plan::{JsonText, progress::with_progress, request::PlanRequest},
    policy::{Policies, PolicyId, State, api::Invalid},
    terminal::enumerated,
};

/// The objects in the files that `--policy` names. They take the place of installed objects with the same names.
#[derive(Default)]
pub struct Overlay {
    pub policies: Vec<Arc<Object>>,
    /// The objects of the planners' extra kinds, and of those kinds' API groups.
    pub others: Vec<Arc<Object>>,
}

impl Overlay {
    /// Returns the ids of `policies`, or `None` if `--policy` has named nothing at all.
    pub fn policy_ids(&self, known: &Policies) -> Option<BTreeSet<PolicyId>> {
        let ids = self.policies.iter().filter_map(|policy| known.id_of(&policy.id));
        (!self.policies.is_empty() || !self.others.is_empty()).then(|| ids.collect())
    }

    /// Adds `others` to the objects, and returns the ids of those that are new or have a different spec.
    pub fn insert_others(&self, objects: &mut Snapshot) -> BTreeSet<ObjectId> {
        let spec = |object: &Object| object.fields::<Value>().ok()?.get("spec").cloned();
        let is_edit = |new: &&Arc<Object>| objects.insert(Arc::clone(new)).is_none_or(|old| spec(&old) != spec(new));
        self.others.iter().filter(is_edit).map(|object| object.id.clone()).collect()
    }
}

/// Reads every file that these path arguments stand for.
pub fn open(paths: &[PathBuf]) -> anyhow::Result<Vec<SourceFile>> {
    let files = paths.iter().map(|path| SourceFile::paths_under(path)).collect::<Result<Vec<_>, _>>()?;
    for (path, files) in paths.iter().zip(&files) {
        ensure!(!files.is_empty(), "there is no .yaml, .yml or .json file in {}", path.display());
    }
    files.iter().flatten().map(|file| SourceFile::read(file)).collect()
}

/// Reads the files of one plan. A CRD in one file applies to the objects in all that are read with it or later.
pub struct Reader<'a> {
    request: &'a PlanRequest,
    kinds: Kinds<'a>,
    objects_read: usize,
    pub warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(request: &'a PlanRequest) -> Self {
        Self { request, kinds: Kinds::new(&request.crds), objects_read: 0, warnings: Vec::new() }
    }

    /// Reads the files that `--policy` names.
    pub fn overlay(&mut self, sources: Vec<SourceFile>) -> anyhow::Result<Overlay> {
        let (mut overlay, is_expected) = (Overlay::default(), !sources.is_empty());
        for object in self.objects(sources)? {
            if self.request.no_policies.has_resource(&object.id.resource) {
                overlay.policies.push(object);
            } else if self.request.is_in_extra_group(&object.id.resource) {
                overlay.others.push(object);
            } else {
                self.warnings.push(format!("{} is no policy, so --policy passes over it", object.id));
            }
        }
        let is_empty = overlay.policies.is_empty() && overlay.others.is_empty();
        let policy_kinds = self.request.no_policies.kinds().map(|kind| kind.name.to_string());
        let kinds = policy_kinds.chain(self.request.extra_kinds().map(|kind| kind.api.kind));
        ensure!(!(is_expected && is_empty), "there is no {} in what --policy names", enumerated(kinds, "or"));
        Ok(overlay)
    }

    /// Reads all objects in the files. If two manifests are of one object, the later counts, as with `kubectl apply`.
    pub(super) fn objects(&mut self, sources: Vec<SourceFile>) -> anyhow::Result<Vec<Arc<Object>>> {
        let mut autoscalers = Autoscalers::new(self.request.namespace.as_deref().unwrap_or("default"));
        // A CRD or an autoscaler may come last, so all manifests wait.
        let mut manifests = Vec::new();
        let mut add = |location, manifest: Value| {
            self.kinds.add_if_crd(&manifest);
            autoscalers.add_if_autoscaler(&manifest);
            manifests.push((location, JsonText::of(manifest)));
        };
        for source in with_progress("reading", sources) {
            Rc::new(source).documents(|location, document| unpack(location, document, &mut add))?;
        }
        let mut objects = BTreeMap::new();
        for (location, text) in with_progress("checking", manifests) {
            let mut manifest = text.parse()?;
            autoscalers.scale(&mut manifest);
            let object = self.object(manifest).map_err(|invalid| location.error_at(invalid))?;
            let file = &location.file.name;
            if let Some(earlier) = objects.insert(object.id.clone(), object) {
                self.warnings.push(format!("{} is there twice; the later one, in {file}, counts", earlier.id));
            }
        }
        Ok(objects.into_values().collect())
    }

    /// Turns one manifest into an object, unless it is invalid.
    pub(super) fn object(&mut self, manifest: Value) -> Result<Arc<Object>, Invalid> {
        self.objects_read += 1;
        let object = Arc::new(manifest::to_object(manifest, &self.kinds, self.request, self.objects_read)?);
        // A policy is compiled here only to find its mistakes while its file and line are still known.
        if self.request.no_policies.has_resource(&object.id.resource)
            && let Some(State::Invalid(why)) =
                self.request.no_policies.clone().replace(&object, &self.request.namespaces).map(|it| &it.state)
        {
            return Err(why.clone());
        }
        self.request.planners.iter().try_for_each(|planner| planner.check(&object))?;
        Ok(object)
    }
}

/// Passes the document to `take`, or its items if it is a List. The API server leaves out the kind of the items
/// of a typed list, such as a PodList, so they get it from the list.
fn unpack(location: Location, mut document: Value, take: &mut impl FnMut(Location, Value)) {
    if document.is_null() {
        return;
    }
    let item_kind = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(String::from);
    // kubectl takes any document that has a list of items for a List.
    let item_kind = item_kind.or_else(|| document["items"].is_array().then(String::new));
    match (item_kind, document.get_mut("items")) {
        (Some(kind), Some(items @ (Value::Array(_) | Value::Null))) => {
            let items = items.as_array_mut().map(std::mem::take).unwrap_or_default();
            for (index, mut item) in items.into_iter().enumerate() {
                if let Some(members) = item.as_object_mut().filter(|_| !kind.is_empty()) {
                    members.entry("kind").or_insert(kind.clone().into());
                    members.entry("apiVersion").or_insert(document["apiVersion"].clone());
                }
                unpack(location.item(index), item, take);
            }
        }
        _ => take(location, document),
    }
}
