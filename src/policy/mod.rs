//! What the policy kinds share: matching, templates, ownership, merging and status.
//!
//! Nothing here has a client or a clock.

pub mod api;
mod bid;
mod defaults;
mod draft;
mod finding;
mod guard;
mod head;
pub mod ledger;
mod merge;
pub mod patch;
mod postings;
mod record;
mod scope;
mod seal;
mod selector;
pub mod status;
mod subject;
pub mod syntax;
mod tally;
mod template;
mod tenure;
#[cfg(test)]
pub(crate) mod testing;
mod view;

pub use bid::{Bid, Wish};
pub use defaults::Defaults;
pub use draft::Draft;
pub use finding::{Category, Finding, log_changes};
pub use guard::{Hold, Holds, Occasion, is_left_alone};
pub use head::{Activity, Head, Invalid, Policy, PolicyId, Rules};
pub use merge::{ANNOTATION_BYTES, Decision, Edits, merge};
pub use postings::{Postings, Term};
pub use record::{RECORD, owners};
pub use scope::{IGNORE, Scope, Verdict, system_namespaces};
pub use seal::Seal;
pub use selector::{Operator, Requirement, Selector};
pub use subject::{Fact, Seat, Subject};
pub use tally::Tally;
pub use template::Template;
pub use tenure::{Tenure, Tenures};
pub use view::View;
