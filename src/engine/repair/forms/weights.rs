//! The weights of a float graph that can be stored in fewer bits, and the nodes that read them, at any depth.
//!
//! Each is seen as a matrix with a row for each output channel, or for each token of a table. A table and an output
//! layer that are tied are then the same matrix, however the graph has stored them.

use std::{collections::HashMap, sync::Arc};

use ndarray::{ArrayView2, Axis};
use typed_index_collections::TiVec;

use super::rung::{Rung, Storage};
use crate::{
    graph::{
        id::id,
        operators::{NodeId, Operators, ValueId},
    },
    tensor::{DType, Tensor},
};

/// Below this, the nodes that decode a weight take about as much as is saved.
const FEWEST_ELEMENTS: usize = 1024;
/// Those that `MatMulNBits` has fast kernels for, the preferred one first.
const BLOCK_SIZES: [usize; 2] = [32, 16];
/// Four bits are unpacked with `BitShift`.
const FIRST_OPSET_OF_BLOCKS: i64 = 11;
/// A large constant of any other operator may be a mask or a table of angles, which is not meant to be rounded.
const OTHER_READERS: [&str; 13] = [
    "Attention",
    "Conv",
    "ConvTranspose",
    "Einsum",
    "EmbedLayerNormalization",
    "FusedConv",
    "FusedGemm",
    "FusedMatMul",
    "GRU",
    "Gemm",
    "LSTM",
    "MatMul",
    "RNN",
];

id! {
    pub struct WeightId;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The right side of a matrix product, which has integer kernels.
    Product,
    /// What a `Gather` picks rows from.
    Table,
    Other,
}

/// One operand of one node.
pub struct Use {
    pub node: NodeId,
    pub position: usize,
    pub role: Role,
    /// Whether the operand is the matrix transposed.
    pub is_transposed: bool,
    /// Of the operand.
    pub shape: Vec<usize>,
}

/// A constant that holds the matrix.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Holding {
    value: ValueId,
    is_transposed: bool,
}

pub struct Weight {
    pub name: String,
    pub dtype: DType,
    pub rows: usize,
    pub width: usize,
    /// `None` if its rows cannot be cut into blocks.
    pub block: Option<usize>,
    pub uses: Vec<Use>,
    /// Several, if an exporter has untied it.
    holdings: Vec<Holding>,
    /// Whether something else reads or replaces its floats, so that they stay in the file whatever is done.
    is_pinned: bool,
}

pub struct Weights {
    pub graph: Arc<Operators>,
    pub all: TiVec<WeightId, Weight>,
    /// Each with its place among that weight's uses.
    by_node: HashMap<NodeId, Vec<(WeightId, usize)>>,
}

/// With whether the operand is the matrix transposed.
fn role_of(graph: &Operators, node: NodeId, position: usize, rank: usize) -> Option<(Role, bool)> {
    let proto = graph.proto(node);
    let int = |name: &str| proto.find(name).map_or(0, |attribute| attribute.i());
    let is_one = |name: &str| proto.find(name).is_none_or(|attribute| attribute.f() == 1.0);
    match (position, rank) {
        (1, 2) if proto.is("MatMul") => Some((Role::Product, true)),
        (1, 2) if proto.is("Gemm") => {
            let is_plain = int("transA") == 0 && is_one("alpha") && is_one("beta");
            Some((if is_plain { Role::Product } else { Role::Other }, int("transB") == 0))
        }
        (0, 2) if proto.is("Gather") && int("axis") == 0 => Some((Role::Table, false)),
        _ => OTHER_READERS.contains(&proto.op_type()).then_some((Role::Other, false)),
    }
}

/// The constant behind an operand, with whether the axes of a matrix are swapped on the way.
fn origin_of(graph: &Operators, mut value: ValueId) -> Option<(ValueId, bool)> {
    let mut is_swapped = false;
    while let Some(node) = graph.producer(value).filter(|&node| !graph.proto(node).is("Constant")) {
        let proto = graph.proto(node);
        let swaps = proto.is("Transpose") && proto.find("perm").is_none_or(|order| order.ints == [1, 0]);
        if !swaps && !proto.is("Identity") {
            return None;
        }
        is_swapped ^= swaps;
        value = graph.nodes[node].input(0)?;
    }
    Some((value, is_swapped))
}

