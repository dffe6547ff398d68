//! Python's notions of white space, lines and words.

const LINE_ENDS: [char; 10] = [
    '\n', '\r', '\u{b}', '\u{c}', '\u{1c}', '\u{1d}', '\u{1e}', '\u{85}', '\u{2028}', '\u{2029}',
];

/// Python counts the four ASCII separators as white space too.
fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\u{1c}'..='\u{1f}').contains(&character)
}

pub fn ends_word(character: char) -> bool {
    !character.is_alphanumeric() && character != '_'
}

/// What `strip` takes away: these characters, or white space.
pub fn is_among(characters: Option<&str>) -> impl Fn(char) -> bool {
    move |character| characters.map_or(is_space(character), |characters| characters.contains(character))
}

pub fn lines(text: &str, keeps_ends: bool) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut rest = text;
    while let Some((at, end)) = rest.match_indices(LINE_ENDS).next() {
        let end = if rest[at..].starts_with("\r\n") { "\r\n" } else { end };
        let next = at + end.len();
        lines.push(if keeps_ends { &rest[..next] } else { &rest[..at] });
        rest = &rest[next..];
    }
    if !rest.is_empty() {
        lines.push(rest);
    }
    lines
}

/// In the order in which they are split off. The last part keeps its white space.
pub fn words(text: &str, most_parts: usize, is_from_end: bool) -> Vec<&str> {
    let mut words = Vec::new();
    let mut rest = text;
    loop {
        let split = if is_from_end {
            rest = rest.trim_end_matches(is_space);
            rest.rsplit_once(is_space).map(|(others, word)| (word, others))
        } else {
            rest = rest.trim_start_matches(is_space);
            rest.split_once(is_space)
        };
        match split {
            Some((word, others)) if words.len() + 1 < most_parts => {
                words.push(word);
                rest = others;
            }
            _ => break,
        }
    }
    if !rest.is_empty() {
        words.push(rest);
    }
    words
}

/// Unlike Jinja's filter, the method starts a word after anything that is not a letter.
pub fn title(text: &str) -> String {
    let mut titled = String::new();
    let mut is_in_word = false;
    for character in text.chars() {
        if is_in_word {
            titled.extend(character.to_lowercase());
        } else {
            titled.extend(character.to_uppercase());
        }
        is_in_word = character.is_lowercase() || character.is_uppercase();
    }
    titled
}

pub fn centred(text: &str, width: usize, fill: &str) -> String {
    let lacking = width.saturating_sub(text.chars().count());
    // The odd one goes to the left if the width is odd.
    let left = if width % 2 == 1 {
        lacking.div_ceil(2)
    } else {
        lacking / 2
    };
    format!("{}{text}{}", fill.repeat(left), fill.repeat(lacking - left))
}
