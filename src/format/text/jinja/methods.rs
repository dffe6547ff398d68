//! The methods of Python's strings, lists and dictionaries, where MiniJinja's lack them or take fewer arguments.

use minijinja::{
    Error, ErrorKind, State, Value,
    value::{Tuple, ValueKind},
};
use minijinja_contrib::pycompat;

use super::{arguments, failure, is_on, text};

pub fn call(state: &mut State, value: &Value, method: &str, given: &[Value]) -> Result<Value, Error> {
    let own = match value.as_str() {
        Some(text) => of_string(text, method, given),
        None => of_collection(value, method, given),
    };
    match own {
        Err(error) if error.kind() == ErrorKind::UnknownMethod => {
            pycompat::unknown_method_callback(state, value, method, given)
        }
        own => own,
    }
}

fn of_collection(value: &Value, method: &str, given: &[Value]) -> Result<Value, Error> {
    match (value.kind(), method, given) {
        // No template can change a list or a dictionary, so it is its own copy.
        (ValueKind::Seq | ValueKind::Iterable | ValueKind::Map, "copy", []) => Ok(value.clone()),
        (ValueKind::Seq | ValueKind::Iterable, "index", [wanted]) => {
            let index = value.try_iter()?.position(|item| item == *wanted);
            index.map(Value::from).ok_or_else(|| failure("the item is not in the list"))
        }
        _ => Err(ErrorKind::UnknownMethod.into()),
    }
}

fn of_string(string: &str, method: &str, given: &[Value]) -> Result<Value, Error> {
    Ok(match method {
        "strip" | "lstrip" | "rstrip" => {
            let [characters] = arguments(given, ["chars"])?;
            let characters = characters.as_ref().map(as_text).transpose()?;
            let is_stripped = text::is_among(characters);
            match method {
                "lstrip" => string.trim_start_matches(is_stripped).into(),
                "rstrip" => string.trim_end_matches(is_stripped).into(),
                _ => string.trim_matches(is_stripped).into(),
            }
        }
        "split" | "rsplit" => split(string, method == "rsplit", given)?,
        "splitlines" => {
            let [keeps_ends] = arguments(given, ["keepends"])?;
            Value::from_iter(text::lines(string, is_on(keeps_ends)))
        }
        "partition" | "rpartition" => {
            let separator = only_text(given)?;
            let (halves, unsplit) = match method {
                "partition" => (string.split_once(separator), [string, "", ""]),
                _ => (string.rsplit_once(separator), ["", "", string]),
            };
            let parts = halves.map_or(unsplit, |(before, after)| [before, separator, after]);
            Tuple::from(parts.map(Value::from)).into()
        }
        "removeprefix" => string.strip_prefix(only_text(given)?).unwrap_or(string).into(),
        "removesuffix" => string.strip_suffix(only_text(given)?).unwrap_or(string).into(),
        "title" => text::title(string).into(),
        "find" | "rfind" | "index" | "rindex" | "count" | "startswith" | "endswith" => search(string, method, given)?,
        "center" | "ljust" | "rjust" | "zfill" => pad(string, method, given)?.into(),
        _ => return Err(ErrorKind::UnknownMethod.into()),
    })
}

fn as_text(value: &Value) -> Result<&str, Error> {
    value
        .as_str()
        .ok_or_else(|| failure(format!("the argument must be a string, but is {}", value.kind())))
}

fn only_text(given: &[Value]) -> Result<&str, Error> {
    match given {
        [only] => as_text(only),
        _ => Err(failure("the method takes one argument")),
    }
}

fn split(string: &str, is_from_end: bool, given: &[Value]) -> Result<Value, Error> {
    let [separator, most_splits] = arguments(given, ["sep", "maxsplit"])?;
    let most_splits = most_splits.map(i64::try_from).transpose()?.unwrap_or(-1);
    let most_parts = usize::try_from(most_splits).map_or(usize::MAX, |splits| splits.saturating_add(1));
    let mut parts: Vec<&str> = match separator.as_ref().map(as_text).transpose()? {
        None => text::words(string, most_parts, is_from_end),
        Some("") => return Err(failure("the separator is empty")),
        Some(separator) if is_from_end => string.rsplitn(most_parts, separator).collect(),
        Some(separator) => string.splitn(most_parts, separator).collect(),
    };
    if is_from_end {
        parts.reverse();
    }
    Ok(Value::from_iter(parts))
}

/// The methods that look between a start and an end, which count characters as those of a slice do.
fn search(string: &str, method: &str, given: &[Value]) -> Result<Value, Error> {
    let [wanted, start, end] = arguments(given, ["sub", "start", "end"])?;
    let wanted = wanted.ok_or(ErrorKind::MissingArgument)?;
    let length = string.chars().count();
    let place = |bound: Value| {
        let bound = i64::try_from(bound)?;
        let from_start = if bound < 0 { bound + length as i64 } else { bound };
        Ok::<_, Error>(from_start.max(0) as usize)
    };
    let start = start.map(place).transpose()?.unwrap_or(0);
    let end = end.map(place).transpose()?.unwrap_or(length).min(length);
    // Not even the empty string is found past the end.
    let part = (start <= end).then(|| String::from_iter(string.chars().take(end).skip(start)));

    if matches!(method, "startswith" | "endswith") {
        let choices = match wanted.kind() {
            ValueKind::String => vec![wanted],
            _ => wanted.try_iter()?.collect(),
        };
        let choices: Vec<_> = choices.iter().map(as_text).collect::<Result<_, _>>()?;
        let has = |part: &str, choice: &str| match method {
            "startswith" => part.starts_with(choice),
            _ => part.ends_with(choice),
        };
        return Ok(part.is_some_and(|part| choices.iter().any(|choice| has(&part, choice))).into());
    }
    let wanted = as_text(&wanted)?;
    if method == "count" {
        return Ok(part.map_or(0, |part| part.matches(wanted).count()).into());
    }
    let found = part.and_then(|part| {
        let byte = match method {
            "find" | "index" => part.find(wanted)?,
            _ => part.rfind(wanted)?,
        };
        Some(start + part[..byte].chars().count())
    });
    match (found, method) {
        (Some(index), _) => Ok(index.into()),
        (None, "find" | "rfind") => Ok((-1).into()),
        (None, _) => Err(failure("the substring is not found")),
    }
}

fn pad(string: &str, method: &str, given: &[Value]) -> Result<String, Error> {
    let [width, fill] = arguments(given, ["width", "fillchar"])?;
    let width = i64::try_from(width.ok_or(ErrorKind::MissingArgument)?)?.max(0) as usize;
    let fill = fill.as_ref().map_or(Ok(" "), as_text)?;
    let lacking = width.saturating_sub(string.chars().count());
    Ok(match method {
        "center" => text::centred(string, width, fill),
        "ljust" => format!("{string}{}", fill.repeat(lacking)),
        "rjust" => format!("{}{string}", fill.repeat(lacking)),
        _ => {
            let (sign, digits) = string.split_at(usize::from(string.starts_with(['+', '-'])));
            format!("{sign}{}{digits}", "0".repeat(lacking))
        }
    })
}
