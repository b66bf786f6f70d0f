//! Starts one guest.

use std::{
    net::{Ipv4Addr, UdpSocket},
    path::Path,
};

use anyhow::Result;

use super::{
    super::{Plane, Process, free_port, programs::command},
    API_ADDRESSES, API_PORT,
};

/// A guest's ports on the host's loopback.
#[derive(Clone, Copy)]
pub struct Ports {
    pub shell: u16,
    pub proxy: u16,
    /// The guest's end of the link to the other guest.
    link: u16,
}

impl Ports {
    pub fn free() -> Result<Self> {
        let link = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        Ok(Self { shell: free_port(), proxy: free_port(), link })
    }
}

/// Starts the guest `node-<number>`. Its console is the process's log.
pub fn start(plane: &Plane, cache: &Path, disk: &Path, number: usize, own: Ports, other: Ports) -> Result<Process> {
    let host = cache.join("host");
    let libraries = host.join("usr/lib/x86_64-linux-gnu");
    let (cache, host, disk) = (cache.display(), host.display(), disk.display());
    // QEMU runs this program for each connection. It ends when QEMU's side of the connection does.
    let forwarder = format!("'{host}/bin/busybox' nc 127.0.0.1 {}", plane.ports.api);
    let network = [
        "user,id=host,restrict=on,ipv6=off".into(),
        format!("guestfwd=tcp:{}:{API_PORT}-cmd:{forwarder}", API_ADDRESSES[0]),
        format!("hostfwd=tcp:127.0.0.1:{}-:2222", own.shell),
        format!("hostfwd=tcp:127.0.0.1:{}-:3128", own.proxy),
    ];
    let link = format!("socket,id=link,localaddr=127.0.0.1:{},udp=127.0.0.1:{}", own.link, other.link);
    let kernel_flags = "root=/dev/nvme0n1 rw rootwait init=/init console=ttyS0 quiet panic=-1 mitigations=off";

    // QEMU is only unpacked, so it runs under the loader and with the libraries that came with it.
    let mut qemu = command(&libraries, "ld-linux-x86-64.so.2", plane.dir());
    qemu.env("QEMU_MODULE_DIR", libraries.join("qemu")).arg("--library-path").arg(&libraries);
    qemu.arg(format!("{host}/usr/bin/qemu-system-x86_64")).args(["-nodefaults", "-no-user-config", "-no-reboot"]);
    for (flag, value) in [
        ("-L", &*format!("{host}/usr/share/qemu")),
        ("-L", &format!("{host}/usr/share/seabios")),
        ("-accel", "tcg"),
        ("-cpu", "Westmere"),
        ("-m", "1536"),
        ("-display", "none"),
        ("-serial", "stdio"),
        ("-kernel", &format!("{cache}/kernel")),
        ("-append", &format!("{kernel_flags} trimtab_guest={number}")),
        // The kernel has NVMe built in, so it needs no initramfs. Writes go to a temporary file.
        ("-drive", &format!("file={cache}/root.img,format=raw,if=none,id=root,snapshot=on")),
        ("-device", "nvme,drive=root,serial=root"),
        ("-drive", &format!("file={disk},format=raw,if=virtio,readonly=on")),
        ("-netdev", &network.join(",")),
        ("-device", "virtio-net-pci,netdev=host,romfile="),
        ("-netdev", &link),
        ("-device", &format!("virtio-net-pci,netdev=link,romfile=,mac=52:54:00:00:03:0{number}")),
    ] {
        qemu.args([flag, value]);
    }
    Process::spawn(&mut qemu, plane.dir().join(format!("node-{number}.log")))
}
