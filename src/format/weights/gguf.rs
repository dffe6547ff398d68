//! The GGUF header, versions 2 and 3. Every count is compared with the bytes that are left before it is used.

use super::{
    Entry, Format, WeightFile,
    error::HeaderError,
    limits::{MAX_ARRAY_DEPTH, MAX_ENTRIES, MAX_RANK},
    llama_cpp,
    metadata::{ALIGNMENT, ARRAY, STRING, ValueType, scalar_type},
    rules::{WEIGHTS_MISALIGNED, WEIGHTS_TENSOR},
};
use crate::tensor::{Codec, dims};

pub const MAGIC: &[u8] = b"GGUF";
const DEFAULT_ALIGNMENT: u64 = 32;
/// A chat template can be long, but nothing that we show needs more than its start.
const MAX_KEPT_STRING_BYTES: usize = 1 << 14;
const ITEMS_SHOWN: u64 = 8;

struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

pub fn read(bytes: &[u8], name: &str, weights: &mut WeightFile) -> Result<(), HeaderError> {
    let mut cursor = Cursor { bytes, at: MAGIC.len() };
    weights.format = Some(Format::Gguf { version: cursor.version()? });
    let tensor_count = cursor.count("tensors")?;
    let key_count = cursor.count("metadata keys")?;
    let mut types = Vec::new();
    for _ in 0..key_count {
        let start = cursor.at;
        let key = cursor.string("a metadata key")?;
        let value_at = cursor.at;
        let wire_id = cursor.u32(&key)?;
        types.push(cursor.type_of_next_value(wire_id));
        let value = cursor.value(wire_id, &key, 0)?;
        weights.metadata.push((key, value));
        weights.layout.keys.push((start..cursor.at, value_at));
    }
    let alignment = alignment(weights)?;
    let tensors_at = cursor.at;
    let mut entries = Vec::new();
    let mut name_bytes = Vec::new();
    for _ in 0..tensor_count {
        let start = cursor.at;
        let name = cursor.string("a tensor's name")?;
        name_bytes.push(cursor.at - start - size_of::<u64>());
        entries.push(cursor.tensor(name, weights)?);
    }
    weights.layout.tensor_list = tensors_at..cursor.at;
    weights.layout.alignment = alignment as usize;
    let data_start = (cursor.at as u64).next_multiple_of(alignment);
    for entry in entries {
        add_tensor(weights, entry, data_start, alignment);
    }
    weights.check_extents(name);
    llama_cpp::check_offsets(weights, data_start, alignment);
    let mut faults = llama_cpp::metadata_faults(weights, &types);
    faults.extend(llama_cpp::tensor_faults(weights, &name_bytes));
    faults.into_iter().for_each(|fault| weights.report(fault));
    Ok(())
}

fn alignment(weights: &WeightFile) -> Result<u64, HeaderError> {
    let Some(text) = weights.value_of(ALIGNMENT) else {
        return Ok(DEFAULT_ALIGNMENT);
    };
    match text.parse::<u32>() {
        Ok(alignment) if alignment.is_power_of_two() => Ok(alignment.into()),
        _ => Err(HeaderError::Alignment { text: text.into() }),
    }
}

/// The header counts the entry's offset from the start of the data.
fn add_tensor(weights: &mut WeightFile, entry: Entry, data_start: u64, alignment: u64) {
    let offset = entry.offset;
    if !offset.is_multiple_of(alignment) {
        let what =
            format!("starts {offset} bytes into the data, which is not a multiple of the alignment, {alignment}");
        weights.refuse(&WEIGHTS_MISALIGNED, &entry.name, what);
    }
    weights
        .tensors
        .push(Entry { offset: offset.saturating_add(data_start), ..entry });
}

