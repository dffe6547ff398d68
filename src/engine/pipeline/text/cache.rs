//! A decoder's KV cache: which input each output is fed back to, its shape when empty, and how it grows.

use std::{collections::HashMap, ops::Range};

use super::error::{CacheShapeError, TextError};
use crate::{
    format::{
        onnx::{GraphDim, Model, Signature, proto::NodeProto},
        text::TextFolder,
    },
    tensor::{DType, Scalar, Tensor},
};

/// How the keys of `genai_config.json` that name a cache end.
const GENAI_KINDS: [&str; 5] = ["key_names", "value_names", "names", "conv_names", "recurrent_names"];
/// The inputs of `GroupQueryAttention` that take its past keys and values, and the outputs that give the present ones.
const ATTENTION_PASTS: Range<usize> = 3..5;
const ATTENTION_PRESENTS: Range<usize> = 1..3;

/// By the name of the value.
type Readers<'a> = HashMap<&'a str, Vec<&'a NodeProto>>;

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

/// The output that is fed to this input of the decoder, by the usual names or by those in `genai_config.json`.
pub fn present_of(text: &TextFolder, past: &str) -> Option<String> {
    let pattern = |graph: &str, side: &str, key: String| text.genai_table(&["model", graph, side])?.get(&key)?.as_str();
    let configured = |(graph, prefix): (&str, &str)| {
        GENAI_KINDS.into_iter().find_map(|kind| {
            let (before, after) = pattern("decoder", "inputs", format!("{prefix}past_{kind}"))?.split_once("%d")?;
            let layer = past.strip_prefix(before)?.strip_suffix(after)?;
            Some(pattern(graph, "outputs", format!("{prefix}present_{kind}"))?.replace("%d", layer))
        })
    };
    let rest = past.strip_prefix("past_key_values").or(past.strip_prefix("past"));
    let usual = rest.map(|rest| format!("present{rest}"));
    [("decoder", ""), ("encoder", "cross_")]
        .into_iter()
        .find_map(configured)
        .or(usual)
}

/// `outputs` are those of the decoder that reads the prompt, which makes every cache.
pub fn find(text: &TextFolder, decoder: &Model, outputs: &[&str]) -> Result<Vec<CachePort>, TextError> {
    let mut ports = Vec::new();
    for input in &decoder.graph.input {
        let past = input.name();
        let Some(present) = present_of(text, past).filter(|present| outputs.contains(&&**present)) else {
            continue;
        };
        let signature = input.signature();
        let (empty, axis) =
            empty_cache(text, &signature).map_err(|why| TextError::Cache { port: past.into(), signature, why })?;
        // optimum names it `past_key_values.0.encoder.key`, and genai `past_key_cross_0`.
        let is_cross_attention = past.contains(".encoder.") || past.contains("cross");
        ports.push(CachePort {
            past: past.into(),
            present,
            empty,
            axis,
            is_cross_attention,
            growth: Growth::Unknown,
        });
    }
    let mut readers = Readers::new();
    for node in &decoder.graph.node {
        for input in &node.input {
            readers.entry(input).or_default().push(node);
        }
    }
    let growths: Vec<_> = ports.iter().map(|port| growth(port, &ports, &readers)).collect();
    for (port, growth) in ports.iter_mut().zip(growths) {
        port.growth = growth;
    }
    Ok(ports)
}

fn growth(port: &CachePort, all: &[CachePort], readers: &Readers) -> Growth {
    let mut own_readers = readers.get(&*port.past).into_iter().flatten();
    let Some(maker) = own_readers.find(|node| node.output.contains(&port.present)) else {
        return Growth::Unknown;
    };
    let concat_axis = maker
        .find("axis")
        .and_then(|axis| axis.i().checked_rem_euclid(port.empty.rank() as i64));
    let appends = maker.is("Concat") && maker.input[0] == port.past;
    if appends && port.axis.is_some_and(|axis| concat_axis == Some(axis as i64)) {
        Growth::Appended
    } else if writes_in_place(maker, all, readers) {
        Growth::InPlace
    } else {
        Growth::Unknown
    }
}

/// The operator shares its buffers only if its keys and its values both come back to it, each to its own place.
fn writes_in_place(attention: &NodeProto, ports: &[CachePort], readers: &Readers) -> bool {
    let reader_count = |name: &str| readers.get(name).map_or(0, Vec::len);
    let is_its_own = |(past, present): (&String, &String)| {
        let is_fed_back = |port: &CachePort| port.past == *past && port.present == *present && port.axis == Some(2);
        // Any other reader would see the buffer's spare rows.
        ports.iter().any(is_fed_back) && reader_count(past) == 1 && reader_count(present) == 0
    };
    let pairs = attention
        .input
        .get(ATTENTION_PASTS)
        .zip(attention.output.get(ATTENTION_PRESENTS));
    attention.full_op() == "com.microsoft.GroupQueryAttention"
        && pairs.is_some_and(|(pasts, presents)| pasts.iter().zip(presents).all(is_its_own))
}

/// Exporters choose their own symbols, such as `past_sequence_length` or `num_heads`, so only a word is known.
fn symbol_has(dim: &GraphDim, words: &[&str]) -> bool {
    dim.fixed().is_none() && words.iter().any(|word| dim.to_string().contains(word))
}

/// The last axis whose symbol speaks of a length, or else the last but one if that is free and is not the batch.
pub fn axis_of_tokens(dims: &[GraphDim]) -> Option<usize> {
    let named = dims.iter().rposition(|dim| symbol_has(dim, &["seq", "length", "past"]));
    let usual = dims
        .len()
        .checked_sub(2)
        .filter(|&axis| axis > 0 && dims[axis].fixed().is_none());
    named.or(usual)
}

/// The cache with no tokens, and their axis.
fn empty_cache(text: &TextFolder, signature: &Signature) -> Result<(Tensor, Option<usize>), CacheShapeError> {
    let dims = signature.shape.as_ref().ok_or(CacheShapeError::Undeclared)?;
    let token_axis = axis_of_tokens(dims);
    let size = |keys| text.size(keys).map(|(_, size)| size);
    let heads = size(&["num_attention_heads", "decoder_attention_heads", "num_heads", "n_head"]);
    let head_size = size(&["head_size", "head_dim", "d_kv"])
        .or_else(|| Some(size(&["hidden_size", "d_model", "n_embd"])? / heads?));
    let mut shape = Vec::new();
    for (axis, dim) in dims.iter().enumerate() {
        let extent = match dim.fixed() {
            Some(extent) => Some(extent),
            None if Some(axis) == token_axis => Some(0),
            None if symbol_has(dim, &["heads"]) || axis == 1 => size(&["num_key_value_heads"]).or(heads),
            None if axis == 0 => Some(1),
            None => head_size,
        };
        shape.push(extent.ok_or(CacheShapeError::UnknownAxis { axis })?);
    }
    let empty = Tensor::filled(signature.dtype.unwrap_or(DType::F32), shape, Scalar::Int(0))?;
    Ok((empty, token_axis))
}
