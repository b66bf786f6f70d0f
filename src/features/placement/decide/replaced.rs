//! How a page records that one of its clusters has been replaced.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::Name;

const REPLACED: &str = "Replaced";

/// The state of a cluster that is listed only for the overlap. It is stored as the `reason` of the cluster's entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Replaced {
    /// The successor may not be listed yet, so the overlap has not begun.
    Waiting,
    At(Timestamp),
}

/// The replaced clusters of a Placement or of one page.
pub type Leaving = BTreeMap<Name, Replaced>;

impl Replaced {
    pub fn parse(reason: &str) -> Option<Self> {
        match reason.strip_prefix(REPLACED)? {
            "" => Some(Self::Waiting),
            rest => rest.strip_prefix(" at ")?.parse().ok().map(Self::At),
        }
    }
}

impl fmt::Display for Replaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Waiting => f.write_str(REPLACED),
            Self::At(time) => write!(f, "{REPLACED} at {time}"),
        }
    }
}

impl Serialize for Replaced {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
