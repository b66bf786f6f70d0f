//! The error for a mistake in a Placement's spec, which the condition PlacementMisconfigured reports.

use std::fmt;

/// Why a Placement is misconfigured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misconfiguration {
    /// The name that OCM gives the stage in its message. Most stages have none.
    pub stage: Option<&'static str>,
    pub message: String,
}

/// This lets `?` return an error that `Rules` holds, from behind a reference.
impl From<&Self> for Misconfiguration {
    fn from(misconfiguration: &Self) -> Self {
        misconfiguration.clone()
    }
}

impl fmt::Display for Misconfiguration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.stage {
            Some(stage) => write!(f, "{stage}:{}", self.message),
            None => f.write_str(&self.message),
        }
    }
}
