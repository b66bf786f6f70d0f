//! Kubernetes objects, selectors, API calls and caches. Nothing here knows about Trimtab's policies.

mod built_in;
mod cache;
mod client;
mod globs;
mod label_index;
mod object;
mod selector;
mod units;
pub mod validation;

pub use self::{
    built_in::{built_in, misspelling},
    cache::*,
    client::*,
    globs::{Globs, is_glob, stands_for},
    label_index::{IndexKey, LabelIndex},
    object::*,
    selector::{LabelSelector, Operator, Requirement, Selector},
    units::{Quantity, Rounding, parse_duration, scaled},
};
