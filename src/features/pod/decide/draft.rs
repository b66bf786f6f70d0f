//! A Pod's spec with the defaults that have been added so far, and the JSON Patch that adds them.

use std::{collections::BTreeMap, sync::Arc};

use json_patch::PatchOperation;
use serde_json::{Value, json};

use crate::{
    k8s::{Object, ObjectId, items, patch, text},
    policy::{Related, Target},
};

/// Finds an object that the decision reads, such as a PriorityClass.
pub type Find<'f> = &'f mut dyn FnMut(&ObjectId) -> Option<Arc<Object>>;

/// Why a default is not set.
pub enum Skip {
    /// The Pod has its own value, or the field means nothing for such a Pod.
    Needless,
    /// Something else, such as a LimitRange, has already given the field a default. The text names it.
    FilledBy(String),
    /// With the default, the Pod would be refused or could not run, for this reason.
    LeftOut(String),
}

impl Skip {
    pub fn needless_if(is_needless: bool) -> Result<(), Self> {
        if is_needless { Err(Self::Needless) } else { Ok(()) }
    }

    pub fn left_out_if(is_harmful: bool, why: impl ToString) -> Result<(), Self> {
        if is_harmful { Err(Self::LeftOut(why.to_string())) } else { Ok(()) }
    }
}

/// The place of a container in the spec.
#[derive(Clone, Copy, PartialEq)]
pub struct Container {
    pub list: &'static str,
    pub index: usize,
}

pub struct Draft<'a, 'f> {
    pub pod: &'a Target<'a>,
    /// The spec as it has arrived.
    pub original: &'a Value,
    pub spec: Value,
    pub annotations: BTreeMap<&'a str, &'a str>,
    /// The `limits` of all LimitRanges in the namespace, if they are known.
    pub limits: Option<Vec<Value>>,
    pub operations: Vec<PatchOperation>,
    /// A default has been set in part, and the rest needs another round.
    pub has_more_to_try: bool,
    find: Find<'f>,
}

impl<'a, 'f> Draft<'a, 'f> {
    pub fn new(
        pod: &'a Target<'a>,
        original: &'a Value,
        annotations: BTreeMap<&'a str, &'a str>,
        limit_ranges: Option<&[Arc<Object>]>,
        find: Find<'f>,
    ) -> Self {
        let limits_of = |range: &Arc<Object>| {
            Vec::from_iter(items(&range.fields::<Value>().unwrap_or_default()["spec"]["limits"]).cloned())
        };
        let limits = limit_ranges.map(|ranges| ranges.iter().flat_map(limits_of).collect());
        let spec = original.clone();
        Self { pod, original, spec, annotations, limits, operations: Vec::new(), has_more_to_try: false, find }
    }

    pub fn find(&mut self, id: &ObjectId) -> Option<Arc<Object>> {
        (self.find)(id)
    }

    pub fn namespace(&self) -> Option<&'a Object> {
        if let Related::Known(namespace) = &self.pod.namespace { Some(namespace) } else { None }
    }

    pub fn containers(&self) -> Vec<Container> {
        let of = |list| {
            items(&self.spec[list])
                .enumerate()
                .filter(|(_, it)| it.is_object())
                .map(move |(index, _)| Container { list, index })
        };
        of("initContainers").chain(of("containers")).collect()
    }

    pub fn container(&self, container: Container) -> &Value {
        &self.spec[container.list][container.index]
    }

    pub fn describe(&self, container: Container) -> String {
        format!("{}[{}]", container.list, text(&self.container(container)["name"]))
    }

    /// Whether the container runs for as long as the Pod does, as a sidecar does and any other init container does not.
    pub fn keeps_running(&self, container: Container) -> bool {
        container.list == "containers" || self.container(container)["restartPolicy"] == "Always"
    }

    /// Returns a field of a container or, with `None`, of the spec. One that is absent reads as null.
    pub fn get(&self, container: Option<Container>, path: &[&str]) -> &Value {
        path.iter().fold(container.map_or(&self.spec, |it| self.container(it)), |value, step| &value[step])
    }

    /// Sets a field. One operation creates all of its parents that are missing.
    pub fn set(&mut self, container: Option<Container>, path: &[&str], value: Value) {
        let existing = (1..path.len()).take_while(|depth| self.get(container, &path[..*depth]).is_object()).count();
        let (path, missing) = path.split_at(existing + 1);
        self.add(container, path, missing.iter().rfold(value, |value, step| json!({*step: value})));
    }

    /// Adds an item to a list. `position` is that of a JSON Patch, where `-` stands for the end.
    pub fn insert(&mut self, container: Option<Container>, path: &[&str], position: &str, item: Value) {
        match self.get(container, path).is_array() {
            true => self.add(container, &[path, &[position]].concat(), item),
            false => self.set(container, path, json!([item])),
        }
    }

    fn add(&mut self, container: Option<Container>, path: &[&str], value: Value) {
        let index = container.map(|it| it.index.to_string());
        let path =
            Vec::from_iter(container.map(|it| it.list).into_iter().chain(index.as_deref()).chain(path.iter().copied()));
        // A patch that could not be applied would fail the user's write.
        if json_patch::patch_unsafe(&mut self.spec, &[patch::put(&path, value.clone())]).is_ok() {
            self.operations.push(patch::put(&[&["spec"], &path[..]].concat(), value));
        }
    }
}
