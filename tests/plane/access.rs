//! Creates the users of a control plane, with their keys, tokens and kubeconfigs. Each control plane gets new ones.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use rcgen::{Certificate, KeyPair};
use serde_json::json;

use super::guests::API_ADDRESSES;

pub const SERVING_CERT: &str = "serving.crt";
pub const SERVING_KEY: &str = "serving.key";
pub const SIGNING_KEY: &str = "service-accounts.key";
pub const VERIFYING_KEY: &str = "service-accounts.pub";
pub const TOKENS: &str = "tokens.csv";
pub const ADMISSION: &str = "admission.json";
/// The API server presents this self-signed certificate to a webhook that asks for a client certificate.
pub const WEBHOOK_CLIENT_CERT: &str = "webhook-client.crt";

pub const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
pub const SCHEDULER: &str = "system:kube-scheduler";
/// The user that the simulated kubelet and the startup checks sign in as.
pub const STAND_IN: &str = "system:kubelet-stand-in";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// This user may do anything.
    Admin,
    /// This user has the name of the chart's ServiceAccount. It has no rights until the chart's roles are bound.
    Trimtab,
    /// The kubelet of a node named `joiner`, which does not exist yet. NodeRestriction applies.
    Kubelet,
}

impl User {
    /// Returns the username that role bindings and the audit log use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Trimtab => "system:serviceaccount:trimtab-system:trimtab",
            Self::Kubelet => "system:node:joiner",
        }
    }
}

/// The name and group of every user in the API server's token file.
const USERS: [(&str, Option<&str>); 6] = [
    (User::Admin.name(), Some("system:masters")),
    (User::Trimtab.name(), None),
    (User::Kubelet.name(), Some("system:nodes")),
    (CONTROLLER_MANAGER, Some("system:masters")),
    (SCHEDULER, Some("system:masters")),
    (STAND_IN, Some("system:masters")),
];

/// The users that the guests' programs sign in as. They are in the token file too.
pub const GUEST_USERS: [(&str, Option<&str>); 3] = [
    ("system:node:node-1", Some("system:nodes")),
    ("system:node:node-2", Some("system:nodes")),
    ("system:kube-proxy", None),
];

pub struct Access {
    dir: PathBuf,
    server: String,
    certificate: Certificate,
    tokens: BTreeMap<&'static str, String>,
}

impl Access {
    /// Writes the files that an API server on `port` and its clients need into `dir`.
    pub fn create(dir: &Path, port: u16) -> Result<Self> {
        let addresses = Vec::from_iter(API_ADDRESSES.into_iter().chain(["127.0.0.1"]).map(String::from));
        let serving = rcgen::generate_simple_self_signed(addresses)?;
        fs::write(dir.join(SERVING_CERT), serving.cert.pem())?;
        fs::write(dir.join(SERVING_KEY), serving.signing_key.serialize_pem())?;

        let signing = KeyPair::generate()?;
        fs::write(dir.join(SIGNING_KEY), signing.serialize_pem())?;
        fs::write(dir.join(VERIFYING_KEY), signing.public_key_pem())?;

        write_admission_configuration(dir)?;

        let mut access = Self {
            dir: dir.to_owned(),
            server: format!("https://127.0.0.1:{port}"),
            certificate: serving.cert,
            tokens: BTreeMap::new(),
        };
        let mut rows = String::new();
        for (user, group) in USERS.into_iter().chain(GUEST_USERS) {
            let token = random_token()?;
            let group = group.map(|group| format!(",{group}")).unwrap_or_default();
            rows += &format!("{token},{user},{user}{group}\n");
            access.write_kubeconfig(user, &token, port)?;
            access.tokens.insert(user, token);
        }
        fs::write(dir.join(TOKENS), rows)?;
        Ok(access)
    }

    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        // The file name cannot contain a colon, because a colon separates paths in KUBECONFIG.
        self.dir.join(user.replace(':', "-") + ".kubeconfig")
    }

    /// Returns a client configuration for `user`.
    /// It is not loaded from the kubeconfig, because kube would then use the proxy in HTTPS_PROXY.
    pub fn config(&self, user: &str) -> Result<kube::Config> {
        let mut config = kube::Config::new(self.server.parse()?);
        config.root_cert = Some(vec![self.certificate.der().to_vec()]);
        config.auth_info.token = Some(self.tokens[user].clone().into());
        config.default_retry = false;
        Ok(config)
    }

    pub fn write_kubeconfig(&self, user: &str, token: &str, port: u16) -> Result<()> {
        Ok(fs::write(self.kubeconfig(user), self.kubeconfig_text(user, token, &format!("https://127.0.0.1:{port}")))?)
    }

    /// Returns the text of a kubeconfig for a user who reaches the API server at this URL.
    pub fn kubeconfig_for(&self, user: &str, server: &str) -> String {
        self.kubeconfig_text(user, &self.tokens[user], server)
    }

    fn kubeconfig_text(&self, user: &str, token: &str, server: &str) -> String {
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "plane", "cluster": {
                "server": server,
                "certificate-authority-data": BASE64_STANDARD.encode(self.certificate.pem()),
            }}],
            "users": [{ "name": user, "user": { "token": token } }],
            "contexts": [{ "name": "plane", "context": { "cluster": "plane", "user": user } }],
            "current-context": "plane",
        });
        kubeconfig.to_string()
    }
}

/// Configures the API server to present [`WEBHOOK_CLIENT_CERT`] to mutating webhooks.
fn write_admission_configuration(dir: &Path) -> Result<()> {
    let client = rcgen::generate_simple_self_signed(["kube-apiserver".to_owned()])?;
    fs::write(dir.join(WEBHOOK_CLIENT_CERT), client.cert.pem())?;
    let user = json!({
        "client-certificate-data": BASE64_STANDARD.encode(client.cert.pem()),
        "client-key-data": BASE64_STANDARD.encode(client.signing_key.serialize_pem()),
    });
    let kubeconfig = dir.join("webhooks.kubeconfig");
    fs::write(
        &kubeconfig,
        json!({"apiVersion": "v1", "kind": "Config", "users": [{"name": "*", "user": user}]}).to_string(),
    )?;
    let version = "apiserver.config.k8s.io/v1";
    let plugin = json!({
        "name": "MutatingAdmissionWebhook",
        "configuration": {"apiVersion": version, "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": kubeconfig},
    });
    let configuration = json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": [plugin]});
    Ok(fs::write(dir.join(ADMISSION), configuration.to_string())?)
}

fn random_token() -> Result<String> {
    let mut bytes = [0; 24];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
