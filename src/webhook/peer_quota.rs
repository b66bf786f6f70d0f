//! Shares a limited capacity, such as connections or memory, among IP addresses. When it runs out, the peer that holds
//! the most loses a share, so a greedy peer cannot lock others out.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct PeerQuota(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    capacity: usize,
    next_id: u64,
    total: usize,
    holdings: BTreeMap<u64, Holding>,
}

struct Holding {
    peer: IpAddr,
    amount: usize,
    revoked: CancellationToken,
}

/// A part of the quota, which is given back when it is dropped.
pub struct Share {
    quota: PeerQuota,
    id: u64,
    /// This is cancelled when the share is revoked. The holder must then free what the share stands for.
    pub revoked: CancellationToken,
}

impl PeerQuota {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(State { capacity, ..Default::default() })))
    }

    /// Takes a share. If that exceeds the capacity, some share is revoked, which may be the new one.
    pub fn take(&self, peer: IpAddr, amount: usize) -> Share {
        let revoked = CancellationToken::new();
        let mut state = self.0.lock();
        state.next_id += 1;
        let id = state.next_id;
        state.holdings.insert(id, Holding { peer, amount: 0, revoked: revoked.clone() });
        state.grow(id, amount);
        Share { quota: self.clone(), id, revoked }
    }
}

impl Share {
    pub fn grow(&self, amount: usize) {
        self.quota.0.lock().grow(self.id, amount);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.quota.0.lock().revoke(self.id);
    }
}

impl State {
    fn grow(&mut self, id: u64, amount: usize) {
        let Some(holding) = self.holdings.get_mut(&id) else { return };
        holding.amount += amount;
        self.total += amount;
        while self.total > self.capacity {
            let mut totals = HashMap::<IpAddr, usize>::new();
            self.holdings.values().for_each(|holding| *totals.entry(holding.peer).or_default() += holding.amount);
            // The peer that holds the most loses its largest holding, or the oldest of several equal ones.
            let loser = self.holdings.iter().max_by_key(|(id, it)| (totals[&it.peer], it.amount, Reverse(**id)));
            let Some((&loser, _)) = loser else { break };
            self.revoke(loser);
        }
    }

    fn revoke(&mut self, id: u64) {
        if let Some(holding) = self.holdings.remove(&id) {
            self.total -= holding.amount;
            holding.revoked.cancel();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_peer_that_holds_most_loses_its_largest_share() {
        let (quota, modest, greedy) = (PeerQuota::new(10), [127, 0, 0, 1].into(), [127, 0, 0, 2].into());
        let shares =
            [(modest, 4), (greedy, 2), (greedy, 3), (greedy, 1)].map(|(peer, amount)| quota.take(peer, amount));
        let revoked = || shares.each_ref().map(|share| share.revoked.is_cancelled());
        assert_eq!(revoked(), [false; 4]);

        shares[0].grow(1);
        assert_eq!(revoked(), [false, false, true, false]);

        drop(shares);
        assert!(!quota.take(greedy, 10).revoked.is_cancelled());
        assert!(quota.take(greedy, 11).revoked.is_cancelled());
    }
}
