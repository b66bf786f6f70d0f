//! Checks the defaults that refer to something else: a mount to its volume, and anything to a Secret.

use std::path::Path;

use serde_json::Value;

use super::{
    super::{
        defaults::secret_of,
        rules::{ENFORCES_SECRETS, SERVICE_ACCOUNTS},
    },
    draft::{Container, Draft, Skip},
    merge::MergeContext,
};
use crate::k8s::{items, text};

impl Draft<'_, '_> {
    pub fn check_references(&mut self, field: &str, value: &Value, context: MergeContext) -> Result<(), Skip> {
        if let Some(secret) = secret_of(field, value) {
            self.check_secret(secret, if field == "imagePullSecrets" { field } else { "secrets" })?;
        }
        match (field, context.container) {
            ("env", _) => Skip::left_out_if(
                context.would_hide_env_from,
                "it could hide a variable from the container's envFrom; set besideEnvFrom to add it anyway",
            ),
            ("volumeMounts", Some(container)) => self.check_mount(container, value, context.volumes),
            _ => Ok(()),
        }
    }

    /// `list` is the field in which a ServiceAccount names such Secrets.
    fn check_secret(&mut self, secret: &str, list: &str) -> Result<(), Skip> {
        let name = ["serviceAccountName", "serviceAccount"]
            .iter()
            .find_map(|it| self.spec[it].as_str().filter(|it| !it.is_empty()));
        let id = self.pod.object.id.beside(SERVICE_ACCOUNTS, name.unwrap_or("default"));
        let account =
            self.find(&id).ok_or_else(|| Skip::LeftOut(format!("the ServiceAccount {} is not known", id.name)))?;
        // These are the spellings that Go takes for true.
        let enforces =
            account.annotation(ENFORCES_SECRETS).is_some_and(|it| ["1", "t", "true"].contains(&&*it.to_lowercase()));
        let lists_it = || items(&account.fields::<Value>().unwrap_or_default()[list]).any(|it| it["name"] == secret);
        Skip::left_out_if(
            enforces && !lists_it(),
            format_args!("the ServiceAccount {} allows only the Secrets that it lists", id.name),
        )
    }

    fn check_mount(&self, container: Container, mount: &Value, policys_volumes: &[Value]) -> Result<(), Skip> {
        let (name, is_named) = (text(&mount["name"]), |volume: &&Value| volume["name"] == mount["name"]);
        let volume = items(&self.spec["volumes"]).find(is_named);
        let volume = volume.ok_or_else(|| Skip::LeftOut(format!("the Pod has no volume {name}")))?;
        let is_another = policys_volumes.iter().find(is_named).is_some_and(|meant| source(meant) != source(volume));
        Skip::left_out_if(is_another, format_args!("the Pod has another volume named {name}"))?;
        Skip::left_out_if(
            volume["image"].is_object() && mount["subPath"].is_string(),
            "an image volume may not allow a subPath",
        )?;
        let mut own = items(&self.container(container)["volumeMounts"]);
        Skip::left_out_if(
            own.any(|own| self.has_no_room_for(own, mount) || self.has_no_room_for(mount, own)),
            "it and another mount would be nested, and the outer one is read-only",
        )?;
        let is_in_the_way =
            |device: &Value| device["name"] == mount["name"] || device["devicePath"] == mount["mountPath"];
        let has_device = items(&self.container(container)["volumeDevices"]).any(is_in_the_way);
        Skip::left_out_if(has_device, "the container has a device of that volume or at that path")
    }

    /// The container runtime cannot create a mount point inside a read-only mount.
    fn has_no_room_for(&self, outer: &Value, inner: &Value) -> bool {
        let is_generated = |volume: &Value| {
            ["configMap", "downwardAPI", "projected", "secret"].iter().any(|it| volume[it].is_object())
        };
        let is_read_only = outer["readOnly"] == true
            || items(&self.spec["volumes"]).any(|volume| volume["name"] == outer["name"] && is_generated(volume));
        is_read_only && Path::new(text(&inner["mountPath"])).starts_with(text(&outer["mountPath"]))
    }
}

/// Returns what a volume's files come from, without the fields that the API server fills in.
fn source(volume: &Value) -> (bool, [&Value; 3]) {
    (
        volume["emptyDir"].is_object(),
        [&volume["configMap"]["name"], &volume["secret"]["secretName"], &volume["hostPath"]["path"]],
    )
}
