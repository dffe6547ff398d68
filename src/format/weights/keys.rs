//! A GGUF's metadata as typed values, and writing the file again with some of them changed.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Write},
    ops::Range,
};

use super::{
    WeightFile,
    metadata::{ARRAY, STRING, scalar_type, wire_id_of},
};
use crate::tensor::{DType, Scalar, counted};

/// How much of the tensors is copied at a time.
const COPIED_BYTES: usize = 4 << 20;

/// Where the parts of a GGUF's header lie in the file.
#[derive(Default)]
pub(super) struct Layout {
    /// Each key with its value, and where that value starts with its type. They go with the file's `metadata`.
    pub keys: Vec<(Range<usize>, usize)>,
    pub tensor_list: Range<usize>,
    pub alignment: usize,
}

#[derive(Clone, PartialEq)]
pub enum KeyValue {
    Number(DType, Scalar),
    Text(String),
    Numbers(DType, Vec<Scalar>),
    Texts(Vec<String>),
    /// An array of arrays.
    Nested,
}

/// By key: its new value, or `None` to leave it out.
pub type KeyChanges = BTreeMap<String, Option<KeyValue>>;

/// Each accessor gives `None` for a key of another type, as for one that is absent.
#[derive(Clone, Default)]
pub struct Keys(BTreeMap<String, KeyValue>);

impl KeyValue {
    pub fn count(count: u64) -> Self {
        Self::Number(DType::U32, Scalar::Int(count.into()))
    }

    pub fn float(value: f64) -> Self {
        Self::Number(DType::F32, Scalar::Float((value as f32).into()))
    }

    pub fn flag(value: bool) -> Self {
        Self::Number(DType::Bool, Scalar::Bool(value))
    }

    /// `None` unless it is a count, a float or a flag that can hold the number.
    pub fn exactly(dtype: DType, number: f64) -> Option<Self> {
        match dtype {
            DType::F32 => Some(Self::float(number)),
            DType::U32 if f64::from(number as u32) == number => Some(Self::count(number as u64)),
            DType::Bool if number == 0.0 || number == 1.0 => Some(Self::flag(number == 1.0)),
            _ => None,
        }
    }

    pub fn type_text(&self) -> String {
        match self {
            Self::Number(dtype, _) => dtype.to_string(),
            Self::Text(_) => "string".into(),
            Self::Numbers(dtype, _) => format!("array of {dtype}"),
            Self::Texts(_) => "array of strings".into(),
            Self::Nested => "array of arrays".into(),
        }
    }

    /// The header has been read through once, so the bytes are known to fit.
    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let wire_id = take_u32(bytes)?;
        if wire_id != ARRAY {
            return Some(match scalar_type(wire_id) {
                Some(dtype) => Self::Number(dtype, dtype.decode(bytes.get(..dtype.size())?)),
                None => Self::Text(take_text(bytes)?),
            });
        }
        let item_type = take_u32(bytes)?;
        let count = take_len(bytes)?;
        Some(match scalar_type(item_type) {
            Some(dtype) => {
                Self::Numbers(dtype, bytes.chunks_exact(dtype.size()).map(|item| dtype.decode(item)).collect())
            }
            None if item_type == STRING => Self::Texts((0..count).map(|_| take_text(bytes)).collect::<Option<_>>()?),
            None => Self::Nested,
        })
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let start_array = |out: &mut Vec<u8>, item_type: u32, count: usize| {
            out.extend([ARRAY, item_type].into_iter().flat_map(u32::to_le_bytes));
            out.extend((count as u64).to_le_bytes());
        };
        match self {
            Self::Number(dtype, number) => {
                out.extend(wire_id_of(*dtype).to_le_bytes());
                dtype.encode(*number, out);
            }
            Self::Text(text) => {
                out.extend(STRING.to_le_bytes());
                put_text(text, out);
            }
            Self::Numbers(dtype, numbers) => {
                start_array(out, wire_id_of(*dtype), numbers.len());
                numbers.iter().for_each(|&number| dtype.encode(number, out));
            }
            Self::Texts(texts) => {
                start_array(out, STRING, texts.len());
                texts.iter().for_each(|text| put_text(text, out));
            }
            Self::Nested => start_array(out, ARRAY, 0),
        }
    }
}

