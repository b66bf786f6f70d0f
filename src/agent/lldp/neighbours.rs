//! Chooses which of several LLDP neighbours is reported for a port, and for the machine, so that no fact flaps.

use std::time::Instant;

use serde_json::{Value, json};

use super::frame::{Announcement, Neighbour};
use crate::agent::collected::Facts;

const INTERFACES: &str = "interfaces";
/// The most neighbours that are remembered for a port. It has only one, unless a bridge wrongly forwards LLDP
/// frames.
const MAX_NEIGHBOURS: usize = 64;

/// The neighbours on one port whose last frame has not expired. The one that was seen last is at the end.
#[derive(Default)]
pub struct Neighbours(Vec<SeenNeighbour>);

struct SeenNeighbour {
    neighbour: Neighbour,
    first: Instant,
    last: Instant,
    expires: Instant,
}

impl Neighbours {
    /// Records a frame, and returns the neighbour to report for the port. A new neighbour takes over at once, which
    /// is right after a live migration. If older ones are seen again after that, they share the port with it, and
    /// the first by name is reported.
    pub fn add(&mut self, Announcement { neighbour, time_to_live }: Announcement, now: Instant) -> Option<Neighbour> {
        self.0.retain(|entry| entry.expires > now);
        let is_sender = |entry: &SeenNeighbour| {
            (&entry.neighbour.chassis_id, &entry.neighbour.port_id) == (&neighbour.chassis_id, &neighbour.port_id)
        };
        let first = self.0.iter().position(is_sender).map_or(now, |index| self.0.remove(index).first);
        if time_to_live.is_zero() {
            return None;
        } else if self.0.len() == MAX_NEIGHBOURS {
            self.0.remove(0);
        }
        self.0.push(SeenNeighbour { neighbour, first, last: now, expires: now + time_to_live });
        let last_arrival = self.0.iter().map(|entry| entry.first).max()?;
        let present = self.0.iter().filter(|entry| entry.last >= last_arrival).map(|entry| &entry.neighbour);
        present.min_by_key(|it| (it.hostname.is_none(), &it.hostname, &it.chassis_id, &it.port_id)).cloned()
    }
}

/// Returns the source's facts, updated with these ports' neighbours. Every other port keeps its entry in `known`.
pub fn facts(known: &Facts, updated: Vec<(String, Neighbour)>, is_a_port: impl Fn(&str) -> bool) -> Facts {
    let mut ports = known.get(INTERFACES).and_then(Value::as_object).cloned().unwrap_or_default();
    ports.retain(|name, _| is_a_port(name));
    ports.extend(updated.into_iter().map(|(port, neighbour)| (port, json!(neighbour))));
    let first = ports.values().min_by_key(|it| (it["hostname"].is_null(), it["hostname"].as_str()));
    let mut facts = first.and_then(Value::as_object).cloned().unwrap_or_default();
    facts.insert(INTERFACES.into(), ports.into());
    facts
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn switch(name: &str) -> Neighbour {
        let hostname = Some(name.to_owned()).filter(|name| !name.is_empty());
        Neighbour { chassis_id: format!("id-{name}"), port_id: "1".into(), hostname, description: None }
    }

    /// Sends a frame every 30 s from each letter in turn, and returns who is reported after each. A capital letter
    /// sends a shutdown frame.
    fn reported(senders: &str) -> String {
        let (mut neighbours, mut now) = (Neighbours::default(), Instant::now());
        let report = |sender: char| {
            now += Duration::from_secs(30);
            let time_to_live = Duration::from_secs(if sender.is_uppercase() { 0 } else { 120 });
            let announcement = Announcement { neighbour: switch(&sender.to_lowercase().to_string()), time_to_live };
            neighbours.add(announcement, now).map_or("-".into(), |it| it.hostname.unwrap())
        };
        senders.chars().map(report).collect()
    }

    #[test]
    fn a_newcomer_takes_over_a_port_and_two_that_share_it_do_not_flap() {
        assert_eq!(reported("aabbb"), "aabbb");
        assert_eq!(reported("abababab"), "abaaaaaa");
        assert_eq!(reported("babababa"), "baaaaaaa");
        assert_eq!(reported("babbbb"), "baaaab", "until its last frame expires");
        assert_eq!(reported("babAb"), "baa-b");
    }

    #[test]
    fn a_flood_of_senders_takes_bounded_memory() {
        let (mut neighbours, now) = (Neighbours::default(), Instant::now());
        for sender in 0..1000 {
            let time_to_live = Duration::from_secs(120);
            neighbours.add(Announcement { neighbour: switch(&sender.to_string()), time_to_live }, now);
        }
        assert_eq!(neighbours.0.len(), MAX_NEIGHBOURS);
    }

    #[test]
    fn the_first_name_on_any_port_gives_the_plain_facts() {
        let updated = |port: &str, name| vec![(port.to_owned(), switch(name))];
        let one = facts(&Facts::new(), updated("eth1", "tor-a"), |_| true);
        let two = facts(&one, updated("eth0", "tor-b"), |_| true);
        assert_eq!((&two["hostname"], &two["chassis_id"]), (&json!("tor-a"), &json!("id-tor-a")));
        assert_eq!(two[INTERFACES]["eth0"]["hostname"], "tor-b");
        assert_eq!(facts(&two, updated("eth0", ""), |_| true)["hostname"], "tor-a");

        let without_eth1 = facts(&two, updated("eth0", "tor-b"), |port| port == "eth0");
        assert_eq!(without_eth1, facts(&Facts::new(), updated("eth0", "tor-b"), |_| true));
    }
}
