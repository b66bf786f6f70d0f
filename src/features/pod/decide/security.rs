//! Checks a default against the rest of the Pod's security contexts, and against Pod Security admission.

use serde_json::Value;

use super::draft::{Container, Draft, Skip};
use crate::k8s::{items, text};

const ENFORCED_LEVEL: &str = "pod-security.kubernetes.io/enforce";
/// These annotations came before the fields, and Kubernetes refuses a Pod in which the two differ.
const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
const CONTAINER_SECCOMP: &str = "container.seccomp.security.alpha.kubernetes.io/";
const CONTAINER_APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";

impl Draft<'_, '_> {
    pub fn check_security(&self, container: Option<Container>, path: &[&str], value: &Value) -> Result<(), Skip> {
        if let ["securityContext", field, ..] = path {
            Skip::needless_if(self.is_set_elsewhere(container, field))?;
            Skip::needless_if(self.spec["os"]["name"] == "windows" && *field != "runAsNonRoot")?;
            let affected = container.map_or_else(|| self.containers(), |container| vec![container]);
            affected.into_iter().try_for_each(|container| self.check_context(container, path, value))?;
        }
        // A Namespace without the label may have a level from the API server's configuration, which nobody can read.
        let levels = levels_allowing(path, value);
        let level = self.namespace().and_then(|namespace| namespace.labels().get(ENFORCED_LEVEL));
        Skip::left_out_if(
            !levels.is_empty() && level.is_none_or(|level| !levels.contains(&level)),
            format_args!(
                "Pod Security admission may refuse it, unless the Namespace has {ENFORCED_LEVEL}: {}",
                levels.join(" or ")
            ),
        )
    }

    /// Whether the Pod sets the field for all containers, or sets it through an annotation.
    fn is_set_elsewhere(&self, container: Option<Container>, field: &str) -> bool {
        let name = container.map(|container| text(&self.container(container)["name"]));
        let has = |prefix: &str| {
            self.annotations
                .keys()
                .filter_map(|it| it.strip_prefix(prefix))
                .any(|it| name.is_none_or(|name| name == it))
        };
        !self.spec["securityContext"][field].is_null()
            || field == "seccompProfile"
                && (self.annotations.contains_key(POD_SECCOMP) || name.is_some() && has(CONTAINER_SECCOMP))
            || field == "appArmorProfile" && has(CONTAINER_APP_ARMOR)
    }

    /// Checks a default that would be in effect for this container, unless the container has the field itself.
    fn check_context(&self, container: Container, path: &[&str], value: &Value) -> Result<(), Skip> {
        if !self.get(Some(container), path).is_null() && path.len() == 2 {
            return Ok(());
        }
        let own = &self.container(container)["securityContext"];
        let effective =
            |field: &str| own.get(field).filter(|it| !it.is_null()).unwrap_or(&self.spec["securityContext"][field]);
        let adds_admin = |added: &Value| items(added).any(|it| ["SYS_ADMIN", "CAP_SYS_ADMIN"].contains(&text(it)));
        let (conflicts, why) = match path[1..] {
            ["runAsNonRoot"] => (*value == true && *effective("runAsUser") == 0, "a container has runAsUser: 0"),
            ["runAsUser"] => (*value == 0 && *effective("runAsNonRoot") == true, "a container has runAsNonRoot"),
            ["allowPrivilegeEscalation"] => (
                *value == false && (own["privileged"] == true || adds_admin(&own["capabilities"]["add"])),
                "the container is privileged, or has CAP_SYS_ADMIN",
            ),
            ["capabilities", "add"] => (
                adds_admin(value) && own["allowPrivilegeEscalation"] == false,
                "the container allows no privilege escalation",
            ),
            _ => (false, ""),
        };
        Skip::left_out_if(conflicts, why)
    }
}

/// Returns the Pod Security levels that are sure to allow the value. The list is empty if all of them do.
fn levels_allowing(path: &[&str], value: &Value) -> &'static [&'static str] {
    const PRIVILEGED: &[&str] = &["privileged"];
    const BASELINE: &[&str] = &["baseline", "privileged"];
    match path {
        ["volumes"] if value["hostPath"].is_object() => PRIVILEGED,
        [_, "seccompProfile" | "appArmorProfile"] if value["type"] == "Unconfined" => PRIVILEGED,
        [_, "seLinuxOptions"] if ["role", "type", "user"].iter().any(|it| value[it].is_string()) => PRIVILEGED,
        [_, "capabilities", "add"] if items(value).any(|it| it != "NET_BIND_SERVICE") => PRIVILEGED,
        [_, "runAsUser"] if *value == 0 => BASELINE,
        [_, "runAsNonRoot"] if *value == false => BASELINE,
        [_, "allowPrivilegeEscalation"] if *value == true => BASELINE,
        _ => &[],
    }
}
