//! The rules of reading an ONNX file.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[&ONNX_EXTERNAL_DATA];

pub static ONNX_EXTERNAL_DATA: Rule = Rule {
    id: "onnx/external-data",
    fires_when: "A file that holds a model's weights is absent or cut short.",
    protects: "A model that cannot load is named before anything runs.",
    usual_cause: "Only the .onnx file was copied, or a download was cut off.",
    mend: "Put the whole data file beside the model.",
};
