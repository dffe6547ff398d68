//! Large graphs, made on the spot.

use std::{
    collections::HashSet,
    fs::{self, File},
    path::Path,
};

use lineage_tui::measured::{
    DType, GraphDim, GraphProto, Model, ModelProto, NodeProto, Signature, TensorProto, ValueInfoProto,
};
use prost::Message;

use crate::{in_project, text_of};

const WEIGHT_BYTES: usize = 4_000_000;

/// Copies of the demo's UNet in a row, each fed by the one before, with at least this many nodes.
fn chained_unets(nodes: usize) -> ModelProto {
    let Model { header, graph: unet, .. } =
        Model::open(Path::new(&in_project("fixtures/shapes/unet/model.onnx"))).unwrap();
    let (mut graph, mut sample) = (
        GraphProto {
            node: Vec::new(),
            value_info: Vec::new(),
            ..unet.clone()
        },
        "sample".to_owned(),
    );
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
    let signature = Signature {
        dtype: Some(DType::F32),
        shape: Some(vec![GraphDim::Unknown; 4]),
    };
    graph.output = vec![ValueInfoProto {
        name: Some(sample),
        r#type: Some(signature.to_proto()),
        ..Default::default()
    }];
    ModelProto { graph: Some(graph), ..header }
}

/// The added weights lie in a sparse file, and each is read by a node. Gives the model's path.
pub fn save(folder: &Path, nodes: usize, gigabytes: usize) -> String {
    let (mut model, data) = (chained_unets(nodes), format!("{nodes}.data"));
    let graph = model.graph.as_mut().unwrap();
    for offset in (0..gigabytes * 1_000_000_000).step_by(WEIGHT_BYTES) {
        let name = format!("weights/{offset}");
        let (dims, data_type) = (vec![WEIGHT_BYTES as i64 / 4], Some(DType::F32.onnx_code()));
        let mut weight = TensorProto {
            name: Some(name.clone()),
            dims,
            data_type,
            ..Default::default()
        };
        weight.move_to(&data, offset, WEIGHT_BYTES);
        graph.initializer.push(weight);
        let (input, output) = (vec!["timestep".into(), name.clone()], vec![name + "/scaled"]);
        graph.node.push(NodeProto {
            op_type: Some("Mul".into()),
            input,
            output,
            ..Default::default()
        });
    }
    File::create(folder.join(data))
        .unwrap()
        .set_len(gigabytes as u64 * 1_000_000_000)
        .unwrap();
    let path = folder.join(format!("{nodes}.onnx"));
    fs::write(&path, model.encode_to_vec()).unwrap();
    text_of(&path)
}
