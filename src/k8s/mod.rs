//! Kubernetes itself, with nothing of Trimtab's policies in it: objects, selectors, a client and caches.

mod cache;
mod client;
mod duration;
mod label_index;
mod object;
mod quantity;
mod selector;
pub mod validation;

pub use self::{
    cache::{CacheEvent, Caches, Health, Needs, Objects, Snapshot, Subscription, Verb, rbac_rule, run_watches},
    client::{
        ClusterArgs, Error, Installation, Listing, Writer, backoff, cluster_uid, events,
        events::{EventType, NewEvent},
        fetch, timed, watch_one,
    },
    duration::parse_duration,
    label_index::{IndexKey, LabelIndex},
    object::{
        CONTROLLER_MANAGER, ConditionValue, Conditions, Digest, Edits, Field, Key, Kind, LAST_APPLIED, MIRROR,
        Manifest, Object, ObjectId, Owner, Paths, REPAIR_MANAGER, ResourceName, StringMap, Strings, drop_nulls, patch,
    },
    quantity::Quantity,
    selector::{LabelSelector, Operator, Requirement, Selector},
};
