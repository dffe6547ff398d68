//! Whether a printed line is the one that a page shows, but for what another machine would change.

use super::GAP;

/// Another processor sums in another order, which moves the last digits of a figure.
const SHARE: f64 = 0.005;
/// Past this many decibels, a signal to noise measures float16's rounding, which such digits tip either way.
const ROUNDING_DECIBELS: f64 = 50.0;
const DECIBELS_OF_SLACK: f64 = 3.0;
/// A percentage below this is float32's rounding itself, so only its order of magnitude repeats.
const ROUNDING_PERCENT: f64 = 1e-3;

fn is_time_unit(word: &str) -> bool {
    ["µs", "ms", "s"].contains(&word.trim_end_matches([',', ';']))
}

fn is_digest(word: &str) -> bool {
    word.len() == 8 && word.chars().all(|c| c.is_ascii_hexdigit())
}

/// A number that is not a count, or a range with one. A name such as `layers.0` is none.
fn is_figure(word: &str) -> bool {
    let word = word.trim_start_matches(['(', '-']).trim_end_matches('.');
    word.starts_with(|c: char| c.is_ascii_digit()) && word.contains(['.', 'e'])
}

/// `(-0.53),` is `(`, `-0.53` and `),`.
fn around_number(word: &str) -> (&str, &str, &str) {
    let start = word.find(|c: char| c.is_ascii_digit() || c == '-').unwrap_or(0);
    let end = word.rfind(|c: char| c.is_ascii_digit()).map_or(start, |last| last + 1);
    (&word[..start], &word[start..end], &word[end..])
}

/// One in the last printed place: 0.01 for `1.25`, and 1000 for `1.25e5`.
fn last_place(number: &str) -> f64 {
    let (digits, exponent) = number.split_once('e').unwrap_or((number, "0"));
    let decimals = digits.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    10_f64.powi(exponent.parse::<i32>().unwrap() - decimals as i32)
}

fn is_close(shown: &str, printed: &str, next_word: &str) -> bool {
    let (before, digits, after) = around_number(shown);
    let (printed_before, printed_digits, printed_after) = around_number(printed);
    let (Ok(expected), Ok(actual)) = (digits.parse::<f64>(), printed_digits.parse::<f64>()) else {
        return shown == printed;
    };
    if (before, after) != (printed_before, printed_after) {
        return false;
    }
    if after.starts_with('%') && expected < ROUNDING_PERCENT {
        return (expected / 10.0..=expected * 10.0).contains(&actual);
    }
    let slack = if next_word.starts_with("dB") && expected > ROUNDING_DECIBELS {
        DECIBELS_OF_SLACK
    } else {
        // Near a boundary the last digit may tip, which is no excuse where it is the only digit.
        let rounding = 1.5 * last_place(digits);
        (SHARE * expected.abs()).max(rounding.min(expected.abs() / 10.0))
    };
    (actual - expected).abs() <= slack
}

fn word_fits(shown: &str, printed: &str, next_word: &str) -> bool {
    // The number of trials follows the number of the runtime's optimisers.
    if is_time_unit(next_word) || next_word.starts_with("trial") {
        return true;
    }
    if is_time_unit(shown) {
        return is_time_unit(printed);
    }
    if is_digest(shown) {
        return is_digest(printed);
    }
    if !is_figure(shown) {
        return shown == printed;
    }
    let ends: Vec<_> = shown.split('…').collect();
    let printed_ends: Vec<_> = printed.split('…').collect();
    ends.len() == printed_ends.len()
        && ends
            .iter()
            .zip(printed_ends)
            .all(|(end, other)| is_close(end, other, next_word))
}

pub fn fits(shown: &str, printed: &str) -> bool {
    let mut shown: Vec<_> = shown.split_whitespace().collect();
    let mut printed: Vec<_> = printed.split_whitespace().collect();
    if shown.pop_if(|last| *last == GAP).is_some() {
        printed.truncate(shown.len());
    }
    let next_word = |index: usize| shown.get(index + 1).copied().unwrap_or_default();
    shown.len() == printed.len()
        && (0..shown.len()).all(|index| word_fits(shown[index], printed[index], next_word(index)))
}

#[test]
fn what_another_machine_changes_fits() {
    for (shown, printed) in [
        ("d8e07386  -0.8888…0.9458 μ 0.6107", "0a1b2c3d -0.8887…0.946 μ 0.6108"),
        ("(-278942…1.05e6); it turns …", "(-278941…1.05e6); it turns to NaN"),
        ("finished in 290.9 ms", "finished in 2 s"),
        ("`latent` is 57.4 dB", "`latent` is 58.8 dB"),
        ("within 5.11e-5%, and 0.02%", "within 1.2e-4%, and 0.02%"),
    ] {
        assert!(fits(shown, printed), "{printed}");
    }
}

#[test]
fn a_wrong_figure_does_not_fit() {
    for (shown, printed) in [
        ("μ 0.6107", "μ 0.6207"),
        ("μ 0.6107", "μ -0.6107"),
        ("μ 0.6107", "μ NaN"),
        ("-0.8888…0.9458", "-0.8888…0.8458"),
        ("KL 5.61e-4;", "KL 5.61e-3;"),
        ("1.66× the size", "1.76× the size"),
        ("is 20.6 dB", "is 21.0 dB"),
        ("is 57.4 dB", "is 53.4 dB"),
        ("within 5.11e-5%,", "within 5.11e-3%,"),
        ("0.02% is allowed", "0.03% is allowed"),
        ("1023 of 1024 elements …", "1022 of 1024 elements differ"),
        ("`/layers.0/MatMul`", "`/layers.1/MatMul`"),
    ] {
        assert!(!fits(shown, printed), "{printed}");
    }
}
