//! What the user asks of a run, as it was typed.

use std::{fmt, str::FromStr};

use super::{
    error::RequestError,
    flags::{CHOOSING_FILES, Flag, SEED, Syntax, VARIANT},
};
use crate::engine::census::Pin;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    /// Each name with a literal or a path. A file that holds several inputs has an empty name.
    pub inputs: Vec<(String, String)>,
    /// The shapes of the inputs that are made up.
    pub pins: Vec<Pin>,
    pub symbols: Vec<(String, usize)>,
    flags: Vec<(&'static Flag, String)>,
}

impl Request {
    /// In place of what the flag had, unless it takes assignments.
    pub fn with(mut self, flag: &'static Flag, value: impl Into<String>) -> Self {
        if flag.syntax != Syntax::Assignments {
            self.remove_flag(flag);
        }
        self.and(flag, value)
    }

    /// Beside what the flag had.
    pub fn and(mut self, flag: &'static Flag, value: impl Into<String>) -> Self {
        self.flags.push((flag, value.into()));
        self
    }

    /// Which set of graphs to open, where a folder has several.
    pub fn variant(&self) -> Option<&str> {
        self.get(&VARIANT)
    }

    /// `None` leaves the choice as it is.
    pub fn with_variant(self, variant: Option<&str>) -> Self {
        match variant {
            Some(variant) => self.with(&VARIANT, variant),
            None => self,
        }
    }

    pub fn without_variant(mut self) -> Self {
        self.remove_flag(&VARIANT);
        self
    }

    /// Without the flags that are not among these.
    pub fn only_flags(&self, kept: &[&Flag]) -> Self {
        let mut request = self.clone();
        request.flags.retain(|(flag, _)| kept.contains(flag));
        request
    }

    /// The other's count where both have one.
    pub fn with_flags_of(self, other: &Self) -> Self {
        other
            .flags
            .iter()
            .fold(self, |request, (flag, value)| request.with(flag, value))
    }

    /// Whether it says more than which files to open.
    pub fn asks_for_run(&self) -> bool {
        !self.inputs.is_empty() || self.flags().any(|flag| !CHOOSING_FILES.contains(&flag))
    }

    /// The flags that were given.
    pub fn flags(&self) -> impl Iterator<Item = &'static Flag> {
        self.flags.iter().map(|&(flag, _)| flag)
    }

    pub fn values(&self, flag: &Flag) -> impl Iterator<Item = &str> {
        self.flags
            .iter()
            .filter(move |(given, _)| *given == flag)
            .map(|(_, value)| &**value)
    }

    pub fn get(&self, flag: &Flag) -> Option<&str> {
        self.values(flag).last()
    }

    pub fn assignments(&self, flag: &Flag) -> Vec<(String, String)> {
        let pairs = self.values(flag).filter_map(|text| text.split_once('='));
        pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect()
    }

    /// `wanted` completes "--flag takes".
    pub fn parse<T: FromStr>(&self, flag: &Flag, wanted: &str) -> Result<Option<T>, RequestError> {
        let Some(text) = self.get(flag) else { return Ok(None) };
        let refusal = |_| RequestError::FlagValue {
            flag: flag.name,
            wanted: wanted.into(),
            text: text.into(),
        };
        text.trim().parse().map(Some).map_err(refusal)
    }

    /// For a pipeline that takes no file of several inputs. `example` is an input that it has.
    pub(super) fn check_inputs_are_named(&self, example: &'static str) -> Result<(), RequestError> {
        match self.input_sets().next() {
            Some(path) => Err(RequestError::UnnamedInput { path: path.into(), example }),
            None => Ok(()),
        }
    }

    /// The files that hold several inputs.
    pub(super) fn input_sets(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().filter(|(name, _)| name.is_empty()).map(|(_, path)| &**path)
    }

    pub fn is_on(&self, switch: &Flag) -> bool {
        self.get(switch)
            .is_some_and(|value| !["false", "0", "no", "off"].contains(&&*value.to_lowercase()))
    }

    pub fn seed(&self) -> Result<u64, RequestError> {
        let seed: Option<i128> = self.parse(&SEED, "a whole number")?;
        Ok(seed.unwrap_or(0) as u64)
    }

    pub(super) fn set_flag(&mut self, flag: &'static Flag, value: String) -> Result<(), RequestError> {
        if flag.syntax != Syntax::Assignments {
            self.remove_flag(flag);
        } else if !value.contains('=') {
            return Err(RequestError::NotAssignment);
        }
        self.flags.push((flag, value));
        Ok(())
    }

    pub fn remove_flag(&mut self, flag: &Flag) {
        self.flags.retain(|(given, _)| *given != flag);
    }

    pub fn set_input(&mut self, name: &str, value: String) {
        self.inputs.retain(|(other, _)| other != name);
        self.inputs.push((name.into(), value));
    }
}

/// As the flags of a command line, with each long value cut short.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let inputs = self.inputs.iter().map(|(name, value)| match &**name {
            "" => format!("--input {value}"),
            name => format!("--input {name}={value:.80}"),
        });
        let pins = self.pins.iter().map(|pin| format!("--pin {pin}"));
        let symbols = self.symbols.iter().map(|(name, extent)| format!("--dim {name}={extent}"));
        let flags = self.flags.iter().map(|(flag, value)| format!("--{} {value:.80}", flag.name));
        f.write_str(&Vec::from_iter(inputs.chain(pins).chain(symbols).chain(flags)).join(" "))
    }
}
