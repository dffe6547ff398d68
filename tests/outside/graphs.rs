//! Small ONNX models, written in protobuf text format.

use std::fmt::Debug;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};

use crate::support::Scratch;

pub const F32: i32 = 1;
pub const I64: i32 = 7;
pub const BOOL: i32 = 9;
pub const F16: i32 = 10;
const IMPORTS: &str = "opset_import { version: 18 } opset_import { domain: \"local\" version: 1 }";

#[derive(Clone, Default)]
pub struct Graph(pub String);

impl Graph {
    fn with(mut self, text: String) -> Self {
        self.0 += &(text + "\n");
        self
    }

    fn port(side: &str, name: &str, dtype: i32, shape: &str) -> String {
        let dim = |word: &str| match word.parse::<i64>() {
            Ok(extent) => format!("dim {{ dim_value: {extent} }}"),
            Err(_) => format!("dim {{ dim_param: {word:?} }}"),
        };
        let dims: String = shape.split_whitespace().map(dim).collect();
        format!("{side} {{ name: {name:?} type {{ tensor_type {{ elem_type: {dtype} shape {{ {dims} }} }} }} }}")
    }

    /// The shape is words such as `batch 4`.
    pub fn input(self, name: &str, dtype: i32, shape: &str) -> Self {
        self.with(Self::port("input", name, dtype, shape))
    }

    pub fn output(self, name: &str) -> Self {
        self.with(format!("output {{ name: {name:?} }}"))
    }

    pub fn constant<T: Debug>(self, name: &str, dtype: i32, shape: &[usize], data: &[T]) -> Self {
        let field = match dtype {
            F32 => "float_data",
            I64 => "int64_data",
            _ => "int32_data",
        };
        self.with(format!(
            "initializer {{ name: {name:?} data_type: {dtype} dims: {shape:?} {field}: {data:?} }}"
        ))
    }

    pub fn ints(self, name: &str, data: &[i64]) -> Self {
        self.constant(name, I64, &[data.len()], data)
    }

    pub fn external(self, name: &str, shape: &[usize], file: &str) -> Self {
        let place = format!("data_location: EXTERNAL external_data {{ key: \"location\" value: {file:?} }}");
        self.with(format!("initializer {{ name: {name:?} data_type: 1 dims: {shape:?} {place} }}"))
    }

    /// `y = Gather x i axis=1`. The node is named after its first output, with `n_` before it.
    pub fn node(self, line: &str) -> Self {
        self.node_with(line, "")
    }

    pub fn node_with(self, line: &str, more: &str) -> Self {
        let (outputs, call) = line.split_once(" = ").unwrap();
        let (outputs, mut words) = (Vec::from_iter(outputs.split(' ')), call.split_whitespace());
        let op = words.next().unwrap();
        let (attributes, inputs): (Vec<_>, Vec<_>) =
            words.map(|word| word.trim_matches('\'')).partition(|word| word.contains('='));
        let attribute = |word: &&str| match word.split_once('=').unwrap() {
            (name, list) if list.starts_with('[') => format!("attribute {{ name: {name:?} type: INTS ints: {list} }}"),
            (name, n) if n.parse::<i64>().is_ok() => format!("attribute {{ name: {name:?} type: INT i: {n} }}"),
            (name, text) => format!("attribute {{ name: {name:?} type: STRING s: {text:?} }}"),
        };
        let attributes: String = attributes.iter().map(attribute).collect();
        self.with(format!(
            "node {{ name: \"n_{}\" op_type: {op:?} input: {inputs:?} output: {outputs:?} {attributes} {more} }}",
            outputs[0]
        ))
    }

    pub fn as_attribute(&self, name: &str) -> String {
        format!("attribute {{ name: {name:?} type: GRAPH g {{ name: {name:?} {} }} }}", self.0)
    }

    /// A port whose type is written out, such as a sequence.
    pub fn typed(self, side: &str, name: &str, type_text: &str) -> Self {
        self.with(format!("{side} {{ name: {name:?} type {{ {type_text} }} }}"))
    }

    /// An output of a subgraph, which must declare its type.
    pub fn result(self, name: &str, dtype: i32, shape: &str) -> Self {
        self.with(Self::port("output", name, dtype, shape))
    }

    /// What the graph claims of an inner value, truly or not.
    pub fn declared(self, name: &str, dtype: i32, shape: &str) -> Self {
        self.with(Self::port("value_info", name, dtype, shape))
    }

    pub fn call(self, line: &str) -> Self {
        self.node_with(line, "domain: \"local\"")
    }

    /// The graph must have nothing but nodes.
    pub fn as_function(&self, name: &str, inputs: &[&str], outputs: &[&str]) -> String {
        format!(
            "functions {{ name: {name:?} domain: \"local\" input: {inputs:?} output: {outputs:?} {IMPORTS} {} }}\n",
            self.0
        )
    }

    pub fn save_with_functions(&self, scratch: &Scratch, name: &str, functions: &str) -> String {
        let text = format!("ir_version: 8 {IMPORTS} graph {{ name: \"g\"\n{} }}\n{functions}", self.0);
        scratch.write(&format!("{name}.textproto"), text)
    }

    /// As `NAME.onnx`, for a folder whose graphs are found by their names.
    pub fn save_binary(&self, scratch: &Scratch, name: &str) -> String {
        let schema = DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/onnx.descriptor"))[..]).unwrap();
        let text = format!("ir_version: 8 opset_import {{ version: 18 }} graph {{ name: \"g\"\n{} }}", self.0);
        let model = DynamicMessage::parse_text_format(schema.get_message_by_name("onnx.ModelProto").unwrap(), &text);
        scratch.write(&format!("{name}.onnx"), model.unwrap().encode_to_vec())
    }

    pub fn save(&self, scratch: &Scratch, name: &str) -> String {
        let text = format!("ir_version: 8 opset_import {{ version: 18 }} graph {{ name: \"g\"\n{} }}", self.0);
        scratch.write(&format!("{name}.textproto"), text)
    }
}
