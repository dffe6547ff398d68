//! What each transform demands of the nodes on its two sides.

use std::fmt::Display;

use super::{
    Judge, ManifestRule,
    catalogue::transforms::{
        CONCAT_AXIS, CONCAT_SHAPE, CONCAT_SUM, EDGE_ARITY, EDGE_BYTES_CHANGED, EDGE_CODEC_CHANGED, EDGE_INPUT_CODEC,
        EDGE_OUTPUT_CODEC, EDGE_ROLES, EDGE_SHAPE_CHANGED, EDGE_STAGES, EDGE_VALUES_CHANGED, PAD_AXIS, PAD_SHAPE,
        SPLIT_INPUT_SHAPE, SPLIT_OUTPUT_SHAPE, SPLIT_ZERO, SQUEEZE_AXIS, SQUEEZE_NOT_ONE, SQUEEZE_SHAPE,
        TRANSPOSE_AXES, TRANSPOSE_SHAPE,
    },
};
use crate::{
    finding::listed,
    format::manifest::{Codec, Edge, Float, Node, Port, Stage, Stage::*, Transform, Transform::*},
    graph::lineage::Vertex,
    tensor::dims,
};

struct Codecs {
    words: &'static str,
    include: fn(&Codec) -> bool,
}

const GGML_FLOAT_IDS: [u32; 3] = [0, 1, 30];
const GGML_Q4_0_ID: u32 = 2;

const ANY: Codecs = Codecs { words: "any codec", include: |_| true };
const DENSE: Codecs = Codecs {
    words: "a dense codec",
    include: |codec| matches!(codec, Codec::Dense { .. }),
};
const F32: Codecs = Codecs {
    words: "dense f32",
    include: |codec| matches!(codec, Codec::Dense { dtype: Float::F32 }),
};
const GGML: Codecs = Codecs {
    words: "a ggml codec",
    include: |codec| codec.wire_id().is_some(),
};
const FLOATS: Codecs = Codecs {
    words: "ggml F32, F16 or BF16",
    include: |codec| codec.wire_id().is_some_and(|id| GGML_FLOAT_IDS.contains(&id)),
};
const BLOCKS: Codecs = Codecs {
    words: "a ggml block type",
    include: |codec| codec.wire_id().is_some_and(|id| !GGML_FLOAT_IDS.contains(&id)),
};
const Q4_0: Codecs = Codecs {
    words: "ggml Q4_0",
    include: |codec| codec.wire_id() == Some(GGML_Q4_0_ID),
};

/// Something of a node that a transform may have to leave as it is.
struct Aspect {
    name: &'static str,
    rule: &'static ManifestRule,
    is_same: fn(&Node, &Node) -> bool,
    text: fn(&Node) -> String,
}

const SHAPE: Aspect = Aspect {
    name: "shape",
    rule: &EDGE_SHAPE_CHANGED,
    is_same: |a, b| a.shape == b.shape,
    text: |node| dims(&node.shape),
};
const CODEC: Aspect = Aspect {
    name: "codec",
    rule: &EDGE_CODEC_CHANGED,
    is_same: |a, b| a.codec == b.codec,
    text: codec_text,
};
const BYTES: Aspect = Aspect {
    name: "bytes",
    rule: &EDGE_BYTES_CHANGED,
    is_same: |a, b| a.byte_len == b.byte_len && a.byte_sha256 == b.byte_sha256,
    text: |node| format!("{} bytes with the digest {}", node.byte_len, node.byte_sha256),
};
const VALUES: Aspect = Aspect {
    name: "values",
    rule: &EDGE_VALUES_CHANGED,
    is_same: |a, b| a.logical_f32_sha256 == b.logical_f32_sha256,
    text: |node| format!("the logical hash {}", node.logical_f32_sha256),
};

const IN_CONVERSION: &[(Stage, Stage)] = &[(Converted, Converted)];
const IN_PLACE: &[(Stage, Stage)] = &[(Converted, Converted), (Loaded, Loaded)];
const EVERYTHING: &[Aspect] = &[SHAPE, CODEC, BYTES, VALUES];

