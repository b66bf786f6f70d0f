//! The agent's configuration file, which has the same format as Topomatik's.

mod interval;
mod sources;

use std::{collections::BTreeMap, fs, io::Read, path::Path, time::Duration};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::{interval::Interval, sources::*};

/// The size limit for the file, which is the most that a ConfigMap can hold.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// The limit on `files` entries. Each takes a thread, and their contents must together fit in one object.
const MAX_FILES: usize = 64;

/// The content of the file. Serialising it leaves out the templates, which the agent does not use. Every field is
/// optional, because YAML reads a key with nothing under it as null.
#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    #[serde(skip_serializing_if = "Option::is_none")]
    minimum_reconciliation_interval: Option<Interval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lldp: Option<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<BTreeMap<String, File>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Hardware>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hostname: Option<Hostname>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Link>,
    #[serde(skip_serializing)]
    pub label_templates: Option<BTreeMap<String, Option<String>>>,
    #[serde(skip_serializing)]
    pub taint_templates: Option<BTreeMap<String, TaintTemplate>>,
    /// The paths of the keys that the file has and the agent does not know.
    #[serde(skip)]
    pub unknown_keys: Vec<String>,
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

    pub fn pause_between_writes(&self) -> Duration {
        Interval::duration(&self.minimum_reconciliation_interval).unwrap_or(Duration::from_secs(1))
    }

    pub fn read(path: &Path, parse: fn(&str) -> anyhow::Result<Self>) -> anyhow::Result<Self> {
        let read = || {
            let mut text = String::new();
            let size = fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
            ensure!(size as u64 <= MAX_FILE_BYTES, "it is larger than {MAX_FILE_BYTES} bytes");
            parse(&text)
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let (config, unknown_keys) = read_yaml::<Option<Self>>(text)?;
        config.context("it is empty")?.checked(unknown_keys)
    }

    pub fn checked(self, unknown_keys: Vec<String>) -> anyhow::Result<Self> {
        ensure!(self.files.iter().flatten().count() <= MAX_FILES, "files has more than {MAX_FILES} entries");
        for (name, file) in self.files.iter().flatten() {
            file.check().with_context(|| format!("files[{name:?}]"))?;
        }
        Ok(Self { unknown_keys, ..self })
    }
}

/// Returns the document, and the paths of the keys that its type does not have.
pub fn read_yaml<T: DeserializeOwned>(text: &str) -> anyhow::Result<(T, Vec<String>)> {
    let mut unknown_keys = Vec::new();
    // serde_ignored puts a "?" in a key's path for each `Option` that it passes.
    let note = |key: serde_ignored::Path| unknown_keys.push(key.to_string().replace("?.", ""));
    let document = serde_saphyr::with_deserializer_from_str(text, |yaml| serde_ignored::deserialize(yaml, note))
        .map_err(|error| anyhow::anyhow!(error.render_with_formatter(&serde_saphyr::UserMessageFormatter)))?;
    Ok((document, unknown_keys))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(text: &str) -> String {
        serde_json::to_string(&Config::parse(text).unwrap()).unwrap()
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
        assert_eq!(Config::parse(text).unwrap().unknown_keys, ["lldp.enable", "files.a.every", "bgp"]);
    }

    #[test]
    fn intervals_have_a_default_and_a_floor() {
        for (text, milliseconds) in [("0", 1000), ("0s", 1000), ("null", 1000), ("1ns", 100), ("1m0.5s", 60_500)] {
            let config = Config::parse(&format!("minimumReconciliationInterval: {text}")).unwrap();
            assert_eq!(config.pause_between_writes().as_millis(), milliseconds, "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        let many = Vec::from_iter((0..=MAX_FILES).map(|index| format!("f{index}: {{path: /a}}"))).join(", ");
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
            let error = format!("{:#}", Config::parse(text).unwrap_err());
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
