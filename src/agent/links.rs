//! Finds the configured network interface and the ports under it, and watches for changes to interfaces.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use nix::{
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType},
};

use crate::agent_config::{InterfaceName, Link};

/// The wait after a netlink event. Interfaces come and go with every Pod, and one change causes several events.
const DEBOUNCE: Duration = Duration::from_millis(500);
/// How often the interfaces are checked anyway, in case netlink is not available.
const RESYNC_PERIOD: Duration = Duration::from_secs(30);

/// Returns the configured interface, or else that of the default route.
pub fn interface(config: &Link) -> anyhow::Result<String> {
    match &config.interface {
        Some(InterfaceName(name)) if !matches!(name.as_str(), "" | "auto") => Ok(name.clone()),
        _ => {
            // The IPv6 file is missing on a machine where IPv6 is disabled.
            let [v4, v6] = ["/proc/net/route", "/proc/net/ipv6_route"].map(read_zero_routes);
            default_route(&v4.context("cannot read /proc/net/route")?, &v6.unwrap_or_default())
                .context("there is no default route; name an `interface`")
        }
    }
}

/// Returns the lines of a routing table that can be default routes, which have only zeros in their second column. The
/// whole table of a machine that speaks BGP can be larger than the agent's memory.
fn read_zero_routes(table: impl AsRef<Path>) -> io::Result<String> {
    let mut routes = String::new();
    for line in BufReader::new(File::open(table)?).lines() {
        let line = line?;
        if matches!(line.split_whitespace().nth(1), Some("00000000" | "00")) {
            routes.extend([line.as_str(), "\n"]);
        }
    }
    Ok(routes)
}

/// Returns the interface of the usable default route with the lowest metric. IPv4 routes take precedence.
fn default_route(v4: &str, v6: &str) -> Option<String> {
    let v4 = v4.lines().filter_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
        [name, "00000000", _, flags, _, _, metric, "00000000", ..] => Some((4, metric.parse().ok()?, name, flags)),
        _ => None,
    });
    let v6 = v6.lines().filter_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
        [_, "00", _, _, _, metric, _, _, flags, name] => Some((6, u32::from_str_radix(metric, 16).ok()?, name, flags)),
        _ => None,
    });
    let rejects = |flags| u32::from_str_radix(flags, 16).is_ok_and(|flags| flags & u32::from(libc::RTF_REJECT) != 0);
    let usable = v4.chain(v6).filter(|&(.., name, flags)| !matches!(name, "*" | "lo") && !rejects(flags));
    usable.min().map(|(.., name, _)| name.into())
}

/// Returns the lowest interfaces under a bridge, a bond or a VLAN. Any other interface is its own only port.
/// `interfaces` is the directory in which the kernel lists them.
pub fn ports_in(interfaces: &Path, interface: &str) -> anyhow::Result<BTreeSet<String>> {
    ensure!(interfaces.join(interface).exists(), "there is no interface {interface}");
    let (mut ports, mut unvisited) = (BTreeSet::new(), vec![interface.to_owned()]);
    while let Some(name) = unvisited.pop() {
        let entries = fs::read_dir(interfaces.join(&name)).into_iter().flatten().flatten();
        let lower = |entry: fs::DirEntry| Some(entry.file_name().to_str()?.strip_prefix("lower_")?.to_owned());
        match Vec::from_iter(entries.filter_map(lower)) {
            below if below.is_empty() => drop(ports.insert(name)),
            below => unvisited.extend(below),
        }
    }
    // A bridge's virtual ports lead to guests and containers, which must not be mistaken for the switch.
    let is_physical = |port: &String| interfaces.join(port).join("device").exists();
    if ports.iter().any(is_physical) {
        ports.retain(is_physical);
    }
    Ok(ports)
}

/// Wakes its caller when interfaces, addresses or routes may have changed.
pub struct LinkWatcher {
    netlink: Option<OwnedFd>,
    due: Instant,
    has_event: bool,
}

