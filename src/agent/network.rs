//! The `network` source, which reports the IPv4 subnet that an interface is in.

use std::net::Ipv4Addr;

use anyhow::Context;
use nix::ifaddrs::getifaddrs;

use super::{
    FactSink,
    links::{Config, LinkWatcher},
};

pub fn run(config: &Config, mut sink: FactSink) -> ! {
    let mut watcher = LinkWatcher::subscribe();
    loop {
        sink.set("subnet", config.interface().and_then(|interface| subnet(&interface)));
        while !watcher.wait([]) {}
    }
}

fn subnet(interface: &str) -> anyhow::Result<String> {
    let mut addresses = getifaddrs()?.filter(|entry| entry.interface_name == interface);
    let first = addresses
        .find_map(|entry| Some(cidr(entry.address?.as_sockaddr_in()?.ip(), entry.netmask?.as_sockaddr_in()?.ip())));
    first.with_context(|| format!("there is no interface {interface} with an IPv4 address"))
}

fn cidr(address: Ipv4Addr, mask: Ipv4Addr) -> String {
    format!("{}/{}", address & mask, mask.to_bits().count_ones())
}
