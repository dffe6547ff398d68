//! Every entry on operands and attributes that make no sense. It may refuse, but not panic or allocate by a claim.

use std::sync::Arc;

use fastrand::Rng;

use super::ENTRIES;
use crate::{
    engine::census::{Census, Depth, Pins, Status},
    format::onnx::{GraphDim, Model, Signature, proto::*},
    graph::operators::Operators,
    tensor::{DType, Scalar, Tensor},
};

fn number(random: &mut Rng) -> i64 {
    if random.u8(..8) > 0 {
        random.i64(-2..4)
    } else {
        random.choice([i64::MAX, i64::MIN, 1 << 31, 1 << 40, -(1 << 40)]).unwrap()
    }
}

fn add_operand(graph: &mut GraphProto, name: &str, dtype: DType, random: &mut Rng) {
    let rank = random.choice([0, 1, 1, 1, 2, 3, 4]).unwrap();
    let mut shape: Vec<_> = (0..rank).map(|_| random.choice([0, 1, 1, 2, 2, 2, 3, 4]).unwrap()).collect();
    if random.u8(..5) == 0 {
        let dim = |_| usize::try_from(number(random)).map_or(GraphDim::Unknown, GraphDim::Fixed);
        let signature = Signature {
            dtype: Some(dtype),
            shape: Some((0..rank).map(dim).collect()),
        };
        return graph.input.push(ValueInfoProto {
            name: Some(name.into()),
            r#type: Some(signature.to_proto()),
            ..Default::default()
        });
    } else if shape.contains(&0) && random.bool() {
        shape.push(1 << 40);
    }
    let values: Vec<_> = (0..shape.iter().product())
        .map(|_| Scalar::Int(number(random).into()))
        .collect();
    graph
        .initializer
        .push(TensorProto::of(name, &Tensor::from_scalars(dtype, shape, values)));
}

fn attribute(word: &str, random: &mut Rng) -> AttributeProto {
    let text = random
        .choice([
            "SAME_UPPER",
            "VALID",
            "reflect",
            "wrap",
            "edge",
            "not_larger",
            "...ij,jk->ik...",
            "a,,é->",
        ])
        .unwrap();
    let ints = (0..random.usize(..5)).map(|_| number(random)).collect();
    AttributeProto {
        name: word.split(['<', '>']).next().map(Into::into),
        i: Some(number(random)),
        ints,
        s: Some(text.into()),
        ..Default::default()
    }
}

#[test]
fn no_entry_panics() {
    let mut entries: Vec<_> = ENTRIES
        .iter()
        .flat_map(|(domain, ops)| ops.iter().map(move |(op, entry)| (*domain, *op, entry)))
        .collect();
    entries.sort_by_key(|&(domain, op, _)| (domain, op));
    let rounds = 100 * std::env::var("FUZZ").map_or(1, |factor| factor.parse().unwrap());
    let mut folded = 0;
    for (seed, (domain, op, entry)) in (0..rounds * entries.len() as u64).zip(entries.iter().cycle()) {
        let mut random = Rng::with_seed(seed);
        let mut graph = GraphProto::default();
        let names = |prefix: &str, count: usize| (0..count).map(|at| format!("{prefix}{at}")).collect::<Vec<_>>();
        let input = names("x", random.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 5, 9]).unwrap());
        let first = random
            .choice([DType::F32, DType::I64, DType::I64, DType::Bool, DType::U8])
            .unwrap();
        for (at, name) in input.iter().enumerate() {
            add_operand(&mut graph, name, if at == 0 || random.bool() { first } else { DType::I64 }, &mut random);
        }
        let mut chosen: Vec<_> = entry.attributes.split_whitespace().collect();
        chosen.retain(|_| random.u8(..3) == 0);
        let attribute = chosen.into_iter().map(|word| attribute(word, &mut random)).collect();
        let output = names("y", random.choice([0, 1, 1, 1, 1, 1, 2, 3]).unwrap());
        graph.node.push(NodeProto {
            op_type: Some(op.to_string()),
            domain: Some(domain.to_string()),
            input,
            output,
            attribute,
            ..Default::default()
        });
        let opset_import = vec![OperatorSetIdProto {
            domain: Some(domain.to_string()),
            version: random.choice([9, 11, 13, 18, 29]),
        }];
        let model = Model {
            path: "".into(),
            header: ModelProto { opset_import, ..Default::default() },
            graph,
            encoded: None,
            mapped: 0..0,
        };
        let graph = Arc::new(Operators::new(Arc::new(model)).ok().unwrap());
        let census = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            Census::take(graph.clone(), Pins::default(), 1 << 20).unwrap()
        }));
        folded += census
            .unwrap_or_else(|_| panic!("seed {seed} panics at {op}"))
            .count(Status::Folded, Depth::Main) as u64;
    }
    println!("registry: {} nodes, {folded} folded", rounds * entries.len() as u64);
    assert!(folded > rounds, "the kernels were hardly reached");
}
