//! Facts about what runs: its workflow file and its components.

use crate::{
    app::{Row, Tone},
    engine::pipeline::Pipeline,
    format::{
        workflow::Implementation,
        yaml::{Node, Value},
    },
    tensor::counted,
};

const MAX_SECTION_ROWS: usize = 2000;

pub fn pipeline_info(pipeline: &dyn Pipeline) -> Vec<Row> {
    let program = pipeline.program();
    let facts = pipeline.source_facts().into_iter();
    let mut rows: Vec<_> = facts.map(|(label, fact)| Row::fact(label, fact)).collect();
    rows.extend([Row::blank(), Row::heading("Components")]);
    for (id, (name, component)) in program.plan.components.iter_enumerated() {
        let what = match (&component.implementation, program.graph(id)) {
            (Implementation::Onnx { artifact }, Some(model)) => {
                format!("{artifact}, {}", counted(model.graph.node.len(), "node"))
            }
            (Implementation::Onnx { artifact }, None) => format!("{artifact}, not read"),
            (Implementation::Adapter { abi, version, .. }, _) => format!("adapter {abi} version {version}"),
            (Implementation::Binding, _) => "binding".into(),
            (Implementation::Gguf { artifact }, _) => format!("{artifact}, in llama.cpp"),
            (Implementation::BuiltIn, _) => "built in".into(),
        };
        rows.push(Row::plain(name.to_string()).right(what, Tone::Dim));
    }
    for entry in pipeline.unused_sections() {
        rows.push(Row::blank());
        rows.push(Row::heading(format!("{} (shown, but neither checked nor used)", entry.key)));
        outline(&entry.key, &entry.node, 0, &mut rows);
    }
    rows
}

fn scalar_text(node: &Node) -> Option<String> {
    match &node.value {
        Value::Null => Some("null".to_owned()),
        Value::Bool(flag) => Some(flag.to_string()),
        Value::Int(n) => Some(n.to_string()),
        Value::Float(x) => Some(x.to_string()),
        Value::Text(text) => Some(format!("{text:.500}")),
        Value::List(_) | Value::Map(_) => None,
    }
}

/// A scalar and a list of scalars take one row. Anything else has its parts below it.
fn outline(label: &str, node: &Node, depth: usize, rows: &mut Vec<Row>) {
    if rows.len() >= MAX_SECTION_ROWS {
        return;
    }
    let row = |text: String| Row::note(format!("{}{label}: ", "  ".repeat(depth))).then(text, Tone::Plain);
    let Value::List(items) = &node.value else {
        rows.push(row(scalar_text(node).unwrap_or_default()));
        return node
            .entries()
            .for_each(|entry| outline(&entry.key, &entry.node, depth + 1, rows));
    };
    if let Some(scalars) = items.iter().map(scalar_text).collect::<Option<Vec<_>>>() {
        return rows.push(row(scalars.join(", ")));
    }
    rows.push(row(String::new()));
    for (index, item) in items.iter().enumerate() {
        outline(&index.to_string(), item, depth + 1, rows);
    }
}