fn read_use(graph: &Operators, node: NodeId, position: usize, operand: ValueId) -> Option<(Use, Holding, DType)> {
    role_of(graph, node, position, 2)?;
    let (value, is_swapped) = origin_of(graph, operand)?;
    let stored = graph.transient(value)?;
    let is_float = matches!(stored.dtype(), DType::F32 | DType::F16);
    if !is_float || stored.rank() < 2 || stored.is_empty() || (is_swapped && stored.rank() > 2) {
        return None;
    }
    let (role, is_transposed) = role_of(graph, node, position, stored.rank())?;
    let mut shape = stored.shape().to_vec();
    if is_swapped {
        shape.reverse();
    }
    let holding = Holding { value, is_transposed: is_transposed != is_swapped };
    Some((Use { node, position, role, is_transposed, shape }, holding, stored.dtype()))
}

/// The inputs that have a default, which a program may replace.
/// An old exporter lists every weight so, and means nothing by it.
fn replaceable_inputs(graph: &Operators) -> Vec<ValueId> {
    let with_default = graph.inputs().filter_map(|(value, has_default)| has_default.then_some(value));
    let mut inputs = Vec::from_iter(with_default);
    if inputs.len() >= graph.model.graph.initializer.len() {
        inputs.clear();
    }
    inputs
}

impl Use {
    /// The rows and the width of its matrix. Leading axes of 1 or 2, such as an LSTM's directions, join the rows.
    fn extents(&self) -> (usize, usize) {
        let len: usize = self.shape.iter().product();
        let rows = match self.shape[..] {
            [_, rows] if self.is_transposed => rows,
            [directions @ ..=2, gates, _] => directions * gates,
            _ => self.shape[0],
        };
        (rows, len / rows)
    }
}

impl Weights {
    pub fn of(graph: &Arc<Operators>) -> Self {
        let mut weights = Self {
            graph: graph.clone(),
            all: TiVec::new(),
            by_node: HashMap::new(),
        };
        let mut known = HashMap::new();
        for &node in &graph.order {
            for (position, operand) in graph.nodes[node].operands() {
                let Some((mut found, mut holding, dtype)) = read_use(graph, node, position, operand) else {
                    continue;
                };
                // A tied autoencoder reads one matrix in both directions. Only the first has the integer kernels.
                let turned = Holding { is_transposed: !holding.is_transposed, ..holding };
                let (rows, width) = found.extents();
                if found.shape.len() == 2 && known.contains_key(&(turned, (width, rows))) {
                    found = Use {
                        role: Role::Other,
                        is_transposed: !found.is_transposed,
                        ..found
                    };
                    holding = turned;
                }
                let key = (holding, found.extents());
                let id = *known.entry(key).or_insert_with(|| weights.add(holding, dtype, found.extents()));
                weights.by_node.entry(node).or_default().push((id, weights.all[id].uses.len()));
                weights.all[id].uses.push(found);
            }
        }
        let replaceable = replaceable_inputs(graph);
        for id in weights.all.keys() {
            let is_pinned =
                |holding: &Holding| replaceable.contains(&holding.value) || weights.has_other_reader(holding.value);
            weights.all[id].is_pinned = weights.all[id].holdings.iter().any(is_pinned);
        }
        weights
    }

    fn has_other_reader(&self, value: ValueId) -> bool {
        let graph = &self.graph;
        let is_other = |(node, position): (NodeId, usize)| {
            if graph.proto(node).is("Transpose") || graph.proto(node).is("Identity") {
                return graph.nodes[node].makes().any(|copy| self.has_other_reader(copy));
            }
            self.read_by(node).all(|(_, read)| read.position != position)
        };
        graph.is_result(value) || graph.uses(value).any(is_other)
    }

    /// Unless an earlier one has the same values.
    fn add(&mut self, holding: Holding, dtype: DType, (rows, width): (usize, usize)) -> WeightId {
        let graph = &self.graph;
        let has_blocks = graph.model.opset("") >= Some(FIRST_OPSET_OF_BLOCKS);
        let weight = Weight {
            name: graph.values[holding.value].name.to_string(),
            dtype,
            rows,
            width,
            block: BLOCK_SIZES.into_iter().find(|&size| has_blocks && width.is_multiple_of(size)),
            uses: Vec::new(),
            holdings: vec![holding],
            is_pinned: false,
        };
        let Some(twin) = self.all.position(|earlier| earlier.is_same_as(&weight, graph)) else {
            return self.all.push_and_get_key(weight);
        };
        self.all[twin].holdings.push(holding);
        twin
    }

    pub fn read_by(&self, node: NodeId) -> impl Iterator<Item = (WeightId, &Use)> {
        let uses = self.by_node.get(&node).into_iter().flatten();
        uses.map(|&(id, place)| (id, &self.all[id].uses[place]))
    }
}

