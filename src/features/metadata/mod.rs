//! MetadataPolicy: labels and annotations on objects of any kind.

mod api;
mod rules;

use std::sync::Arc;

use self::rules::MetadataKeys;
pub use self::rules::MetadataRules;
use crate::{app::Feature, policy::PolicyKind};

pub fn feature() -> Feature {
    Feature {
        policy_kind: Some(PolicyKind::of::<MetadataRules>()),
        keys: Some(Arc::new(MetadataKeys)),
        ..Feature::default()
    }
}
