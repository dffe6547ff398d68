//! The rules of a model's graph.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &ONNX_UNREADABLE,
    &ONNX_COLLISION,
    &ONNX_UNDEFINED,
    &ONNX_CYCLE,
    &ONNX_TENSOR_DATA,
];

pub static ONNX_UNREADABLE: Rule = Rule {
    id: "onnx/unreadable",
    fires_when: "A file named as an ONNX model cannot be read as one.",
    protects: "Nothing is said about a model of which only a part was seen.",
    usual_cause: "A download that was cut off, a Git LFS pointer, or a model past a limit of size or nesting.",
    mend: "Fetch or export the file again.",
};

pub static ONNX_COLLISION: Rule = Rule {
    id: "onnx/collision",
    fires_when: "Two things in a graph define one value, or two nodes have one name.",
    protects: "A fact belongs to one producer, and ONNX Runtime refuses such a model too.",
    usual_cause: "Graphs that were merged without a prefix.",
    mend: "Rename one of the two.",
};

pub static ONNX_UNDEFINED: Rule = Rule {
    id: "onnx/undefined",
    fires_when: "A node or an output reads a name that nothing defines.",
    protects: "Every edge has a producer.",
    usual_cause: "A node or an initializer was removed, and its readers were not.",
    mend: "Define the value, or remove its readers.",
};

pub static ONNX_CYCLE: Rule = Rule {
    id: "onnx/cycle",
    fires_when: "Nodes need their own results, perhaps through a subgraph.",
    protects: "There is an order in which the graph can run.",
    usual_cause: "An edit that reused an output's name as an input.",
    mend: "Give the later value a name of its own.",
};

pub static ONNX_TENSOR_DATA: Rule = Rule {
    id: "onnx/tensor-data",
    fires_when: "A tensor's data do not have the size that its shape and type need.",
    protects: "No value is made up or left over.",
    usual_cause: "An edit that changed a shape or a type and not the data.",
    mend: "Make the tensor anew.",
};
