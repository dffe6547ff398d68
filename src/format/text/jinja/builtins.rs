//! Jinja's tests, filters and functions, where MiniJinja lacks them or gives other results.

use minijinja::{
    Environment, Error, State, filters,
    value::{Kwargs, Rest, Value, ValueKind},
};
use minijinja_contrib::globals;

use super::{Given, arguments, arguments_with_none, failure, is_on, source::LOOPED_OVER, text};

pub fn add_to(environment: &mut Environment) {
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", is_sequence);
    environment.add_test("number", |value: &Value| matches!(value.kind(), ValueKind::Number | ValueKind::Bool));
    // Functions are plain objects here. An undefined value can be called in Jinja, if only to raise its error.
    environment.add_test("callable", |value: &Value| {
        matches!(value.kind(), ValueKind::Plain | ValueKind::Undefined)
    });
    environment.add_filter("center", center);
    environment.add_filter("d", default);
    environment.add_filter("default", default);
    environment.add_filter("e", escape);
    environment.add_filter("escape", escape);
    environment.add_filter("indent", indent);
    environment.add_filter("int", int);
    environment.add_filter("trim", trim);
    environment.add_filter("truncate", truncate);
    environment.add_filter("wordcount", wordcount);
    environment.add_filter(LOOPED_OVER, looped_over);
    environment.add_function("cycler", |items: Rest<Value>| globals::cycler(items.0));
    environment.add_function("joiner", globals::joiner);
    let generators = [
        ("map", Value::from_function(filters::map)),
        ("reject", Value::from_function(filters::reject)),
        ("rejectattr", Value::from_function(filters::rejectattr)),
        ("select", Value::from_function(filters::select)),
        ("selectattr", Value::from_function(filters::selectattr)),
        ("unique", Value::from_function(filters::unique)),
    ];
    for (name, listing) in generators {
        // Jinja's give a generator, which is true even if it is empty, has no length, and can be read once.
        environment.add_filter(name, move |state: &mut State, given: Given| {
            let items = Vec::from_iter(listing.call(state, &given.into_values())?.try_iter()?);
            Ok::<_, Error>(Value::make_one_shot_iterator(items.into_iter()))
        });
    }
}

/// Whatever has a length and items.
fn is_sequence(value: &Value) -> bool {
    match value.kind() {
        ValueKind::Undefined | ValueKind::String | ValueKind::Seq | ValueKind::Map => true,
        // A slice or a range.
        ValueKind::Iterable => value.len().is_some(),
        _ => false,
    }
}

fn center(value: &Value, given: Given) -> Result<String, Error> {
    let [width] = arguments(&given.into_values(), ["width"])?;
    Ok(text::centred(&value.to_string(), width.map_or(Ok(80), usize::try_from)?, " "))
}

fn default(value: &Value, given: Given) -> Result<Value, Error> {
    let [other, replaces_false] = arguments_with_none(&given.into_values(), ["default_value", "boolean"])?;
    if value.is_undefined() || (is_on(replaces_false) && !value.is_true()) {
        return Ok(other.unwrap_or_else(|| "".into()));
    }
    Ok(value.clone())
}

fn escape(value: &Value) -> Value {
    const ENTITIES: [(char, &str); 5] = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&#34;"),
        ('\'', "&#39;"),
    ];
    if value.is_safe() {
        return value.clone();
    }
    let replace = |text: String, (character, entity): (char, &str)| text.replace(character, entity);
    Value::from_safe_string(ENTITIES.into_iter().fold(value.to_string(), replace))
}

fn looped_over(items: &Value) -> Result<Value, Error> {
    if items.is_none() {
        return Err(failure("it loops over `none`, as a template that needs tools does"));
    }
    // A loop over a generator knows its length too.
    match items.len() {
        Some(_) => Ok(items.clone()),
        None => Ok(items.try_iter()?.collect()),
    }
}

fn int(state: &State, value: &Value, given: Given) -> Result<Value, Error> {
    let [default, base] = arguments_with_none(&given.into_values(), ["default", "base"])?;
    let value = value.as_str().map_or_else(|| value.clone(), |text| text.trim().into());
    let default = default.unwrap_or(0.into());
    filters::int(
        state,
        &value,
        Some(default),
        base.map(u32::try_from).transpose()?,
        Kwargs::from_iter([] as [(&str, Value); 0]),
    )
}

fn indent(value: &Value, given: Given) -> Result<String, Error> {
    let [width, first, blank] = arguments(&given.into_values(), ["width", "first", "blank"])?;
    let indents_first = is_on(first);
    let indents_blank = is_on(blank);
    let indentation = match width {
        Some(text) if text.kind() == ValueKind::String => text.to_string(),
        spaces => " ".repeat(spaces.map_or(Ok(4), usize::try_from)?),
    };
    let ended = format!("{value}\n");
    let indented = text::lines(&ended, false).into_iter().enumerate().map(|(index, line)| {
        let is_indented = match index {
            0 => indents_first,
            _ => indents_blank || !line.is_empty(),
        };
        if is_indented {
            format!("{indentation}{line}")
        } else {
            line.into()
        }
    });
    Ok(Vec::from_iter(indented).join("\n"))
}

fn trim(value: &Value, given: Given) -> Result<String, Error> {
    let [characters] = arguments(&given.into_values(), ["chars"])?;
    let is_trimmed = text::is_among(characters.as_ref().and_then(Value::as_str));
    Ok(value.to_string().trim_matches(is_trimmed).into())
}

fn truncate(text: &str, given: Given) -> Result<String, Error> {
    let [length, cuts_words, end, leeway] = arguments(&given.into_values(), ["length", "killwords", "end", "leeway"])?;
    let length = length.map_or(Ok(255), usize::try_from)?;
    let leeway = leeway.map_or(Ok(5), usize::try_from)?;
    let end = end.map_or("...".into(), |end| end.to_string());
    let kept = length.checked_sub(end.chars().count());
    let kept = kept.ok_or_else(|| failure("the length is less than that of the end"))?;
    if text.chars().count() <= length.saturating_add(leeway) {
        return Ok(text.into());
    }
    let mut start = String::from_iter(text.chars().take(kept));
    if !is_on(cuts_words) {
        start.truncate(start.rfind(' ').unwrap_or(start.len()));
    }
    Ok(start + &end)
}

fn wordcount(text: &str) -> usize {
    text.split(text::ends_word).filter(|word| !word.is_empty()).count()
}
