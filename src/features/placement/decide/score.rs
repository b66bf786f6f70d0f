//! Scores clusters with a Placement's prioritizers. The arithmetic rounds exactly as OCM's does, because one point
//! can change which cluster is selected.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use super::{Cluster, CycleState, Name};
use crate::features::placement::api::{
    AddOn, CoordinateType, PrioritizerConfiguration, PrioritizerPolicy, ScoreCoordinate,
};

const NANOSECOND: SignedDuration = SignedDuration::from_nanos(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Prioritizer {
    Balance,
    Steady,
    Cpu,
    Memory,
    AddOn(AddOn),
}

impl fmt::Display for Prioritizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Balance => f.write_str("Balance"),
            Self::Steady => f.write_str("Steady"),
            Self::Cpu => f.write_str("ResourceAllocatableCPU"),
            Self::Memory => f.write_str("ResourceAllocatableMemory"),
            Self::AddOn(AddOn { resource_name, score_name }) => write!(f, "AddOn/{resource_name}/{score_name}"),
        }
    }
}

impl Prioritizer {
    fn named(coordinate: ScoreCoordinate) -> Result<Self, String> {
        match coordinate.r#type {
            CoordinateType::AddOn => coordinate.add_on.map(Self::AddOn).ok_or("addOn should not be empty".into()),
            CoordinateType::BuiltIn => [Self::Balance, Self::Steady, Self::Cpu, Self::Memory]
                .into_iter()
                .find(|known| known.to_string() == coordinate.built_in)
                .ok_or_else(|| format!("incorrect builtin prioritizer: {}", coordinate.built_in)),
        }
    }

    /// Returns a score for each cluster, in the same order.
    pub fn scores(&self, clusters: &[&Cluster], state: &CycleState) -> Vec<i64> {
        let each = |score: &dyn Fn(&Cluster) -> i64| clusters.iter().map(|cluster| score(cluster)).collect();
        match self {
            Self::Steady => each(&|cluster| if state.is_selected(cluster) { 100 } else { 0 }),
            Self::Balance => {
                let usage = state.fleet.pages.usage();
                let by_others = |name: &Name, count: &u32| count.saturating_sub(state.times_listed(name));
                let most = usage.iter().fold(0, |most, (name, count)| match *count > most {
                    true => by_others(name, count).max(most),
                    false => most,
                });
                each(&|it| balance(usage.get(it.name()).map_or(0, |count| by_others(it.name(), count)), most))
            }
            Self::Cpu | Self::Memory => {
                let amount = |cluster: &Cluster| if *self == Self::Cpu { cluster.cpu } else { cluster.memory };
                let amounts = clusters.iter().filter_map(|cluster| amount(cluster));
                let (least, most) = amounts.fold((f64::MAX, f64::MIN), |(min, max), it| (min.min(it), max.max(it)));
                each(&|cluster| amount(cluster).map_or(0, |amount| resource(amount, least, most)))
            }
            Self::AddOn(AddOn { resource_name, score_name }) => each(&|cluster| {
                let published = state.fleet.scores(cluster.name(), resource_name);
                let valid = published.filter(|it| it.valid_until.is_none_or(|until| state.now <= until));
                let score = valid.and_then(|it| it.scores.iter().find(|score| score.name == *score_name));
                score.map_or(0, |score| score.value.into())
            }),
        }
    }
}

/// Scores a cluster that `count` pages of other Placements list, where the most used cluster has `most`.
pub fn balance(count: u32, most: u32) -> i64 {
    if count == 0 { 100 } else { 2 * (100.0 * (0.5 - f64::from(count) / f64::from(most))) as i64 }
}

/// Scales an amount to a score, from -100 for `least` to 100 for `most`.
pub fn resource(amount: f64, least: f64, most: f64) -> i64 {
    if most == least { 100 } else { (((amount - least) / (most - least) - 0.5) * 2.0 * 100.0) as i64 }
}

