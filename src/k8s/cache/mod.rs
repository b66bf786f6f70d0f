//! Informer caches. `needs` says which resources to cache, `watch` fills one `store` for each of them, and `caches`
//! shares the stores with readers.

mod access;
mod caches;
mod needs;
mod snapshot;
mod store;
mod watch;

pub use self::{
    caches::{CacheEvent, Caches, Subscription},
    needs::{Needs, Verb, rbac_rule},
    snapshot::{Objects, Snapshot},
    store::Health,
    watch::run_watches,
};
