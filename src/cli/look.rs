//! What the environment says that the terminal can show.

use std::env;

use crate::views::{Colours, Look};

/// In lower case. An empty one counts as not set.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var(name).ok()?;
    (!value.is_empty()).then(|| value.to_lowercase())
}

pub fn colour_is_unwanted() -> bool {
    variable("NO_COLOR").is_some() || variable("TERM").is_some_and(|term| term == "dumb")
}

pub fn look() -> Look {
    let colours = match variable("COLORTERM").as_deref() {
        _ if colour_is_unwanted() => Colours::None,
        Some("truecolor" | "24bit") => Colours::True,
        _ => Colours::Indexed,
    };
    // Containers and SSH often set no locale at all, in terminals that show UTF-8 well.
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
    let ascii = locale.is_some_and(|locale| !locale.contains("utf"));
    Look { colours, ascii }
}
