//! A queue without duplicates, in which watch events overtake a resync of the whole cluster.

use std::collections::{HashMap, VecDeque};

use crate::k8s::ObjectId;

/// One turn in this many goes to low priority, so that a busy cluster cannot starve a resync.
const LOW_PRIORITY_TURN: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// A watch event, a timer or a finished write queued the object.
    High,
    /// A list, a resync or a change to the policies queued the object.
    Low,
}

#[derive(Default)]
pub struct WorkQueue {
    /// There is one queue for each priority. An entry that disagrees with `waiting` has moved, and is skipped.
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
        let first = if self.turn.is_multiple_of(LOW_PRIORITY_TURN) { Priority::Low } else { Priority::High };
        let next = [first, Priority::High, Priority::Low].into_iter().find_map(|priority| self.pop_at(priority));
        if next.is_none() {
            // This frees the memory that a resync took, which is not needed again soon.
            *self = Self::default();
        }
        next
    }

    fn pop_at(&mut self, priority: Priority) -> Option<(ObjectId, Priority)> {
        while let Some(id) = self.queues[priority as usize].pop_front() {
            if self.waiting.get(&id) == Some(&priority) {
                self.waiting.remove(&id);
                return Some((id, priority));
            }
        }
        None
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
