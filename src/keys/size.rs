//! Makes Trimtab's keys give way when a write is close to one of Kubernetes' size limits.

use std::cmp::Reverse;

use super::record::{Origin, Record};
use crate::{
    k8s::{Edits, Field, Key, Object, validation::ANNOTATION_BYTES},
    policy::api::{RECORD, REPLACED},
};

/// By default etcd takes 1.5 MiB. Admission can add 256 KiB of annotations to an object of this size.
const LARGE_OBJECT: usize = 1280 * 1024;
/// A smaller annotation is unlikely to be what keeps an object from fitting in etcd.
const LARGE_ANNOTATION: usize = 1024;

/// Returns the only edits that admission may make to an object near a limit, or `None` if it is not near one.
/// A repair adds the keys afterwards if they fit, and costs nobody a write if they do not.
pub fn give_way(object: &Object, bytes: usize, stored_bytes: usize) -> Option<Edits> {
    let mut excess = object.annotation_bytes().saturating_sub(ANNOTATION_BYTES);
    if excess == 0 && bytes <= LARGE_OBJECT {
        return None;
    }
    let is_growing = bytes > LARGE_OBJECT && (1..bytes).contains(&stored_bytes);
    let size = |key: &Key| object.get(key).map_or(0, |value| key.name.len() + value.len());
    let record = Record::of(object, None);
    let ours =
        record.verified(object).filter(|(key, it)| key.field == Field::Annotation && it.origin != Origin::Shared);
    let mut ours = Vec::from_iter(ours.map(|(key, _)| key));
    ours.sort_by_key(|key| Reverse(size(key)));

    let mut edits = Edits::new();
    for key in ours {
        if excess > 0 || is_growing && size(&key) >= LARGE_ANNOTATION {
            excess = excess.saturating_sub(size(&key));
            edits.insert(key, None);
        }
    }
    // Without its record an object's other keys are no longer Trimtab's, so that goes last.
    for key in [REPLACED, RECORD].map(Key::annotation) {
        if excess > 0 && size(&key) > 0 {
            excess = excess.saturating_sub(size(&key));
            edits.insert(key, None);
        }
    }
    Some(edits)
}
