//! The GGUF header, versions 2 and 3. Every count is compared with the bytes that are left before it is used.

use super::{
    Entry, WeightFile, llama_cpp,
    metadata::{ALIGNMENT, ValueType},
    rules::{WEIGHTS_HEADER, WEIGHTS_MISALIGNED, WEIGHTS_NOT_WEIGHTS, WEIGHTS_TENSOR},
};
use crate::{
    finding::Finding,
    tensor::{Codec, DType, dims},
};

const DEFAULT_ALIGNMENT: u64 = 32;
const MAX_RANK: u32 = 8;
const MAX_ARRAY_DEPTH: usize = 8;
/// Of keys, and of tensors. The largest models have a few thousand tensors.
const MAX_ENTRIES: u64 = 1 << 20;
const ITEMS_SHOWN: u64 = 8;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

fn damaged(message: String) -> Finding {
    Finding::error(&WEIGHTS_HEADER, message)
}

pub fn read(bytes: &[u8], name: &str, weights: &mut WeightFile) -> Result<(), Finding> {
    let mut cursor = Cursor { bytes, at: 4 };
    let unread = |what: String| {
        Err(Finding::error(
            &WEIGHTS_NOT_WEIGHTS,
            format!("the file is {what}; we read GGUF versions 2 and 3, little-endian"),
        ))
    };
    match cursor.u32("the version")? {
        version @ (2 | 3) => weights.format = format!("GGUF version {version}"),
        1 => return unread("GGUF version 1, an older GGML format".into()),
        version if matches!(version.swap_bytes(), 1..=3) => return unread("a big-endian GGUF".into()),
        version => return unread(format!("GGUF version {version}")),
    }
    let (tensors, keys) = (cursor.count("tensors")?, cursor.count("metadata keys")?);
    let mut types = Vec::new();
    for _ in 0..keys {
        let key = cursor.string("a metadata key")?;
        let kind = cursor.u32(&key)?;
        types.push(match scalar_type(kind) {
            Some(dtype) => ValueType::Scalar(dtype),
            None if kind == STRING => ValueType::String,
            None if bytes[cursor.at..].starts_with(&ARRAY.to_le_bytes()) => ValueType::NestedArray,
            None => ValueType::Array,
        });
        let value = cursor.value(kind, &key, 0)?;
        weights.metadata.push((key, value));
    }
    let alignment = match weights.value_of(ALIGNMENT) {
        None => DEFAULT_ALIGNMENT,
        Some(text) => (text
            .parse::<u32>()
            .ok()
            .filter(|alignment| alignment.is_power_of_two())
            .map(u64::from))
        .ok_or_else(|| damaged(format!("`general.alignment` is {text}, which is not a power of two")))?,
    };
    let mut entries = Vec::new();
    let mut name_bytes = Vec::new();
    for _ in 0..tensors {
        let start = cursor.at;
        let name = cursor.string("a tensor's name")?;
        name_bytes.push(cursor.at - start - size_of::<u64>());
        entries.push(cursor.tensor(name, weights)?);
    }
    let data_start = (cursor.at as u64).next_multiple_of(alignment);
    for mut entry in entries {
        if !entry.offset.is_multiple_of(alignment) {
            let what = format!(
                "starts {} bytes into the data, which is not a multiple of the alignment, {alignment}",
                entry.offset
            );
            weights.refuse(&WEIGHTS_MISALIGNED, &entry.name, what);
        }
        entry.offset = entry.offset.saturating_add(data_start);
        weights.tensors.push(entry);
    }
    weights.check_extents(name);
    llama_cpp::check_offsets(weights, data_start, alignment);
    llama_cpp::check_metadata(weights, &types);
    llama_cpp::check_tensors(weights, &name_bytes);
    Ok(())
}

