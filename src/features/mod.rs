//! The features. Each has a folder of its own, and imports no other feature.

pub mod budget;
pub mod drain;
pub mod metadata;
pub mod node;
pub mod placement;
pub mod pod;

use crate::app::Features;

/// This is the one list of features. Placements are scheduled only if there is a `hub_mode`, and DrainPolicies are in
/// force only with `drains`.
pub fn with(hub_mode: Option<placement::HubMode>, drains: bool) -> Features {
    let (drain, placement) = (drain::feature(drains), placement::feature(hub_mode));
    Features(vec![metadata::feature(), budget::feature(), drain, node::feature(), pod::feature(), placement])
}

/// Returns the features for a command that does not know the flags of `trimtab run`.
pub fn all(hub_mode: Option<placement::HubMode>) -> Features {
    with(hub_mode, true)
}
