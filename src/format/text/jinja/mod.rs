//! Jinja as transformers sets it up: MiniJinja, with Python's behaviour where the two differ.

mod builtins;
mod clock;
mod json;
mod methods;
mod source;
mod text;

use minijinja::{
    Environment, Error, ErrorKind,
    syntax::SyntaxConfig,
    value::{Kwargs, Rest, Serde, Value, ValueOrKwargs, from_args},
};
use serde::Serialize;

use crate::tensor::byte_size;

const MAX_STEPS: u64 = 5_000_000;

fn failure(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.into())
}

/// The arguments of a filter.
type Given = Rest<ValueOrKwargs>;

/// Python's arguments, each given by its place or by its name.
fn arguments_with_none<const N: usize>(given: &[Value], names: [&str; N]) -> Result<[Option<Value>; N], Error> {
    let (by_place, by_name): (&[Value], Kwargs) = from_args(given)?;
    if by_place.len() > N {
        return Err(ErrorKind::TooManyArguments.into());
    }
    let mut values = [const { None }; N];
    for (place, name) in names.into_iter().enumerate() {
        values[place] = match by_place.get(place) {
            Some(value) => Some(value.clone()),
            None if by_name.has(name) => Some(by_name.get(name)?),
            None => None,
        };
    }
    by_name.assert_all_used()?;
    Ok(values)
}

/// The same, where an argument that is `none` counts as left out.
fn arguments<const N: usize>(given: &[Value], names: [&str; N]) -> Result<[Option<Value>; N], Error> {
    Ok(arguments_with_none(given, names)?.map(|value| value.filter(|value| !value.is_none())))
}

fn is_on(flag: Option<Value>) -> bool {
    flag.is_some_and(|flag| flag.is_true())
}

pub fn render(template: &str, variables: &impl Serialize, max_bytes: usize) -> Result<String, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_unknown_method_callback(methods::call);
    environment.add_function("raise_exception", |why: Value| Err::<Value, _>(failure(why.to_string())));
    environment.add_function("strftime_now", clock::strftime_now);
    environment.add_filter("tojson", json::tojson);
    builtins::add_to(&mut environment);

    let text = match environment.render_str(&source::adapted(template)?, Serde(variables)) {
        Err(error) if error.kind() == ErrorKind::OutOfFuel => {
            return Err(failure(format!("it runs past the limit of {MAX_STEPS} steps")));
        }
        rendered => rendered?,
    };
    if text.len() > max_bytes {
        return Err(failure(format!("its text is past the limit of {}", byte_size(max_bytes as u64))));
    }
    Ok(text)
}
