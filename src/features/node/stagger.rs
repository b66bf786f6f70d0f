//! Compiles `spec.stagger`, and turns a Node's position into its delay.

use std::time::Duration;

use super::api::{Spacing, Stagger};
use crate::{
    k8s::{Key, parse_duration},
    keys::{DesiredValue, KeyTemplates},
    policy::api::Invalid,
};

/// A Node's place among those that a policy staggers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// The Node keeps its slot while other Nodes join and leave.
    Stable { slot: u32 },
    /// The Node has this index among all the Nodes, in the order of their names.
    Even { index: usize, nodes: usize },
}

#[derive(Clone, Debug)]
pub struct StaggerRule {
    pub key: Key,
    pub spacing: Spacing,
    min: Duration,
    range: Duration,
}

impl StaggerRule {
    pub fn compile(spec: &Stagger) -> Result<Self, Invalid> {
        let delay = |field: &str, text: &str| {
            parse_duration(text).ok_or_else(|| Invalid::new(field, "write a duration such as 0s, 90s or 5m"))
        };
        let key = Key::annotation(&spec.annotation);
        KeyTemplates::check_key(&key).map_err(|cause| Invalid::new("spec.stagger.annotation", cause))?;
        let min = delay("spec.stagger.minDelay", &spec.min_delay)?;
        let range = (delay("spec.stagger.maxDelay", &spec.max_delay)?.checked_sub(min))
            .ok_or_else(|| Invalid::new("spec.stagger.maxDelay", "it is shorter than minDelay"))?;
        Ok(Self { key, spacing: spec.spacing, min, range })
    }

    pub fn delay(&self, position: Position) -> DesiredValue<'static> {
        match position {
            // With their bits reversed, slots 0, 1, 2 and 3 are the fractions 0, 1/2, 1/4 and 3/4 of the range. Each
            // new slot halves one of the widest gaps.
            Position::Stable { slot } => {
                let offset = (self.range.as_nanos() * u128::from(slot.reverse_bits())) >> u32::BITS;
                DesiredValue::Slot(slot, format_go_duration(self.min.as_nanos() + offset))
            }
            // This follows Gardener's arithmetic step by step, because any other order changes the last digit.
            Position::Even { index, nodes } => {
                let (min, max) = (self.min.as_secs_f64(), self.min.saturating_add(self.range).as_secs_f64());
                let seconds = min + index as f64 * ((max - min) / nodes as f64);
                DesiredValue::Value(format_go_duration((seconds * 1e9) as u128).into())
            }
        }
    }
}

/// Formats a duration as Go's `Duration.String` does.
fn format_go_duration(nanos: u128) -> String {
    const MINUTE: u128 = 60_000_000_000;
    let decimal = |nanos: u128, places: usize| {
        let unit = 10u128.pow(places as u32);
        format!("{}.{:0places$}", nanos / unit, nanos % unit).trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    match (nanos / (60 * MINUTE), nanos / MINUTE % 60, nanos % MINUTE) {
        (0, 0, 1..1_000) => format!("{nanos}ns"),
        (0, 0, 1_000..1_000_000) => decimal(nanos, 3) + "µs",
        (0, 0, 1_000_000..1_000_000_000) => decimal(nanos, 6) + "ms",
        (0, 0, rest) => decimal(rest, 9) + "s",
        (0, minutes, rest) => format!("{minutes}m{}s", decimal(rest, 9)),
        (hours, minutes, rest) => format!("{hours}h{minutes}m{}s", decimal(rest, 9)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(min: &str, max: &str, positions: impl Iterator<Item = Position>) -> Vec<String> {
        let spec = Stagger { min_delay: min.into(), max_delay: max.into(), ..Default::default() };
        let stagger = StaggerRule::compile(&spec).unwrap();
        let text = |value| match value {
            DesiredValue::Slot(_, delay) => delay,
            DesiredValue::Value(delay) => delay.into_owned(),
            other => panic!("{other:?}"),
        };
        positions.map(|position| text(stagger.delay(position))).collect()
    }

    fn even(min: &str, max: &str, nodes: usize) -> Vec<String> {
        delays(min, max, (0..nodes).map(|index| Position::Even { index, nodes }))
    }

    #[test]
    fn even_delays_are_gardeners_strings() {
        assert_eq!(even("0s", "5m", 3), ["0s", "1m40s", "3m20s"]);
        assert_eq!(
            even("0s", "5m", 7).join(" "),
            "0s 42.857142857s 1m25.714285714s 2m8.571428571s 2m51.428571428s 3m34.285714285s 4m17.142857142s"
        );
        assert_eq!(even("5s", "30s", 10).join(" "), "5s 7.5s 10s 12.5s 15s 17.5s 20s 22.5s 25s 27.5s");
        let thousand = even("0s", "5m", 1000);
        assert_eq!([1, 3, 999].map(|index| &*thousand[index]), ["300ms", "899.999999ms", "4m59.7s"]);
    }

    #[test]
    fn each_stable_slot_halves_a_widest_gap() {
        let slots = |count| (0..count).map(|slot| Position::Stable { slot });
        assert_eq!(delays("10s", "5m10s", slots(5)), ["10s", "2m40s", "1m25s", "3m55s", "47.5s"]);
        assert_eq!(delays("1m", "1m", slots(2)), ["1m0s"; 2]);
    }

    #[test]
    fn durations_are_printed_as_go_prints_them() {
        let printed = [0, 999, 1_500, 10_000_000, 3_600_000_000_000, 3_661_500_000_000].map(format_go_duration);
        assert_eq!(printed, ["0s", "999ns", "1.5µs", "10ms", "1h0m0s", "1h1m1.5s"]);
    }
}
