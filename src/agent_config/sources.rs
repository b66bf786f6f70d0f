//! The settings of each source of facts.

use anyhow::{Context, ensure};
use axum::http::Uri;
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::interval::Interval;

/// The size of an interface's name in Linux, with its closing zero.
const IFNAMSIZ: usize = 16;

#[derive(Debug, Deserialize, Serialize)]
pub struct File {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Interval>,
}

impl File {
    pub fn is_url(&self) -> bool {
        self.path.contains("://")
    }

    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.path.is_empty(), "path is empty");
        if self.is_url() {
            let has_scheme = self.path.starts_with("http://") || self.path.starts_with("https://");
            ensure!(has_scheme, "a URL must begin with http:// or https://");
            self.path.parse::<Uri>().context("path is not a valid URL")?;
            ensure!(Interval::duration(&self.interval).is_some(), "a URL needs an interval, such as 5m");
        }
        Ok(())
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Hardware {
    #[serde(default)]
    pub enabled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Interval>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Hostname {
    #[serde(default)]
    pub enabled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Interval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<Pattern>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(pub Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Regex::new(&text).map(Self).map_err(|error| format!("{text:?} is not a regular expression: {error}"))
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.as_str().into()
    }
}

/// The settings of `lldp` and of `network`.
#[derive(Debug, Deserialize, Serialize)]
pub struct Link {
    #[serde(default)]
    pub enabled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<InterfaceName>,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct InterfaceName(pub String);

impl TryFrom<String> for InterfaceName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_valid = text.len() < IFNAMSIZ && text.chars().all(|c| c.is_ascii_graphic() && c != '/');
        if is_valid { Ok(Self(text)) } else { Err(format!("{text:?} is not the name of an interface")) }
    }
}
