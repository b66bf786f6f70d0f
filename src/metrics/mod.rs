//! The metrics that `/metrics` serves. Every label has a fixed set of values, except `resource`, `policy`, `workload` and
//! Flux's `kind`, which have few.

mod gauges;

use std::{
    sync::{LazyLock, atomic::AtomicU64},
    time::Duration,
};

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
        info::Info,
    },
    registry::{Metric, Registry},
};

use self::gauges::GaugeSet;
pub use self::gauges::Gauges;

type Labels<const N: usize> = [(&'static str, &'static str); N];
type ByResource<M> = Family<[(&'static str, String); 1], M>;

/// This counter is global, because the logger starts before anything else.
pub static DROPPED_LOG_LINES: LazyLock<Counter> = LazyLock::new(Counter::default);

/// How a review ended.
#[derive(Clone, Copy)]
pub enum ReviewOutcome {
    Patched,
    Unchanged,
    Malformed,
    Shed,
    Denied,
}

/// These are the label values of the variants, in order.
const REVIEW_OUTCOMES: [&str; 5] = ["patched", "unchanged", "malformed", "shed", "denied"];

/// What the webhook answered to an eviction.
#[derive(Clone, Copy)]
pub enum EvictionOutcome {
    Passed,
    Delayed,
    Replaced,
    TimedOut,
    Unprotected,
}

/// These are the label values of the variants, in order.
const EVICTION_OUTCOMES: [&str; 5] = ["passed", "delayed", "replaced", "timed_out", "unprotected"];

/// Where an API call failed, other than in a repair.
#[derive(Clone, Copy)]
pub enum Source {
    Watch,
    Lease,
    Status,
    Ledger,
    Registration,
    Certificate,
    Report,
}

/// These are the label values of the variants, in order.
const SOURCES: [&str; 7] = ["watch", "lease", "status", "ledger", "registration", "certificate", "report"];

pub struct Metrics {
    registry: Registry,
    admissions: [Counter; REVIEW_OUTCOMES.len()],
    admission_duration: Histogram,
    evictions: [Counter; EVICTION_OUTCOMES.len()],
    pub detached_pods: Gauge,
    pub overdue_detached_pods: Gauge,
    errors: [Counter; SOURCES.len()],
    repairs: Family<Labels<2>, Counter>,
    queue_depth: Family<Labels<1>, Gauge>,
    pub cache_objects: ByResource<Gauge>,
    pub cache_age: ByResource<Gauge<f64, AtomicU64>>,
    pub cache_version: ByResource<Gauge<u64, AtomicU64>>,
    pub caches_synced: Gauge,
    pub idle: Gauge,
    pub policies: Family<Labels<1>, Gauge>,
    pub scheduling_duration: Histogram,
    pub leader: Gauge,
    pub certificate_expiry: Gauge,
    pub report: GaugeSet,
    pub holds: GaugeSet,
}

/// The metrics of one reconciler. There is a counter for each way in which a write can end.
pub struct RepairMetrics {
    pub written: Counter,
    pub stale: Counter,
    pub forbidden: Counter,
    pub refused: Counter,
    pub unavailable: Counter,
    pub queue_depth: Gauge,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Metrics {
    /// Every counter exists from the start, so that a rate sees its first rise.
    fn default() -> Self {
        let mut registry = Registry::with_prefix("trimtab");
        let r = &mut registry;
        r.register("build", "The release", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        r.register("log_lines_dropped", "Lines lost because the log was not read in time", DROPPED_LOG_LINES.clone());
        let admissions: Family<Labels<1>, Counter> = add(r, "admissions", "Admission reviews answered");
        let admission_duration = Histogram::new(exponential_buckets(0.0001, 2.0, 15));
        r.register("admission_duration_seconds", "From a review's header to its answer", admission_duration.clone());
        let scheduling_duration = Histogram::new(exponential_buckets(0.0001, 10.0, 6));
        r.register("scheduling_duration_seconds", "Time to decide one Placement", scheduling_duration.clone());
        let evictions: Family<Labels<1>, Counter> = add(r, "evictions", "Attempts to evict a Pod that were reviewed");
        let errors: Family<Labels<1>, Counter> = add(r, "errors", "Failures other than those of repairs");
        let (report, holds) = (GaugeSet::default(), GaugeSet::default());
        r.register_collector(Box::new(report.clone()));
        r.register_collector(Box::new(holds.clone()));
        Self {
            report,
            holds,
            admissions: REVIEW_OUTCOMES.map(|outcome| admissions.get_or_create_owned(&[("outcome", outcome)])),
            admission_duration,
            scheduling_duration,
            evictions: EVICTION_OUTCOMES.map(|outcome| evictions.get_or_create_owned(&[("outcome", outcome)])),
            detached_pods: add(r, "detached_pods", "Pods that are detached from their ReplicaSets for a drain"),
            overdue_detached_pods: add(r, "overdue_detached_pods", "Detached Pods that should have been reattached"),
            errors: SOURCES.map(|source| errors.get_or_create_owned(&[("source", source)])),
            repairs: add(r, "repairs", "Background writes attempted"),
            queue_depth: add(r, "queue_depth", "Objects waiting to be reconciled or written"),
            cache_objects: add(r, "cache_objects", "Objects in the cache"),
            cache_age: add(r, "cache_age_seconds", "Time since the API server last answered the cache's watch"),
            cache_version: add(r, "cache_resource_version", "The newest resourceVersion in a cache that is synced"),
            caches_synced: add(r, "caches_synced", "1 while no cache is waiting for its first list"),
            idle: add(r, "idle", "1 while this replica has acted on every event that it has received"),
            policies: add(r, "policies", "Policies, by what their status says"),
            leader: add(r, "leader", "1 while this replica holds the Lease"),
            certificate_expiry: add(r, "certificate_expiry_timestamp_seconds", "When the served certificate expires"),
            registry,
        }
    }
}

impl Metrics {
    pub fn count_admission(&self, outcome: ReviewOutcome, took: Duration) {
        self.admissions[outcome as usize].inc();
        self.admission_duration.observe(took.as_secs_f64());
    }

    /// Counts a caller that did not know the webhook's path. It adds nothing to the reviews' durations.
    pub fn count_denied(&self) {
        self.admissions[ReviewOutcome::Denied as usize].inc();
    }

    pub fn count_eviction(&self, outcome: EvictionOutcome) {
        self.evictions[outcome as usize].inc();
    }

    pub fn count_error(&self, source: Source) {
        self.errors[source as usize].inc();
    }

    pub fn of_reconciler(&self, name: &'static str) -> RepairMetrics {
        let counter = |outcome| self.repairs.get_or_create_owned(&[("reconciler", name), ("outcome", outcome)]);
        RepairMetrics {
            written: counter("written"),
            stale: counter("stale"),
            forbidden: counter("forbidden"),
            refused: counter("refused"),
            unavailable: counter("unavailable"),
            queue_depth: self.queue_depth.get_or_create_owned(&[("reconciler", name)]),
        }
    }

    /// Returns all metrics in the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }
}
