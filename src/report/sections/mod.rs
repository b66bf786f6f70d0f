//! The sections that belong to no feature, and the list of all sections.

mod cluster;
mod flux;
mod list;
mod policies;
mod webhook;

pub use self::{flux::FluxRoot, list::Sections};
