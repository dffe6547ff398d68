//! The floats that an ONNX operator takes a quantised weight for, and how finely each could be chosen.

use crate::{
    graph::operators::{Codes, Encoding, NodeId, Operators, QGEMM_BIAS, ValueId},
    tensor::DType,
};

const QLINEAR_CONV_BIAS: usize = 8;

pub struct Dequantised {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
    pub grid: Grid,
}

/// The values that each element of a quantised weight could have had.
pub struct Grid {
    /// By element: the distance between two neighbouring ones.
    pub steps: Vec<f32>,
    /// By element.
    pub saturation: Vec<Saturation>,
    pub bits: usize,
    pub scale_type: DType,
}

/// Whether an element is the lowest or the highest float that its scale and zero point allow.
#[derive(Clone, Copy, PartialEq)]
pub enum Saturation {
    Lowest,
    Neither,
    Highest,
}

impl Grid {
    pub fn largest_step(&self) -> f32 {
        self.steps.iter().copied().fold(0.0, f32::max)
    }
}

impl Dequantised {
    /// `None` unless the value is an initializer of quantised weights.
    pub fn of_initializer(graph: &Operators, value: ValueId) -> Option<Self> {
        graph.initializer(value)?;
        let codes = graph.codes_of(value)?;
        let mut readings = graph.uses(value);
        let by_reader = readings.find_map(|(node, position)| Reader { graph, node }.dequantise(position, &codes));
        by_reader.or_else(|| Self::new(graph, &codes, &graph.encoding_of(value)?))
    }

    fn new(graph: &Operators, codes: &Codes, encoding: &Encoding) -> Option<Self> {
        let count = codes.values.len();
        let mut values = Vec::with_capacity(count);
        let mut grid = Grid {
            steps: Vec::with_capacity(count),
            saturation: Vec::with_capacity(count),
            bits: codes.code_type.bits,
            scale_type: graph.constant(encoding.scale_value)?.dtype(),
        };
        let (lowest, highest) = codes.code_type.range();
        for (&code, index) in codes.values.iter().zip(encoding.indices(&codes.shape)) {
            let scale = encoding.scales[index];
            let code_of_highest_float = if scale > 0.0 { highest } else { lowest };
            values.push(encoding.float(code, index));
            grid.steps.push(scale.abs());
            grid.saturation.push(if code != lowest && code != highest {
                Saturation::Neither
            } else if code == code_of_highest_float {
                Saturation::Highest
            } else {
                Saturation::Lowest
            });
        }
        Some(Self { shape: codes.shape.clone(), values, grid })
    }
}

/// A node that reads a weight.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub graph: &'a Operators,
    pub node: NodeId,
}