pub struct Weights {
    /// The prioritizers in use, each with a weight that is not 0.
    pub prioritizers: Vec<(Prioritizer, i64)>,
    /// Whether the Placement lists Balance itself. Only then may Balance take a cluster away from it.
    pub names_balance: bool,
}

/// The weighted scores of some clusters, in their order.
pub struct Totals {
    pub all: Vec<i64>,
    /// The part of each total that comes from Balance.
    pub balance: Vec<i64>,
}

impl Weights {
    pub fn compile(policy: PrioritizerPolicy) -> Result<Self, String> {
        let mut coordinates = match policy.mode.as_str() {
            "Additive" | "" => ["Balance", "Steady"]
                .map(|name| (ScoreCoordinate { built_in: name.into(), ..Default::default() }, 1))
                .into(),
            "Exact" => Vec::new(),
            mode => return Err(format!("incorrect prioritizer policy mode: {mode}")),
        };
        let mut listed = policy.configurations.iter().flat_map(|it| &it.score_coordinate);
        let names_balance = listed.any(|it| Prioritizer::named(it.clone()) == Ok(Prioritizer::Balance));
        for PrioritizerConfiguration { score_coordinate, weight } in policy.configurations {
            coordinates.push((score_coordinate.ok_or("scoreCoordinate field is required")?, weight));
        }
        // If a built-in prioritizer is listed twice, only the last entry counts. Every add-on entry counts.
        let mut seen = std::collections::HashSet::new();
        let counts = |(it, weight): &(ScoreCoordinate, i32)| {
            (matches!(it.r#type, CoordinateType::AddOn) || seen.insert(it.built_in.clone())) && *weight != 0
        };
        let counting = Vec::from_iter(coordinates.into_iter().rev().filter(counts));
        let named = counting.into_iter().rev().map(|(it, weight)| Ok((Prioritizer::named(it)?, weight.into())));
        Ok(Self { prioritizers: named.collect::<Result<_, String>>()?, names_balance })
    }

    pub fn of(&self, wanted: &Prioritizer) -> Option<i64> {
        self.prioritizers.iter().find(|(prioritizer, _)| prioritizer == wanted).map(|(_, weight)| *weight)
    }

    pub fn add_ons(&self) -> impl Iterator<Item = &AddOn> {
        self.prioritizers
            .iter()
            .filter_map(|(it, _)| if let Prioritizer::AddOn(add_on) = it { Some(add_on) } else { None })
    }

    pub fn totals(&self, clusters: &[&Cluster], state: &CycleState) -> Totals {
        let mut totals = Totals { all: vec![0; clusters.len()], balance: vec![0; clusters.len()] };
        for (prioritizer, weight) in &self.prioritizers {
            let scores = Vec::from_iter(prioritizer.scores(clusters, state).into_iter().map(|score| weight * score));
            totals.all.iter_mut().zip(&scores).for_each(|(total, score)| *total += score);
            if *prioritizer == Prioritizer::Balance {
                totals.balance = scores;
            }
        }
        totals
    }

    /// Returns when the next of these clusters' add-on scores expires, and a warning about those that have expired.
    pub fn expiry(&self, clusters: &[&Cluster], state: &CycleState) -> (Option<Timestamp>, Option<String>) {
        let (mut next, mut warning) = (None, None);
        for add_on @ AddOn { resource_name, .. } in self.add_ons() {
            let mut expired = Vec::new();
            for name in clusters.iter().map(|cluster| cluster.name()) {
                match state.fleet.scores(name, resource_name).and_then(|scores| scores.valid_until) {
                    Some(until) if until < state.now => expired.push(format!("{name}/{resource_name}")),
                    // A score is still valid at `validUntil` itself, so it expires just after.
                    until => next = next.into_iter().chain(until.and_then(|it| it.checked_add(NANOSECOND).ok())).min(),
                }
            }
            if !expired.is_empty() {
                let plugin = Prioritizer::AddOn(add_on.clone());
                warning = Some(format!("AddOnPlacementScores {} expired in plugin {plugin}", expired.join(" ")));
            }
        }
        (next, warning)
    }
}
