//! A temporary directory that cannot outlive this process.

use std::{fs::Permissions, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::watchdog::Sweeper;

pub struct Scratch {
    dir: TempDir,
    _sweeper: Sweeper,
}

impl Scratch {
    pub fn create() -> Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("trimtab-plane-")
            // The directory holds keys and tokens, so only its owner may read it.
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("creating a scratch directory")?;
        let _sweeper = Sweeper::spawn(dir.path()).context("starting a watchdog")?;
        Ok(Self { dir, _sweeper })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}
