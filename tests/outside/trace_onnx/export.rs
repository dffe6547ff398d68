//! A small checkpoint and its export, built side by side.

use std::collections::BTreeMap;

use ndarray::{ArrayD, IxDyn};
use serde_json::{Value, json};

use crate::{
    graphs::{F32, Graph},
    support::{Answer, Scratch, call},
    weight_files::{Weight, safetensors},
};

pub const WIDTH: usize = 16;
pub const SQUARE: &[usize] = &[WIDTH, WIDTH];
const IMPORTS: &str = r#"opset_import { version: 18 } opset_import { domain: "com.microsoft" version: 1 }
    opset_import { domain: "local" version: 1 } opset_import { domain: "com.microsoft.nchwc" version: 1 }"#;

pub type Array = ArrayD<f32>;

#[derive(Clone)]
pub struct Export {
    pub config: Value,
    pub sources: BTreeMap<String, Array>,
    /// The initializers of float32.
    pub stored: BTreeMap<String, Array>,
    /// It starts at `x` and ends at `y`.
    pub graph: Graph,
    pub functions: String,
}

pub fn transposed(array: &Array) -> Array {
    array.t().to_owned()
}

impl Export {
    pub fn new() -> Self {
        Self {
            config: json!({}),
            sources: BTreeMap::new(),
            stored: BTreeMap::new(),
            graph: Graph::default().input("x", F32, "batch 16").output("y"),
            functions: String::new(),
        }
    }

    /// Adds a tensor to the checkpoint, with values from -0.5 to 0.5.
    pub fn source(&mut self, name: &str, shape: &[usize]) -> Array {
        self.source_around(0.0, name, shape)
    }

    pub fn source_around(&mut self, middle: f32, name: &str, shape: &[usize]) -> Array {
        let mut random = fastrand::Rng::with_seed(self.sources.len() as u64);
        let array = Array::from_shape_simple_fn(IxDyn(shape), || middle + random.f32() - 0.5);
        self.sources.insert(name.into(), array.clone());
        array
    }

    pub fn store(&mut self, name: &str, array: Array) {
        self.stored.insert(name.into(), array);
    }

    pub fn store_integers(&mut self, name: &str, dtype: i32, shape: &[usize], data: &[i32]) {
        self.graph = self.graph.clone().constant(name, dtype, shape, data);
    }

    /// A node whose name says nothing.
    pub fn node(&mut self, line: &str) {
        self.node_with(line, "");
    }

    pub fn node_with(&mut self, line: &str, more: &str) {
        self.graph = self.graph.clone().node_with(line, more);
    }

    pub fn contrib_node(&mut self, line: &str) {
        self.node_with(line, r#"domain: "com.microsoft""#);
    }

    /// A node named as the TorchScript exporter does, such as `/layers.0/fc/MatMul`.
    pub fn named_node(&mut self, name: &str, line: &str) {
        self.node(line);
        let output = line.split(' ').next().unwrap();
        self.graph.0 = self.graph.0.replace(&format!("\"n_{output}\""), &format!("{name:?}"));
    }

    /// `output = input · module.weightᵀ`, under a name that the exporter made up.
    pub fn linear(&mut self, module: &str, input: &str, output: &str) {
        let weight = self.source(&format!("{module}.weight"), SQUARE);
        self.store(&format!("w_{output}"), transposed(&weight));
        self.named_node(&format!("/{module}/MatMul"), &format!("{output} = MatMul {input} w_{output}"));
    }

    pub fn changed(&self, name: &str, change: impl FnOnce(&Array) -> Array) -> Self {
        let mut export = self.clone();
        export.store(name, change(&self.stored[name]));
        export
    }

    pub fn swapped(&self, first: &str, second: &str) -> Self {
        self.changed(first, |_| self.stored[second].clone())
            .changed(second, |_| self.stored[first].clone())
    }

    /// Each of the two keeps its name and its values, and goes to the other's readers.
    pub fn rewired(&self, first: &str, second: &str) -> Self {
        self.edited(first, "?").edited(second, first).edited("?", second)
    }

    /// With a piece of the graph's text replaced.
    #[track_caller]
    pub fn edited(&self, from: &str, to: &str) -> Self {
        assert!(self.graph.0.contains(from), "`{from}` is not in {}", self.graph.0);
        Self {
            graph: Graph(self.graph.0.replace(from, to)),
            ..self.clone()
        }
    }

    pub fn configured(&self, config: Value) -> Self {
        Self { config, ..self.clone() }
    }

    pub fn write_checkpoint(&self, scratch: &Scratch) -> String {
        let weight = |(name, array): (&String, &Array)| {
            let shape: Vec<_> = array.shape().iter().map(|&extent| extent as u64).collect();
            Weight::new(name, &shape, &Vec::from_iter(array.iter().copied()))
        };
        let weights: Vec<_> = self.sources.iter().map(weight).collect();
        scratch.write("checkpoint/model.safetensors", safetensors(&weights));
        scratch.write("checkpoint/config.json", self.config.to_string());
        scratch.path("checkpoint")
    }

    pub fn write_graph(&self, scratch: &Scratch, name: &str) -> String {
        let mut graph = self.graph.clone();
        for (name, array) in &self.stored {
            graph = graph.constant(name, F32, array.shape(), &Vec::from_iter(array));
        }
        let text = format!("ir_version: 8 {IMPORTS} graph {{ name: \"g\"\n{} }} {}", graph.0, self.functions);
        scratch.write(&format!("{name}.textproto"), text)
    }

    pub fn trace(&self) -> Answer {
        let scratch = Scratch::empty();
        call(&[
            "trace",
            &self.write_checkpoint(&scratch),
            &self.write_graph(&scratch, "model"),
        ])
    }

    #[track_caller]
    pub fn passes_whole(&self) -> Answer {
        let answer = self.trace().succeeds();
        assert_eq!(answer.json["unchecked"], json!([]));
        answer
    }

    #[track_caller]
    pub fn differs(&self, mentions: &[&str]) {
        self.trace().fails("trace/differs", mentions);
    }

    #[track_caller]
    pub fn lacks(&self, source: &str) {
        self.trace().fails("trace/lacking", &[source]);
    }

    /// For a fault that may break several rules.
    #[track_caller]
    pub fn fails_for(&self, words: &str) {
        let answer = self.trace();
        let findings = answer.json["findings"].to_string();
        assert!(answer.status == 1 && findings.contains(words), "{:#}", answer.json);
    }
}
