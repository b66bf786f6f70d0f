//! Gauges that are replaced all at once, so that a scrape never sees a mix of old and new values.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

/// All series of one gauge.
#[derive(Debug)]
pub struct Gauges {
    name: &'static str,
    help: &'static str,
    series: Vec<(Vec<(&'static str, String)>, i64)>,
}

impl Gauges {
    pub fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, series: Vec::new() }
    }

    /// Adds one series.
    pub fn with<const N: usize>(mut self, labels: [(&'static str, String); N], value: usize) -> Self {
        self.series.push((labels.into(), value.try_into().unwrap_or(i64::MAX)));
        self
    }

    /// Adds one series for each value of this label.
    pub fn by<'a>(self, label: &'static str, counts: impl IntoIterator<Item = (&'a str, usize)>) -> Self {
        counts.into_iter().fold(self, |gauges, (name, count)| gauges.with([(label, name.into())], count))
    }
}

/// A collector that exports the gauges that it was last given.
#[derive(Clone, Debug, Default)]
pub struct GaugeSet(Arc<Mutex<Vec<Gauges>>>);

impl GaugeSet {
    pub fn set(&self, gauges: Vec<Gauges>) {
        *self.0.lock() = gauges;
    }
}

impl Collector for GaugeSet {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Gauges { name, help, series } in self.0.lock().iter() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in series {
                match labels.is_empty() {
                    true => family.encode_gauge(value)?,
                    false => family.encode_family(labels)?.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}
