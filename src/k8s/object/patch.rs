//! Turns edits into JSON Patch, and maintains `managedFields` so that the edits cause no server-side apply conflicts.

use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation, TestOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};

use super::{
    Object,
    key::{Edits, Field},
    managers::REPAIR_MANAGER,
};

/// Returns the operations that make these edits. They are only valid for this version of the object.
pub fn operations(object: &Object, edits: &Edits) -> Vec<PatchOperation> {
    let mut operations = Vec::new();
    for field in Field::IN_METADATA {
        if object.map(field).is_none() && edits.keys().any(|key| key.field == field) {
            operations.push(put(&["metadata", field.plural()], json!({})));
        }
    }
    let (taints, in_metadata): (Vec<_>, Vec<_>) = edits.iter().partition(|(key, _)| key.field == Field::Taint);
    if let Some(current) = object.taints.as_ref().filter(|_| !taints.is_empty()) {
        let edits = taints.into_iter().map(|(key, value)| (key, value.as_deref()));
        operations.push(put(&["spec", "taints"], current.edited(edits)));
    }
    for (key, value) in in_metadata {
        let path = ["metadata", key.field.plural(), &key.name];
        operations.push(match value {
            Some(value) => put(&path, value.as_str().into()),
            None => remove(&path),
        });
    }
    if !edits.is_empty() && object.managers.entries == 0 {
        operations.push(put(&["metadata", "managedFields"], json!([placeholder(object)])));
    }
    operations
}

/// Returns [`operations`] behind a test that fails if the object has changed since it was read.
pub fn guarded(object: &Object, edits: &Edits) -> Vec<PatchOperation> {
    let guard = test(&["metadata", "resourceVersion"], &object.resource_version);
    [guard].into_iter().chain(operations(object, edits)).collect()
}

/// Returns a patch that sets one member, and fails unless the object is still at this resourceVersion.
pub fn put_if_at(version: &str, path: &[&str], value: Value) -> Vec<PatchOperation> {
    vec![test(&["metadata", "resourceVersion"], version), put(path, value)]
}

/// Removes the entry that a repair left in `managedFields`. While it is there, the owner's
/// server-side apply of another value would conflict with it.
pub fn drop_repair_entry(object: &Object) -> Option<Vec<PatchOperation>> {
    let index = object.managers.repair_entry?.to_string();
    let entry = ["metadata", "managedFields", &index];
    // The patch does not test the resourceVersion, so that a controller's status update cannot make it fail.
    Some(vec![
        test(&["metadata", "managedFields", &index, "manager"], REPAIR_MANAGER),
        test(&["metadata", "managedFields", &index, "operation"], "Update"),
        match object.managers.entries {
            1 => PatchOperation::Replace(ReplaceOperation { path: pointer(&entry), value: placeholder(object) }),
            _ => remove(&entry),
        },
    ])
}

/// Returns a `managedFields` entry that owns a field which never exists. If an object has no entry at all, the first
/// server-side apply gives every field, including Trimtab's, to the manager `before-first-apply`, and then conflicts
/// with it.
fn placeholder(object: &Object) -> Value {
    json!({
        "manager": "trimtab-placeholder",
        "operation": "Update",
        "apiVersion": object.kind.api.api_version,
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:annotations": {"f:trimtab.dev/placeholder": {}}}},
    })
}

fn pointer(path: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(path.iter().copied())
}

/// Adds or replaces a member of an object.
pub fn put(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: pointer(path), value })
}

pub fn remove(path: &[&str]) -> PatchOperation {
    PatchOperation::Remove(RemoveOperation { path: pointer(path) })
}

pub fn test(path: &[&str], value: &str) -> PatchOperation {
    PatchOperation::Test(TestOperation { path: pointer(path), value: value.into() })
}
