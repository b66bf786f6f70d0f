//! What Trimtab knows of a cluster, and how it talks to one.

// One object, and its parts.
mod condition;
mod digest;
mod duration;
mod id;
mod key;
mod managers;
mod manifest;
mod object;
mod paths;
mod string_map;
mod taints;

// Many objects: `watch` fills one `store` for each resource of the `caches`.
mod access;
mod caches;
mod snapshot;
mod store;
mod watch;

// Calls to the API server.
mod client;
mod error;
pub mod events;
mod installation;
mod lease;
mod listing;
mod resource;
mod text;
mod writer;

// What Prometheus reads.
mod gauges;
mod metrics;

pub use access::{Verb, rbac_rule};
pub use caches::{Caches, Change, Need, Needs};
pub use client::{ClusterArgs, backoff, timed, watch_one};
pub use condition::Statement;
pub use digest::Digest;
pub use duration::parse_duration;
pub use error::Error;
pub use gauges::Gauges;
pub use id::ObjectId;
pub use installation::{CONFIGURATION, Installation, namespace_uid};
pub use key::{Field, Key};
pub use lease::{Elector, Mandate};
pub use listing::Listing;
pub use managers::{CONTROLLER_MANAGER, Managers, REPAIR_MANAGER};
pub use manifest::{Manifest, drop_nulls};
pub use metrics::{Metrics, RepairMetrics, ReviewOutcome, Source};
pub use object::{LAST_APPLIED, MIRROR, Object, Owner, Strings};
pub use paths::Paths;
pub use resource::{Kind, ResourceName};
pub use snapshot::{Objects, Snapshot};
pub use store::Health;
pub use string_map::StringMap;
pub use taints::Taints;
pub use writer::{Writer, fetch};