impl<'a> Cursor<'a> {
    fn take(&mut self, count: u64, what: &str) -> Result<&'a [u8], Finding> {
        let (rest, at) = (&self.bytes[self.at..], self.at);
        let taken = usize::try_from(count).ok().and_then(|count| rest.get(..count)).ok_or_else(|| {
            let lacking = count - rest.len() as u64;
            damaged(format!("the header claims {count} bytes for {what:.200} at byte {at}, so the file is damaged or at least {lacking} bytes short"))
        })?;
        self.at += taken.len();
        Ok(taken)
    }

    fn u32(&mut self, what: &str) -> Result<u32, Finding> {
        Ok(u32::from_le_bytes(self.take(4, what)?.as_chunks().0[0]))
    }

    fn u64(&mut self, what: &str) -> Result<u64, Finding> {
        Ok(u64::from_le_bytes(self.take(8, what)?.as_chunks().0[0]))
    }

    fn count(&mut self, what: &str) -> Result<u64, Finding> {
        let count = self.u64(what)?;
        if count > MAX_ENTRIES {
            Err(damaged(format!("the header claims {count} {what}, past the limit of {MAX_ENTRIES}")))
        } else {
            Ok(count)
        }
    }

    /// A chat template can be long, but nothing that we show needs more than its start.
    fn string(&mut self, what: &str) -> Result<String, Finding> {
        let length = self.u64(what)?;
        let bytes = self.take(length, what)?;
        Ok(String::from_utf8_lossy(&bytes[..bytes.len().min(1 << 14)]).into_owned())
    }

    fn value(&mut self, kind: u32, key: &str, depth: usize) -> Result<String, Finding> {
        match kind {
            STRING => self.string(key),
            ARRAY if depth == MAX_ARRAY_DEPTH => {
                Err(damaged(format!("the arrays of `{key}` nest past the limit of {MAX_ARRAY_DEPTH}")))
            }
            ARRAY => {
                let (kind, count, mut shown) = (self.u32(key)?, self.u64(key)?, Vec::new());
                for _ in 0..count.min(ITEMS_SHOWN) {
                    shown.push(format!("{:.100}", self.value(kind, key, depth + 1)?));
                }
                let rest = count.saturating_sub(ITEMS_SHOWN);
                match scalar_type(kind) {
                    Some(dtype) => _ = self.take(rest.saturating_mul(dtype.size() as u64), key)?,
                    None => (0..rest).try_for_each(|_| self.value(kind, key, depth + 1).map(drop))?,
                }
                Ok(if rest == 0 {
                    dims(&shown)
                } else {
                    format!("{count} items: {}, …", shown.join(", "))
                })
            }
            _ => {
                let dtype = scalar_type(kind)
                    .ok_or_else(|| damaged(format!("the value of `{key:.200}` has the unknown type {kind}")))?;
                Ok(dtype.decode(self.take(dtype.size() as u64, key)?).to_string())
            }
        }
    }

    fn tensor(&mut self, name: String, weights: &mut WeightFile) -> Result<Entry, Finding> {
        let rank = self.u32(&name)?;
        if rank > MAX_RANK {
            return Err(damaged(format!(
                "the tensor `{name:.200}` claims {rank} axes, past the limit of {MAX_RANK}"
            )));
        }
        let mut shape = (0..rank).map(|_| self.u64(&name)).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        let (wire_id, offset) = (self.u32(&name)?, self.u64(&name)?);
        let codec = Codec::from_wire_id(wire_id);
        let type_name = codec.map_or(format!("type-{wire_id}"), |codec| codec.to_string());
        let byte_len = codec
            .filter(|codec| codec.fits(&shape))
            .and_then(|codec| codec.byte_len(&shape));
        match (codec, byte_len) {
            (None, _) if llama_cpp::REMOVED_TYPES.contains(&wire_id) => {
                weights.refuse(&WEIGHTS_TENSOR, &name, format!("is of the type {wire_id}, which llama.cpp has removed"))
            }
            (None, _) => weights.unknown_type(&name, &wire_id.to_string()),
            (_, None) => weights.refuse(
                &WEIGHTS_TENSOR,
                &name,
                format!("is {type_name}{}, which is not whole blocks or is past 2^64 bytes", dims(&shape)),
            ),
            _ => {}
        }
        Ok(Entry {
            name,
            shape,
            type_name,
            codec: byte_len.and(codec),
            offset,
            byte_len: byte_len.unwrap_or(0),
        })
    }
}

fn scalar_type(kind: u32) -> Option<DType> {
    use DType::*;
    let types = [U8, I8, U16, I16, U32, I32, F32, Bool].map(Some).into_iter().chain([
        None,
        None,
        Some(U64),
        Some(I64),
        Some(F64),
    ]);
    types.into_iter().nth(kind as usize)?
}
