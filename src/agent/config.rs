//! The agent's configuration, which is spelled as Topomatik's is.

use std::{collections::BTreeMap, fs, io::Read, path::Path, time::Duration};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::{files, hardware, hostname, links};
use crate::cluster::parse_duration;

/// All that a ConfigMap can hold.
const LARGEST_FILE: u64 = 1 << 20;
/// Each takes a thread, and together they must fit into one object.
const MOST_FILES: usize = 64;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(365 * 24 * 3600);

/// Serialised, it is the agent's part alone. Everything may be null, as a key with nothing under it is.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    #[serde(skip_serializing_if = "Option::is_none")]
    minimum_reconciliation_interval: Option<Interval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) lldp: Option<links::Config>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) files: Option<BTreeMap<String, files::Config>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) hardware: Option<hardware::Config>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) hostname: Option<hostname::Config>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) network: Option<links::Config>,
    #[serde(skip_serializing)]
    pub label_templates: Option<BTreeMap<String, Option<String>>>,
    #[serde(skip_serializing)]
    pub taint_templates: Option<BTreeMap<String, TaintTemplate>>,
}

#[derive(Debug, Deserialize)]
pub struct TaintTemplate {
    pub value: Option<String>,
    pub effect: Option<String>,
}

impl Config {
    pub fn has_templates(&self) -> bool {
        self.label_templates.iter().flatten().count() + self.taint_templates.iter().flatten().count() > 0
    }

    pub(super) fn pause_between_writes(&self) -> Duration {
        Interval::given(&self.minimum_reconciliation_interval).unwrap_or(Duration::from_secs(1))
    }
}

#[derive(Debug)]
pub struct ConfigFile {
    pub config: Config,
    pub unknown_keys: Vec<String>,
}

impl ConfigFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let mut text = String::new();
            let size = fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_string(&mut text)?;
            ensure!(size as u64 <= LARGEST_FILE, "it is larger than {LARGEST_FILE} bytes");
            Self::parse(&text)
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let mut unknown_keys = Vec::new();
        // The path of a key has a "?" for each `Option` on the way.
        let note = |key: serde_ignored::Path| unknown_keys.push(key.to_string().replace("?.", ""));
        let config: Option<Config> =
            serde_saphyr::with_deserializer_from_str(text, |yaml| serde_ignored::deserialize(yaml, note))
                .map_err(|error| anyhow::anyhow!(error.render_with_formatter(&serde_saphyr::UserMessageFormatter)))?;
        let config = config.context("it is empty")?;
        ensure!(config.files.iter().flatten().count() <= MOST_FILES, "files has more than {MOST_FILES} entries");
        for (name, file) in config.files.iter().flatten() {
            file.check().with_context(|| format!("files[{name:?}]"))?;
        }
        Ok(Self { config, unknown_keys })
    }
}

/// A duration in Go's syntax, which is printed again as it was written.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct Interval(String, Duration);

impl Interval {
    /// Zero is how Go says "not set".
    pub fn given(interval: &Option<Self>) -> Option<Duration> {
        let duration = interval.as_ref().map(|it| it.1).filter(|it| !it.is_zero())?;
        Some(duration.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL))
    }
}

impl TryFrom<String> for Interval {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match parse_duration(&text) {
            Some(duration) => Ok(Self(text, duration)),
            None => Err(format!("{text:?} is not a duration such as 30s or 1h30m")),
        }
    }
}

impl From<Interval> for String {
    fn from(interval: Interval) -> Self {
        interval.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(text: &str) -> String {
        serde_json::to_string(&ConfigFile::parse(text).unwrap().config).unwrap()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = "lldp:\n  enabled: true\nfiles:\n  zone:\n    path: /etc/zone\n    interval: 1m30s\n";
        let expected = r#"{"lldp":{"enabled":true},"files":{"zone":{"path":"/etc/zone","interval":"1m30s"}}}"#;
        for text in [
            clean.to_owned(),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            format!("---\n# Racks\n{}network:\nlabelTemplates:\n", clean.replace("true", "yes")),
        ] {
            assert_eq!(printed(&text), expected);
        }
    }

    #[test]
    fn unknown_keys_are_listed_by_their_path() {
        let text = "{lldp: {enable: true}, files: {a: {path: /a, every: 1s}}, labelTemplates: {a: b}, bgp: {}}";
        assert_eq!(ConfigFile::parse(text).unwrap().unknown_keys, ["lldp.enable", "files.a.every", "bgp"]);
    }

    #[test]
    fn intervals_have_a_default_and_a_floor() {
        for (text, milliseconds) in [("0", 1000), ("0s", 1000), ("null", 1000), ("1ns", 100), ("1m0.5s", 60_500)] {
            let file = ConfigFile::parse(&format!("minimumReconciliationInterval: {text}")).unwrap();
            assert_eq!(file.config.pause_between_writes().as_millis(), milliseconds, "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        let many = Vec::from_iter((0..=MOST_FILES).map(|index| format!("f{index}: {{path: /a}}"))).join(", ");
        for (text, cause) in [
            ("# nothing", "it is empty"),
            ("hardware: {interval: 60}", r#""60" is not a duration"#),
            ("hardware: {interval: -1s}", r#""-1s" is not a duration"#),
            ("hostname: {pattern: '(?P<a'}", "is not a regular expression"),
            ("lldp: {interface: ../eth0}", "is not the name of an interface"),
            ("files: {a: {}}", "missing field `path`"),
            ("files: {a: {path: ''}}", r#"files["a"]: path is empty"#),
            ("files: {a: {path: 'http://127.0.0.1/a'}}", r#"files["a"]: a URL needs an interval"#),
            ("files: {a: {path: 'http://a b', interval: 1s}}", "is not a valid URL"),
            ("files: {a: {path: 'ftp://127.0.0.1/a', interval: 1s}}", "http:// or https://"),
            ("lldp: {}\nlldp: {}", "duplicate"),
            ("lldp: {}\n---\nnetwork: {}", "document"),
            (&format!("files: {{{many}}}"), "more than 64"),
        ] {
            let error = format!("{:#}", ConfigFile::parse(text).unwrap_err());
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
