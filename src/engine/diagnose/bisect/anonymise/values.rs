//! Every place in a case that can hold its owner's numbers or words, and the stand-ins for them.

use std::collections::HashMap;

use bytes::Bytes;

use crate::{
    engine::diagnose::bisect::case::Case,
    format::onnx::{
        Model, plain_domain,
        proto::{AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto},
    },
    graph::edit::Draft,
    tensor::{DType, Scalar, Tensor, random},
};

/// The domains whose operators are public.
const PUBLIC_DOMAINS: [&str; 4] = ["", "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc"];

/// Attributes of public operators that say which variant is meant, or how its axes lie. They stay, as the shapes do.
/// Any attribute that is not named here is taken for data.
const STRUCTURAL: &str = "
    K N accuracy_level activation activations aggregate_function allowzero approximate auto_pad axes axis batch_dims
    bits block_size blocksize case_change_action ceil_mode coordinate_transformation_mode count_include_pad dilations
    direction do_rotary dtype end equation exclusive fmod group hidden_size interleaved is_case_sensitive is_causal
    keepdims kernel_shape kernel_type kv_num_heads largest layout linear_before_reset max_gram_length max_skip_count
    min_gram_length mode multi_class n_targets nearest_mode noop_with_empty_axes norm num_heads num_outputs
    num_scan_inputs output_padding pads perm post_transform q_num_heads reduction reverse rotary_interleaved saturate
    select_last_index sorted start stash_type storage_order strides to training_mode transA transB unidirectional upper";

/// The links of a tree ensemble. Random ones make cycles, in which ONNX Runtime would never end.
const TREE_LINKS: [&str; 4] = [
    "nodes_falsenodeids",
    "nodes_nodeids",
    "nodes_treeids",
    "nodes_truenodeids",
];

const ELEMENTS_SHOWN: usize = 8;

