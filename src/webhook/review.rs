//! The AdmissionReview, as far as Trimtab reads and writes it.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use json_patch::PatchOperation;
use serde::{Deserialize, de::Error};
use serde_json::json;

use crate::{
    k8s::{CONTROLLER_MANAGER, Kind, Manifest, Object, ObjectId, Paths, REPAIR_MANAGER, ResourceName},
    policy::User,
};

/// The most warnings in one response. The API server passes on only 4 KiB of them, and a person reads fewer.
const MOST_WARNINGS: usize = 16;

#[derive(Deserialize)]
pub struct AdmissionReview<O> {
    pub request: Request<O>,
}

/// An AdmissionRequest whose `object` and `oldObject` are parsed as `O`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<O> {
    uid: String,
    kind: VersionAndKind,
    resource: GroupAndResource,
    operation: String,
    pub dry_run: Option<bool>,
    sub_resource: Option<String>,
    namespace: Option<Arc<str>>,
    pub user_info: Option<User>,
    options: Option<Options>,
    object: Option<O>,
    old_object: Option<O>,
}

#[derive(Deserialize)]
struct VersionAndKind {
    version: String,
    kind: String,
}

#[derive(Deserialize)]
struct GroupAndResource {
    #[serde(default)]
    group: String,
    resource: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    field_manager: Option<String>,
}

impl Request<Manifest<'_>> {
    /// Returns the object as it will be stored and, on an update, as it is stored at present.
    pub fn objects(&self, keep: &Arc<Paths>) -> serde_json::Result<(Object, Option<Object>)> {
        let kind = Arc::new(Kind::new(self.resource(), &self.kind.version, &self.kind.kind));
        let mut object = Object::of(self.object.as_ref().ok_or_else(|| Error::missing_field("object"))?, &kind, keep)?;
        let stored = self.old_object.as_ref().map(|old| Object::of(old, &kind, keep)).transpose()?;
        // The API server overwrites whatever the client sent for these.
        object.created = stored.as_ref().and_then(|stored| stored.created);
        object.deleting = stored.as_ref().is_some_and(|stored| stored.deleting);
        if object.id.resource != ResourceName::NAMESPACES {
            object.id =
                ObjectId::of(kind.resource.clone(), self.namespace.clone().unwrap_or_default(), object.id.name.clone());
        }
        Ok((object, stored))
    }

    /// Returns the sizes of the new and of the old object.
    pub fn bytes(&self) -> [usize; 2] {
        [&self.object, &self.old_object].map(|object| object.as_ref().map_or(0, Manifest::bytes))
    }
}

impl<O> Request<O> {
    pub fn resource(&self) -> ResourceName {
        let GroupAndResource { group, resource } = &self.resource;
        match self.sub_resource.as_deref() {
            None | Some("") => ResourceName::new(resource, group),
            Some(subresource) => ResourceName::new(&format!("{resource}/{subresource}"), group),
        }
    }

    /// Returns whether this is a create or an update that Trimtab did not make. The leader's own writes are left alone,
    /// because this replica's caches may be behind the leader's.
    pub fn is_someone_elses_write(&self) -> bool {
        let manager = self.options.as_ref().and_then(|options| options.field_manager.as_deref());
        matches!(self.operation.as_str(), "CREATE" | "UPDATE")
            && !matches!(manager, Some(REPAIR_MANAGER | CONTROLLER_MANAGER))
    }

    pub fn is_by_a_kubelet(&self) -> bool {
        self.user_info.iter().flat_map(|user| user.groups.iter().flatten()).any(|group| group == "system:nodes")
    }

    /// Returns the JSON of an AdmissionReview that refuses the request as a disruption budget would. Any other code would
    /// end a `kubectl drain`, and with `retryAfterSeconds` it would retry without showing the reason.
    pub fn ask_to_retry(&self, reason: &str) -> String {
        let status = json!({"code": 429, "reason": "TooManyRequests", "message": reason});
        let response = json!({"uid": self.uid, "allowed": false, "status": status});
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string()
    }

    /// Returns the JSON of an AdmissionReview that allows the request, with this patch and these warnings.
    pub fn respond(&self, patch: &[PatchOperation], mut warnings: Vec<String>) -> serde_json::Result<String> {
        warnings.truncate(MOST_WARNINGS);
        let mut review = String::with_capacity(256 + 192 * patch.len());
        review += r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"allowed":true,"uid":"#;
        review += &serde_json::to_string(&self.uid)?;
        if !warnings.is_empty() {
            review += r#","warnings":"#;
            review += &serde_json::to_string(&warnings)?;
        }
        if !patch.is_empty() {
            // Base64 needs no escaping, and it is most of the answer.
            review += r#","patchType":"JSONPatch","patch":""#;
            BASE64_STANDARD.encode_string(serde_json::to_vec(patch)?, &mut review);
            review += "\"";
        }
        Ok(review + "}}")
    }
}
