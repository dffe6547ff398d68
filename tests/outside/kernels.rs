//! Random graphs against ONNX Runtime, through `census --verify`.

use fastrand::Rng;

use crate::{
    graphs::{BOOL, F32, Graph, I64},
    support::{Scratch, call},
};

struct Maker {
    graph: Graph,
    random: Rng,
    names: usize,
}

impl Maker {
    fn edit(&mut self, change: impl FnOnce(Graph, &str) -> Graph) -> String {
        self.names += 1;
        let name = format!("v{}", self.names);
        self.graph = change(std::mem::take(&mut self.graph), &name);
        name
    }

    fn node(&mut self, call: String) -> String {
        self.edit(|graph, name| graph.node(&format!("{name} = {call}")))
    }

    fn ints(&mut self, data: &[i64]) -> String {
        self.edit(|graph, name| graph.ints(name, data))
    }

    fn some(&mut self, count: usize, range: std::ops::Range<i64>) -> String {
        let data: Vec<_> = (0..count).map(|_| self.random.i64(range.clone())).collect();
        self.ints(&data)
    }

    fn tensor(&mut self, dtype: i32, shape: &[usize]) -> String {
        let data: Vec<_> = (0..shape.iter().product())
            .map(|_| self.random.i64(if dtype == BOOL { 0..2 } else { -9..10 }))
            .collect();
        let quarters: Vec<_> = data.iter().map(|&n| n as f32 / 4.0).collect();
        self.edit(|graph, name| {
            if dtype == F32 {
                graph.constant(name, dtype, shape, &quarters)
            } else {
                graph.constant(name, dtype, shape, &data)
            }
        })
    }

    /// Of a shape that broadcasts with this one.
    fn partner(&mut self, dtype: i32, shape: &[usize]) -> String {
        let mut other: Vec<_> = shape
            .iter()
            .map(|&extent| if self.random.bool() { extent } else { 1 })
            .collect();
        other.drain(..self.random.usize(..=shape.len()));
        if other.len() == shape.len() && self.random.bool() {
            other.insert(0, self.random.usize(1..3));
        }
        self.tensor(dtype, &other)
    }

    fn pick<'a>(&mut self, words: &'a str) -> &'a str {
        self.random.choice(Vec::from_iter(words.split(' '))).unwrap()
    }

    fn apply(&mut self, x: &str, dtype: i32, shape: &[usize]) -> String {
        let (rank, flag) = (shape.len() as i64, self.random.u8(..2));
        let axis = self.random.i64(-rank..rank);
        let extent = shape[axis.rem_euclid(rank) as usize] as i64;
        let call = match self.random.u8(..19) {
            0 | 1 => format!(
                "{} {x} {}",
                self.pick("Add Sub Mul Div Min Max Less GreaterOrEqual Equal"),
                self.partner(dtype, shape)
            ),
            2 => format!("Mod {x} {} fmod={}", self.partner(dtype, shape), flag.max((dtype == F32).into())),
            3 => format!("Where {} {x} {}", self.partner(BOOL, shape), self.partner(dtype, shape)),
            4 if dtype == F32 => {
                format!("{} {x}", self.pick("Floor Ceil Round Sqrt Exp Sin Erf Tanh Sigmoid Reciprocal"))
            }
            4 => format!("{} {x}", self.pick("Neg Abs Sign")),
            5 => format!("Cast {x} to={}", self.pick("1 6 7 9 10 11")),
            6 | 7 => {
                let step = self.pick("1 1 2 3 -1 -2").parse().unwrap();
                format!(
                    "Slice {x} {} {} {} {}",
                    self.some(1, -6..6),
                    self.some(1, -6..6),
                    self.ints(&[axis]),
                    self.ints(&[step])
                )
            }
            8 => format!("Gather {x} {} axis={axis}", self.some(3, -extent..extent)),
            9 => format!("Concat {x} {} {x} axis={axis}", self.tensor(dtype, shape)),
            10 => format!("Tile {x} {}", self.some(shape.len(), 1..3)),
            11 => format!("Reshape {x} {}", self.ints(&[[0, -1], [-1, extent]][usize::from(flag)])),
            12 => format!(
                "{} {x} {} keepdims={flag}",
                self.pick("ReduceSum ReduceProd ReduceMax ReduceMin"),
                self.ints(&[axis])
            ),
            13 => format!("{} {x} axis={axis} select_last_index={flag}", self.pick("ArgMax ArgMin")),
            14 => format!("CumSum {x} {} exclusive={flag} reverse={}", self.ints(&[axis]), self.random.u8(..2)),
            15 if shape.iter().all(|&extent| extent > 1) => {
                format!("Pad {x} {} mode={}", self.some(2 * shape.len(), 0..2), self.pick("constant edge reflect"))
            }
            15 => format!("Unsqueeze {x} {}", self.ints(&[axis])),
            16 => format!("MatMul {x} {}", self.tensor(dtype, &[shape[shape.len() - 1], 2][..1 + usize::from(flag)])),
            17 => format!("Flatten {x} axis={axis}"),
            _ => format!("Expand {x} {}", self.ints(&[&[2], &vec![1; shape.len()][..]].concat())),
        };
        self.node(call)
    }
}

/// Each chain starts at a constant, or at an input with one open extent, and ends in arithmetic on its shape.
fn random_graph(seed: u64) -> Graph {
    let mut maker = Maker {
        graph: Graph::default(),
        random: Rng::with_seed(seed),
        names: 0,
    };
    for _ in 0..60 {
        let dtype = if maker.random.bool() { F32 } else { I64 };
        let mut shape: Vec<_> = (0..maker.random.usize(1..4)).map(|_| maker.random.usize(1..5)).collect();
        let start = if maker.random.u8(..4) > 0 {
            maker.tensor(dtype, &shape)
        } else {
            shape.insert(0, 1);
            let declared = shape[1..]
                .iter()
                .fold("batch".to_owned(), |text, extent| format!("{text} {extent}"));
            maker.edit(|graph, name| graph.input(name, F32, &declared));
            let input = format!("v{}", maker.names);
            maker.node(format!("Cast {input} to={dtype}"))
        };
        let result = maker.apply(&start, dtype, &shape);
        let turned = maker.node(format!("Transpose {result}"));
        let (extents, first, second) = (maker.node(format!("Shape {turned}")), maker.ints(&[0]), maker.ints(&[1]));
        let leading = maker.node(format!("Slice {extents} {first} {second}"));
        let filled = maker.node(format!("ConstantOfShape {leading}"));
        maker.graph = std::mem::take(&mut maker.graph).output(&filled);
    }
    maker.graph
}

#[test]
fn random_graphs_fold_to_what_onnx_runtime_computes() {
    let scratch = Scratch::empty();
    for seed in 0..12 {
        let model = random_graph(seed).save(&scratch, "random");
        let answer = call(&["census", &model, "--verify"]);
        assert_eq!(answer.status, 0, "seed {seed}: {:#}", answer.json["findings"]);
        assert!(
            answer.json["verified"]["values"].as_u64().unwrap() > 150,
            "seed {seed}: {}",
            answer.json["verified"]
        );
    }
}