enum Field<'a> {
    Input(&'a mut Tensor),
    Tensor(&'a mut TensorProto),
    Floats(&'a mut [f32]),
    Ints(&'a mut [i64]),
    Strings(&'a mut [Bytes]),
    /// Numbers that are not to be drawn anew.
    Fixed(&'a mut [i64]),
}

/// Is given each field with its title.
type Visitor<'a> = &'a mut dyn FnMut(String, Field);

pub fn is_public(node: &NodeProto) -> bool {
    PUBLIC_DOMAINS.contains(&plain_domain(node.domain()))
}

/// The case with whatever the visitor has changed. It is given each field with its index and its title.
fn visited(case: &Case, mut visit_numbered: impl FnMut(usize, String, Field)) -> Case {
    let mut count = 0;
    let visit: Visitor = &mut |title, field| {
        visit_numbered(count, title, field);
        count += 1;
    };
    let mut inputs = case.inputs.clone();
    for (name, tensor) in &mut inputs {
        visit(format!("`{name}`"), Field::Input(tensor));
    }
    let mut draft = Draft::of(&case.model);
    visit_graph(&mut draft.graph, visit);
    Case {
        model: draft.finish_copying().into(),
        inputs,
        pinned: case.pinned,
    }
}

fn visit_graph(graph: &mut GraphProto, visit: Visitor) {
    for tensor in &mut graph.initializer {
        visit(format!("`{}`", tensor.name()), Field::Tensor(tensor));
    }
    for sparse in &mut graph.sparse_initializer {
        let title = format!("`{}`", sparse.values.as_ref().map_or("", TensorProto::name));
        visit_sparse(&title, sparse, visit);
    }
    for node in &mut graph.node {
        let is_public = is_public(node);
        let node_name = node.name().to_owned();
        for attribute in &mut node.attribute {
            let is_structural = is_public && STRUCTURAL.split_whitespace().any(|name| name == attribute.name());
            if !is_structural {
                visit_attribute(&format!("`{}` of `{node_name}`", attribute.name()), attribute, visit);
            }
        }
        node.bodies_mut().for_each(|body| visit_graph(body, visit));
    }
}

fn visit_sparse(title: &str, sparse: &mut SparseTensorProto, visit: Visitor) {
    if let Some(values) = &mut sparse.values {
        visit(title.into(), Field::Tensor(values));
    }
    if let Some(indices) = &mut sparse.indices {
        visit(format!("the indices of {title}"), Field::Tensor(indices));
    }
}

/// Every field that is filled in, whatever type the attribute claims to have.
fn visit_attribute(title: &str, attribute: &mut AttributeProto, visit: Visitor) {
    let is_tree_link = TREE_LINKS.contains(&attribute.name());
    for floats in [attribute.f.as_mut_slice(), &mut attribute.floats] {
        visit(title.into(), Field::Floats(floats));
    }
    for ints in [attribute.i.as_mut_slice(), &mut attribute.ints] {
        let field = if is_tree_link {
            Field::Fixed(ints)
        } else {
            Field::Ints(ints)
        };
        visit(title.into(), field);
    }
    for strings in [attribute.s.as_mut_slice(), &mut attribute.strings] {
        visit(title.into(), Field::Strings(strings));
    }
    for tensor in attribute.t.as_deref_mut().into_iter().chain(&mut attribute.tensors) {
        visit(title.into(), Field::Tensor(tensor));
    }
    let single = attribute.sparse_tensor.as_deref_mut();
    for sparse in single.into_iter().chain(&mut attribute.sparse_tensors) {
        visit_sparse(title, sparse, visit);
    }
}

fn text_of(bytes: &Bytes) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Field<'_> {
    /// `None` for a type that we do not read, such as 4-bit integers.
    fn read(&self, model: &Model) -> Option<Tensor> {
        match self {
            Self::Input(tensor) => Some((*tensor).clone()),
            Self::Tensor(proto) => proto.read_beside(&model.path).ok(),
            Self::Floats(floats) => Some(Tensor::from_f32(vec![floats.len()], floats.iter().copied())),
            Self::Ints(ints) | Self::Fixed(ints) => Some(Tensor::from_i64(vec![ints.len()], ints.iter().copied())),
            Self::Strings(strings) => {
                Some(Tensor::from_strings(vec![strings.len()], strings.iter().map(text_of).collect()))
            }
        }
    }

    /// `new` has the type and the shape that were [read](Self::read). Gives whether it was taken.
    fn write(&mut self, new: &Tensor) -> bool {
        match self {
            Self::Input(tensor) => **tensor = new.clone(),
            Self::Tensor(proto) => **proto = TensorProto::of(proto.name(), new),
            Self::Floats(floats) => floats.copy_from_slice(&new.to_f32()),
            Self::Ints(ints) => ints.copy_from_slice(&new.integers().expect("they were read as int64")),
            Self::Strings(strings) => {
                for (old, text) in strings.iter_mut().zip(new.strings()) {
                    *old = text.clone().into();
                }
            }
            Self::Fixed(_) => return false,
        }
        true
    }

    /// Gives whether it now holds something else.
    fn redraw(&mut self, model: &Model, seed: u64, draw: u64) -> bool {
        if let Some(old) = self.read(model) {
            let new = stand_in(&old, seed, draw);
            return new != old && self.write(&new);
        }
        let Self::Tensor(proto) = self else { return false };
        let held = proto.raw_data.as_ref().map_or(proto.int32_data.len(), Bytes::len);
        if proto.byte_len() != Some(held) {
            return false;
        }
        let bytes = (0..held as u64).map(|index| (random::uniform(seed, index) * 256.0) as u8);
        **proto = TensorProto {
            name: proto.name.clone(),
            dims: proto.dims.clone(),
            data_type: proto.data_type,
            raw_data: Some(bytes.collect()),
            ..TensorProto::default()
        };
        true
    }
}

/// Random numbers of the same sign and the same order of magnitude, or numbered words.
///
/// Small integers have few others to stand in for them, so each further draw has twice the range.
fn stand_in(tensor: &Tensor, seed: u64, draw: u64) -> Tensor {
    let dtype = tensor.dtype();
    if dtype == DType::String {
        let words = (0..tensor.strings().len()).map(|index| format!("word{index}"));
        return Tensor::from_strings(tensor.shape().to_vec(), words.collect());
    }
    let stats = tensor.stats();
    let largest = stats.absmax();
    let mut size = if largest > 0.0 {
        largest.log2().ceil().exp2()
    } else {
        1.0
    };
    if dtype.is_integer() {
        size *= (draw as f64).exp2();
    }
    let lowest = if stats.min < 0.0 { -size } else { 0.0 };
    let element = |index: usize| {
        let share = random::uniform(seed, index as u64);
        let number = lowest + share * (size - lowest);
        if dtype.is_float() {
            Scalar::Float(number)
        } else if dtype.is_integer() && stats.min >= 1.0 {
            // A divisor or an extent that was positive stays so.
            Scalar::Int((number as i128).max(1))
        } else if dtype.is_integer() {
            Scalar::Int(number as i128)
        } else {
            Scalar::Bool(share < 0.5)
        }
    };
    Tensor::from_scalars(dtype, tensor.shape().to_vec(), (0..tensor.len()).map(element))
}

/// A field that holds something.
pub struct Holding {
    /// Its place among the fields of the case.
    index: usize,
    pub description: String,
    pub has_words: bool,
}

pub fn holdings(case: &Case) -> Vec<Holding> {
    let mut holdings = Vec::new();
    visited(case, |index, title, field| {
        let tensor = field.read(&case.model);
        let description = match (&tensor, field) {
            (Some(tensor), _) if tensor.shape().contains(&0) => return,
            (Some(tensor), _) => match tensor.elements_text(ELEMENTS_SHOWN) {
                Some(elements) => format!("{title} {tensor} = {elements}"),
                None => format!("{title} {tensor}"),
            },
            (None, Field::Tensor(proto)) => format!("{title} {}", proto.type_text()),
            (None, _) => title,
        };
        let has_words = tensor.is_some_and(|tensor| tensor.dtype() == DType::String);
        holdings.push(Holding { index, description, has_words });
    });
    holdings
}

/// The case with a stand-in for one holding. `None` if that changes nothing.
pub fn redrawn(case: &Case, holding: &Holding, draw: u64) -> Option<Case> {
    let seed = ((holding.index as u64) << 8) + draw;
    let mut has_changed = false;
    let changed = visited(case, |index, _, mut field| {
        if index == holding.index {
            has_changed = field.redraw(&case.model, seed, draw);
        }
    });
    has_changed.then_some(changed)
}

/// The case with numbered words in these holdings. Equal words stay equal, so that a key still finds its entry.
pub fn reworded(case: &Case, holdings: &[&Holding]) -> Case {
    let mut numbers = HashMap::new();
    visited(case, |index, _, mut field| {
        if !holdings.iter().any(|holding| holding.index == index) {
            return;
        }
        let Some(old) = field.read(&case.model) else { return };
        let words = old.strings().iter().map(|word| {
            let next = numbers.len();
            format!("word{}", numbers.entry(word.clone()).or_insert(next))
        });
        field.write(&Tensor::from_strings(old.shape().to_vec(), words.collect()));
    })
}
