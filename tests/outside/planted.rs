//! A fault is planted at a random node of a random nested graph. It is named or reported unchecked, and never passed.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{
    graphs::{BOOL, F32, Graph, I64},
    support::{Scratch, call, seeded},
};

/// A chain of these turns one float32[2] into another. Without a fault, every value is positive and finite.
#[derive(Clone, Debug)]
enum Block {
    /// Adds a constant, and takes a root.
    Leaf,
    If {
        is_taken: bool,
        then: Vec<Block>,
        other: Vec<Block>,
    },
    Loop {
        count: i64,
        body: Vec<Block>,
    },
    Scan(Vec<Block>),
    Call(Vec<Block>),
}

fn blocks() -> impl Strategy<Value = Vec<Block>> {
    let block = Just(Block::Leaf).prop_recursive(3, 12, 2, |inner| {
        let chain = || prop::collection::vec(inner.clone(), 1..3);
        prop_oneof![
            (any::<bool>(), chain(), chain()).prop_map(|(is_taken, then, other)| Block::If { is_taken, then, other }),
            (0..4i64, chain()).prop_map(|(count, body)| Block::Loop { count, body }),
            chain().prop_map(Block::Scan),
            chain().prop_map(Block::Call),
        ]
    });
    prop::collection::vec(block, 1..4)
}

struct Leaf {
    add: String,
    root: String,
    runs: bool,
    /// What `within` must be at its first run.
    within: Vec<Value>,
}

#[derive(Default)]
struct Builder {
    /// The leaf whose constant is not 1, with that constant.
    planted: Option<(usize, f32)>,
    leaves: Vec<Leaf>,
    functions: String,
    names: usize,
    within: Vec<Value>,
    is_skipped: bool,
}

fn constant(graph: Graph, name: &str, tensor: &str) -> Graph {
    graph.node_with(
        &format!("{name} = Constant"),
        &format!("attribute {{ name: \"value\" type: TENSOR t {{ {tensor} }} }}"),
    )
}

impl Builder {
    fn chain(&mut self, mut graph: Graph, blocks: &[Block], input: &str) -> (Graph, String) {
        let mut value = input.to_owned();
        for block in blocks {
            self.names += 1;
            let output = format!("v{}", self.names);
            graph = self.block(graph, block, &value, &output);
            value = output;
        }
        (graph, value)
    }

    /// A chain inside the node that makes `holder`.
    fn body(&mut self, graph: Graph, blocks: &[Block], input: &str, holder: Value, runs: bool) -> (Graph, String) {
        let was_skipped = self.is_skipped;
        self.is_skipped |= !runs;
        self.within.push(holder);
        let body = self.chain(graph, blocks, input);
        self.within.pop();
        self.is_skipped = was_skipped;
        body
    }

    fn block(&mut self, graph: Graph, block: &Block, x: &str, y: &str) -> Graph {
        let holder = |iteration: Option<u64>| json!({"node": format!("n_{y}"), "iteration": iteration});
        match block {
            Block::Leaf => {
                let addend = self
                    .planted
                    .filter(|&(leaf, _)| leaf == self.leaves.len())
                    .map_or(1.0, |(_, addend)| addend);
                let (add, root) = (format!("n_{y}_sum"), format!("n_{y}"));
                self.leaves.push(Leaf {
                    add,
                    root,
                    runs: !self.is_skipped,
                    within: self.within.clone(),
                });
                let graph = constant(graph, &format!("{y}_k"), &format!("data_type: {F32} float_data: {addend:?}"));
                graph
                    .node(&format!("{y}_sum = Add {x} {y}_k"))
                    .node(&format!("{y} = Sqrt {y}_sum"))
            }
            Block::If { is_taken, then, other } => {
                let mut branches = String::new();
                for (name, blocks, runs) in [("then_branch", then, *is_taken), ("else_branch", other, !is_taken)] {
                    let (body, result) = self.body(Graph::default(), blocks, x, holder(None), runs);
                    branches += &body.result(&result, F32, "2").as_attribute(name);
                }
                let graph = constant(
                    graph,
                    &format!("{y}_c"),
                    &format!("data_type: {BOOL} int32_data: {}", u8::from(*is_taken)),
                );
                graph.node_with(&format!("{y} = If {y}_c"), &branches)
            }
            Block::Loop { count, body } => {
                let start = Graph::default()
                    .input(&format!("{y}_i"), I64, "")
                    .input(&format!("{y}_on"), BOOL, "");
                let start = start
                    .input(&format!("{y}_in"), F32, "2")
                    .node(&format!("{y}_still = Identity {y}_on"));
                let (body, result) = self.body(start, body, &format!("{y}_in"), holder(Some(0)), *count > 0);
                let body = body.result(&format!("{y}_still"), BOOL, "").result(&result, F32, "2");
                let graph = constant(graph, &format!("{y}_n"), &format!("data_type: {I64} int64_data: {count}"));
                graph.node_with(&format!("{y} = Loop {y}_n '' {x}"), &body.as_attribute("body"))
            }
            Block::Scan(body) => {
                let start = Graph::default()
                    .input(&format!("{y}_in"), F32, "2")
                    .input(&format!("{y}_item"), F32, "");
                let (body, result) = self.body(start, body, &format!("{y}_in"), holder(Some(0)), true);
                let body = body.result(&result, F32, "2").as_attribute("body");
                graph.node_with(&format!("{y} = Scan {x} {x} num_scan_inputs=1"), &body)
            }
            Block::Call(body) => {
                let (body, result) = self.body(Graph::default(), body, &format!("{y}_in"), holder(None), true);
                self.functions += &body.as_function(&format!("F{y}"), &[&format!("{y}_in")], &[&result]);
                graph.call(&format!("{y} = F{y} {x}"))
            }
        }
    }
}

