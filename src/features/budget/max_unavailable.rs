//! How many pods a budget of ours lets be down at once.

use std::{fmt, num::NonZeroU32, str::FromStr};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// Never zero, and Kubernetes rounds a percentage up, so a drain can always go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxUnavailable {
    Pods(NonZeroU32),
    Percent(NonZeroU32),
}

impl FromStr for MaxUnavailable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (digits, most, unit): (_, _, fn(_) -> _) = match text.trim().strip_suffix('%') {
            Some(digits) => (digits, 100, Self::Percent),
            None => (text.trim(), i32::MAX.unsigned_abs(), Self::Pods),
        };
        match digits.parse().map(NonZeroU32::new) {
            Ok(Some(number)) if number.get() <= most => Ok(unit(number)),
            Ok(None) => Err("zero would block every drain".into()),
            _ => Err("it is neither a number of pods nor a percentage from 1% to 100%".into()),
        }
    }
}

impl fmt::Display for MaxUnavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pods(pods) => write!(f, "{pods}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl From<MaxUnavailable> for IntOrString {
    fn from(max_unavailable: MaxUnavailable) -> Self {
        match max_unavailable {
            MaxUnavailable::Pods(pods) => Self::Int(pods.get().cast_signed()),
            MaxUnavailable::Percent(_) => Self::String(max_unavailable.to_string()),
        }
    }
}
