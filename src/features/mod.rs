//! The features. Each has a folder of its own, and imports no other feature.

pub mod budget;
pub mod metadata;
pub mod node;
pub mod placement;

use crate::app::Features;

/// This is the one list of features. Placements are scheduled only if there is a `hub_mode`.
pub fn all(hub_mode: Option<placement::HubMode>) -> Features {
    Features(vec![metadata::feature(), budget::feature(), node::feature(), placement::feature(hub_mode)])
}
