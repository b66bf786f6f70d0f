//! Decides which annotations a cached object keeps. Other people's can take 256 KiB on every Pod.

use std::collections::BTreeSet;

use super::{paths::Paths, string_map::StringMap};
use crate::k8s::globs::stands_for;

/// This annotation is on a kubelet's copy of a static Pod, which only the file on the node can change.
pub const MIRROR: &str = "kubernetes.io/config.mirror";

/// The annotation that holds the ownership record. No policy may set it, and no template sees it.
pub const RECORD: &str = "trimtab.dev/managed";

const OWN_PREFIX: &str = "trimtab.dev/";
/// Trimtab's code reads these annotations of other programs, whatever the policies say.
const ALWAYS_READ: [&str; 4] = [
    MIRROR,
    "cluster.open-cluster-management.io/experimental-scheduling-disable",
    "pdb-controller.zalando.org/non-ready-since",
    "pdb-controller.zalando.org/non-ready-ttl",
];

pub(super) fn is_read(name: &str, keep: &Paths) -> bool {
    name.starts_with(OWN_PREFIX)
        || ALWAYS_READ.contains(&name)
        || match ["metadata", "annotations"].into_iter().try_fold(keep, Paths::get) {
            Some(Paths::Within(names)) => names.keys().any(|pattern| stands_for(pattern, name)),
            all => all.is_some(),
        }
}

/// Removes the annotations that nothing reads, and returns their size.
///
/// One whose name is quoted in an annotation of Trimtab's stays. An ownership record can name a key that no policy
/// names any more, and must not seem to have lost it.
pub(super) fn drop_unread(annotations: &mut StringMap, keep: &Paths) -> usize {
    if annotations.keys().all(|name| is_read(name, keep)) {
        return 0;
    }
    let all = std::mem::take(annotations);
    let own = all.iter().filter(|(name, _)| name.starts_with(OWN_PREFIX));
    let quoted = BTreeSet::from_iter(own.flat_map(|(_, value)| value.split('"')));
    *annotations = all.iter().filter(|(name, _)| is_read(name, keep) || quoted.contains(name)).collect();
    all.bytes() - annotations.bytes()
}
