//! The safetensors header. Its own library refuses a faulty file whole, and we need to show one.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Entry, Format, WeightFile,
    error::HeaderError,
    limits::MAX_HEADER_BYTES,
    rules::{WEIGHTS_GAP, WEIGHTS_MISALIGNED, WEIGHTS_TENSOR},
    tensor_fault,
};
use crate::{
    finding::{Finding, accepted},
    tensor::{Codec, DType, dims},
};

/// The file starts with the length of its header.
const HEADER_START: usize = size_of::<u64>();

#[derive(Deserialize)]
struct Described {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: (u64, u64),
}

/// The format has no magic number.
pub fn is_likely(bytes: &[u8]) -> bool {
    bytes.get(HEADER_START) == Some(&b'{')
}

pub fn read(bytes: &[u8], name: &str, weights: &mut WeightFile) -> Result<(), HeaderError> {
    weights.format = Some(Format::Safetensors);
    let header = header(bytes)?;
    let data_start = (HEADER_START + header.len()) as u64;
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(header).map_err(HeaderError::NotJson)?;
    for (name, member) in members {
        let unreadable = |cause| HeaderError::Member { name: name.clone(), cause };
        if name == "__metadata__" {
            let metadata: Option<BTreeMap<String, String>> = serde_json::from_str(member.get()).map_err(unreadable)?;
            weights.metadata.extend(metadata.into_iter().flatten());
        } else {
            let described = serde_json::from_str(member.get()).map_err(unreadable)?;
            add_tensor(weights, name, described, data_start);
        }
    }
    weights.tensors.sort_by_key(|entry| entry.offset);
    check_for_gaps(weights, data_start);
    weights.check_extents(name);
    Ok(())
}

fn header(bytes: &[u8]) -> Result<&[u8], HeaderError> {
    let claimed = u64::from_le_bytes(bytes.as_chunks().0[0]);
    if claimed > MAX_HEADER_BYTES {
        return Err(HeaderError::TooLong { claimed, size: bytes.len() as u64 });
    }
    let rest = &bytes[HEADER_START..];
    let cut_short = || HeaderError::CutShort { claimed, lacking: claimed - rest.len() as u64 };
    rest.get(..claimed as usize).ok_or_else(cut_short)
}

fn add_tensor(weights: &mut WeightFile, name: String, described: Described, data_start: u64) {
    let codec = checked_codec(weights, &name, &described);
    let Described { dtype, shape, data_offsets: (start, end) } = described;
    weights.tensors.push(Entry {
        name,
        shape,
        type_name: dtype,
        codec,
        offset: start.saturating_add(data_start),
        byte_len: end.saturating_sub(start),
    });
}

/// `None`, with a finding, if the type is unknown or does not fit the offsets.
fn checked_codec(weights: &mut WeightFile, name: &str, described: &Described) -> Option<Codec> {
    let Described { dtype, shape, data_offsets: (start, end) } = described;
    let Some(codec) = DType::from_short_name(&dtype.to_lowercase().replace('_', "")).map(Codec::Dense) else {
        weights.unknown_type(name, dtype);
        return None;
    };
    let fits = codec
        .byte_len(shape)
        .is_some_and(|needed| end.checked_sub(*start) == Some(needed));
    if !fits {
        let what = format!("is {dtype}{}, which does not fit its data offsets, {start} to {end}", dims(shape));
        weights.refuse(&WEIGHTS_TENSOR, name, what);
        return None;
    }
    // Loaders copy such a tensor, where they would have mapped it.
    if !start.is_multiple_of(codec.block_bytes()) {
        let what = format!("starts {start} bytes into the data, which is not a multiple of the size of {dtype}");
        weights.findings.push(tensor_fault(&WEIGHTS_MISALIGNED, name, what).lowered());
    }
    Some(codec)
}

fn check_for_gaps(weights: &mut WeightFile, data_start: u64) {
    let claimed = weights
        .tensors
        .iter()
        .map(|entry| entry.byte_len)
        .fold(data_start, u64::saturating_add);
    let unclaimed = (weights.file.len() as u64).saturating_sub(claimed);
    if unclaimed > 0 && accepted(&weights.findings) {
        let message = format!("{unclaimed} bytes of the file belong to no tensor");
        weights.findings.push(Finding::error(&WEIGHTS_GAP, message));
    }
}
