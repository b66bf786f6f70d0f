//! The fleet is everything that scheduling reads. Each object is parsed once, when its watch event arrives.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::Context;

use super::{Cluster, Name, page_store::PageStore, selector};
use crate::{
    features::placement::api::{self, ManagedClusterSetSpec, Scores, SelectorType},
    k8s::{Object, ObjectId, Operator, Requirement, Selector},
};

/// Whether Trimtab shares the hub cluster with OCM's own components.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HubMode {
    /// OCM's registration controller and webhooks run on the hub too.
    #[default]
    WithOcm,
    /// No part of OCM runs on the hub, so Trimtab also does the work in the `hub` module.
    Standalone,
}

/// Which clusters belong to a ManagedClusterSet.
#[derive(PartialEq)]
pub enum Set {
    Selects(Selector),
    Nothing,
    Invalid(String),
}

impl Set {
    fn parse(object: &Object) -> Self {
        let selector = match api::spec::<ManagedClusterSetSpec>(object) {
            Ok(spec) => spec.cluster_selector,
            Err(error) => return Self::Invalid(error.to_string()),
        };
        match (selector.selector_type, selector.label_selector) {
            (SelectorType::ExclusiveClusterSetLabel, _) => Self::Selects(
                [Requirement::new(api::SET_LABEL, Operator::In, [&*object.id.name])].into_iter().collect(),
            ),
            (SelectorType::LabelSelector, None) => Self::Nothing,
            (SelectorType::LabelSelector, Some(labels)) => {
                selector::of_labels(labels).map_or_else(Self::Invalid, Self::Selects)
            }
        }
    }

    pub fn has(&self, cluster: &Cluster) -> bool {
        matches!(self, Self::Selects(selector) if selector.matches(cluster.labels()))
    }
}

/// What an update to the fleet changed, as far as scheduling is concerned.
pub enum FleetChange {
    Nothing,
    /// A cluster changed. This holds its previous version, unless the cluster is new.
    Cluster(Option<Box<Cluster>>),
    Set,
    Binding,
    Scores,
    /// A page changed. This holds the Placements that it belongs to, belonged to, or is named after.
    Page(Vec<ObjectId>),
}

#[derive(Default)]
pub struct Fleet {
    pub mode: HubMode,
    pub clusters: BTreeMap<Name, Cluster>,
    pub sets: BTreeMap<Name, Set>,
    /// The names of each namespace's bindings.
    pub bindings: HashMap<Name, BTreeSet<Name>>,
    /// The AddOnPlacementScores, by their name and then by their cluster's.
    scores: HashMap<Name, HashMap<Name, Scores>>,
    pub pages: PageStore,
}

impl Fleet {
    pub fn new(mode: HubMode) -> Self {
        Self { mode, ..Self::default() }
    }

    /// Builds a fleet from these objects. Those of resources that scheduling does not read are ignored.
    pub fn of(mode: HubMode, objects: impl IntoIterator<Item = Arc<Object>>) -> anyhow::Result<Self> {
        let mut fleet = Self::new(mode);
        for object in objects {
            fleet.update(&object.id, Some(object.clone())).with_context(|| format!("cannot read {}", object.id))?;
        }
        Ok(fleet)
    }

    /// Takes in an object's new version, or its deletion. An object that cannot be parsed leaves the fleet
    /// unchanged.
    pub fn update(&mut self, id: &ObjectId, object: Option<Arc<Object>>) -> serde_json::Result<FleetChange> {
        let (namespace, name) = (id.namespace.clone(), id.name.clone());
        Ok(match (id.resource.as_str(), object) {
            (api::CLUSTERS, Some(object)) => {
                FleetChange::Cluster(self.clusters.insert(name, Cluster::parse(object)?).map(Box::new))
            }
            (api::CLUSTERS, None) => FleetChange::Cluster(self.clusters.remove(&name).map(Box::new)),
            (api::SETS, object) => {
                let old = self.sets.remove(&name);
                self.sets.extend(object.map(|object| (name, Set::parse(&object))));
                if old.as_ref() == self.sets.get(&id.name) { FleetChange::Nothing } else { FleetChange::Set }
            }
            (api::BINDINGS, Some(_)) => {
                let is_new = self.bindings.entry(namespace).or_default().insert(name);
                if is_new { FleetChange::Binding } else { FleetChange::Nothing }
            }
            (api::BINDINGS, None) => {
                if self.bindings.get_mut(&namespace).is_some_and(|names| names.remove(&name) && names.is_empty()) {
                    self.bindings.remove(&namespace);
                }
                FleetChange::Binding
            }
            (api::SCORES, Some(object)) => {
                let scores = Scores { conditions: Vec::new(), ..api::status(&object)? };
                let old = self.scores.entry(name).or_default().insert(namespace, scores);
                let is_same = old.as_ref() == self.scores(&id.namespace, &id.name);
                if is_same { FleetChange::Nothing } else { FleetChange::Scores }
            }
            (api::SCORES, None) => {
                if self.scores.get_mut(&name).is_some_and(|all| all.remove(&namespace).is_some() && all.is_empty()) {
                    self.scores.remove(&name);
                }
                FleetChange::Scores
            }
            (api::DECISIONS, object) => FleetChange::Page(self.pages.update(id, object)?),
            _ => FleetChange::Nothing,
        })
    }

    pub fn scores(&self, cluster: &str, name: &str) -> Option<&Scores> {
        self.scores.get(name)?.get(cluster)
    }

    /// Returns the sets that exist and are bound to the namespace, sorted by name.
    pub fn bound_sets(&self, namespace: &str) -> impl Iterator<Item = (&Name, &Set)> {
        self.bindings.get(namespace).into_iter().flatten().filter_map(|name| self.sets.get_key_value(name))
    }
}
