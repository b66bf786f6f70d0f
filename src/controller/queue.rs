//! A queue without duplicates, in which news overtakes a sweep of the whole cluster.

use std::collections::{HashMap, VecDeque};

use crate::k8s::ObjectId;

/// One turn in this many goes to the sweep, so that a busy cluster cannot starve it.
const LOW_PRIORITY_TURN: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    High,
    Low,
}

#[derive(Default)]
pub struct WorkQueue {
    /// May hold ids that have since moved to the other priority.
    queues: [VecDeque<ObjectId>; 2],
    waiting: HashMap<ObjectId, Priority>,
    turn: usize,
}

impl WorkQueue {
    pub fn push(&mut self, id: ObjectId, priority: Priority) {
        if self.waiting.get(&id).is_none_or(|current| priority < *current) {
            self.waiting.insert(id.clone(), priority);
            self.queues[priority as usize].push_back(id);
        }
    }

    pub fn pop(&mut self) -> Option<(ObjectId, Priority)> {
        self.turn += 1;
        let is_low_priority_turn = self.turn.is_multiple_of(LOW_PRIORITY_TURN);
        let order =
            if is_low_priority_turn { [Priority::Low, Priority::High] } else { [Priority::High, Priority::Low] };
        let next = order.into_iter().find_map(|priority| self.pop_at(priority));
        if next.is_none() {
            // A sweep's worth of memory is not needed again soon.
            *self = Self::default();
        }
        next
    }

    pub fn pop_at(&mut self, priority: Priority) -> Option<(ObjectId, Priority)> {
        while let Some(id) = self.queues[priority as usize].pop_front() {
            if self.waiting.get(&id) == Some(&priority) {
                self.waiting.remove(&id);
                return Some((id, priority));
            }
        }
        None
    }

    pub fn has_high_priority(&self) -> bool {
        !self.queues[Priority::High as usize].is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn high_priority_goes_first_without_starving_low_priority_and_nothing_comes_twice() {
        let mut queue = WorkQueue::default();
        for (names, priority) in [("abc", Priority::Low), ("cwxyw", Priority::High), ("x", Priority::Low)] {
            names.chars().for_each(|name| queue.push(ObjectId::new("pods", "", &name.to_string()), priority));
        }
        let order: String = std::iter::from_fn(|| queue.pop()).map(|(id, _)| id.name.to_string()).collect();
        assert_eq!(order, "cwxayb");
    }
}
