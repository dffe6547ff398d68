//! The nodes that take the place of a weight's reader, on each rung.
//!
//! Weights that are used as floats are decoded by standard operators on constants. ONNX Runtime folds those as it
//! loads, so the layer runs as the original does. It would not fold `DequantizeLinear`. Each folded node holds its
//! result until the load ends, so as much as can be is done on the codes, before they are widened.

use std::collections::HashMap;

use super::{
    encoding::Encoded,
    rung::{Rung, Storage},
    stock::{Stock, inverses},
    weights::{Role, Use, Weight, WeightId},
};
use crate::{
    format::onnx::proto::{NodeProto, OperatorSetIdProto, TensorProto},
    graph::{
        edit::{Draft, Splice},
        operators::NodeId,
    },
    tensor::{DType, Tensor},
};

const RUNTIME_DOMAIN: &str = "com.microsoft";
/// It makes `MatMulNBits` multiply integers. In floats, its kernel for 8 bits is several times slower than `MatMul`.
const INT8_ACCURACY_LEVEL: i64 = 4;
const FIRST_OPSET_OF_ALLOWZERO: i64 = 14;

/// What is made once for a weight, in the main graph, and is read at any depth.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Piece {
    Codes,
    StoredScales,
    /// In the weight's own float type.
    Scales,
    Blocks,
    TransposedCodes,
    FlatScales,
    /// What undoes the smoothing of its columns.
    Unsmoothing,
    /// Whether it is transposed, and its shape.
    Operand(bool, Vec<usize>),
}

pub struct Writer<'a> {
    stock: &'a Stock,
    /// Of the weights that change.
    rungs: HashMap<WeightId, Rung>,
    pieces: HashMap<(WeightId, Piece), String>,
    /// By what they hold.
    small_constants: HashMap<String, String>,
    initializers: Vec<TensorProto>,
    /// They read only constants, and go into the main graph.
    folded: Vec<NodeProto>,
    uses_runtime_domain: bool,
}

/// A writer at work on one weight.
struct Pen<'a, 'w> {
    writer: &'a mut Writer<'w>,
    splice: &'a mut Splice,
    id: WeightId,
    weight: &'w Weight,
    encoded: Encoded,
}

impl<'w> Writer<'w> {
    pub fn new(stock: &'w Stock, rungs: impl IntoIterator<Item = (WeightId, Rung)>) -> Self {
        let all = &stock.weights.all;
        let changed = rungs.into_iter().filter(|&(id, rung)| !all[id].stays_on(rung));
        Self {
            stock,
            rungs: changed.map(|(id, rung)| (id, all[id].nearest(rung))).collect(),
            pieces: HashMap::new(),
            small_constants: HashMap::new(),
            initializers: Vec::new(),
            folded: Vec::new(),
            uses_runtime_domain: false,
        }
    }

    pub fn changes(&self, node: NodeId) -> bool {
        self.stock.weights.read_by(node).any(|(id, _)| self.rungs.contains_key(&id))
    }

    /// Adds what stands for this node of the float graph. `proto` is the node, with the names of the new graph.
    pub fn write(&mut self, node: NodeId, mut proto: NodeProto, splice: &mut Splice) {
        let stock = self.stock;
        for (id, read) in stock.weights.read_by(node) {
            let Some(&rung) = self.rungs.get(&id) else { continue };
            let encoded = stock.encoded(id, rung.storage());
            let mut pen = Pen {
                writer: self,
                splice,
                id,
                weight: &stock.weights.all[id],
                encoded,
            };
            if read.role == Role::Product {
                proto.input[0] = pen.unsmoothed(proto.input[0].clone());
            }
            match read.role {
                Role::Product if rung.has_integer_kernel() => return pen.product(&proto),
                Role::Table => return pen.lookup(&proto),
                _ => proto.input[read.position] = pen.operand(read),
            }
        }
        splice.push(proto);
    }

    /// The draft must then be pruned, which puts its nodes in order.
    pub fn finish(self, draft: &mut Draft) {
        draft.graph.initializer.extend(self.initializers);
        draft.graph.node.extend(self.folded);
        draft.allow_unlisted_weights();
        if self.uses_runtime_domain {
            draft.import([&OperatorSetIdProto {
                domain: Some(RUNTIME_DOMAIN.into()),
                version: Some(1),
            }]);
        }
    }
}

impl Pen<'_, '_> {
    fn wish(&self, ending: &str) -> String {
        format!("{}_{ending}", self.weight.name)
    }

    fn add(&mut self, op: &str, inputs: &[&str], ending: &str) -> String {
        self.splice.add(op, inputs, &self.wish(ending))
    }

    fn store(&mut self, tensor: &Tensor, wish: &str) -> String {
        let name = self.splice.names.like(wish);
        self.writer.initializers.push(TensorProto::of(&name, tensor));
        name
    }

