//! The handle through which a source passes its facts and its health to the NodeFacts writer.

use serde_json::Value;
use tokio::sync::watch;
use tracing::{info, warn};

use super::collected::{Collected, Facts};
use crate::features::node::SourceStatus;

/// The most characters of a failure's cause that are published.
const LONGEST_MESSAGE: usize = 300;

/// Where one source puts its facts.
pub struct FactSink {
    section: &'static str,
    source: String,
    collected: watch::Sender<Collected>,
    last_error: Option<String>,
}

impl FactSink {
    pub fn new(section: &'static str, source: String, collected: watch::Sender<Collected>) -> Self {
        Self { section, source, collected, last_error: None }
    }

    /// Changes the source's section of the facts, and notifies the writer only if that made a difference.
    pub fn edit(&self, change: impl FnOnce(&mut Facts)) {
        self.collected.send_if_modified(|Collected { facts, .. }| {
            let old = facts.get(self.section).and_then(Value::as_object).cloned().unwrap_or_default();
            let mut new = old.clone();
            change(&mut new);
            let differs = new != old;
            if differs {
                facts.insert(self.section.into(), new.into());
            }
            differs
        });
    }

    /// Sets one fact. If reading it failed, the fact keeps its last value.
    pub fn set(&mut self, fact: &str, found: anyhow::Result<String>) {
        if let Some(value) = self.report(found) {
            self.edit(|facts| drop(facts.insert(fact.into(), value.into())));
        }
    }

    /// Returns the value of a successful result. A failure is logged and published when it starts, changes or ends.
    pub fn report<T>(&mut self, outcome: anyhow::Result<T>) -> Option<T> {
        let last_error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        match &last_error {
            _ if last_error == self.last_error => {}
            Some(cause) => warn!(source = self.source, cause, "a source is failing; its last facts stand"),
            None => info!(source = self.source, "a source works again"),
        }
        let message = last_error.iter().flat_map(|cause| cause.chars()).take(LONGEST_MESSAGE).collect();
        let health = Some(SourceStatus { healthy: outcome.is_ok(), message });
        self.collected.send_if_modified(|it| it.sources.insert(self.source.clone(), health.clone()) != Some(health));
        self.last_error = last_error;
        outcome.ok()
    }
}
