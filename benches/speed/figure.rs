//! A measure beside its baseline, printed as a row of the tables in `docs/performance.md`. A missed target is a warning.

use std::{fmt, time::Duration};

use lineage_tui::measured::{brief, byte_size, duration};

#[derive(Clone, Copy)]
pub enum Amount {
    Time(Duration),
    Bytes(u64),
}

#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// The most that ours may be, as a multiple of the baseline.
    Ratio(f64),
    AtMost(Amount),
    /// The most by which ours may exceed the baseline.
    Above(Amount),
}

impl Amount {
    fn number(self) -> f64 {
        match self {
            Self::Time(time) => time.as_secs_f64(),
            Self::Bytes(bytes) => bytes as f64,
        }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&match *self {
            Self::Time(time) => duration(time),
            Self::Bytes(bytes) => byte_size(bytes),
        })
    }
}

pub const fn milliseconds(count: u64) -> Amount {
    Amount::Time(Duration::from_millis(count))
}

pub const fn mebibytes(count: u64) -> Amount {
    Amount::Bytes(count << 20)
}

pub fn heading(title: &str) {
    println!("\n## {title}\n\n| what | ours | baseline | ratio |\n|---|---|---|---|");
}

pub fn times(what: &str, [ours, baseline]: [Duration; 2], target: Target) {
    row(what, Amount::Time(ours), Amount::Time(baseline), target);
}

pub fn sizes(what: &str, [ours, baseline]: [u64; 2], target: Target) {
    row(what, Amount::Bytes(ours), Amount::Bytes(baseline), target);
}

fn row(what: &str, ours: Amount, baseline: Amount, target: Target) {
    let ratio = ours.number() / baseline.number();
    let (wanted, is_met) = match target {
        Target::None => (String::new(), true),
        Target::Ratio(most) => (format!("{most}×"), ratio <= most),
        Target::AtMost(most) => (most.to_string(), ours.number() <= most.number()),
        Target::Above(most) => (format!("{most} more"), ours.number() - baseline.number() <= most.number()),
    };
    let shown = brief((ratio * 1e3).round() / 1e3);
    println!("| {what} | {ours} | {baseline} | {shown}× |");
    if !is_met {
        eprintln!("warning: that misses its target of {wanted}");
    }
}
