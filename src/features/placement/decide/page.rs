//! Divides the selected clusters into decision groups, and the groups into pages.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Serialize;

use super::{Cluster, Leaving, Name, selector::ClusterSelector};
use crate::{
    features::placement::api::{self, GroupStrategy},
    k8s::Strings,
};

/// The most clusters in one page. This is OCM's number, and keeps a page far below etcd's size limit.
const PAGE_SIZE: usize = 100;
const INFIX: &str = "-decision-";

/// The content of one PlacementDecision of a Placement.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    pub name: Name,
    pub group_index: i32,
    pub group_name: String,
    /// The clusters that the page lists, sorted by name.
    pub clusters: Vec<Name>,
    /// Those of them that have been replaced.
    #[serde(skip_serializing_if = "Leaving::is_empty")]
    pub leaving: Leaving,
}

impl Page {
    /// Returns the only page of a Placement that selects nothing.
    pub fn empty(placement: &str) -> Self {
        Self { name: page_name(placement, 1), ..Self::default() }
    }

    /// Returns the clusters that the page lists and that have not been replaced.
    pub fn selected(&self) -> impl Iterator<Item = &Name> {
        self.clusters.iter().filter(|it| !self.leaving.contains_key(*it))
    }

    /// Returns the name of the Placement that would give one of its pages this name.
    pub(super) fn placement_of(page: &str) -> Option<&str> {
        page.rsplit_once(INFIX).map(|(placement, _)| placement)
    }

    pub fn labels(&self, placement: &str) -> Strings {
        Strings::from([
            (api::PLACEMENT_LABEL.into(), placement.into()),
            (api::GROUP_NAME_LABEL.into(), self.group_name.clone()),
            (api::GROUP_INDEX_LABEL.into(), self.group_index.to_string()),
        ])
    }
}

pub(super) fn leaving_among<'a>(clusters: impl IntoIterator<Item = &'a Name>, leaving: &Leaving) -> Leaving {
    clusters.into_iter().filter_map(|name| leaving.get(name).map(|replaced| (name.clone(), *replaced))).collect()
}

fn page_name(placement: &str, number: usize) -> Name {
    format!("{placement}{INFIX}{number}").into()
}

enum Size {
    Clusters(i32),
    Percent(i32),
}

/// A Placement's `groupStrategy`, compiled.
pub struct Grouping {
    size: Size,
    named: Vec<(String, ClusterSelector)>,
}

impl Grouping {
    pub fn compile(strategy: GroupStrategy) -> Result<Self, String> {
        let size = match strategy.clusters_per_decision_group {
            None => Size::Percent(100),
            Some(IntOrString::Int(clusters)) => Size::Clusters(clusters),
            Some(IntOrString::String(text)) => Size::Percent(
                (text.strip_suffix('%').and_then(|percent| percent.parse().ok()))
                    .ok_or_else(|| format!("{text} invalid type: string is not a percentage"))?,
            ),
        };
        let named = strategy.decision_groups.into_iter();
        let named = named.map(|it| Ok((it.group_name, ClusterSelector::compile(it.group_cluster_selector)?)));
        Ok(Self { size, named: named.collect::<Result<_, String>>()? })
    }

    /// Returns the position of the first named group that matches the cluster. Clusters that match none come last.
    pub fn group_position(&self, cluster: &Cluster) -> usize {
        self.named.iter().position(|(_, selector)| selector.matches(cluster)).unwrap_or(self.named.len())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.named.iter().map(|(name, _)| name.as_str())
    }

    pub fn pages(&self, placement: &str, listed: &[&Cluster], leaving: &Leaving) -> Vec<Page> {
        let size = match self.size {
            Size::Clusters(clusters) => clusters as f64,
            // OCM computes this in floating point, where 7% of 100 rounds up to 8, and our groups must match its.
            Size::Percent(percent) => (f64::from(percent) / 100.0 * listed.len() as f64).ceil(),
        };
        let size = if size >= 1.0 { size as usize } else { usize::MAX };
        let mut placed = Vec::from_iter(listed.iter().map(|cluster| (self.group_position(cluster), cluster.name())));
        placed.sort_unstable();
        let groups = placed.chunk_by(|a, b| a.0 == b.0).flat_map(|run| run.chunks(size)).zip(0..);
        let pages = groups.flat_map(|(group, index)| group.chunks(PAGE_SIZE).map(move |page| (page, index)));
        let pages = Vec::from_iter(pages.zip(1..).map(|((page, group_index), number)| Page {
            name: page_name(placement, number),
            group_index,
            group_name: self.named.get(page[0].0).map(|(name, _)| name.clone()).unwrap_or_default(),
            clusters: page.iter().map(|(_, name)| Name::clone(name)).collect(),
            leaving: leaving_among(page.iter().map(|(_, name)| *name), leaving),
        }));
        if pages.is_empty() { vec![Page::empty(placement)] } else { pages }
    }
}
