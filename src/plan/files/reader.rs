//! Reads the objects in files, and refuses those that Trimtab would find invalid.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use anyhow::ensure;
use serde_json::Value;

use super::{
    SourceFile,
    document::Origin,
    kinds::{Kinds, enumerated},
    manifest,
};
use crate::{
    k8s::{Object, ObjectId, Snapshot},
    plan::{progress::Progress, request::PlanRequest},
    policy::{State, api::Invalid},
};

/// What `--policy` names.
#[derive(Default)]
pub struct Given {
    pub policies: Vec<Arc<Object>>,
    /// These are the objects of the planners' extra kinds, and of those kinds' API groups.
    pub others: Vec<Arc<Object>>,
}

impl Given {
    /// Returns those that are new, or differ from the objects that they replace.
    pub fn insert_others(&self, objects: &mut Snapshot) -> BTreeSet<ObjectId> {
        let spec = |object: &Object| object.fields::<Value>().ok()?.get("spec").cloned();
        let is_edit = |new: &&Arc<Object>| objects.insert(Arc::clone(new)).is_none_or(|old| spec(&old) != spec(new));
        self.others.iter().filter(is_edit).map(|object| object.id.clone()).collect()
    }
}

pub(super) fn open(paths: &[PathBuf]) -> anyhow::Result<Vec<SourceFile>> {
    let files = paths.iter().map(|path| SourceFile::paths_under(path)).collect::<Result<Vec<_>, _>>()?;
    for (path, files) in paths.iter().zip(&files) {
        ensure!(!files.is_empty(), "there is no .yaml, .yml or .json file in {}", path.display());
    }
    files.iter().flatten().map(|file| SourceFile::read(file)).collect()
}

pub struct Reader<'a> {
    request: &'a PlanRequest,
    kinds: Kinds,
    objects_read: usize,
    warnings: Vec<String>,
}

impl<'a> Reader<'a> {
    pub fn new(request: &'a PlanRequest) -> Self {
        Self { request, kinds: Kinds::new(request), objects_read: 0, warnings: Vec::new() }
    }

    pub fn read_policies(&mut self, paths: &[PathBuf]) -> anyhow::Result<Given> {
        self.given(open(paths)?)
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    pub(super) fn given(&mut self, sources: Vec<SourceFile>) -> anyhow::Result<Given> {
        let (mut given, is_expected) = (Given::default(), !sources.is_empty());
        for object in self.objects(sources)? {
            if self.request.no_policies.has_resource(&object.id.resource) {
                given.policies.push(object);
            } else if self.kinds.extra.iter().any(|kind| kind.resource.group() == object.id.resource.group()) {
                given.others.push(object);
            } else {
                self.warnings.push(format!("{} is no policy, so --policy passes over it", object.id));
            }
        }
        let is_empty = given.policies.is_empty() && given.others.is_empty();
        let kinds =
            self.kinds.policies.kinds().map(|kind| &*kind.name).chain(self.kinds.extra.iter().map(|it| &*it.api.kind));
        ensure!(!(is_expected && is_empty), "there is no {} in what --policy names", enumerated(kinds, "or"));
        Ok(given)
    }

    /// Of two manifests of one object the later counts, as with `kubectl apply`.
    pub(super) fn objects(&mut self, sources: Vec<SourceFile>) -> anyhow::Result<Vec<Arc<Object>>> {
        let (mut manifests, mut progress) = (Vec::new(), Progress::start());
        for source in sources {
            source.documents()?.into_iter().for_each(|(origin, document)| unpack(origin, document, &mut manifests));
        }
        manifests.iter().for_each(|(_, manifest)| self.kinds.learn(manifest));
        let mut objects = BTreeMap::new();
        for (origin, manifest) in manifests {
            let object = self.object(manifest).map_err(|invalid| origin.error_at(invalid))?;
            progress.count_one(&origin);
            if let Some(earlier) = objects.insert(object.id.clone(), object) {
                self.warnings.push(format!("{} is there twice; the later one, in {origin}, counts", earlier.id));
            }
        }
        Ok(objects.into_values().collect())
    }

    pub(super) fn object(&mut self, manifest: Value) -> Result<Arc<Object>, Invalid> {
        self.objects_read += 1;
        let namespace = self.request.namespace.as_deref().unwrap_or("default");
        let object = Arc::new(manifest::to_object(manifest, &self.kinds, namespace, self.objects_read)?);
        // Compiled only to see whether it can be. Other kinds pass both checks.
        if let Some(State::Invalid(why)) =
            self.request.no_policies.clone().replace(&object, &self.request.own_namespace).map(|it| &it.state)
        {
            return Err(why.clone());
        }
        self.request.planners.iter().try_for_each(|planner| planner.check(&object))?;
        Ok(object)
    }
}

/// Takes a List apart. The items of a typed one, as the API serves it, do not repeat their kind.
fn unpack(origin: Origin, mut document: Value, manifests: &mut Vec<(Origin, Value)>) {
    let item_kind = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(String::from);
    match (item_kind, document.get_mut("items")) {
        (Some(kind), Some(items @ (Value::Array(_) | Value::Null))) => {
            for (index, mut item) in
                items.as_array_mut().map(std::mem::take).unwrap_or_default().into_iter().enumerate()
            {
                if let Some(members) = item.as_object_mut().filter(|_| !kind.is_empty()) {
                    members.entry("kind").or_insert(kind.clone().into());
                    members.entry("apiVersion").or_insert(document["apiVersion"].clone());
                }
                unpack(origin.item(index), item, manifests);
            }
        }
        _ => manifests.extend((!document.is_null()).then_some((origin, document))),
    }
}
