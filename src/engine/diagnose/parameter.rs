//! The operands and flags that a diagnosis declares, and the values that they were given.

use std::{
    collections::HashMap,
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

pub struct Parameter {
    /// Of a flag, without its dashes.
    pub name: &'static str,
    pub syntax: Syntax,
    pub help: &'static str,
    pub alias: Option<&'static str>,
    pub conflicts_with: Option<&'static str>,
}

/// Each text is what the help calls the value.
pub enum Syntax {
    /// The operand that the question is about. It becomes the question's path.
    Subject(&'static str),
    /// The same, or in its place a program after `--`, which is recorded first.
    SubjectOrProgram(&'static str),
    /// Another path that must be given.
    Operand(&'static str),
    Switch,
    Word(&'static str),
    Number {
        value_name: &'static str,
        range: RangeInclusive<u64>,
        default: Option<u64>,
    },
    /// A file whose lines are the value.
    Lines(&'static str),
    /// A file or folder that is read.
    Path(&'static str),
    /// A file or folder that is written.
    Target(&'static str),
}

impl Parameter {
    pub const fn new(name: &'static str, syntax: Syntax, help: &'static str) -> Self {
        Self {
            name,
            syntax,
            help,
            alias: None,
            conflicts_with: None,
        }
    }
}

#[derive(Clone)]
pub enum Argument {
    Switch,
    Path(PathBuf),
    Word(String),
    Number(u64),
    Lines(Vec<String>),
}

#[derive(Clone, Default)]
pub struct Arguments {
    by_name: HashMap<&'static str, Argument>,
}

impl Arguments {
    pub fn set(&mut self, parameter: &Parameter, argument: Argument) {
        self.by_name.insert(parameter.name, argument);
    }

    pub fn has(&self, parameter: &Parameter) -> bool {
        self.by_name.contains_key(parameter.name)
    }

    pub fn path(&self, parameter: &Parameter) -> Option<&Path> {
        match self.by_name.get(parameter.name)? {
            Argument::Path(path) => Some(path),
            _ => None,
        }
    }

    pub fn operand(&self, parameter: &Parameter) -> &Path {
        self.path(parameter).expect("no question is asked without its operands")
    }

    pub fn word(&self, parameter: &Parameter) -> Option<&str> {
        match self.by_name.get(parameter.name)? {
            Argument::Word(word) => Some(word),
            _ => None,
        }
    }

    pub fn number(&self, parameter: &Parameter) -> Option<u64> {
        match self.by_name.get(parameter.name)? {
            Argument::Number(number) => Some(*number),
            _ => None,
        }
    }

    pub fn lines(&self, parameter: &Parameter) -> Option<&[String]> {
        match self.by_name.get(parameter.name)? {
            Argument::Lines(lines) => Some(lines),
            _ => None,
        }
    }
}
