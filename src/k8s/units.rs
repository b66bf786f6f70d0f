//! Parses durations, such as `1h30m`, and resource quantities, such as `1500m` or `4Gi`, as Kubernetes writes them.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

/// Parses a duration in Go's syntax, such as `1h30m`. Returns `None` if it is malformed or negative.
pub fn parse_duration(text: &str) -> Option<Duration> {
    text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative()).map(Duration::from)
}

/// A quantity as `mantissa × 10^exponent`. It is not normalised, because that would change how it rounds to a
/// float, and placement scores depend on that.
#[derive(Clone, Copy, Debug)]
pub struct Quantity {
    mantissa: i128,
    exponent: i32,
}

impl Quantity {
    pub fn parse(text: &str) -> Option<Self> {
        let (number, suffix) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).find(|(name, _)| *name == suffix);
        let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
        let (factor, exponent) = match (binary, decimal.into_iter().find(|(name, _)| *name == suffix)) {
            (Some((_, power)), _) => (1024i128.pow(power), 0),
            (_, Some((_, thousands))) => (1, 3 * thousands),
            _ => (1, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
        };
        let mantissa = format!("{whole}{fraction}").parse::<i128>().ok()?.checked_mul(factor)?;
        Some(Self { mantissa, exponent: exponent - i32::from(u8::try_from(fraction.len()).ok()?) })
    }

    pub fn to_f64(self) -> f64 {
        let power = 10f64.powi(self.exponent.abs());
        self.mantissa as f64 * if self.exponent < 0 { 1.0 / power } else { power }
    }

    /// Returns the quantity in billionths, or `None` on overflow. Kubernetes has no finer unit, and rounds the rest
    /// away from zero.
    pub fn nanos(self) -> Option<i128> {
        let shift = self.exponent + 9;
        let power = 10i128.checked_pow(shift.unsigned_abs())?;
        match shift {
            0.. => self.mantissa.checked_mul(power),
            _ => Some(self.mantissa / power + (self.mantissa % power).signum()),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Rounding {
    Up,
    Down,
}

/// Resolves a number of Pods, or a percentage of `total`. Returns `None` if the value is neither.
pub fn scaled(value: &IntOrString, total: u32, rounding: Rounding) -> Option<u32> {
    let hundredths = match value {
        IntOrString::Int(pods) => return u32::try_from(*pods).ok(),
        IntOrString::String(text) => u64::from(text.strip_suffix('%')?.parse::<u32>().ok()?) * u64::from(total),
    };
    let pods = match rounding {
        Rounding::Up => hundredths.div_ceil(100),
        Rounding::Down => hundredths / 100,
    };
    Some(pods.try_into().unwrap_or(u32::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_is_read_and_nothing_else() {
        for (text, value) in
            [("1500m", 1.5), ("4Gi", 4294967296.0), ("+.5Ki", 512.0), ("-2k", -2e3), ("1E", 1e18), ("12E3", 12e3)]
        {
            assert_eq!(Quantity::parse(text).map(Quantity::to_f64), Some(value), "{text}");
        }
        assert_eq!(Quantity::parse("0.1n").and_then(Quantity::nanos), Some(1));
        for text in ["", "Gi", "1K", "1.2.3", ".-5", "1e", "1e999", "1 Gi", &"9".repeat(50)] {
            assert!(Quantity::parse(text).is_none(), "{text}");
        }
    }
}