    /// `wish` says all that it holds, so that one serves every weight.
    fn small_constant(&mut self, tensor: &Tensor, wish: String) -> String {
        if let Some(name) = self.writer.small_constants.get(&wish) {
            return name.clone();
        }
        let name = self.store(tensor, &wish);
        self.writer.small_constants.insert(wish, name.clone());
        name
    }

    fn extents(&mut self, extents: &[i64]) -> String {
        let words: Vec<_> = extents.iter().map(i64::to_string).collect();
        let tensor = Tensor::from_i64(vec![extents.len()], extents.iter().copied());
        self.small_constant(&tensor, format!("shape_{}", words.join("x")))
    }

    fn numbers(&mut self, numbers: &[i64], dtype: DType) -> String {
        let words: Vec<_> = numbers.iter().map(i64::to_string).collect();
        let tensor = Tensor::from_i64(vec![numbers.len()], numbers.iter().copied()).cast(dtype);
        self.small_constant(&tensor, format!("{dtype}_{}", words.join("_")))
    }

    fn reshaped(&mut self, value: &str, extents: &[i64]) -> String {
        let shape = self.extents(extents);
        self.add("Reshape", &[value, &shape], "reshaped")
    }

    fn transposed(&mut self, matrix: &str) -> String {
        let transpose = |output: &str| NodeProto::of("Transpose", &[matrix], output).with_ints("perm", &[1, 0]);
        self.splice.add_named(&self.wish("transposed"), transpose)
    }

    fn as_floats(&mut self, value: String, dtype: DType) -> String {
        match dtype == self.weight.dtype {
            true => value,
            false => self.splice.cast(&value, self.weight.dtype, &self.wish("float")),
        }
    }

    fn piece(&mut self, piece: Piece, make: impl FnOnce(&mut Self) -> String) -> String {
        let key = (self.id, piece);
        if let Some(name) = self.writer.pieces.get(&key) {
            return name.clone();
        }
        self.splice.begin_body();
        let name = make(self);
        self.writer.folded.extend(self.splice.end_body());
        self.writer.pieces.insert(key, name.clone());
        name
    }

    fn codes(&mut self) -> String {
        self.piece(Piece::Codes, |pen| {
            let (codes, rows) = (&pen.encoded.codes, pen.weight.rows);
            pen.store(&codes.reshaped(vec![rows, codes.len() / rows]), &pen.wish("codes"))
        })
    }

    fn stored_scales(&mut self, scales: &Tensor) -> String {
        self.piece(Piece::StoredScales, |pen| pen.store(scales, &pen.wish("scales")))
    }

    fn scales(&mut self) -> Option<String> {
        let scales = self.encoded.scales.clone()?;
        let stored = self.stored_scales(&scales);
        Some(self.piece(Piece::Scales, |pen| pen.as_floats(stored, scales.dtype())))
    }

    /// The input of a product, or the rows that a table has given.
    fn unsmoothed(&mut self, value: String) -> String {
        let Some(factors) = self.writer.stock.smoothing(self.id, self.encoded.storage) else {
            return value;
        };
        let tensor = Tensor::from_f32(vec![factors.len()], inverses(&factors));
        let factors = self.piece(Piece::Unsmoothing, |pen| pen.store(&tensor, &pen.wish("unsmoothing")));
        self.add("Mul", &[&value, &factors], "unsmoothed")
    }

    /// Of all the rows, or of some that were picked. Blocks come out one to a row.
    fn decoded(&mut self, mut codes: String, scales: Option<String>) -> String {
        let (storage, dtype) = (self.encoded.storage, self.encoded.codes.dtype());
        let Some(scales) = scales else {
            return self.as_floats(codes, dtype);
        };
        let (Some(block), true) = (self.weight.block, storage.has_blocks()) else {
            let steps = self.as_floats(codes, dtype);
            return self.add("Mul", &[&steps, &scales], "decoded");
        };
        if storage == Storage::Int4Blocks {
            codes = self.nibbles(&codes);
        }
        let blocks = self.reshaped(&codes, &[-1, block as i64]);
        let steps = self.as_floats(blocks, dtype);
        let middle = self.numbers(&[1 << (storage.bits() - 1)], self.weight.dtype);
        let centred = self.add("Sub", &[&steps, &middle], "centred");
        let scales = self.reshaped(&scales, &[-1, 1]);
        self.add("Mul", &[&centred, &scales], "decoded")
    }

    /// Each byte becomes a row of its low and its high four bits.
    fn nibbles(&mut self, bytes: &str) -> String {
        let column = self.reshaped(bytes, &[-1, 1]);
        let (shifts, sixteen) = (self.numbers(&[0, 4], DType::U8), self.numbers(&[16], DType::U8));
        let shift =
            |output: &str| NodeProto::of("BitShift", &[&column, &shifts], output).with_text("direction", "RIGHT");
        let shifted = self.splice.add_named(&self.wish("shifted"), shift);
        self.add("Mod", &[&shifted, &sixteen], "nibbles")
    }