impl<'a> Cursor<'a> {
    fn take(&mut self, count: u64, what: &str) -> Result<&'a [u8], HeaderError> {
        let rest = &self.bytes[self.at..];
        if count > rest.len() as u64 {
            let lacking = count - rest.len() as u64;
            return Err(HeaderError::PastTheEnd {
                what: what.into(),
                at: self.at,
                claimed: count,
                lacking,
            });
        }
        self.at += count as usize;
        Ok(&rest[..count as usize])
    }

    fn u32(&mut self, what: &str) -> Result<u32, HeaderError> {
        Ok(u32::from_le_bytes(self.take(4, what)?.as_chunks().0[0]))
    }

    fn u64(&mut self, what: &str) -> Result<u64, HeaderError> {
        Ok(u64::from_le_bytes(self.take(8, what)?.as_chunks().0[0]))
    }

    fn version(&mut self) -> Result<u32, HeaderError> {
        match self.u32("the version")? {
            version @ (2 | 3) => Ok(version),
            version => Err(HeaderError::OtherGguf { version }),
        }
    }

    fn count(&mut self, what: &'static str) -> Result<u64, HeaderError> {
        let claimed = self.u64(what)?;
        if claimed > MAX_ENTRIES {
            return Err(HeaderError::TooManyEntries { what, claimed });
        }
        Ok(claimed)
    }

    fn string(&mut self, what: &str) -> Result<String, HeaderError> {
        let length = self.u64(what)?;
        let bytes = self.take(length, what)?;
        Ok(String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_KEPT_STRING_BYTES)]).into_owned())
    }

    fn type_of_next_value(&self, wire_id: u32) -> ValueType {
        match scalar_type(wire_id) {
            Some(dtype) => ValueType::Scalar(dtype),
            None if wire_id == STRING => ValueType::String,
            None if self.bytes[self.at..].starts_with(&ARRAY.to_le_bytes()) => ValueType::NestedArray,
            None => ValueType::Array,
        }
    }

    /// As it is shown.
    fn value(&mut self, wire_id: u32, key: &str, depth: usize) -> Result<String, HeaderError> {
        match (wire_id, scalar_type(wire_id)) {
            (_, Some(dtype)) => Ok(dtype.decode(self.take(dtype.size() as u64, key)?).to_string()),
            (STRING, _) => self.string(key),
            (ARRAY, _) if depth < MAX_ARRAY_DEPTH => self.array(key, depth + 1),
            (ARRAY, _) => Err(HeaderError::TooDeep { key: key.into() }),
            _ => Err(HeaderError::UnknownValueType { key: key.into(), wire_id }),
        }
    }

    fn array(&mut self, key: &str, depth: usize) -> Result<String, HeaderError> {
        let item_type = self.u32(key)?;
        let count = self.u64(key)?;
        let mut shown = Vec::new();
        for _ in 0..count.min(ITEMS_SHOWN) {
            shown.push(format!("{:.100}", self.value(item_type, key, depth)?));
        }
        let hidden = count.saturating_sub(ITEMS_SHOWN);
        if hidden == 0 {
            return Ok(dims(&shown));
        }
        match scalar_type(item_type) {
            Some(dtype) => _ = self.take(hidden.saturating_mul(dtype.size() as u64), key)?,
            None => (0..hidden).try_for_each(|_| self.value(item_type, key, depth).map(drop))?,
        }
        Ok(format!("{count} items: {}, …", shown.join(", ")))
    }

    fn tensor(&mut self, name: String, weights: &mut WeightFile) -> Result<Entry, HeaderError> {
        let rank = self.u32(&name)?;
        if rank > MAX_RANK {
            return Err(HeaderError::TooManyAxes { name, rank });
        }
        let mut shape = (0..rank).map(|_| self.u64(&name)).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        let wire_id = self.u32(&name)?;
        let offset = self.u64(&name)?;
        let codec = Codec::from_wire_id(wire_id);
        let type_name = codec.map_or(format!("type-{wire_id}"), |codec| codec.to_string());
        let mut entry = Entry {
            name,
            shape,
            type_name,
            codec: None,
            offset,
            byte_len: 0,
        };
        match codec {
            Some(codec)
                if codec.fits(&entry.shape)
                    && let Some(byte_len) = codec.byte_len(&entry.shape) =>
            {
                entry.codec = Some(codec);
                entry.byte_len = byte_len;
            }
            Some(_) => {
                let what = format!("is {}, which is not whole blocks or is past 2^64 bytes", entry.type_text());
                weights.refuse(&WEIGHTS_TENSOR, &entry.name, what);
            }
            None if llama_cpp::REMOVED_TYPES.contains(&wire_id) => {
                let what = format!("is of the type {wire_id}, which llama.cpp has removed");
                weights.refuse(&WEIGHTS_TENSOR, &entry.name, what);
            }
            None => weights.unknown_type(&entry.name, &wire_id.to_string()),
        }
        Ok(entry)
    }
}
