//! A decoder's KV cache: which input each output is fed back to, its shape when empty, and how it grows.

use std::collections::HashMap;

use serde_json::Value;

use crate::{
    finding::Finding,
    format::{
        onnx::{
            GraphDim, Model, Signature,
            proto::{NodeProto, ValueInfoProto},
        },
        text::TextFolder,
    },
    tensor::{DType, Scalar, Tensor},
};

pub struct CachePort {
    pub past: String,
    pub present: String,
    pub empty: Tensor,
    /// The axis of the tokens. A recurrent state has none.
    pub axis: Option<usize>,
    /// Whether it holds the encoder's keys or values, which are computed once.
    pub is_cross_attention: bool,
    pub growth: Growth,
}

/// What the graph shows about how `present` is made from `past`.
#[derive(Clone, Copy, PartialEq)]
pub enum Growth {
    /// By one attention operator that can write its new rows into a larger buffer.
    InPlace,
    /// By a `Concat` that puts `past` first.
    Appended,
    Unknown,
}

/// The output that is fed back to this input, by the usual names or by those in `genai_config.json`.
fn present_of(text: &TextFolder, past: &str) -> Option<String> {
    let pattern = |side: &str, key: String| {
        Some(
            text.genai_table(&["model", "decoder", side])?
                .get(&key)
                .and_then(Value::as_str)?
                .to_owned(),
        )
    };
    let configured = ["key_names", "value_names", "names"].into_iter().find_map(|suffix| {
        let input = pattern("inputs", format!("past_{suffix}"))?;
        let (before, after) = input.split_once("%d")?;
        let layer = past.strip_prefix(before)?.strip_suffix(after)?;
        Some(pattern("outputs", format!("present_{suffix}"))?.replace("%d", layer))
    });
    let rest = past.strip_prefix("past_key_values").or(past.strip_prefix("past"));
    configured.or(rest.map(|rest| format!("present{rest}")))
}

/// `outputs` are those of every decoder graph.
pub fn find(text: &TextFolder, decoder: &Model, outputs: &[&str]) -> Result<Vec<CachePort>, Finding> {
    let mut readers = HashMap::<&str, Vec<&NodeProto>>::new();
    for node in &decoder.graph.node {
        node.input.iter().for_each(|input| readers.entry(input).or_default().push(node));
    }
    let mut ports = Vec::new();
    for input in &decoder.graph.input {
        let past = input.name();
        let Some(present) = present_of(text, past).filter(|present| outputs.contains(&&**present)) else {
            continue;
        };
        let (empty, axis) = empty_cache(text, input)?;
        let growth = growth(readers.get(past).map_or(&[], Vec::as_slice), past, &present, axis, empty.rank());
        let is_cross_attention = past.contains(".encoder.") || past.contains("cross");
        ports.push(CachePort {
            past: past.into(),
            present,
            empty,
            axis,
            is_cross_attention,
            growth,
        });
    }
    Ok(ports)
}

fn growth(readers: &[&NodeProto], past: &str, present: &str, axis: Option<usize>, rank: usize) -> Growth {
    let Some((maker, axis)) = readers
        .iter()
        .find(|node| node.output.iter().any(|output| output == present))
        .zip(axis)
    else {
        return Growth::Unknown;
    };
    let concat_axis = maker.find("axis").map(|axis| axis.i().rem_euclid(rank as i64) as usize);
    // Any other reader would see the buffer's spare rows.
    if maker.full_op() == "com.microsoft.GroupQueryAttention" && readers.len() == 1 && axis == 2 {
        Growth::InPlace
    } else if maker.is("Concat") && maker.input[0] == past && concat_axis == Some(axis) {
        Growth::Appended
    } else {
        Growth::Unknown
    }
}

fn empty_cache(text: &TextFolder, input: &ValueInfoProto) -> Result<(Tensor, Option<usize>), Finding> {
    let unknown = |why: &str| {
        let message = format!("the cache `{}` is {}, and {why}", input.name(), input.signature());
        Finding::error("text/ports", message).about(input.name())
    };
    let Signature { dtype, shape: Some(dims) } = input.signature() else {
        return Err(unknown("it declares no shape"));
    };
    let is_length = |dim: &GraphDim| {
        dim.fixed().is_none() && ["seq", "length", "past"].iter().any(|word| dim.to_string().contains(word))
    };
    let usual = dims
        .len()
        .checked_sub(2)
        .filter(|&axis| axis > 0 && dims[axis].fixed().is_none());
    let axis = dims.iter().rposition(is_length).or(usual);

    let size = |keys| text.size(keys).map(|(_, size)| size);
    let heads = size(&["num_attention_heads", "decoder_attention_heads", "num_heads", "n_head"]);
    let head_size = size(&["head_size", "head_dim", "d_kv"])
        .or_else(|| Some(size(&["hidden_size", "d_model", "n_embd"])? / heads?));
    let mut shape = Vec::new();
    for (index, dim) in dims.iter().enumerate() {
        let extent = match dim.fixed() {
            Some(extent) => Some(extent),
            None if Some(index) == axis => Some(0),
            None if dim.to_string().contains("heads") || index == 1 => size(&["num_key_value_heads"]).or(heads),
            None if index == 0 => Some(1),
            None => head_size,
        };
        shape.push(
            extent.ok_or_else(|| unknown(&format!("the configuration does not give the size of its axis {index}")))?,
        );
    }
    let empty = Tensor::filled(dtype.unwrap_or(DType::F32), shape, Scalar::Int(0));
    Ok((empty.map_err(|why| unknown(&why.to_string()))?, axis))
}
