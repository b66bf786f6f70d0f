//! Kubernetes objects, selectors, API calls and caches. Nothing here knows about Trimtab's policies.

mod cache;
mod client;
mod label_index;
mod object;
mod selector;
mod units;
pub mod validation;

pub use self::{
    cache::*,
    client::*,
    label_index::{IndexKey, LabelIndex},
    object::*,
    selector::{LabelSelector, Operator, Requirement, Selector},
    units::{Quantity, Rounding, parse_duration, scaled},
};
