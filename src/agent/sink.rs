//! The handle through which a source passes its facts to the NodeFacts writer, and logs its failures.

use serde_json::{Map, Value};
use tokio::sync::watch;
use tracing::{info, warn};

/// A JSON object of facts: either all of a node's, by section, or those of one section.
pub type Facts = Map<String, Value>;

/// Where one source puts its facts.
pub struct FactSink {
    section: &'static str,
    source: String,
    all_facts: watch::Sender<Facts>,
    last_error: Option<String>,
}

impl FactSink {
    pub fn new(section: &'static str, source: String, all_facts: watch::Sender<Facts>) -> Self {
        Self { section, source, all_facts, last_error: None }
    }

    /// Changes the source's section of the facts, and notifies the writer only if that made a difference.
    pub fn edit(&self, change: impl FnOnce(&mut Facts)) {
        self.all_facts.send_if_modified(|all_facts| {
            let old = all_facts.get(self.section).and_then(Value::as_object).cloned().unwrap_or_default();
            let mut new = old.clone();
            change(&mut new);
            let differs = new != old;
            if differs {
                all_facts.insert(self.section.into(), new.into());
            }
            differs
        });
    }

    /// Sets one fact. If reading it failed, the fact keeps its last value.
    pub fn set(&mut self, fact: &str, found: anyhow::Result<String>) {
        if let Some(value) = self.log_result(found) {
            self.edit(|facts| drop(facts.insert(fact.into(), value.into())));
        }
    }

    /// Returns the value of a successful result. A failure is logged only when it starts, changes or ends.
    pub fn log_result<T>(&mut self, outcome: anyhow::Result<T>) -> Option<T> {
        let last_error = outcome.as_ref().err().map(|error| format!("{error:#}"));
        match &last_error {
            _ if last_error == self.last_error => {}
            Some(cause) => warn!(source = self.source, cause, "a source is failing; its last facts stand"),
            None => info!(source = self.source, "a source works again"),
        }
        self.last_error = last_error;
        outcome.ok()
    }
}
