//! A queue without duplicates, in which news overtakes a sweep of the whole cluster.

use std::collections::{HashMap, VecDeque};

use crate::cluster::ObjectId;

/// One turn in this many goes to the sweep, so that a busy cluster cannot starve it.
const SWEEPS_TURN: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    News,
    Sweep,
}

#[derive(Default)]
pub struct Lanes {
    /// May hold ids that have since moved to the other lane.
    queues: [VecDeque<ObjectId>; 2],
    waiting: HashMap<ObjectId, Lane>,
    turn: usize,
}

impl Lanes {
    pub fn push(&mut self, id: ObjectId, lane: Lane) {
        if self.waiting.get(&id).is_none_or(|current| lane < *current) {
            self.waiting.insert(id.clone(), lane);
            self.queues[lane as usize].push_back(id);
        }
    }

    pub fn pop(&mut self) -> Option<(ObjectId, Lane)> {
        self.turn += 1;
        let is_sweeps_turn = self.turn.is_multiple_of(SWEEPS_TURN);
        let order = if is_sweeps_turn { [Lane::Sweep, Lane::News] } else { [Lane::News, Lane::Sweep] };
        let next = order.into_iter().find_map(|lane| self.pop_from(lane));
        if next.is_none() {
            // A sweep's worth of memory is not needed again soon.
            *self = Self::default();
        }
        next
    }

    pub fn pop_from(&mut self, lane: Lane) -> Option<(ObjectId, Lane)> {
        while let Some(id) = self.queues[lane as usize].pop_front() {
            if self.waiting.get(&id) == Some(&lane) {
                self.waiting.remove(&id);
                return Some((id, lane));
            }
        }
        None
    }

    pub fn has_news(&self) -> bool {
        !self.queues[Lane::News as usize].is_empty()
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn news_goes_first_without_starving_the_sweep_and_nothing_comes_twice() {
        let mut lanes = Lanes::default();
        for (names, lane) in [("abc", Lane::Sweep), ("cwxyw", Lane::News), ("x", Lane::Sweep)] {
            names.chars().for_each(|name| lanes.push(ObjectId::new("pods", "", &name.to_string()), lane));
        }
        let order: String = std::iter::from_fn(|| lanes.pop()).map(|(id, _)| id.name.to_string()).collect();
        assert_eq!(order, "cwxayb");
    }
}