struct Demands {
    /// Each stage that it may lead from, with the one that it then leads to.
    stages: &'static [(Stage, Stage)],
    takes: Codecs,
    gives: Codecs,
    keeps: &'static [Aspect],
}

fn demands(transform: &Transform) -> Demands {
    let row = |stages, takes, gives, keeps| Demands { stages, takes, gives, keeps };
    match transform {
        SourceDecode => row(&[(Source, Converted)], DENSE, F32, &[SHAPE, VALUES]),
        ArchitectureBake { .. } | F16Roundtrip => row(IN_CONVERSION, F32, F32, &[SHAPE]),
        Concatenate { .. } => row(IN_CONVERSION, F32, F32, &[]),
        GgufQuantize { .. } => row(&[(Converted, Stored)], F32, BLOCKS, &[SHAPE]),
        GgufDenseStore { .. } => row(&[(Converted, Stored)], F32, FLOATS, &[SHAPE]),
        GgufDequantize { .. } => row(&[(Stored, Loaded)], GGML, F32, &[SHAPE, VALUES]),
        SplitInterleavedQGate { .. } => row(&[(Loaded, Loaded)], F32, F32, &[]),
        Transpose { .. } | ZeroPad { .. } => row(IN_PLACE, ANY, ANY, &[CODEC]),
        Squeeze { .. } => row(IN_PLACE, F32, F32, &[VALUES]),
        Qwen35LoadQ4Amax7V1 => row(&[(Loaded, Executed)], F32, Q4_0, &[SHAPE]),
        DirectBlockLoad => row(&[(Stored, Loaded)], ANY, ANY, EVERYTHING),
        RuntimeBind => row(&[(Loaded, Executed)], ANY, ANY, EVERYTHING),
    }
}

/// What a transform needs, and what its edge has in place of that.
struct Unmet {
    rule: &'static ManifestRule,
    wanted: String,
    found: String,
}

fn unmet<T>(rule: &'static ManifestRule, wanted: impl Into<String>, found: impl Into<String>) -> Result<T, Unmet> {
    Err(Unmet { rule, wanted: wanted.into(), found: found.into() })
}

impl Judge<'_> {
    /// Neither side is empty.
    pub(super) fn transform(&mut self, edge: &Edge, inputs: &[Vertex], outputs: &[Vertex]) {
        let nodes = self.lineage.nodes();
        let [inputs, outputs] = [inputs, outputs].map(|side| side.iter().map(|&node| &nodes[node]).collect::<Vec<_>>());
        let transform = &edge.operation;
        let demands = demands(transform);
        self.report(edge, "operation.kind", check_stages(demands.stages, &inputs, &outputs));
        if let misfit @ Err(_) = check_arity(transform, inputs.len(), outputs.len()) {
            return self.report(edge, "operation.kind", misfit);
        }
        self.roles(edge, demands.stages[0]);
        for (rule, side, nodes, codecs) in [
            (&EDGE_INPUT_CODEC, "inputs", &inputs, demands.takes),
            (&EDGE_OUTPUT_CODEC, "outputs", &outputs, demands.gives),
        ] {
            for (index, node) in nodes.iter().enumerate() {
                self.report(edge, format_args!("{side}[{index}]"), check_codec(rule, &codecs, side, node));
            }
        }
        for aspect in demands.keeps {
            self.kept(edge, aspect, inputs[0], outputs[0]);
        }
        self.report(edge, "operation", check_reshaping(transform, &inputs, &outputs));
        self.report(edge, "outputs", check_split_outputs(transform, &outputs));
    }

    fn report(&mut self, edge: &Edge, field: impl Display, checked: Result<(), Unmet>) {
        let Err(Unmet { rule, wanted, found }) = checked else {
            return;
        };
        let [wanted, found] = [wanted, found].map(|side| format!("{side:.600}"));
        let what = format!("is a `{}`, which needs {wanted}, but has {found}", edge.operation.kind());
        self.refuse(rule, field, what).finding.sides = Some((wanted, found));
    }

    /// An edge that leads to another stage names its ports after the stages, and a split names its halves.
    fn roles(&mut self, edge: &Edge, (from, to): (Stage, Stage)) {
        let output_roles: &[&str] = match edge.operation {
            SplitInterleavedQGate { .. } => &["q", "gate"],
            _ if from != to => &[to.word()],
            _ => return,
        };
        self.report(edge, "inputs", check_roles("inputs", &edge.inputs, &[from.word()]));
        self.report(edge, "outputs", check_roles("outputs", &edge.outputs, output_roles));
    }

    fn kept(&mut self, edge: &Edge, aspect: &Aspect, input: &Node, output: &Node) {
        if (aspect.is_same)(input, output) {
            return;
        }
        let [before, after] = [input, output].map(aspect.text);
        let change = format!("`{}` has {before:.300} and `{}` has {after:.300}", input.node_id, output.node_id);
        let what = format!("is a `{}`, which keeps the {}, but {change}", edge.operation.kind(), aspect.name);
        let finding = &mut self.refuse(aspect.rule, "outputs[0].node_id", what).finding;
        finding.sides = Some((before, after));
        finding.help = matches!(edge.operation, Squeeze { .. }).then(|| {
            "the logical hash covers the shape, which a squeeze changes, so hf2q refuses every truthful squeeze; \
             leave the squeeze out, or give both nodes one hash, which is then false for one of them"
                .into()
        });
    }
}

