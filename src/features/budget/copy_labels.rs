//! Chooses which of a workload's labels its budget gets.

use crate::{k8s::Globs, keys::is_tracking};

/// A policy's `copyLabels`.
#[derive(Debug)]
pub struct CopyLabels(Globs);

impl CopyLabels {
    pub fn new(globs: Option<&[String]>) -> Self {
        Self(globs.map_or_else(|| Globs::new(&["*"]), Globs::new))
    }

    pub fn includes(&self, key: &str) -> bool {
        self.0.matches(key) && !is_tracking(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copied(globs: Option<&[&str]>) -> Vec<&'static str> {
        let globs = globs.map(|globs| Vec::from_iter(globs.iter().map(ToString::to_string)));
        let labels = ["app", "example.com/team", "objectset.rio.cattle.io/hash", "tanka.dev/environment"];
        labels.into_iter().filter(|key| CopyLabels::new(globs.as_deref()).includes(key)).collect()
    }

    #[test]
    fn globs_choose_among_the_labels_that_no_known_tool_prunes_by() {
        assert_eq!(copied(None), ["app", "example.com/team"]);
        assert_eq!(copied(Some(&["*"])), ["app", "example.com/team"]);
        assert_eq!(copied(Some(&["example.com/*", "tanka.dev/*"])), ["example.com/team"]);
        assert_eq!(copied(Some(&["!example.com/*"])), ["app"]);
        assert_eq!(copied(Some(&[])), [""; 0]);
    }
}
