//! Informer caches: `watch` fills one `store` for each resource that something `needs`.

mod access;
mod caches;
mod event;
mod needs;
mod snapshot;
mod store;
mod watch;

pub use self::{
    caches::Caches,
    event::{CacheEvent, Subscription},
    needs::{Needs, Verb, rbac_rule},
    snapshot::{Objects, Snapshot},
    store::Health,
    watch::run_watches,
};
