//! The safetensors header. Its own library refuses a faulty file whole, and we need to show one.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Entry, WeightFile,
    rules::{WEIGHTS_GAP, WEIGHTS_HEADER, WEIGHTS_MISALIGNED, WEIGHTS_TENSOR},
};
use crate::{
    finding::Finding,
    tensor::{Codec, DType, dims},
};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Deserialize)]
struct Described {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: (u64, u64),
}

pub fn read(bytes: &[u8], weights: &mut WeightFile) -> Result<(), Finding> {
    let damaged = |message: String| Finding::error(&WEIGHTS_HEADER, message);
    let (length, size) = (u64::from_le_bytes(bytes.as_chunks().0[0]), bytes.len() as u64);
    weights.format = "safetensors".into();
    if length > MAX_HEADER_BYTES {
        return Err(damaged(format!(
            "the header claims {length} bytes, past the limit of {MAX_HEADER_BYTES}; the file has {size}"
        )));
    }
    let data_start = 8 + length;
    let header = bytes.get(8..data_start as usize);
    let header = header.ok_or_else(|| {
        damaged(format!(
            "the header claims {length} bytes, so the file is at least {} bytes short",
            data_start - size
        ))
    })?;
    let members: BTreeMap<String, &RawValue> =
        serde_json::from_slice(header).map_err(|error| damaged(format!("the header is not a JSON object: {error}")))?;
    for (name, member) in members {
        let unreadable = |error| damaged(format!("the header's entry `{name:.200}` cannot be read: {error}"));
        if name == "__metadata__" {
            weights.metadata.extend(
                serde_json::from_str::<Option<BTreeMap<String, String>>>(member.get())
                    .map_err(unreadable)?
                    .into_iter()
                    .flatten(),
            );
            continue;
        }
        let Described { dtype, shape, data_offsets: (start, end) } =
            serde_json::from_str(member.get()).map_err(unreadable)?;
        let (mut codec, offset) = (
            DType::from_short_name(&dtype.to_lowercase().replace('_', "")).map(Codec::Dense),
            start.saturating_add(data_start),
        );
        match codec {
            None => weights.unknown_type(&name, &dtype),
            Some(known) if known.byte_len(&shape).is_none() || known.byte_len(&shape) != end.checked_sub(start) => {
                weights.refuse(
                    &WEIGHTS_TENSOR,
                    &name,
                    format!("is {dtype}{}, which does not fit its data offsets, {start} to {end}", dims(&shape)),
                );
                codec = None;
            }
            // Loaders copy such a tensor, where they would have mapped it.
            Some(known) if !start.is_multiple_of(known.block_bytes()) => {
                let message = format!(
                    "the tensor `{name:.300}` starts {start} bytes into the data, which is not a multiple of the size of {dtype}"
                );
                weights
                    .findings
                    .push(Finding::warning(&WEIGHTS_MISALIGNED, message).about(&name));
            }
            Some(_) => {}
        }
        weights.tensors.push(Entry {
            name,
            shape,
            type_name: dtype,
            codec,
            offset,
            byte_len: end.saturating_sub(start),
        });
    }
    weights.tensors.sort_by_key(|entry| entry.offset);
    let claimed = weights
        .tensors
        .iter()
        .fold(data_start, |sum, entry| sum.saturating_add(entry.byte_len));
    if claimed < size && weights.findings.iter().all(|finding| !finding.is_error()) {
        weights.findings.push(Finding::error(
            &WEIGHTS_GAP,
            format!("{} bytes of the file belong to no tensor", size - claimed),
        ));
    }
    Ok(())
}
