//! What we ask of the child, and what it answers.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read, Seek, Write},
};

use serde::{Deserialize, Serialize};

use crate::tensor::{DType, Stats};

/// Its paths are not `PathBuf`s, which are serialised only if they are UTF-8.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Comes first. It is answered with the library's version.
    Start {
        library: OsString,
        exchange: OsString,
    },
    /// Names the file that all later requests are about.
    Choose {
        model: OsString,
    },
    Vocabulary,
    Tokenize {
        text: String,
        is_framed: bool,
    },
    Logits(Reading),
    /// The values of the tensor at the place `kept` are left in the exchange.
    Inside {
        reading: Reading,
        kept: Option<usize>,
    },
    /// The exchange holds what is to replace the states.
    States {
        reading: Reading,
        given_bytes: usize,
    },
}

/// Why the child gives no answer, though it lives on.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("it cannot be loaded: {0}")]
    Unloadable(String),
    #[error("it has no function `{0}`")]
    LacksFunction(String),
    #[error("its `{0}` is not laid out as in any build that we know")]
    Layout(String),
    #[error("llama.cpp refuses the file")]
    Model,
    #[error("llama.cpp cannot set the model up with these settings")]
    Context,
    #[error("this model has an encoder or no cache, so it does not generate text token by token")]
    NotGenerative,
    #[error("llama.cpp fails to read the tokens, with the status {0}")]
    Decode(i32),
    #[error("llama.cpp cannot turn the text into tokens")]
    Tokenize,
    #[error("llama.cpp does not show the output of each block of this architecture")]
    NoBlocks,
    #[error("a temporary file cannot be used: {0}")]
    Exchange(String),
    #[error("a request came before those that it needs")]
    OutOfTurn,
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Exchange(error.to_string())
    }
}

/// A text, with the way in which it is read. The same reading always gives the same numbers.
#[derive(Clone, Serialize, Deserialize)]
pub struct Reading {
    pub options: Options,
    pub tokens: Vec<i32>,
    /// How many tokens the first pass reads.
    pub first_pass: usize,
    /// Where the last pass begins. Each token between the two has a pass of its own.
    pub last_pass: usize,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub cache_type: CacheType,
    pub flash_attention: bool,
    /// `None` leaves the choice to llama.cpp.
    pub gpu_layers: Option<i32>,
    /// `None` is one for each core.
    pub threads: Option<usize>,
    /// How many tokens the cache is to have room for. It grows if a text is longer.
    pub capacity: usize,
}

/// Each has ggml's number for it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum CacheType {
    F32 = 0,
    F16 = 1,
    BF16 = 30,
    Q8_0 = 8,
    Q5_1 = 7,
    Q5_0 = 6,
    Q4_1 = 3,
    Q4_0 = 2,
}

impl CacheType {
    pub const ALL: [Self; 8] = [
        Self::F32,
        Self::F16,
        Self::BF16,
        Self::Q8_0,
        Self::Q5_1,
        Self::Q5_0,
        Self::Q4_1,
        Self::Q4_0,
    ];

    /// As a GGUF's tensors are typed.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "F32",
            Self::F16 => "F16",
            Self::BF16 => "BF16",
            Self::Q8_0 => "Q8_0",
            Self::Q5_1 => "Q5_1",
            Self::Q5_0 => "Q5_0",
            Self::Q4_1 => "Q4_1",
            Self::Q4_0 => "Q4_0",
        }
    }

    pub fn is_quantised(self) -> bool {
        !matches!(self, Self::F32 | Self::F16 | Self::BF16)
    }
}

/// The tokens as llama.cpp reads them from the file.
#[derive(Serialize, Deserialize)]
pub struct Vocabulary {
    /// The texts of all tokens, which come through the exchange.
    #[serde(skip)]
    pub(super) bytes: Vec<u8>,
    /// By token: where its text ends.
    pub(super) ends: Vec<usize>,
    /// In rising order.
    pub(super) control_tokens: Vec<i64>,
    /// Those at which llama.cpp stops generating.
    pub end_tokens: Vec<i64>,
    pub bos: i64,
    pub eos: i64,
    pub chat_template: Option<String>,
}

impl Vocabulary {
    pub fn size(&self) -> usize {
        self.ends.len()
    }

    /// Empty for an id that it lacks. A token may be a part of a character.
    pub fn bytes_of(&self, id: i64) -> &[u8] {
        let Some(index) = usize::try_from(id).ok().filter(|&index| index < self.size()) else {
            return &[];
        };
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[index]]
    }

    pub fn is_control(&self, id: i64) -> bool {
        self.control_tokens.binary_search(&id).is_ok()
    }
}

/// A tensor that llama.cpp computes.
#[derive(Clone, Serialize, Deserialize)]
pub struct InnerTensor {
    /// Several may have the same.
    pub name: String,
    pub op: String,
    /// `None` before the first block and after the last.
    pub block: Option<usize>,
    pub is_block_output: bool,
    pub dtype_name: String,
    /// Outermost first.
    pub shape: Vec<usize>,
    /// The file's tensors that its operator reads.
    pub weights: Vec<String>,
    /// The names of its other operands.
    pub operands: Vec<String>,
    /// Whether it has a NaN, or an infinity that cannot be a mask's.
    pub is_faulty: bool,
    #[serde(with = "exact_stats")]
    pub stats: Stats,
}

impl InnerTensor {
    pub fn dtype(&self) -> Option<DType> {
        DType::from_name(&self.dtype_name)
    }
}

/// The exchange holds the states, and then the logits.
#[derive(Serialize, Deserialize)]
pub struct StatesShape {
    pub count: usize,
    pub width: usize,
    pub vocabulary: usize,
}

/// A file that both sides have open, and use in turns.
pub struct Exchange(pub File);

impl Exchange {
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.rewind()?;
        self.0.write_all(bytes)
    }

    pub fn read(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.0.rewind()?;
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

/// JSON has no NaN, so the figures travel as their bits.
mod exact_stats {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::tensor::Stats;

    pub fn serialize<S: Serializer>(stats: &Stats, serializer: S) -> Result<S::Ok, S::Error> {
        let figures = [stats.min, stats.max, stats.mean, stats.deviation].map(f64::to_bits);
        (figures, stats.nans, stats.infinities, stats.first_nonfinite).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Stats, D::Error> {
        let (figures, nans, infinities, first_nonfinite): ([u64; 4], _, _, _) = Deserialize::deserialize(deserializer)?;
        let [min, max, mean, deviation] = figures.map(f64::from_bits);
        Ok(Stats {
            min,
            max,
            mean,
            deviation,
            nans,
            infinities,
            first_nonfinite,
        })
    }
}