fn codec_text(node: &Node) -> String {
    let is_ggml = node.codec.wire_id().is_some();
    let family = if is_ggml { "ggml" } else { "dense" };
    format!("{family} {}", node.codec.name())
}

fn check_stages(allowed: &[(Stage, Stage)], inputs: &[&Node], outputs: &[&Node]) -> Result<(), Unmet> {
    let all_at = |side: &[&Node], stage| side.iter().all(|node| node.stage == stage);
    if allowed.iter().any(|&(from, to)| all_at(inputs, from) && all_at(outputs, to)) {
        return Ok(());
    }
    let side_text = |nodes: &[&Node]| {
        let shown = nodes.iter().take(12).map(|node| format!("{} `{}`", node.stage, node.node_id));
        shown.collect::<Vec<_>>().join(", ")
    };
    let wanted: Vec<_> = allowed.iter().map(|(from, to)| format!("{from} → {to}")).collect();
    let found = format!("{} → {}", side_text(inputs), side_text(outputs));
    unmet(&EDGE_STAGES, wanted.join(" or "), found)
}

fn check_arity(transform: &Transform, inputs: usize, outputs: usize) -> Result<(), Unmet> {
    let wanted = match transform {
        Concatenate { .. } => (inputs, 1),
        SplitInterleavedQGate { .. } => (1, 2),
        _ => (1, 1),
    };
    if wanted == (inputs, outputs) {
        return Ok(());
    }
    let text = |(inputs, outputs)| format!("{inputs} in and {outputs} out");
    unmet(&EDGE_ARITY, text(wanted), text((inputs, outputs)))
}

fn check_roles(side: &str, ports: &[Port], wanted: &[&str]) -> Result<(), Unmet> {
    if wanted.iter().all(|&role| ports.iter().any(|port| &*port.role == role)) {
        return Ok(());
    }
    let found = listed(ports.iter().map(|port| &port.role));
    unmet(&EDGE_ROLES, format!("the roles {} in its {side}", listed(wanted)), found)
}

fn check_codec(rule: &'static ManifestRule, codecs: &Codecs, side: &str, node: &Node) -> Result<(), Unmet> {
    if (codecs.include)(&node.codec) {
        return Ok(());
    }
    let found = format!("{} in `{}`", codec_text(node), node.node_id);
    unmet(rule, format!("{} in its {side}", codecs.words), found)
}

