//! The inputs that the stages of one decision share.

use jiff::Timestamp;

use super::{Cluster, Fleet, Name};
use crate::k8s::ObjectId;

/// What the stages of one decision share, as in the Kubernetes scheduler framework.
pub struct CycleState<'a> {
    pub fleet: &'a Fleet,
    /// The clusters that the Placement has selected now, sorted by name. A cluster appears once for each page that
    /// lists it.
    pub current: Vec<Name>,
    pub now: Timestamp,
}

impl<'a> CycleState<'a> {
    pub fn new(placement: &ObjectId, fleet: &'a Fleet, now: Timestamp) -> Self {
        let mut current = fleet.pages.selected_by(placement);
        current.sort_unstable();
        Self { fleet, current, now }
    }

    pub fn times_selected(&self, name: &Name) -> u32 {
        (self.current.partition_point(|it| it <= name) - self.current.partition_point(|it| it < name)) as u32
    }

    pub fn is_selected(&self, cluster: &Cluster) -> bool {
        self.current.binary_search(cluster.name()).is_ok()
    }
}
