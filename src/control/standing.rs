//! How far each of Trimtab's own objects is as it should be.

use tokio::sync::watch;

use crate::repair::Mark;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Behind,
    /// The watch, and so most likely every API server, has seen it as these inputs want it.
    Current(Mark),
    /// For a reason that a person must mend.
    Failing(String),
}

#[derive(Clone)]
pub struct Standings {
    pub ledger: watch::Receiver<Standing>,
    pub registration: watch::Receiver<Standing>,
    pub certificate: watch::Receiver<Standing>,
}

impl Standings {
    /// The certificate does not count: a rotation is no reason to wait.
    pub fn are_current(&self, mark: Mark) -> bool {
        [&self.ledger, &self.registration].iter().all(|standing| *standing.borrow() == Standing::Current(mark))
    }

    pub fn failure(&self) -> Option<String> {
        failure(&self.ledger).or_else(|| self.webhook_failure())
    }

    pub fn webhook_failure(&self) -> Option<String> {
        failure(&self.registration).or_else(|| failure(&self.certificate))
    }
}

fn failure(standing: &watch::Receiver<Standing>) -> Option<String> {
    match &*standing.borrow() {
        Standing::Failing(cause) => Some(cause.clone()),
        Standing::Behind | Standing::Current(_) => None,
    }
}
