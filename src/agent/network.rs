//! The `network` source, which reports the IPv4 subnet that an interface is in.

use anyhow::Context;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};

use super::{
    FactSink,
    links::{self, LinkWatcher},
};
use crate::agent_config::Link;

pub fn run(config: &Link, mut sink: FactSink) -> ! {
    let mut watcher = LinkWatcher::subscribe();
    loop {
        sink.set("subnet", links::interface(config).and_then(|interface| subnet(&interface)));
        while !watcher.wait([]) {}
    }
}

fn subnet(interface: &str) -> anyhow::Result<String> {
    let mut addresses = getifaddrs()?.filter(|entry| entry.interface_name == interface);
    let ipv4 = |it: InterfaceAddress| Some((it.address?.as_sockaddr_in()?.ip(), it.netmask?.as_sockaddr_in()?.ip()));
    let (address, mask) =
        addresses.find_map(ipv4).with_context(|| format!("there is no interface {interface} with an IPv4 address"))?;
    Ok(format!("{}/{}", address & mask, mask.to_bits().count_ones()))
}
