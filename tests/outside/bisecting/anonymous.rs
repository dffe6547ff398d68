//! Whatever an anonymous report still holds of the user's data is listed. These models fail on any runtime.

use crate::{
    graphs::{BOOL, F32, Graph, I64},
    support::{Scratch, call},
};

const SECRET_INT: i64 = 424_242;
const SECRET_FLOAT: f32 = 0.123;

struct Report {
    /// Of all its files.
    bytes: Vec<u8>,
    kept: String,
}

fn anonymised(graph: &Graph, header: &str, flags: &[&str]) -> Report {
    let imports = r#"opset_import { version: 18 } opset_import { domain: "ai.onnx.ml" version: 3 }"#;
    let model = format!("ir_version: 8 {imports} {header} graph {{ name: \"secret\" {} }}", graph.0);
    let scratch = Scratch::empty();
    let model = scratch.write("secret.textproto", model);
    let answer = call(
        &[
            &["bisect", &model, "--anonymise", "--write", &scratch.path("case")],
            flags,
        ]
        .concat(),
    );
    assert_eq!(answer.rules("error"), ["bisect/error"], "{:#}", answer.json);
    let files = ["model.onnx", "report.md", "repro.py", "test_data_set_0/input_0.pb"];
    let read = |file: &str| std::fs::read(scratch.path(&format!("case/{file}"))).unwrap();
    Report {
        bytes: files.into_iter().flat_map(read).collect(),
        kept: answer.json["kept_values"].to_string(),
    }
}

impl Report {
    fn has(&self, bytes: &[u8]) -> bool {
        self.bytes.windows(bytes.len()).any(|window| window == bytes)
    }

    #[track_caller]
    fn has_no_secret(&self) {
        let varint = [
            SECRET_INT as u8 | 0x80,
            (SECRET_INT >> 7) as u8 | 0x80,
            (SECRET_INT >> 14) as u8,
        ];
        let text = String::from_utf8_lossy(&self.bytes);
        assert!(!self.has(b"secret"), "{text}");
        assert!(!self.has(&SECRET_FLOAT.to_le_bytes()), "{text}");
        assert!(!self.has(&varint) && !self.has(&SECRET_INT.to_le_bytes()), "{text}");
    }
}

fn attribute(name: &str, kind: &str, fields: &str) -> String {
    format!("attribute {{ name: {name:?} type: {kind} {fields} doc_string: \"secret\" }} ")
}

#[test]
fn learnt_lists_are_replaced() {
    let learnt = attribute("weights", "FLOATS", &format!("floats: [{SECRET_FLOAT}, 0.456]"));
    let line = format!(
        "y = TfIdfVectorizer ids max_gram_length=1 min_gram_length=1 max_skip_count=0 mode=TFIDF \
         ngram_counts=[0] ngram_indexes=[0,1] pool_int64s=[{SECRET_INT},737373]"
    );
    let graph = Graph::default()
        .input("ids", I64, "2 2 2")
        .node_with(&line, &learnt)
        .output("y");
    let report = anonymised(&graph, "", &[]);
    report.has_no_secret();
    assert!(report.has(b"pool_int64s") && report.has(b"weights"));
}

/// An `If` that fails in the branch that it takes, so that all of the other branch stays in the reduced model.
fn holding(other_branch: Graph) -> Graph {
    let failing = Graph::default()
        .ints("beyond", &[9])
        .node("picked = Gather x beyond")
        .result("picked", F32, "1");
    let other = other_branch.node("same = Identity x").result("same", F32, "secret_axis");
    let branches = failing.as_attribute("then_branch") + &other.as_attribute("else_branch");
    Graph::default()
        .input("x", F32, "2")
        .constant("yes", BOOL, &[], &[1])
        .node_with("y = If yes", &branches)
        .output("y")
}

#[test]
fn every_kind_of_attribute_is_replaced_at_any_depth() {
    let values = format!("values {{ name: \"secret\" data_type: 1 dims: 1 float_data: {SECRET_FLOAT} }}");
    let indices = format!("indices {{ name: \"secret_at\" data_type: 7 dims: 1 int64_data: {SECRET_INT} }}");
    let constants = [
        attribute("value_float", "FLOAT", &format!("f: {SECRET_FLOAT}")),
        attribute("value_floats", "FLOATS", &format!("floats: [{SECRET_FLOAT}, 2]")),
        attribute("value_int", "INT", &format!("i: {SECRET_INT}")),
        attribute("value_ints", "INTS", &format!("ints: [-{SECRET_INT}, {SECRET_INT}]")),
        attribute("value_string", "STRING", "s: \"secret\""),
        attribute("value_strings", "STRINGS", "strings: [\"secret\", \"secret too\"]"),
        attribute("value", "TENSOR", "t { name: \"secret\" data_type: 8 dims: 1 string_data: \"secret\" }"),
        attribute(
            "sparse_value",
            "SPARSE_TENSOR",
            &format!("sparse_tensor {{ {values} {indices} dims: 600000 }}"),
        ),
    ];
    let notes = r#"doc_string: "secret" metadata_props { key: "secret" value: "secret" }"#;
    let mut branch = Graph(notes.into());
    for (index, constant) in constants.iter().enumerate() {
        branch = branch.node_with(&format!("secret{index} = Constant"), &format!("{constant} {notes}"));
    }
    let classes = attribute("classlabels_strings", "STRINGS", "strings: [\"secret a\", \"secret b\"]");
    let coefficients = attribute("coefficients", "FLOATS", &format!("floats: [{SECRET_FLOAT}, 1, 2, 3]"));
    let intercepts = attribute("intercepts", "FLOATS", "floats: [0.5, 0.25]");
    let branch = branch.node_with(
        "label scores = LinearClassifier x",
        &format!("domain: \"ai.onnx.ml\" {classes} {coefficients} {intercepts}"),
    );
    let report = anonymised(&holding(branch), &format!("producer_name: \"secret\" {notes}"), &[]);
    report.has_no_secret();
    assert!(report.has(b"LinearClassifier") && report.has(b"sparse_value"));
}

#[test]
fn an_operator_of_the_users_own_is_listed() {
    let graph = Graph::default()
        .input("x", F32, "1")
        .node_with(
            "y = Scaler x",
            &format!("domain: \"acme.private\" {}", attribute("note", "STRING", "s: \"secret\"")),
        )
        .output("y");
    let report = anonymised(&graph, r#"opset_import { domain: "acme.private" version: 1 }"#, &[]);
    assert!(report.kept.contains("acme.private.Scaler"), "{}", report.kept);
    assert!(!report.has(b"secret") || report.kept.contains("`note`"), "{}", report.kept);
}