impl Reader<'_> {
    fn input(self, position: usize) -> Option<ValueId> {
        self.graph.nodes[self.node].input(position)
    }

    fn number(self, attribute: &str) -> Option<i64> {
        Some(self.graph.proto(self.node).find(attribute)?.i())
    }

    fn size(self, attribute: &str) -> Option<usize> {
        usize::try_from(self.number(attribute)?).ok().filter(|&size| size > 0)
    }

    /// What this `QuantizeLinear` makes of the floats.
    pub fn quantise(self, shape: &[usize], floats: &[f32]) -> Option<Codes> {
        let axis = self.number("axis").unwrap_or(1);
        let block = self.number("block_size").unwrap_or(0);
        let encoding = self.graph.encoding(self.input(1)?, self.input(2), axis, block)?;
        let code_type = self.graph.codes_of(self.input(2)?)?.code_type;
        let values = encoding.codes(floats, shape, code_type).collect();
        Some(Codes { shape: shape.to_vec(), values, code_type })
    }

    /// What the node takes these codes for, when it reads them at this position.
    pub fn dequantise(self, position: usize, codes: &Codes) -> Option<Dequantised> {
        let encoding = match (self.graph.proto(self.node).op_type(), position) {
            ("MatMulNBits", 1) => return self.packed_matrix(codes),
            ("GatherBlockQuantized", 0) if codes.code_type.bits == 8 => return self.packed_table(codes),
            ("QLinearConv", QLINEAR_CONV_BIAS) | ("QGemm", QGEMM_BIAS) => self.encoding_of_bias()?,
            ("DynamicQuantizeLSTM", 1 | 2) => self.encoding_of_gates(position, codes)?,
            ("Gather", 0) => self.encoding_of_table()?,
            _ => self.graph.encoding_at(self.node, position)?,
        };
        Dequantised::new(self.graph, codes, &encoding)
    }

    /// A bias is added to the integer sums, so its scale is that of the input times that of the weight.
    fn encoding_of_bias(self) -> Option<Encoding> {
        let input_scale = *self.graph.constant(self.input(1)?)?.to_f32().first()?;
        let mut encoding = self.graph.encoding(self.input(4)?, None, -1, 0)?;
        encoding.scales.iter_mut().for_each(|scale| *scale *= input_scale);
        Some(encoding)
    }

    /// The codes are `[directions, inputs, gates]`, with a scale for each direction, or for each of its gates.
    fn encoding_of_gates(self, position: usize, codes: &Codes) -> Option<Encoding> {
        let scale = self.input(6 + 2 * position)?;
        let zero_point = self.input(7 + 2 * position);
        if self.graph.constant(scale)?.rank() < 2 {
            return self.graph.encoding(scale, zero_point, 0, 0);
        }
        self.graph.encoding(scale, zero_point, 1, *codes.shape.get(1)? as i64)
    }

    /// The rows that a `Gather` picks are decoded further on.
    fn encoding_of_table(self) -> Option<Encoding> {
        let rows = self.graph.nodes[self.node].makes().next()?;
        let encoding = self
            .graph
            .encoding_of(rows)
            .or_else(|| self.graph.encoding_of(self.input(0)?))?;
        (encoding.scales.len() == 1).then_some(encoding)
    }

    fn packed_bits(self) -> Option<usize> {
        let bits = self.size("bits").unwrap_or(4);
        matches!(bits, 2 | 4 | 8).then_some(bits)
    }

    /// As `[N,K]`.
    fn packed_matrix(self, bytes: &Codes) -> Option<Dequantised> {
        let is_grouped_by_index = self.input(4).is_some();
        if is_grouped_by_index || bytes.shape.first() != Some(&self.size("N")?) {
            return None;
        }
        let codes = bytes.unpacked(self.packed_bits()?, self.size("K")?)?;
        self.in_blocks(&codes, self.size("block_size")?)
    }

    fn packed_table(self, bytes: &Codes) -> Option<Dequantised> {
        let &[_, row_bytes] = &bytes.shape[..] else {
            return None;
        };
        let bits = self.packed_bits()?;
        let codes = bytes.unpacked(bits, row_bytes * 8 / bits)?;
        self.in_blocks(&codes, self.size("block_size").unwrap_or(128))
    }

    /// Each block of a row has a scale at input 2, and a zero point at input 3 that is the middle code by default.
    fn in_blocks(self, codes: &Codes, block: usize) -> Option<Dequantised> {
        let bits = codes.code_type.bits;
        let rows = codes.shape[0];
        let blocks = codes.shape[1].div_ceil(block);
        let mut encoding = self.graph.encoding(self.input_before_reshaping(2)?, None, 1, block as i64)?;
        encoding.zero_points = match self.input_before_reshaping(3) {
            None => vec![(1 << (bits - 1)) as f32; rows * blocks],
            Some(value) => match self.graph.codes_of(value) {
                Some(packed) => Codes { shape: vec![rows], ..packed }.unpacked(bits, blocks)?.values,
                None => self.graph.constant(value)?.to_f32(),
            },
        };
        if encoding.scales.len() != rows * blocks || encoding.zero_points.len() != rows * blocks {
            return None;
        }
        Dequantised::new(self.graph, codes, &encoding)
    }

    /// A tied embedding reads the output layer's scales in another shape.
    fn input_before_reshaping(self, position: usize) -> Option<ValueId> {
        let value = self.input(position)?;
        let reshape = self.graph.producer(value).filter(|&node| self.graph.proto(node).is("Reshape"));
        Some(reshape.and_then(|node| self.graph.nodes[node].input(0)).unwrap_or(value))
    }
}
