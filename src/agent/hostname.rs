//! The `hostname` source, which reports the machine's name and the parts of it that a pattern's named groups
//! capture.

use std::{thread::sleep, time::Duration};

use anyhow::Context;

use super::{FactSink, Facts};
use crate::agent_config::{Hostname, Interval, Pattern};

pub fn run(config: &Hostname, mut sink: FactSink) -> ! {
    loop {
        if let Some(name) = sink.report(nix::unistd::gethostname().context("cannot read the hostname")) {
            sink.edit(|known| *known = facts(&name.to_string_lossy(), config.pattern.as_ref()));
        }
        sleep(Interval::duration(&config.interval).unwrap_or(Duration::from_secs(60)));
    }
}

/// Returns the name and its captured parts. As in Go, a group that takes no part in the match gives an empty
/// string.
fn facts(name: &str, pattern: Option<&Pattern>) -> Facts {
    let mut facts = Facts::from_iter([("value".into(), name.into())]);
    if let Some(Pattern(regex)) = pattern
        && let Some(captures) = regex.captures(name)
    {
        for group in regex.capture_names().flatten() {
            facts.insert(group.into(), captures.name(group).map_or("", |part| part.as_str()).into());
        }
    }
    facts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn named_groups_are_facts_where_the_pattern_matches() {
        let pattern = Pattern::try_from(r"^(?P<site>[a-z]+)-(r(?P<rack>\d+)-)?\d+$".to_owned()).unwrap();
        let found = |name| json!(facts(name, Some(&pattern)));
        assert_eq!(found("par-r12-3"), json!({"value": "par-r12-3", "site": "par", "rack": "12"}));
        assert_eq!(found("par-3"), json!({"value": "par-3", "site": "par", "rack": ""}));
        assert_eq!(found("localhost"), json!({"value": "localhost"}));
    }
}
