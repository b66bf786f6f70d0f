//! Calls to the API server. Each has a timeout, and is repeated only if the API server asks for that.

pub(super) mod access;
mod backoff;
mod connect;
pub(super) mod discovery;
pub mod dry_run;
mod error;
pub mod events;
mod installation;
mod kubeconfig;
mod list_body;
mod listing;
mod old_certificates;
pub(super) mod raw;
mod throttle;
mod watching;
pub mod writer;

pub use self::{
    backoff::backoff,
    connect::{Connection, timed},
    discovery::Crd,
    error::Error,
    events::{EventType, NewEvent},
    installation::{Installation, cluster_uid},
    kubeconfig::ClusterArgs,
    listing::{Listing, discover_kind},
    throttle::WhenPaused,
    watching::{LONGEST_RETRY, WATCH_SECONDS, watch_names, watch_one, watch_one_renewing},
};
