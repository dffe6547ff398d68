//! The types that each operator takes and gives, by the schemas of ONNX and of ONNX Runtime.

use std::{collections::HashMap, sync::LazyLock};

use super::{NodeId, Operators};
use crate::tensor::DType;

/// By an operator's name with its domain, the oldest version first.
static SCHEMAS: LazyLock<HashMap<&str, Vec<Schema>>> = LazyLock::new(|| {
    let mut schemas = HashMap::<_, Vec<_>>::new();
    for line in include_str!("schemas.txt").lines().filter(|line| !line.starts_with('#')) {
        let (operator, schema) = Schema::parse(line).expect("a script wrote the table");
        schemas.entry(operator).or_default().push(schema);
    }
    schemas
});

/// An input or an output of an operator.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    /// It takes one type. `None` is one that we do not read.
    Fixed(Option<DType>),
    /// It has the same type as the other slots with this letter.
    Shared { letter: char, takes_half: bool },
}

pub struct Schema {
    since: i64,
    inputs: Vec<Slot>,
    outputs: Vec<Slot>,
}

impl Slot {
    fn parse(word: &str) -> Option<Self> {
        if let Ok(code) = word.parse() {
            return Some(Self::Fixed(DType::from_onnx_code(code)));
        }
        let letter = word.chars().next()?;
        Some(Self::Shared { letter, takes_half: letter.is_lowercase() })
    }

    /// Whether it takes float16 as well as float32.
    pub fn takes_half(self) -> bool {
        matches!(self, Self::Shared { takes_half: true, .. })
    }
}

impl Schema {
    fn parse(line: &str) -> Option<(&str, Self)> {
        let (head, outputs) = line.split_once('>')?;
        let mut words = head.split_whitespace();
        let operator = words.next()?;
        let schema = Self {
            since: words.next()?.parse().ok()?,
            inputs: words.map(Slot::parse).collect::<Option<_>>()?,
            outputs: outputs.split_whitespace().map(Slot::parse).collect::<Option<_>>()?,
        };
        Some((operator, schema))
    }

    /// The last slot stands for any that follow, as in `Concat`.
    pub fn input(&self, position: usize) -> Option<Slot> {
        self.inputs.get(position).or(self.inputs.last()).copied()
    }

    pub fn output(&self, position: usize) -> Option<Slot> {
        self.outputs.get(position).or(self.outputs.last()).copied()
    }
}

impl Operators {
    /// `None` for a call of a function, and for an operator that we do not know.
    pub fn schema(&self, node: NodeId) -> Option<&'static Schema> {
        if self.nodes[node].is_call {
            return None;
        }
        let versions = SCHEMAS.get(&*self.proto(node).full_op())?;
        let opset = self.opset(node).unwrap_or(i64::MAX);
        versions.iter().rfind(|schema| schema.since <= opset)
    }

    /// The inputs of the node whose type its schema gives to this output too.
    pub fn inputs_typed_like(&self, node: NodeId, output: usize) -> impl Iterator<Item = usize> {
        let schema = self.schema(node);
        let output = schema.and_then(|schema| schema.output(output));
        let is_shared = matches!(output, Some(Slot::Shared { .. }));
        let input = move |position: usize| schema?.input(position);
        let positions = self.nodes[node].operands().map(|(position, _)| position);
        positions.filter(move |&position| is_shared && input(position) == output)
    }
}
