//! What the names of ports say about which output is fed back to which input.

use super::Outline;

/// They say which side of a call a state is on, and nothing about which state it is.
const SIDES: [&str; 13] = [
    "past", "present", "in", "out", "input", "output", "prev", "previous", "next", "new", "old", "updated", "init",
];

pub fn is_cache_name(port: &str) -> bool {
    port.starts_with("past") || port.starts_with("present")
}

/// What is left of a name without its side: `0 key` of both `past_key_values.0.key` and `present.0.key`.
fn stem(port: &str) -> Vec<String> {
    let bare = port.replace("key_values", "");
    // As in `stateN`, and in `h0` and `hn`.
    let bare = match bare.as_bytes() {
        [b'h' | b'c', b'0' | b'n'] | [.., b'a'..=b'z', b'N'] => &bare[..bare.len() - 1],
        _ => &bare,
    };
    let words = bare.split(|letter: char| !letter.is_alphanumeric()).map(str::to_lowercase);
    words.filter(|word| !word.is_empty() && !SIDES.contains(&&**word)).collect()
}

/// The one output whose name is the input's, but for its side.
pub fn output_named_for<'a>(input: &str, outputs: &[Outline<'a>]) -> Option<Outline<'a>> {
    let wanted = stem(input);
    if wanted.is_empty() && !is_cache_name(input) {
        return None;
    }
    let mut alike = outputs.iter().filter(|output| stem(output.name) == wanted);
    let first = alike.next()?;
    alike.next().is_none().then_some(*first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_sides_of_a_state_have_one_stem() {
        let pairs = [
            ("past_key_values.10.decoder.key", "present.10.decoder.key"),
            ("past_key_self_0", "present_key_self_0"),
            ("state", "stateN"),
            ("h0", "hn"),
            ("c", "cn"),
            ("in_cache_2", "out_cache_2"),
        ];
        for (input, output) in pairs {
            assert_eq!(stem(input), stem(output));
        }
        assert_ne!(stem("past_key_values.1.key"), stem("present.1.value"));
        assert_ne!(stem("h0"), stem("cn"));
    }
}