/// Gives the model's path and its leaves.
fn build(scratch: &Scratch, name: &str, blocks: &[Block], planted: Option<(usize, f32)>) -> (String, Vec<Leaf>) {
    let mut builder = Builder { planted, ..Builder::default() };
    let (graph, output) = builder.chain(Graph::default().input("x", F32, "2"), blocks, "x");
    (
        graph
            .result(&output, F32, "2")
            .save_with_functions(scratch, name, &builder.functions),
        builder.leaves,
    )
}

const INPUT: [&str; 2] = ["--input", "x=[2,5]"];

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn a_planted_nan_is_named(blocks in blocks(), choice in any::<prop::sample::Index>()) {
        let scratch = Scratch::empty();
        let chosen = choice.index(build(&scratch, "sound", &blocks, None).1.len());
        let (model, leaves) = build(&scratch, "planted", &blocks, Some((chosen, -1000.0)));
        let leaf = &leaves[chosen];
        if leaf.runs {
            let answer = call(&[&["run", &model, "--break", "nonfinite"], &INPUT[..]].concat());
            prop_assert_eq!((answer.status, &answer.json["stopped"]["node"]), (1, &json!(leaf.root)), "{}", answer.json);
            prop_assert_eq!(&answer.json["stopped"]["within"], &json!(leaf.within));
        } else {
            let list = scratch.path("keep.json");
            let answer = call(&[&["run", &model, "--headroom", &list, "--strict"], &INPUT[..]].concat());
            prop_assert!(answer.status == 1 && answer.json["unchecked"] != json!([]), "{}", answer.json);
        }
    }

    #[test]
    fn a_changed_constant_is_named(blocks in blocks(), choice in any::<prop::sample::Index>()) {
        let scratch = Scratch::empty();
        let (sound, leaves) = build(&scratch, "sound", &blocks, None);
        let running: Vec<_> = (0..leaves.len()).filter(|&leaf| leaves[leaf].runs).collect();
        prop_assume!(!running.is_empty());
        let chosen = *choice.get(&running);
        let (changed, _) = build(&scratch, "changed", &blocks, Some((chosen, 900.0)));
        let records = [(sound, "a.run"), (changed, "b.run")].map(|(model, record)| {
            let record = scratch.path(record);
            call(&[&["run", &model, "--record", &record], &INPUT[..]].concat()).succeeds();
            record
        });
        // Each root halves a difference, so that a long chain of them leaves little.
        let answer = call(&["diff", &records[0], &records[1], "--atol", "0", "--rtol", "0"]);
        let named = answer.json["first"]["node"].as_str().unwrap_or_default();
        let add = &leaves[chosen].add;
        prop_assert!(answer.status == 1 && (named == add || named == add.replace("_sum", "_k")), "{add}: {}", answer.json);
    }
}