impl fmt::Display for KeyValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(DType::F32, number) => (number.to_f64() as f32).fmt(f),
            Self::Number(_, number) => number.fmt(f),
            Self::Text(text) if text.len() > 40 => f.write_str(&counted(text.chars().count(), "character")),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Numbers(_, items) => f.write_str(&counted(items.len(), "item")),
            Self::Texts(items) => f.write_str(&counted(items.len(), "item")),
            Self::Nested => f.write_str("an array of arrays"),
        }
    }
}

fn take_u32(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?))
}

fn take_len(bytes: &mut &[u8]) -> Option<usize> {
    u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?).try_into().ok()
}

/// Bytes that are not UTF-8 are escaped, so that two such tokens stay two.
fn take_text(bytes: &mut &[u8]) -> Option<String> {
    let len = take_len(bytes)?;
    let text = bytes.split_off(..len)?;
    Some(str::from_utf8(text).map_or_else(|_| text.escape_ascii().to_string(), str::to_owned))
}

fn put_text(text: &str, out: &mut Vec<u8>) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text.as_bytes());
}

impl Keys {
    pub fn get(&self, key: &str) -> Option<&KeyValue> {
        self.0.get(key)
    }

    /// The names that start with the prefix, without it.
    pub fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.keys().filter_map(move |key| key.strip_prefix(prefix))
    }

    pub fn has_any_under(&self, prefix: &str) -> bool {
        self.under(prefix).next().is_some()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        match self.get(key)? {
            KeyValue::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn texts(&self, key: &str) -> Option<&[String]> {
        match self.get(key)? {
            KeyValue::Texts(texts) => Some(texts),
            _ => None,
        }
    }

    pub fn numbers(&self, key: &str) -> Option<&[Scalar]> {
        match self.get(key)? {
            KeyValue::Numbers(_, numbers) => Some(numbers),
            _ => None,
        }
    }

    /// Of any width. An array of one value for each layer counts if all are the same.
    pub fn number(&self, key: &str) -> Option<f64> {
        match self.get(key)? {
            KeyValue::Number(_, number) => Some(number.to_f64()),
            KeyValue::Numbers(_, all) => all.iter().all(|number| *number == all[0]).then_some(all.first()?.to_f64()),
            _ => None,
        }
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.number(key).map(|number| number != 0.0)
    }

    pub fn change(&mut self, changes: &KeyChanges) {
        for (key, value) in changes {
            match value {
                Some(value) => self.0.insert(key.clone(), value.clone()),
                None => self.0.remove(key),
            };
        }
    }
}

impl WeightFile {
    /// Empty unless it is a GGUF.
    pub fn keys(&self) -> Keys {
        let keys = self.metadata.iter().zip(&self.layout.keys);
        let decode = |((key, _), (whole, value)): (&(String, String), &(Range<usize>, usize))| {
            Some((key.clone(), KeyValue::decode(&self.file[*value..whole.end])?))
        };
        Keys(keys.filter_map(decode).collect())
    }

    /// The other keys and the tensors keep their bytes. It must be a GGUF whose header was read.
    pub fn write_changed(&self, changes: &KeyChanges, out: &mut impl Write) -> io::Result<()> {
        let Layout { keys, tensor_list, alignment } = &self.layout;
        let mut entries = Vec::new();
        let mut count = 0u64;
        for ((key, _), (whole, _)) in self.metadata.iter().zip(keys) {
            if !changes.contains_key(key) {
                entries.extend_from_slice(&self.file[whole.clone()]);
                count += 1;
            }
        }
        for (key, value) in changes.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))) {
            put_text(key, &mut entries);
            value.encode(&mut entries);
            count += 1;
        }
        // The magic, the version and the number of tensors come before the number of keys.
        let mut header = [
            &self.file[..16],
            &count.to_le_bytes(),
            &entries,
            &self.file[tensor_list.clone()],
        ]
        .concat();
        header.resize(header.len().next_multiple_of(*alignment), 0);
        out.write_all(&header)?;

        let data_start = tensor_list.end.next_multiple_of(*alignment);
        for start in (data_start..self.file.len()).step_by(COPIED_BYTES) {
            let range = start..self.file.len().min(start + COPIED_BYTES);
            self.file.visit(range, |bytes| out.write_all(bytes))?;
        }
        Ok(())
    }
}
