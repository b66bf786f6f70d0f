//! Rebuilds the entries of a lost ledger from the objects that policies have created.

use kube::Client;
use tracing::warn;

use super::entries::Ledger;
use crate::{
    k8s::{Error, Listing},
    policy::{Created, Policies},
};

/// Returns entries for the kinds of which `stored` has none. They say `Keep`, so nothing
/// is withdrawn because of them.
pub async fn recover(client: &Client, policies: &Policies, stored: &Ledger) -> Ledger {
    let mut found = Ledger::default();
    for kind in policies.kinds().filter(|kind| stored.0.keys().all(|id| *kind.name != *id.kind())) {
        let Some(Created { resource, label: (key, value), origin }) = kind.creates else { continue };
        let labels = format!("{key}={value}");
        let take = |object| {
            if let Some((policy, resource)) = origin(object) {
                found.0.entry(policy).or_default().add([&resource], []);
            }
        };
        match (Listing { labels: Some(&labels), ..Listing::of(resource, &[]) }).each(client, take).await {
            Ok(_) | Err(Error::Forbidden(_)) => {}
            Err(error) => warn!(resource, error = error.to_string(), "cannot look for objects that the ledger lacks"),
        }
    }
    found
}
