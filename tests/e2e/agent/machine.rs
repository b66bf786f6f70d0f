//! Simulates machines with Linux namespaces. The namespaces are unnamed, so they disappear with their last process.

use std::{
    env,
    fs::File,
    io::{self, Write},
    net::{Shutdown, TcpListener, TcpStream},
    process::Command,
    thread,
};

use nix::sched::{CloneFlags, setns};
use tempfile::TempDir;

use crate::{fixture::*, plane::Process};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const REQUIRED: &str = "TRIMTAB_TEST_NAMESPACES";
/// This script gives a machine its own network interfaces and firmware data in /sys, and its own /run for lldpd.
const BOOT: &str = "
    mount -t sysfs sysfs /sys; mount -t tmpfs tmpfs /run
    mkdir -p /run/lldpd /run/class/net /run/class/dmi/id
    mount --bind /sys/class/net /run/class/net; mount --rbind /run/class /sys/class
    ip link set lo up";

fn unshare(script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.env_clear().env("PATH", PATH).args(["--net", "--mount", "--uts", "sh", "-ec", script]);
    command
}

/// Returns whether machines can be simulated here.
/// If not, it writes directly to stderr that the test is left out, because the test harness would capture `eprintln!`.
pub fn can_be_made(test: &str) -> bool {
    let trial = unshare(&format!("{BOOT}; ip link add type veth; ip link add type bridge; lldpd -v")).output();
    let possible = trial.as_ref().is_ok_and(|trial| trial.status.success());
    assert!(possible || env::var_os(REQUIRED).is_none(), "{REQUIRED} is set, but: {trial:?}");
    if !possible {
        let _ = writeln!(io::stderr(), "LEFT OUT: {test}: it needs root, iproute2 and lldpd");
    }
    possible
}

pub struct Machine {
    init: Process,
    logs: TempDir,
}

impl Machine {
    pub fn boot(hostname: &str) -> Self {
        let logs = tempfile::tempdir().unwrap();
        let script = format!("{BOOT}; hostname {hostname}; echo booted; exec sleep 600");
        let init = Process::spawn(&mut unshare(&script), logs.path().join("init")).unwrap();
        until(|| init.log(), |log| log.contains("booted"));
        Self { init, logs }
    }

    fn command(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", PATH);
        command.arg(format!("--target={}", self.init.id())).args(["--net", "--mount", "--uts"]);
        command
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let output = self.command().args(["sh", "-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Connects this machine's interface `port` to the other machine's `swp1` with a veth pair.
    pub fn plug(&self, port: &str, other: &Self) {
        self.run(&format!("ip link add {port} up type veth peer name swp1 netns {}", other.init.id()));
        other.run("ip link set swp1 up");
    }

    /// Starts lldpd, which announces the machine's hostname on its `swp*` and `eth*` interfaces once a second.
    pub fn lldpd(&self) -> Process {
        let script = r#"
            printf '%s\n' "configure system hostname $(hostname)" 'configure lldp tx-interval 1' \
                'configure lldp portidsubtype ifname' >/run/lldpd.conf
            exec lldpd -d -O /run/lldpd.conf -S "Switch $(hostname)" -I 'swp*,eth*'"#;
        Process::spawn(self.command().args(["sh", "-ec", script]), self.logs.path().join("lldpd")).unwrap()
    }

    /// Returns a command that runs the binary on this machine with only these capabilities.
    pub fn trimtab(&self, capabilities: &str) -> Command {
        let mut command = self.command();
        command.args(["setpriv", &format!("--bounding-set=-all{capabilities}"), "--inh-caps=-all"]);
        command.arg(trimtab().get_program());
        command
    }

    /// Makes the API server reachable from this machine, at its usual loopback address.
    pub fn connect(&self, cluster: &Cluster) {
        let address = cluster.plane.api_address();
        let namespace = File::open(format!("/proc/{}/ns/net", self.init.id())).unwrap();
        let bind = move || {
            setns(namespace, CloneFlags::CLONE_NEWNET).unwrap();
            TcpListener::bind(address).unwrap()
        };
        let listener = thread::spawn(bind).join().unwrap();
        thread::spawn(move || {
            for inside in listener.incoming().flatten() {
                let outside = TcpStream::connect(address).unwrap();
                relay(&inside, &outside);
                relay(&outside, &inside);
            }
        });
    }
}

fn relay(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    });
}
