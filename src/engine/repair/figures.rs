//! A target or a limit as the user writes it.

fn number(text: &str, units: &[&str]) -> Option<f64> {
    let text = text.trim().to_lowercase();
    let bare = units.iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(&text);
    bare.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

pub fn decibels(text: &str) -> Result<f64, &'static str> {
    number(text, &["db"]).ok_or("write a number of decibels, such as 30")
}

pub fn nats(text: &str) -> Result<f64, &'static str> {
    number(text, &["nats"])
        .filter(|&nats| nats > 0.0)
        .ok_or("write a number above 0, such as 0.002")
}

pub fn share(text: &str) -> Result<f64, &'static str> {
    let whole = if text.trim().ends_with('%') { 100.0 } else { 1.0 };
    let share = number(text, &["%"]).map(|number| number / whole);
    share
        .filter(|&share| share > 0.0 && share <= 1.0)
        .ok_or("write a share such as 0.99 or 99%")
}

pub fn bytes(text: &str) -> Result<u64, &'static str> {
    // `MB` is a million bytes here, so that no limit is passed by reading it generously.
    parse_size::parse_size(text)
        .ok()
        .filter(|&bytes| bytes > 0)
        .ok_or("write a size such as 200MiB")
}

pub fn multiple(text: &str) -> Result<f64, &'static str> {
    number(text, &["x", "×"])
        .filter(|&share| share > 0.0)
        .ok_or("write a share of the float model's time, such as 0.8")
}