/// So that sums and products of extents cannot overflow.
fn wide(shape: &[u64]) -> Vec<u128> {
    shape.iter().map(|&extent| extent.into()).collect()
}

fn check_shape(rule: &'static ManifestRule, node: &Node, wanted: &[u128]) -> Result<(), Unmet> {
    if wide(&node.shape) == wanted {
        return Ok(());
    }
    unmet(rule, format!("the shape {} for `{}`", dims(wanted), node.node_id), dims(&node.shape))
}

fn axis_of(rule: &'static ManifestRule, axis: u32, node: &Node) -> Result<usize, Unmet> {
    let rank = node.shape.len();
    if (axis as usize) < rank {
        return Ok(axis as usize);
    }
    let wanted = format!("an axis below {rank}, the rank of `{}`", node.node_id);
    unmet(rule, wanted, format!("axis {axis}"))
}

/// The rules about shapes, each tested only if those before it hold.
fn check_reshaping(transform: &Transform, inputs: &[&Node], outputs: &[&Node]) -> Result<(), Unmet> {
    let input = inputs[0];
    let output = outputs[0];
    let mut shape = wide(&input.shape);
    match *transform {
        Concatenate { axis } => {
            let axis = axis_of(&CONCAT_AXIS, axis, output)?;
            let mut wanted = wide(&output.shape);
            for input in inputs {
                wanted[axis] = input.shape.get(axis).map_or(wanted[axis], |&extent| extent.into());
                check_shape(&CONCAT_SHAPE, input, &wanted)?;
            }
            wanted[axis] = inputs.iter().map(|input| u128::from(input.shape[axis])).sum();
            check_shape(&CONCAT_SUM, output, &wanted)
        }
        SplitInterleavedQGate { heads, head_dim, hidden_size, .. } => {
            let sizes = [heads, head_dim, hidden_size].map(u128::from);
            if sizes.contains(&0) {
                return unmet(&SPLIT_ZERO, "`heads`, `head_dim` and `hidden_size` above 0", dims(&sizes));
            }
            let [heads, head_dim, hidden_size] = sizes;
            check_shape(&SPLIT_INPUT_SHAPE, input, &[2 * heads * head_dim, hidden_size])
        }
        Transpose { ref permutation } => {
            let permuted: Option<Vec<_>> = permutation.iter().map(|&axis| shape.get(axis as usize).copied()).collect();
            let Some(permuted) = permuted.filter(|permuted| permuted.len() == shape.len()) else {
                let wanted = format!("a permutation of the {} axes of `{}`", shape.len(), input.node_id);
                return unmet(&TRANSPOSE_AXES, wanted, dims(permutation));
            };
            check_shape(&TRANSPOSE_SHAPE, output, &permuted)
        }
        Squeeze { axis } => {
            let extent = shape.remove(axis_of(&SQUEEZE_AXIS, axis, input)?);
            if extent != 1 {
                let wanted = format!("axis {axis} of `{}` to be 1", input.node_id);
                return unmet(&SQUEEZE_NOT_ONE, wanted, extent.to_string());
            }
            check_shape(&SQUEEZE_SHAPE, output, &shape)
        }
        ZeroPad { axis, before, after } => {
            shape[axis_of(&PAD_AXIS, axis, input)?] += u128::from(before) + u128::from(after);
            check_shape(&PAD_SHAPE, output, &shape)
        }
        _ => Ok(()),
    }
}

fn check_split_outputs(transform: &Transform, outputs: &[&Node]) -> Result<(), Unmet> {
    let SplitInterleavedQGate { heads, head_dim, hidden_size, .. } = *transform else {
        return Ok(());
    };
    let wanted = [u128::from(heads) * u128::from(head_dim), hidden_size.into()];
    // A size of 0 has been reported already.
    if wanted.contains(&0) {
        return Ok(());
    }
    check_shape(&SPLIT_OUTPUT_SHAPE, outputs[0], &wanted)?;
    check_shape(&SPLIT_OUTPUT_SHAPE, outputs[1], &wanted)
}
