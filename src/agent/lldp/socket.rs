//! A packet socket that receives the LLDP frames which arrive on one interface. It sends nothing.

use std::{io::Read, os::fd::AsRawFd};

use anyhow::Context;
use nix::{
    ifaddrs::getifaddrs,
    libc,
    net::if_::if_nametoindex,
    setsockopt_impl, sockopt_impl,
    sys::socket::{bind, setsockopt},
};
use socket2::{Domain, Protocol, Socket, Type};

/// LLDP's EtherType. A socket for all protocols would also receive the frames that the machine itself sends.
const ETHER_TYPE: u16 = 0x88cc;
/// The multicast address that LLDP frames are sent to. A network card drops them until a socket joins this group.
const NEAREST_BRIDGE: [u8; 8] = [0x01, 0x80, 0xc2, 0x00, 0x00, 0x0e, 0, 0];
/// The size of a jumbo frame's payload.
const MAX_FRAME_BYTES: usize = 9216;
/// The most frames to discard from a new socket. It is more than the socket's buffer holds.
const MAX_QUEUED_FRAMES: usize = 1024;

sockopt_impl!(AddMembership, SetOnly, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, libc::packet_mreq);

pub struct LldpSocket {
    pub socket: Socket,
    index: usize,
}

impl LldpSocket {
    pub fn open(interface: &str) -> anyhow::Result<Self> {
        let mut addresses = getifaddrs()?.filter(|entry| entry.interface_name == interface);
        let link = addresses.find_map(|entry| entry.address?.as_link_addr().copied());
        let link = link.context("it is not an Ethernet interface")?;
        let protocol = Protocol::from(i32::from(ETHER_TYPE.to_be()));
        let socket = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), Some(protocol))
            .context("a packet socket needs the capability NET_RAW")?;
        bind(socket.as_raw_fd(), &link)?;
        let listener = Self { socket, index: link.ifindex() };
        // Before the socket was bound, it received frames from every interface, so those are discarded.
        std::iter::from_fn(|| listener.receive()).take(MAX_QUEUED_FRAMES).for_each(drop);
        let group = libc::packet_mreq {
            mr_ifindex: link.ifindex().try_into()?,
            mr_type: libc::PACKET_MR_MULTICAST.try_into()?,
            mr_alen: 6,
            mr_address: NEAREST_BRIDGE,
        };
        setsockopt(&listener.socket, AddMembership, &group)?;
        Ok(listener)
    }

    /// Whether the socket is still on this interface. It is not if the interface was recreated under the same name.
    pub fn is_on(&self, interface: &str) -> bool {
        if_nametoindex(interface).is_ok_and(|index| index as usize == self.index)
    }

    /// Returns the payload of a waiting frame. Errors are ignored: a link that goes down causes one, and the socket
    /// works again when the link is back.
    pub fn receive(&self) -> Option<Vec<u8>> {
        let mut frame = [0; MAX_FRAME_BYTES];
        let length = (&self.socket).read(&mut frame).ok()?;
        Some(frame[..length].to_vec())
    }
}
