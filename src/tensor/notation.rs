//! Numbers, shapes and sizes as people read them.

use std::{fmt::Display, time::Duration};

/// `[1,4,16,16]`
pub fn dims<T: Display>(shape: &[T]) -> String {
    format!("[{}]", shape.iter().map(T::to_string).collect::<Vec<_>>().join(","))
}

/// A share as a percentage, with the digits of [`brief`].
pub fn percent(share: f64) -> String {
    format!("{}%", brief(share * 100.0))
}

/// About four significant digits, in at most ten characters.
pub fn brief(x: f64) -> String {
    if !x.is_finite() || x == 0.0 {
        return x.to_string();
    }
    if !(1e-3..1e6).contains(&x.abs()) {
        return format!("{x:.2e}");
    }
    let decimals = (3 - x.abs().log10().floor() as i32).clamp(0, 5) as usize;
    let text = format!("{x:.decimals$}");
    if decimals == 0 {
        text
    } else {
        text.trim_end_matches('0').trim_end_matches('.').to_owned()
    }
}

pub fn byte_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10) as usize;
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power];
    let amount = bytes as f64 / (1u64 << (10 * power)) as f64;
    format!("{} {unit}", (amount * 10.0).round() / 10.0)
}

pub fn duration(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds >= 1.0 => format!("{seconds:.1} s"),
        seconds if seconds >= 1e-3 => format!("{:.1} ms", seconds * 1e3),
        seconds => format!("{:.0} µs", seconds * 1e6),
    }
}

/// `1 node`, `2 nodes`
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_leading_digits() {
        let cases = [
            (100.0, "100"),
            (2.31449, "2.314"),
            (-0.5, "-0.5"),
            (65504.0, "65504"),
            (3e-7, "3.00e-7"),
        ];
        for (number, text) in cases {
            assert_eq!(brief(number), text);
        }
        assert_eq!(byte_size(1536), "1.5 KiB");
        assert_eq!(byte_size(u64::MAX), "16 EiB");
    }
}
