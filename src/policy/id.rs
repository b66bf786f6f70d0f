//! The identity of a policy.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// `<Kind>/<name>`. It holds no uid, so a policy that is recreated carries on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PolicyId(Arc<str>);

impl PolicyId {
    pub fn new(kind: &str, name: &str) -> Self {
        Self(format!("{kind}/{name}").into())
    }

    pub fn of<K: kube::Resource<DynamicType = ()>>(name: &str) -> Self {
        Self::new(&K::kind(&()), name)
    }

    pub fn is<K: kube::Resource<DynamicType = ()>>(&self) -> bool {
        self.kind() == K::kind(&())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn kind(&self) -> &str {
        self.0.split_once('/').map_or("", |(kind, _)| kind)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }
}

impl fmt::Display for PolicyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
