use prost::Message;

use super::*;
use crate::{
    format::onnx::proto::{AttributeProto, attribute_proto::AttributeType},
    tensor::{DType, Tensor},
};

pub fn body(inputs: &[&str], node: Vec<NodeProto>, outputs: &[&str]) -> GraphProto {
    let ports = |names: &[&str]| {
        names
            .iter()
            .map(|name| ValueInfoProto::of_any_shape(name, DType::F32))
            .collect()
    };
    GraphProto {
        node,
        input: ports(inputs),
        output: ports(outputs),
        ..GraphProto::default()
    }
}

/// An `If` on `x`, whose branches are alike.
pub fn choice(branch: &GraphProto, outputs: &[&str]) -> NodeProto {
    let attribute = |name: &str| AttributeProto {
        name: Some(name.into()),
        g: Some(branch.clone().into()),
        r#type: Some(AttributeType::Graph.into()),
        ..AttributeProto::default()
    };
    NodeProto {
        attribute: vec![attribute("then_branch"), attribute("else_branch")],
        output: outputs.iter().map(|&name| name.into()).collect(),
        ..NodeProto::of("If", &["x"], "")
    }
}

pub fn operators(graph: GraphProto) -> Operators {
    let proto = ModelProto {
        ir_version: Some(8),
        graph: Some(graph),
        ..ModelProto::default()
    };
    Operators::of(Model::from_bytes("model.onnx".as_ref(), proto.encode_to_vec().into()).unwrap()).unwrap()
}

fn lines(graph: &GraphProto) -> Vec<String> {
    graph.node.iter().map(NodeProto::text).collect()
}

/// Out of order, and with a node and a weight that no output needs.
fn untidy() -> Operators {
    let nodes = vec![
        NodeProto::of("Add", &["a", "bias"], "y"),
        NodeProto::of("Mul", &["a", "gain"], "idle"),
        NodeProto::of("Relu", &["x"], "a"),
    ];
    let weight = |name| TensorProto::of(name, &Tensor::from_f32(vec![1], [2.0]));
    operators(GraphProto {
        initializer: vec![weight("bias"), weight("gain")],
        ..body(&["x", "gain", "spare"], nodes, &["y"])
    })
}

#[test]
fn pruning_orders_the_nodes_and_keeps_the_real_inputs() {
    let graph = untidy();
    let mut draft = Draft::of(&graph.model);
    draft.prune().unwrap();

    assert_eq!(lines(&draft.graph), ["a = Relu(x)", "y = Add(a, bias)"]);
    assert_eq!(Vec::from_iter(draft.graph.initializer.iter().map(TensorProto::name)), ["bias"]);
    assert_eq!(Vec::from_iter(draft.graph.input.iter().map(ValueInfoProto::name)), ["x", "spare"]);
}

#[test]
fn a_value_is_exposed_once() {
    let graph = untidy();
    let mut draft = Draft::of(&graph.model);
    draft.expose(["a", "y", "a"].map(ValueInfoProto::untyped));

    assert_eq!(Vec::from_iter(draft.finish().graph.output.iter().map(ValueInfoProto::name)), ["y", "a"]);
}

#[test]
fn an_excerpt_stops_at_what_is_given() {
    let graph = untidy();
    let value = |name| graph.find(name).unwrap();
    let excerpt = Excerpt::leading_to(&graph, &[value("y")], |other| other == value("a"));

    assert_eq!(excerpt.nodes(), [NodeId::new(0)]);
    assert_eq!(Vec::from_iter(excerpt.operands()), [value("bias"), value("a")]);
}

#[test]
fn a_splice_reaches_into_branches_and_takes_no_name_twice() {
    let branch = body(&[], vec![NodeProto::of("Relu", &["x"], "a")], &["a"]);
    let mut main = body(&["x"], vec![choice(&branch, &["y"])], &["y"]);
    Splice::beside(&main).replace_each(&mut main.node, &mut |splice, mut node| {
        if !node.is("Relu") {
            return splice.push(node);
        }
        let exact = splice.set_aside(&mut node.output[0]);
        splice.push(node);
        splice.push(NodeProto::of("Neg", &[&exact], "a"));
    });

    assert_eq!(main.node.len(), 1);
    assert_eq!(
        Vec::from_iter(main.node[0].bodies().map(lines)),
        [
            ["a_exact = Relu(x)", "a = Neg(a_exact)"],
            ["a_exact_2 = Relu(x)", "a = Neg(a_exact_2)"]
        ]
    );
}
