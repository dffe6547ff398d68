//! Why a census cannot be taken: its pins do not fit the model.

use std::fmt;

use super::rules::CENSUS_PIN;
use crate::finding::{Finding, did_you_mean, listed};

#[derive(Clone, Debug, thiserror::Error)]
pub enum CensusError {
    #[error("there is no {kind} `{name}` to pin; the {kind}s are {}", listed(known))]
    NothingToPin {
        kind: Pinnable,
        name: String,
        known: Vec<String>,
    },
    #[error("`{input}` is pinned to {pinned}, but the model declares {declared}")]
    AgainstModel {
        input: String,
        pinned: String,
        declared: String,
    },
    #[error("`{input}` is pinned to {pinned}, but `{symbol}` is pinned to {size}")]
    AgainstSymbol {
        input: String,
        pinned: String,
        symbol: String,
        size: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Pinnable {
    Input,
    FreeDimension,
}

impl fmt::Display for Pinnable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Input => "input",
            Self::FreeDimension => "free dimension",
        })
    }
}

impl From<CensusError> for Finding {
    fn from(error: CensusError) -> Self {
        let finding = Self::error(&CENSUS_PIN, error.to_string());
        match error {
            CensusError::NothingToPin { name, known, .. } => {
                finding.help(did_you_mean(&name, known.iter().map(String::as_str))).about(name)
            }
            CensusError::AgainstModel { input, .. } | CensusError::AgainstSymbol { input, .. } => finding.about(input),
        }
    }
}
