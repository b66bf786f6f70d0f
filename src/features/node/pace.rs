//! Lets taints that evict Pods go on one Node at a time, with a pause in between.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

#[derive(Default)]
pub struct Pace {
    /// This Node may be tainted. It keeps its turn until that is done, so a write that fails stops the rollout.
    turn: Option<Arc<str>>,
    last_turn_ended: Option<Timestamp>,
}

impl Pace {
    /// Gives the Node the turn, or returns the earliest time at which it can get it.
    pub fn take_turn(&mut self, node: &Arc<str>, pause: SignedDuration, now: Timestamp) -> Result<(), Timestamp> {
        let pause_begins = match &self.turn {
            Some(holder) if holder == node => return Ok(()),
            Some(_) => Some(now),
            None => self.last_turn_ended,
        };
        if let Some(until) = pause_begins.map(|begin| begin.checked_add(pause).unwrap_or(Timestamp::MAX))
            && until > now
        {
            return Err(until);
        }
        self.turn = Some(node.clone());
        Ok(())
    }

    /// Starts the pause if it was this Node's turn.
    pub fn end_turn(&mut self, node: &str, now: Timestamp) {
        if self.turn.as_deref() == Some(node) {
            self.pause(now);
        }
    }

    pub fn pause(&mut self, now: Timestamp) {
        *self = Self { turn: None, last_turn_ended: Some(now) };
    }
}