impl LinkWatcher {
    pub fn subscribe() -> Self {
        let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV4_ROUTE | libc::RTMGRP_IPV6_ROUTE;
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let fd = socket::socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute).ok();
        let netlink =
            fd.filter(|it| socket::bind(it.as_raw_fd(), &NetlinkAddr::new(0, groups.cast_unsigned())).is_ok());
        Self { netlink, due: Instant::now() + RESYNC_PERIOD, has_event: false }
    }

    /// Waits, and returns true when it is time to check the interfaces again. It can return false earlier, for
    /// example when one of `others` becomes readable.
    pub fn wait<'a>(&mut self, others: impl IntoIterator<Item = BorrowedFd<'a>>) -> bool {
        let mut watched = Vec::from_iter(others.into_iter().map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let netlink = self.netlink.as_ref().filter(|_| !self.has_event);
        watched.extend(netlink.map(|netlink| PollFd::new(netlink.as_fd(), PollFlags::POLLIN)));
        let left = self.due.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
        let _ = poll(&mut watched, PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX));
        if netlink.is_some() && watched.last().and_then(PollFd::any) == Some(true) {
            (self.due, self.has_event) = (Instant::now() + DEBOUNCE, true);
        }
        if Instant::now() < self.due {
            return false;
        }
        // The messages are discarded. The caller reads the whole state again, so lost messages do not matter
        // either.
        let take = |netlink: &OwnedFd| socket::recv(netlink.as_raw_fd(), &mut [0], MsgFlags::empty());
        while self.netlink.as_ref().is_some_and(|netlink| matches!(take(netlink), Ok(_) | Err(nix::Error::ENOBUFS))) {}
        (self.due, self.has_event) = (Instant::now() + RESYNC_PERIOD, false);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_route_is_the_cheapest_usable_one() {
        let v4 = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT
                  tun0  00000000 00000000 0001 0 0 0   00000080 0 0 0
                  *     00000000 00000000 0201 0 0 1   00000000 0 0 0
                  wlan0 00000000 0100000A 0003 0 0 600 00000000 0 0 0
                  bond0 00000000 0100000A 0003 0 0 90  00000000 0 0 0";
        let zero = "0".repeat(32);
        let route = |metric, flags, name| format!("{zero} 00 {zero} 00 {zero} {metric} 1 0 {flags} {name}\n");
        let unreachable = route("ffffffff", "00200200", "lo");
        let v6 = route("0000000a", "00000003", "eth6") + &unreachable;
        assert_eq!(default_route(v4, &v6).as_deref(), Some("bond0"));
        assert_eq!(default_route("", &v6).as_deref(), Some("eth6"));
        assert_eq!(default_route("", &unreachable), None);
    }

    #[test]
    fn only_default_routes_are_kept_of_a_large_table() {
        let zero = "0".repeat(32);
        let v4 = "eth0 00000000 0100000A 0003 0 0 90 00000000 0 0 0\n";
        let v6 = format!("{zero} 00 {zero} 00 {zero} 0000000a 1 0 00000003 eth6\n");
        let others =
            format!("eth1 0000010A 0100000A 0003 0 0 0 00FFFFFF 0 0 0\n{zero} 40 {zero} 00 {zero} 0 1 0 1 a\n");
        let table = tempfile::NamedTempFile::new().unwrap();
        fs::write(&table, others.repeat(1000) + v4 + &v6).unwrap();
        assert_eq!(read_zero_routes(&table).unwrap(), format!("{v4}{v6}"));
    }

    #[test]
    fn ports_are_the_cards_under_a_bridge_a_vlan_and_a_bond() {
        let sys = tempfile::tempdir().unwrap();
        let tree = "br0/lower_vlan7 br0/lower_tap0 vlan7/lower_bond0 bond0/lower_eth0 bond0/lower_eth1 \
                    eth0/device eth1/device tap0";
        tree.split(' ').for_each(|entry| fs::create_dir_all(sys.path().join(entry)).unwrap());
        let ports = |interface| Vec::from_iter(ports_in(sys.path(), interface).unwrap());
        assert_eq!(ports("br0"), ["eth0", "eth1"]);
        assert_eq!(ports("eth1"), ["eth1"]);
        assert_eq!(ports("tap0"), ["tap0"]);
        assert!(ports_in(sys.path(), "eth2").is_err());
    }
}
