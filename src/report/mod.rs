//! TrimtabReport: what Trimtab has done to a cluster, and whether the cluster's nodes can be drained.
//!
//! Each [`Section`] collects one field of the report's status, and says how to show it. `sections` has the
//! ones that belong to no feature, and puts them all together.

mod api;
mod bounded;
mod context;
mod local;
mod render;
mod schedule;
mod section;
mod sections;
#[cfg(test)]
mod tests;
mod view;

pub use self::{
    api::{Cause, NAME, Status, TrimtabReport, reports},
    bounded::{Cap, List, Text},
    context::{ReportContext, Selection, list_nodes},
    local::LocalReport,
    schedule::{INTERVAL_SECONDS, REQUESTED_AT, Refresh, Schedule},
    section::{AnySection, Section, SectionStatus},
    sections::{FluxRoot, Sections},
    view::{Remark, Table, Tone, View},
};
