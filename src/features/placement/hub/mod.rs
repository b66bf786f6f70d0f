//! Does the work of OCM's registration controller and webhooks, on a hub where only Trimtab runs.

mod permissions;
mod reconcile;
pub mod taints;

pub use permissions::PermissionChecker;
pub use reconcile::RESOURCES;
pub(super) use reconcile::{affected_objects, next_write};