    /// The weight as floats, for a node that stays as it is.
    fn operand(&mut self, read: &Use) -> String {
        self.piece(Piece::Operand(read.is_transposed, read.shape.clone()), |pen| {
            let (mut codes, mut scales) = (pen.codes(), pen.scales());
            let extents = |shape: &[usize]| Vec::from_iter(shape.iter().map(|&extent| extent as i64));
            let matrix = [pen.weight.rows, pen.weight.width];
            if pen.encoded.storage.has_blocks() {
                let blocks = pen.decoded(codes, scales);
                let floats = pen.reshaped(&blocks, &extents(if read.is_transposed { &matrix } else { &read.shape }));
                return if read.is_transposed {
                    pen.transposed(&floats)
                } else {
                    floats
                };
            }
            if read.is_transposed {
                codes = pen.transposed(&codes);
                scales = scales.map(|scales| pen.reshaped(&scales, &[-1]));
            } else if read.shape != matrix {
                // The axes that make up a row share its scale.
                let mut of_scales = read.shape.clone();
                let mut rows = 1;
                of_scales.iter_mut().for_each(|extent| match rows == matrix[0] {
                    true => *extent = 1,
                    false => rows *= *extent,
                });
                codes = pen.reshaped(&codes, &extents(&read.shape));
                scales = scales.map(|scales| pen.reshaped(&scales, &extents(&of_scales)));
            }
            pen.decoded(codes, scales)
        })
    }

    /// Only the rows that are picked are decoded, so the table stays small in memory too.
    fn lookup(&mut self, gather: &NodeProto) {
        let indices = &gather.input[1];
        let codes = self.codes();
        let rows = self.add("Gather", &[&codes, indices], "rows");
        let scales = self.encoded.scales.clone().map(|scales| {
            let stored = self.stored_scales(&scales);
            let picked = self.add("Gather", &[&stored, indices], "row_scales");
            self.as_floats(picked, scales.dtype())
        });
        let mut floats = self.decoded(rows, scales);
        if self.encoded.storage.has_blocks() {
            let leading = self.add("Shape", &[indices], "leading_shape");
            let width = self.extents(&[self.weight.width as i64]);
            let join = |output: &str| NodeProto::of("Concat", &[&leading, &width], output).with_int("axis", 0);
            let shape = self.splice.add_named(&self.wish("shape"), join);
            let takes_zero = self.writer.stock.weights.graph.model.opset("") >= Some(FIRST_OPSET_OF_ALLOWZERO);
            let reshape = |output: &str| match NodeProto::of("Reshape", &[&floats, &shape], output) {
                node if takes_zero => node.with_int("allowzero", 1),
                node => node,
            };
            floats = self.splice.add_named(&self.wish("picked"), reshape);
        }
        let floats = self.unsmoothed(floats);
        let last = NodeProto::of("Identity", &[&floats], &gather.output[0]);
        self.splice.push(NodeProto { name: gather.name.clone(), ..last });
    }

    /// In place of a `MatMul`, or of a `Gemm` with its bias.
    fn product(&mut self, original: &NodeProto) {
        let (input, result) = (&*original.input[0], &original.output[0]);
        let bias = original.input.get(2).filter(|bias| !bias.is_empty());
        let output = match bias {
            Some(_) => self.splice.names.like(&format!("{result}_product")),
            None => result.clone(),
        };
        let codes = self.codes();
        let scales = self.scales().expect("integers have scales");
        let kernel = match self.weight.block {
            Some(block) if self.encoded.storage.has_blocks() => {
                // The kernel gives wrong results for constant codes beside scales that are not. With the optimisers
                // off, nothing folds the scales' cast, so the codes too must come from a node.
                let shape = Vec::from_iter(self.encoded.codes.shape().iter().map(|&extent| extent as i64));
                let codes = self.piece(Piece::Blocks, |pen| pen.reshaped(&codes, &shape));
                NodeProto::of("MatMulNBits", &[input, &codes, &scales], &output)
                    .with_int("K", self.weight.width as i64)
                    .with_int("N", self.weight.rows as i64)
                    .with_int("bits", self.encoded.storage.bits() as i64)
                    .with_int("block_size", block as i64)
                    .with_int("accuracy_level", INT8_ACCURACY_LEVEL)
            }
            _ => {
                let codes = self.piece(Piece::TransposedCodes, |pen| pen.transposed(&codes));
                let scales = self.piece(Piece::FlatScales, |pen| pen.reshaped(&scales, &[-1]));
                NodeProto::of("DynamicQuantizeMatMul", &[input, &codes, &scales], &output)
            }
        };
        self.writer.uses_runtime_domain = true;
        let domain = Some(RUNTIME_DOMAIN.into());
        self.splice.push(NodeProto { name: original.name.clone(), domain, ..kernel });
        if let Some(bias) = bias {
            self.splice.push(NodeProto::of("Add", &[&output, bias], result));
        }
    }
}