impl Weight {
    pub fn len(&self) -> usize {
        self.rows * self.width
    }

    fn stored(&self, graph: &Operators) -> Tensor {
        graph.transient(self.holdings[0].value).expect("it was read when it was found")
    }

    /// Row by row.
    pub fn values(&self, graph: &Operators) -> Vec<f32> {
        let values = self.stored(graph).to_f32();
        if self.holdings[0].is_transposed {
            transposed(&values, self.width)
        } else {
            values
        }
    }

    /// The matrix as this use reads it.
    pub fn as_operand(&self, values: &[f32], read: &Use) -> Tensor {
        let floats = match read.is_transposed {
            true => Tensor::from_f32(read.shape.clone(), transposed(values, self.rows)),
            false => Tensor::from_f32(read.shape.clone(), values.iter().copied()),
        };
        floats.cast(self.dtype)
    }

    /// The same of its own values, without a copy if they lie so in the file.
    pub fn exact_operand(&self, graph: &Operators, read: &Use) -> Tensor {
        let stored = self.stored(graph);
        match self.holdings[0].is_transposed == read.is_transposed {
            true => stored.reshaped(read.shape.clone()),
            false => self.as_operand(&self.values(graph), read),
        }
    }

    fn is_same_as(&self, other: &Self, graph: &Operators) -> bool {
        // The first and the last element stay in their places when a matrix is transposed.
        let corners = |weight: &Self| {
            let stored = weight.stored(graph);
            [0, weight.len() - 1].map(|index| stored.scalar(index).to_f64())
        };
        (self.dtype, self.rows, self.width) == (other.dtype, other.rows, other.width)
            && corners(self) == corners(other)
            && self.values(graph) == other.values(graph)
    }

    pub fn can_shrink(&self) -> bool {
        self.len() >= FEWEST_ELEMENTS && !self.is_pinned
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.uses.iter().any(|read| read.role == role)
    }

    /// The rung that loses nothing of it.
    pub fn own_rung(&self) -> Rung {
        if self.dtype == DType::F16 {
            Rung::Float16
        } else {
            Rung::Float32
        }
    }

    /// What it gets in a layer on that rung: the same, or the nearest that it can take.
    pub fn nearest(&self, rung: Rung) -> Rung {
        let is_product = self.has_role(Role::Product);
        match rung {
            _ if !self.can_shrink() => self.own_rung(),
            Rung::Unchanged | Rung::Float32 => self.own_rung(),
            _ if rung.storage().has_blocks() && self.block.is_none() => Rung::Int8Weights,
            // To decode the blocks of a matrix as it loads would take several times the memory of its floats.
            Rung::Int4Block | Rung::Int4Weights if is_product => Rung::Int4Block,
            Rung::Int4Block => Rung::Int4Weights,
            Rung::Int8Channel if !is_product || self.dtype != DType::F32 => Rung::Int8Weights,
            Rung::Int8Block | Rung::Int8BlockWeights if is_product => Rung::Int8Block,
            Rung::Int8Block => Rung::Int8BlockWeights,
            _ => rung,
        }
    }

    /// Whether the graph has it in that form already.
    pub fn stays_on(&self, rung: Rung) -> bool {
        self.nearest(rung) == self.own_rung() && (self.holdings.len() == 1 || !self.can_shrink())
    }

    pub fn bytes(&self, storage: Storage) -> usize {
        let scales = match (storage, self.block) {
            (Storage::Int4Blocks | Storage::Int8Blocks, Some(block)) => self.len() / block * DType::F16.size(),
            (Storage::Int8Pairs | Storage::Int8Channels, _) => self.rows * DType::F32.size(),
            _ => 0,
        };
        self.len() * storage.bits() / 8 + scales
    }
}

/// Of a matrix with so many rows. It goes in strips, so that what it reads stays in the processor's cache.
fn transposed(values: &[f32], rows: usize) -> Vec<f32> {
    const STRIP: usize = 32;
    let matrix = ArrayView2::from_shape((rows, values.len() / rows), values).expect("its rows are of one length");
    let mut result = vec![0.0; values.len()];
    for (strip, out) in matrix.axis_chunks_iter(Axis(1), STRIP).zip(result.chunks_mut(STRIP * rows)) {
        for (row, elements) in strip.rows().into_iter().enumerate() {
            for (column, &element) in elements.iter().enumerate() {
                out[column * rows + row] = element;
            }
        }
    }
    result
}
