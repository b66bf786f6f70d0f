//! Loads each replica's certificate from a directory, or from the Secret that the leader maintains.

use std::{
    convert::Infallible,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tokio::sync::watch;
use tracing::{info, warn};

use super::serving::{CA, CERTIFICATE, Files, KEY, ServingCert, TlsSettings};
use crate::{
    k8s::{Error, watch_one},
    metrics::{Metrics, Source},
};

pub const SECRET: &str = "trimtab-tls";
/// The directory is polled, because a kubelet swaps a mounted Secret by renaming a link, which file watches handle
/// badly.
const POLL: Duration = Duration::from_secs(1);

/// Where the webhook's certificate comes from.
pub enum Certificates {
    SelfManaged { lifetime: Duration },
    Directory(PathBuf),
}

/// Publishes each valid certificate that it reads. While the files are invalid, the last valid one stays in use.
pub struct Loader {
    pub settings: TlsSettings,
    pub serving_certs: watch::Sender<Option<Arc<ServingCert>>>,
    pub metrics: Arc<Metrics>,
}

impl Loader {
    pub fn load_directory(&self, dir: &Path) -> anyhow::Result<()> {
        let mut files = Files::new();
        for name in [CERTIFICATE, KEY, CA] {
            match fs::read(dir.join(name)) {
                Err(error) if name == CA && error.kind() == io::ErrorKind::NotFound => {}
                // cert-manager leaves the CA's file empty if the issuer names no CA.
                Ok(pem) if name == CA && pem.is_empty() => {}
                read => drop(files.insert(name.into(), read.with_context(|| format!("cannot read {name}"))?)),
            }
        }
        self.load(files)
    }

    pub async fn follow_directory(self, dir: PathBuf) -> anyhow::Result<Infallible> {
        let mut last_error = None;
        loop {
            tokio::time::sleep(POLL).await;
            let cause = self.load_directory(&dir).err().map(|error| format!("{error:#}"));
            if cause.is_some() {
                self.metrics.count_error(Source::Certificate);
            }
            if std::mem::replace(&mut last_error, cause) != last_error && last_error.is_some() {
                warn!(cause = last_error, "cannot use --tls-dir; keeping the last good certificate");
            }
        }
    }

    pub async fn follow_secret(self, secrets: Api<Secret>) -> anyhow::Result<Infallible> {
        let mut versions = watch_one(secrets, SECRET);
        while let Some(version) = versions.next().await {
            match version {
                Ok(Some(secret)) => {
                    if let Err(error) = self.load(files_of(&secret)) {
                        let cause = format!("{error:#}");
                        warn!(secret = SECRET, cause, "cannot use the Secret; the leader will replace it");
                    }
                }
                Err(error @ Error::Forbidden(_)) if self.serving_certs.borrow().is_none() => {
                    return Err(error)
                        .with_context(|| format!("Trimtab needs list and watch on the Secret {SECRET}, or --tls-dir"));
                }
                Err(_) => self.metrics.count_error(Source::Certificate),
                Ok(None) => {}
            }
        }
        anyhow::bail!("the watch of the Secret {SECRET} ended")
    }

    fn load(&self, files: Files) -> anyhow::Result<()> {
        if self.serving_certs.borrow().as_ref().is_none_or(|cert| cert.files != files) {
            let cert = self.settings.read(files, Timestamp::now())?;
            info!(expires = %cert.expires, "loaded the certificate");
            self.metrics.certificate_expiry.set(cert.expires.as_second());
            self.serving_certs.send_replace(Some(Arc::new(cert)));
        }
        Ok(())
    }
}

/// Returns the Secret's files. A missing CA is read as an empty file, so that the Secret counts as invalid: nothing
/// else would register a CA for it.
pub fn files_of(secret: &Secret) -> Files {
    let data = secret.data.iter().flatten().map(|(name, bytes)| (name.clone(), bytes.0.clone()));
    [(CA.into(), Vec::new())].into_iter().chain(data).collect()
}
