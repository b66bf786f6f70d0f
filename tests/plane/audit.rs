//! Configures and reads the API server's audit log, which shows tests the requests that each user made.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::access::{CONTROLLER_MANAGER, SCHEDULER, STAND_IN, User};

pub const POLICY: &str = "audit-policy.json";
pub const LOG: &str = "audit.log";

const WRITES: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

/// A finished request. A watch appears only once it has ended. Fields that do not apply to the request are empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditEvent {
    pub user: String,
    pub verb: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
}

impl AuditEvent {
    pub fn is_write(&self) -> bool {
        WRITES.contains(&self.verb.as_str())
    }

    fn parse(line: &[u8]) -> Result<Self> {
        let event: Value = serde_json::from_slice(line).context("parsing the audit log")?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let object = &event["objectRef"];
        let code = event["responseStatus"]["code"].as_u64();
        Ok(Self {
            user: text(&event["user"]["username"]),
            verb: text(&event["verb"]),
            resource: text(&object["resource"]),
            subresource: text(&object["subresource"]),
            namespace: text(&object["namespace"]),
            name: text(&object["name"]),
            uri: text(&event["requestURI"]),
            code: code.unwrap_or_default().try_into()?,
        })
    }
}

pub fn write_policy(dir: &Path) -> Result<()> {
    let components = ["system:apiserver", CONTROLLER_MANAGER, SCHEDULER, STAND_IN];
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived", "ResponseStarted", "Panic"],
        "rules": [
            { "level": "None", "users": components },
            { "level": "Metadata", "users": [User::Trimtab.name()] },
            { "level": "Metadata", "verbs": WRITES },
        ],
    });
    Ok(fs::write(dir.join(POLICY), policy.to_string())?)
}

pub fn read(dir: &Path) -> Result<Vec<AuditEvent>> {
    fs::read(dir.join(LOG))
        .context("reading the audit log")?
        .split_inclusive(|&byte| byte == b'\n')
        // The last line may be half written.
        .filter(|line| line.ends_with(b"\n"))
        .map(AuditEvent::parse)
        .collect()
}
