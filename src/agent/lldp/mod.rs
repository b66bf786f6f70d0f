//! The `lldp` source, which reports what the switches or the hypervisor next to the machine announce about
//! themselves.

mod frame;
mod neighbours;
mod socket;

use std::{
    collections::BTreeMap,
    os::fd::AsFd,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Context;

use self::{frame::Announcement, neighbours::Neighbours, socket::LldpSocket};
use super::{
    FactSink,
    links::{self, LinkWatcher},
};
use crate::agent_config::Link;

/// The pause after each batch of frames. Together with the batch size, it limits the CPU time that a flood of
/// frames can cost. A switch normally sends one frame every 30 seconds.
const PAUSE: Duration = Duration::from_millis(50);
const BATCH_SIZE: usize = 16;

#[derive(Default)]
struct Port {
    listener: Option<LldpSocket>,
    neighbours: Neighbours,
}

pub fn run(config: &Link, mut sink: FactSink) -> ! {
    let (mut watcher, mut ports) = (LinkWatcher::subscribe(), BTreeMap::new());
    loop {
        sink.report(listen(config, &mut ports));
        while !watcher.wait(ports.values().filter_map(|port| Some(port.listener.as_ref()?.socket.as_fd()))) {
            receive_frames(&mut ports, &sink);
            sleep(PAUSE);
        }
    }
}

/// Opens a socket on each current port, and drops the ports that are gone. If one socket cannot be opened, the
/// others still are.
fn listen(config: &Link, ports: &mut BTreeMap<String, Port>) -> anyhow::Result<()> {
    let names = links::ports_in("/sys/class/net".as_ref(), &links::interface(config)?)?;
    ports.retain(|name, _| names.contains(name));
    let mut outcome = Ok(());
    for name in names {
        let port = ports.entry(name.clone()).or_default();
        if !port.listener.as_ref().is_some_and(|socket| socket.is_on(&name)) {
            match LldpSocket::open(&name).with_context(|| format!("cannot listen on {name}")) {
                Ok(socket) => port.listener = Some(socket),
                Err(error) => (port.listener, outcome) = (None, Err(error)),
            }
        }
    }
    outcome
}

/// Reads a batch of waiting frames from each port, and updates the facts.
fn receive_frames(ports: &mut BTreeMap<String, Port>, sink: &FactSink) {
    let mut updated = Vec::new();
    for (name, Port { listener, neighbours }) in ports.iter_mut() {
        let frames = std::iter::from_fn(|| listener.as_ref()?.receive()).take(BATCH_SIZE);
        let announcements = frames.filter_map(|frame| Announcement::parse(&frame));
        if let Some(neighbour) = announcements.filter_map(|it| neighbours.add(it, Instant::now())).last() {
            updated.push((name.clone(), neighbour));
        }
    }
    if !updated.is_empty() {
        sink.edit(|facts| *facts = neighbours::facts(facts, updated, |name| ports.contains_key(name)));
    }
}
