//! Informer caches. `needs` says which resources to cache, `watch` fills one `store` for each of them, and `caches`
//! shares the stores with readers.

mod access;
mod caches;
mod evidence;
mod needs;
mod snapshot;
mod store;
mod watch;

pub use self::{
    caches::{CacheEvent, Caches, Subscription},
    evidence::{Evidence, Recorder},
    needs::{Needs, Verb, rbac_rule},
    snapshot::{Objects, Snapshot},
    store::Health,
    watch::run_watches,
};
