//! The census against ONNX Runtime's own folding, and its growth with the number of nodes.

use std::{collections::HashSet, fs, path::Path};

use prost::Message;

use crate::{
    format::onnx::{
        GraphDim, Model, Signature,
        proto::{GraphProto, ModelProto, NodeProto, ValueInfoProto},
    },
    in_turns,
    process::{BINARY, PYTHON, best_of_three, cost, prepared},
    tensor::DType,
};

const FOLD_IN_ONNX_RUNTIME: &str = "import sys, onnxruntime as ort; options = ort.SessionOptions(); \
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC; options.optimized_model_filepath = sys.argv[2]; \
    [options.add_free_dimension_override_by_name(*pin) for pin in [('batch_size', 1), ('sequence_length', 10), ('phonemes', 32)]]; \
    ort.InferenceSession(sys.argv[1], options)";

/// Each with its one pin beside the batch.
const MODELS: [(&str, &str); 3] = [
    ("minilm/onnx/model.onnx", "sequence_length=10"),
    ("minilm/onnx/model_quantized.onnx", "sequence_length=10"),
    ("piper/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", "phonemes=32"),
];

pub fn real_models(scratch: &Path) {
    let written = scratch.join("folded.onnx").display().to_string();
    for (file, pin) in MODELS {
        let (model, python) = (prepared(file), prepared(PYTHON));
        let ours = || cost(&[BINARY, "census", &model, "--dim", "batch_size=1", "--dim", pin]);
        let theirs = || cost(&[&python, "-c", FOLD_IN_ONNX_RUNTIME, &model, &written]);
        let [ours, theirs] = best_of_three(ours, theirs);
        println!(
            "census of {file}: {:.3}x the time of ONNX Runtime's folding ({:.2?}), {:.3}x its memory ({:.0} MiB)",
            ours.wall.div_duration_f64(theirs.wall),
            theirs.wall,
            ours.peak_bytes / theirs.peak_bytes,
            theirs.peak_bytes / f64::from(1 << 20)
        );
    }
}

/// Copies of the demo's UNet in a row, each fed by the one before, with at least this many nodes.
pub fn chained_unets(demo: &str, nodes: usize) -> ModelProto {
    let Model { header, graph: unet, .. } = Model::open(Path::new(&format!("{demo}/unet/model.onnx"))).unwrap();
    let (mut graph, mut sample) =
        (GraphProto { node: Vec::new(), value_info: Vec::new(), ..unet.clone() }, "sample".to_owned());
    let made: HashSet<_> = unet.node.iter().flat_map(|node| &node.output).collect();
    for copy in 0..nodes.div_ceil(unet.node.len()) {
        let rename = |name: &String| match name.as_str() {
            "sample" => sample.clone(),
            _ if made.contains(name) => format!("{copy}/{name}"),
            _ => name.clone(),
        };
        graph.node.extend(unet.node.iter().map(|node| NodeProto {
            name: Some(format!("{copy}/{}", node.name())),
            input: node.input.iter().map(rename).collect(),
            output: node.output.iter().map(rename).collect(),
            ..node.clone()
        }));
        sample = format!("{copy}/{}", unet.output[0].name());
    }
    let signature = Signature { dtype: Some(DType::F32), shape: Some(vec![GraphDim::Unknown; 4]) };
    graph.output =
        vec![ValueInfoProto { name: Some(sample), r#type: Some(signature.to_proto()), ..Default::default() }];
    ModelProto { graph: Some(graph), ..header }
}

pub fn growth(demo: &str, scratch: &Path) {
    let [small, large] = [10_000, 100_000].map(|nodes| {
        let path = scratch.join(format!("{nodes}.onnx"));
        fs::write(&path, chained_unets(demo, nodes).encode_to_vec()).unwrap();
        path.display().to_string()
    });
    let pins = ["--pin", "sample=1,4,16,16", "--pin", "timestep=1", "--pin", "encoder_hidden_states=1,8,32"];
    let census = |path: &str| cost(&[&[BINARY, "census", path], &pins[..]].concat()).wall;
    let (ten_times, once) = in_turns(7, || census(&large), || census(&small));
    println!("census of 100,000 nodes: {:.1}x that of 10,000 ({once:.3} s)", ten_times / once);
}
