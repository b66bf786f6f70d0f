//! Does the work of OCM's registration controller and webhooks, on a hub where only Trimtab runs.

mod permissions;
mod reconcile;
pub mod taints;

pub use self::{
    permissions::PermissionChecker,
    reconcile::{RESOURCES, affected_objects, next_write},
};
