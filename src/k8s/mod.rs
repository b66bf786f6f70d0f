//! Kubernetes objects, selectors, API calls and caches. Nothing here knows about Trimtab's policies.

mod cache;
mod client;
mod duration;
mod label_index;
mod object;
mod quantity;
mod selector;
pub mod validation;

pub use self::{
    cache::*,
    client::*,
    duration::parse_duration,
    label_index::{IndexKey, LabelIndex},
    object::*,
    quantity::Quantity,
    selector::{LabelSelector, Operator, Requirement, Selector},
};
