//! Calls to the API server. Each has a timeout, and none is retried unless its caller does so.

pub(super) mod access;
mod backoff;
mod connect;
pub(super) mod discovery;
pub mod dry_run;
mod error;
pub mod events;
mod installation;
mod listing;
pub(super) mod raw;
pub mod writer;

pub use self::{
    backoff::backoff,
    connect::{ClusterArgs, LONGEST_RETRY, WATCH_SECONDS, timed, watch_one},
    discovery::Crd,
    error::Error,
    events::{EventType, NewEvent},
    installation::{Installation, cluster_uid},
    listing::Listing,
};
