//! The three writes whose admission is measured, and the defaults that each is to get.

use serde_json::Map;

use crate::fixture::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    /// A new Deployment gets ten labels.
    Create,
    /// A Deployment that has those labels already is scaled.
    Update,
    /// A new Pod of three containers gets a seccomp profile, and each container gets a security context.
    Pod,
}

pub fn defaults() -> Map<String, Value> {
    (0..10).map(|number| (format!("default-{number}"), json!(format!("value-{number}")))).collect()
}

impl Write {
    pub const ALL: [Self; 3] = [Self::Create, Self::Update, Self::Pod];

    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Pod => "pod",
        }
    }

    pub fn rules(self) -> Value {
        let (group, resource) = if self == Self::Pod { ("", "pods") } else { ("apps", "deployments") };
        let operation = if self == Self::Update { "UPDATE" } else { "CREATE" };
        json!([{"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": [operation]}])
    }

    /// Returns the JSON Patch that adds the defaults, which is empty if the object has them.
    pub fn patch(self) -> Vec<Value> {
        let add = |path: String, value| json!({"op": "add", "path": path, "value": value});
        match self {
            Self::Create => {
                defaults().into_iter().map(|(key, it)| add(format!("/metadata/labels/{key}"), it)).collect()
            }
            Self::Update => Vec::new(),
            Self::Pod => {
                let profile = add("/spec/securityContext/seccompProfile".into(), json!({"type": "RuntimeDefault"}));
                let context = json!({"allowPrivilegeEscalation": false});
                let contexts = (0..3).map(|it| add(format!("/spec/containers/{it}/securityContext"), context.clone()));
                contexts.chain([profile]).collect()
            }
        }
    }

    /// Returns the expression with which a MutatingAdmissionPolicy adds the defaults.
    pub fn apply_configuration(self) -> String {
        const POD: &str = "Object{spec: Object.spec{
            securityContext: Object.spec.securityContext{
                seccompProfile: Object.spec.securityContext.seccompProfile{type: 'RuntimeDefault'}},
            containers: object.spec.containers.map(it, Object.spec.containers{
                name: it.name, securityContext: Object.spec.containers.securityContext{allowPrivilegeEscalation: false}})}}";
        match self {
            Self::Pod => POD.into(),
            _ => format!("Object{{metadata: Object.metadata{{labels: {}}}}}", Value::Object(defaults())),
        }
    }

    pub fn has_defaults(self, admitted: &Value) -> bool {
        let spec = &admitted["spec"];
        match self {
            Self::Pod => {
                spec["securityContext"]["seccompProfile"]["type"] == "RuntimeDefault"
                    && (0..3).all(|it| spec["containers"][it]["securityContext"]["allowPrivilegeEscalation"] == false)
            }
            _ => defaults().iter().all(|(key, value)| label(admitted, key) == *value),
        }
    }
}
