//! Helpers that the benchmarks share, to start Trimtab, wait for it and summarise measurements.

use std::{
    fmt::Display,
    thread,
    time::{Duration, Instant},
};

use crate::{
    fixture::*,
    plane::{Process, User, free_port},
};

/// Only a broken run waits this long.
pub const LIMIT: Duration = Duration::from_secs(600);

pub fn row(what: &str, figure: impl Display) {
    println!("  {what:58} {figure}");
}

/// Returns a cluster without a controller manager, scheduler or kubelet, which would take CPU from the measured work.
pub fn bare_cluster() -> Cluster {
    let mut cluster = Cluster::stopped();
    cluster.discard_afterwards();
    cluster.plane.stop_controllers();
    cluster
}

/// Starts Trimtab with the chart's permissions and the default log level.
pub fn spawn(cluster: &Cluster, webhook_port: u16, flags: &[&str]) -> Replica {
    let (mut run, admin_port) = (trimtab(), free_port());
    run.env("KUBECONFIG", cluster.plane.kubeconfig(User::Trimtab)).arg("run").args(flags);
    run.args([format!("--webhook-listen=:{webhook_port}"), format!("--admin-listen=:{admin_port}")]);
    let process = Process::spawn(&mut run, cluster.plane.dir().join(format!("trimtab-{admin_port}.log"))).unwrap();
    Replica { process, admin_port }
}

pub fn usage(process: &Process) -> String {
    format!("{}, {:.2} CPU s", peak(process), process.cpu_seconds())
}

/// Formats the process's peak memory, and the part that is mapped from files, which the kernel can reclaim.
pub fn peak(process: &Process) -> String {
    format!("{:.1} MiB peak ({:.1} of files)", process.memory_mib("VmHWM"), process.memory_mib("RssFile"))
}

/// Waits for a condition that takes long to hold and is expensive to check, so it polls slowly.
#[track_caller]
pub fn patiently(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < LIMIT, "gave up waiting");
        thread::sleep(Duration::from_millis(500));
    }
}

pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1000.0
}

/// Returns a percentile by the nearest-rank method.
pub fn percentile(samples: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    percentile(samples, 50)
}

pub fn spread(samples: &[f64]) -> String {
    let [median, p99] = [50, 99].map(|percent| percentile(samples.iter().copied(), percent));
    format!("median {median:.1} ms, p99 {p99:.1} ms, of {}", samples.len())
}
