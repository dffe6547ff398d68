//! What each transform demands of the nodes on its two sides.

use std::fmt::Display;

use super::{
    About, Judge, ManifestRule,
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

struct Codecs(&'static str, fn(&Codec) -> bool);

const ANY: Codecs = Codecs("any codec", |_| true);
const DENSE: Codecs = Codecs("a dense codec", |codec| matches!(codec, Codec::Dense { .. }));
const F32: Codecs = Codecs("dense f32", |codec| matches!(codec, Codec::Dense { dtype: Float::F32 }));
const GGML: Codecs = Codecs("a ggml codec", |codec| codec.wire_id().is_some());
const FLOATS: Codecs = Codecs("ggml F32, F16 or BF16", |codec| matches!(codec.wire_id(), Some(0 | 1 | 30)));
const BLOCKS: Codecs = Codecs("a ggml block type", |codec| !matches!(codec.wire_id(), None | Some(0 | 1 | 30)));
const Q4_0: Codecs = Codecs("ggml Q4_0", |codec| codec.wire_id() == Some(2));

const IN_CONVERSION: &[(Stage, Stage)] = &[(Converted, Converted)];
const IN_PLACE: &[(Stage, Stage)] = &[(Converted, Converted), (Loaded, Loaded)];
const ALL_KEPT: &str = "shape codec bytes values";

/// The stages from and to, the codecs in and out, and what must stay equal.
fn demands(transform: &Transform) -> (&'static [(Stage, Stage)], Codecs, Codecs, &'static str) {
    match transform {
        SourceDecode => (&[(Source, Converted)], DENSE, F32, "shape values"),
        ArchitectureBake { .. } | F16Roundtrip => (IN_CONVERSION, F32, F32, "shape"),
        Concatenate { .. } => (IN_CONVERSION, F32, F32, ""),
        GgufQuantize { .. } => (&[(Converted, Stored)], F32, BLOCKS, "shape"),
        GgufDenseStore { .. } => (&[(Converted, Stored)], F32, FLOATS, "shape"),
        GgufDequantize { .. } => (&[(Stored, Loaded)], GGML, F32, "shape values"),
        SplitInterleavedQGate { .. } => (&[(Loaded, Loaded)], F32, F32, ""),
        Transpose { .. } | ZeroPad { .. } => (IN_PLACE, ANY, ANY, "codec"),
        Squeeze { .. } => (IN_PLACE, F32, F32, "values"),
        Qwen35LoadQ4Amax7V1 => (&[(Loaded, Executed)], F32, Q4_0, "shape"),
        DirectBlockLoad => (&[(Stored, Loaded)], ANY, ANY, ALL_KEPT),
        RuntimeBind => (&[(Loaded, Executed)], ANY, ANY, ALL_KEPT),
    }
}

impl Judge<'_> {
    /// Neither side is empty.
    pub(super) fn transform(&mut self, about: About, edge: &Edge, inputs: &[Vertex], outputs: &[Vertex]) {
        let (transform, (stages, from, to, kept)) = (&edge.operation, demands(&edge.operation));
        let [inputs, outputs] =
            [inputs, outputs].map(|side| side.iter().map(|&node| &self.lineage.nodes()[node]).collect::<Vec<_>>());
        let all_at = |side: &[&Node], stage| side.iter().all(|node| node.stage == stage);
        if !stages.iter().any(|&(from, to)| all_at(&inputs, from) && all_at(&outputs, to)) {
            let side = |nodes: &[&Node]| {
                nodes
                    .iter()
                    .take(12)
                    .map(|node| format!("{} `{}`", node.stage, node.node_id))
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            let wanted: Vec<_> = stages.iter().map(|(from, to)| format!("{from} → {to}")).collect();
            self.misfit(
                &EDGE_STAGES,
                about,
                edge,
                "operation.kind",
                wanted.join(" or "),
                format_args!("{} → {}", side(&inputs), side(&outputs)),
            );
        }
        let is_split = matches!(transform, SplitInterleavedQGate { .. });
        let arity = (
            if matches!(transform, Concatenate { .. }) {
                inputs.len()
            } else {
                1
            },
            if is_split { 2 } else { 1 },
        );
        if arity != (inputs.len(), outputs.len()) {
            let ports = |(inputs, outputs)| format!("{inputs} in and {outputs} out");
            return self.misfit(
                &EDGE_ARITY,
                about,
                edge,
                "operation.kind",
                ports(arity),
                ports((inputs.len(), outputs.len())),
            );
        }
        // An edge that leads to another stage names its ports after the stages.
        if let Some((from, to)) = Some(stages[0]).filter(|(from, to)| from != to || is_split) {
            self.roles(about, edge, "inputs", &edge.inputs, &[from.word()]);
            self.roles(
                about,
                edge,
                "outputs",
                &edge.outputs,
                &["q", "gate"][..if is_split { 2 } else { 0 }]
                    .iter()
                    .copied()
                    .chain((!is_split).then(|| to.word()))
                    .collect::<Vec<_>>(),
            );
        }
        for (id, side, nodes, Codecs(wanted, fits)) in [
            (&EDGE_INPUT_CODEC, "inputs", &inputs, from),
            (&EDGE_OUTPUT_CODEC, "outputs", &outputs, to),
        ] {
            for (index, node) in nodes.iter().enumerate().filter(|(_, node)| !fits(&node.codec)) {
                let found = format!("{} in `{}`", codec_text(node), node.node_id);
                self.misfit(
                    id,
                    about,
                    edge,
                    format_args!("{side}[{index}]"),
                    format_args!("{wanted} in its {side}"),
                    found,
                );
            }
        }
        self.kept(about, edge, kept, inputs[0], outputs[0]);
        if let Err((id, wanted, found)) = reshaping(transform, &inputs, &outputs) {
            self.misfit(id, about, edge, "operation", wanted, found);
        }
        if let Some((wanted, found)) = split_outputs(transform, &outputs) {
            self.misfit(&SPLIT_OUTPUT_SHAPE, about, edge, "outputs", wanted, found);
        }
    }

    fn misfit(
        &mut self,
        id: &'static ManifestRule,
        about: About,
        edge: &Edge,
        field: impl Display,
        wanted: impl Display,
        found: impl Display,
    ) {
        let sides = (format!("{:.600}", wanted.to_string()), format!("{:.600}", found.to_string()));
        let what = format!("is a `{}`, which needs {}, but has {}", edge.operation.kind(), sides.0, sides.1);
        self.refuse(id, about, field, what).finding.sides = Some(sides);
    }

    fn roles(&mut self, about: About, edge: &Edge, side: &str, ports: &[Port], wanted: &[&str]) {
        if !wanted.iter().all(|&role| ports.iter().any(|port| &*port.role == role)) {
            self.misfit(
                &EDGE_ROLES,
                about,
                edge,
                side,
                format_args!("the roles {} in its {side}", listed(wanted)),
                listed(ports.iter().map(|port| &port.role)),
            );
        }
    }

    fn kept(&mut self, about: About, edge: &Edge, kept: &str, input: &Node, output: &Node) {
        type Show = fn(&Node) -> String;
        let same_bytes = (&input.byte_sha256, input.byte_len) == (&output.byte_sha256, output.byte_len);
        let aspects: [(&'static ManifestRule, &str, bool, Show); 4] = [
            (&EDGE_SHAPE_CHANGED, "shape", input.shape == output.shape, |node| dims(&node.shape)),
            (&EDGE_CODEC_CHANGED, "codec", input.codec == output.codec, codec_text),
            (&EDGE_BYTES_CHANGED, "bytes", same_bytes, |node| {
                format!("{} bytes with the digest {}", node.byte_len, node.byte_sha256)
            }),
            (
                &EDGE_VALUES_CHANGED,
                "values",
                input.logical_f32_sha256 == output.logical_f32_sha256,
                |node| format!("the logical hash {}", node.logical_f32_sha256),
            ),
        ];
        for (id, aspect, _, show) in aspects
            .into_iter()
            .filter(|(_, aspect, is_same, _)| !is_same && kept.contains(aspect))
        {
            let (kind, before, after) = (edge.operation.kind(), show(input), show(output));
            let what = format!(
                "is a `{kind}`, which keeps the {aspect}, but `{}` has {before:.300} and `{}` has {after:.300}",
                input.node_id, output.node_id
            );
            let finding = &mut self.refuse(id, about, "outputs[0].node_id", what).finding;
            finding.sides = Some((before, after));
            finding.help = matches!(edge.operation, Squeeze { .. }).then(|| {
                "the logical hash covers the shape, which a squeeze changes, so hf2q refuses every truthful squeeze; \
                 leave the squeeze out, or give both nodes one hash, which is then false for one of them"
                    .into()
            });
        }
    }
}

fn codec_text(node: &Node) -> String {
    format!(
        "{} {}",
        if node.codec.wire_id().is_some() {
            "ggml"
        } else {
            "dense"
        },
        node.codec.name()
    )
}

type Misfit = (&'static ManifestRule, String, String);

fn wide(shape: &[u64]) -> Vec<u128> {
    shape.iter().map(|&extent| extent.into()).collect()
}

fn shaped(id: &'static ManifestRule, node: &Node, wanted: &[u128]) -> Result<(), Misfit> {
    if wide(&node.shape) == wanted {
        Ok(())
    } else {
        Err((id, format!("the shape {} for `{}`", dims(wanted), node.node_id), dims(&node.shape)))
    }
}

fn axis_of(id: &'static ManifestRule, axis: u32, node: &Node) -> Result<usize, Misfit> {
    let rank = node.shape.len();
    Some(axis as usize).filter(|&axis| axis < rank).ok_or_else(|| {
        (
            id,
            format!("an axis below {rank}, the rank of `{}`", node.node_id),
            format!("axis {axis}"),
        )
    })
}

/// The rules about shapes, each tested only if those before it hold.
fn reshaping(transform: &Transform, inputs: &[&Node], outputs: &[&Node]) -> Result<(), Misfit> {
    let (input, output, mut shape) = (inputs[0], outputs[0], wide(&inputs[0].shape));
    match *transform {
        Concatenate { axis } => {
            let (axis, mut wanted) = (axis_of(&CONCAT_AXIS, axis, output)?, wide(&output.shape));
            for input in inputs {
                wanted[axis] = input.shape.get(axis).map_or(wanted[axis], |&extent| extent.into());
                shaped(&CONCAT_SHAPE, input, &wanted)?;
            }
            wanted[axis] = inputs.iter().map(|input| u128::from(input.shape[axis])).sum();
            shaped(&CONCAT_SUM, output, &wanted)
        }
        SplitInterleavedQGate { heads, head_dim, hidden_size, .. } => match [heads, head_dim, hidden_size]
            .map(u128::from)
        {
            sizes if sizes.contains(&0) => {
                Err((&SPLIT_ZERO, "`heads`, `head_dim` and `hidden_size` above 0".into(), dims(&sizes)))
            }
            [heads, head_dim, hidden_size] => shaped(&SPLIT_INPUT_SHAPE, input, &[2 * heads * head_dim, hidden_size]),
        },
        Transpose { ref permutation } => {
            let permuted: Option<Vec<_>> = permutation.iter().map(|&axis| shape.get(axis as usize).copied()).collect();
            let wanted = || format!("a permutation of the {} axes of `{}`", shape.len(), input.node_id);
            let permuted = permuted
                .filter(|permuted| permuted.len() == shape.len())
                .ok_or_else(|| (&TRANSPOSE_AXES, wanted(), dims(permutation)))?;
            shaped(&TRANSPOSE_SHAPE, output, &permuted)
        }
        Squeeze { axis } => match shape.remove(axis_of(&SQUEEZE_AXIS, axis, input)?) {
            1 => shaped(&SQUEEZE_SHAPE, output, &shape),
            extent => Err((
                &SQUEEZE_NOT_ONE,
                format!("axis {axis} of `{}` to be 1", input.node_id),
                extent.to_string(),
            )),
        },
        ZeroPad { axis, before, after } => {
            shape[axis_of(&PAD_AXIS, axis, input)?] += u128::from(before) + u128::from(after);
            shaped(&PAD_SHAPE, output, &shape)
        }
        _ => Ok(()),
    }
}

fn split_outputs(transform: &Transform, outputs: &[&Node]) -> Option<(String, String)> {
    let SplitInterleavedQGate {
        heads: heads @ 1..,
        head_dim: head_dim @ 1..,
        hidden_size: hidden_size @ 1..,
        ..
    } = *transform
    else {
        return None;
    };
    let wanted = [u128::from(heads) * u128::from(head_dim), hidden_size.into()];
    outputs
        .iter()
        .find_map(|output| shaped(&SPLIT_OUTPUT_SHAPE, output, &wanted).err())
        .map(|(_, wanted, found)| (wanted, found))
}
