//! The inputs that the stages of one decision share.

use jiff::Timestamp;

use super::{Cluster, Fleet, Leaving, Name};
use crate::k8s::ObjectId;

/// What the stages of one decision share, as in the Kubernetes scheduler framework.
pub struct CycleState<'a> {
    pub placement: &'a ObjectId,
    pub fleet: &'a Fleet,
    /// The clusters that the Placement has selected now, sorted by name.
    pub current: Vec<Name>,
    /// The clusters that it has replaced and still lists.
    pub leaving: Leaving,
    /// The clusters of both kinds, sorted by name. A cluster appears once for each page that lists it.
    listed: Vec<Name>,
    pub now: Timestamp,
}

impl<'a> CycleState<'a> {
    pub fn new(placement: &'a ObjectId, fleet: &'a Fleet, now: Timestamp) -> Self {
        let (mut listed, leaving) = (fleet.pages.listed_by(placement), fleet.pages.leaving(placement));
        listed.sort_unstable();
        let mut current = Vec::from_iter(listed.iter().filter(|it| !leaving.contains_key(*it)).cloned());
        current.dedup();
        Self { placement, fleet, current, leaving, listed, now }
    }

    pub fn times_listed(&self, name: &Name) -> u32 {
        (self.listed.partition_point(|it| it <= name) - self.listed.partition_point(|it| it < name)) as u32
    }

    pub fn is_selected(&self, cluster: &Cluster) -> bool {
        self.current.binary_search(cluster.name()).is_ok()
    }
}
