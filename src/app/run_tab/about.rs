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
            (Implementation::BuiltIn, _) => "built in".into(),
        };
        rows.push(Row::of(name.to_string(), Tone::Plain).right(what, Tone::Dim));
    }
    for entry in pipeline.unused_sections() {
        rows.extend([
            Row::blank(),
            Row::heading(format!("{} (shown, but neither checked nor used)", entry.key)),
        ]);
        outline(&entry.key, &entry.node, 0, &mut rows);
    }
    rows
}

fn outline(label: &str, node: &Node, depth: usize, rows: &mut Vec<Row>) {
    let scalar = |node: &Node| match &node.value {
        Value::Null => Some("null".to_owned()),
        Value::Bool(flag) => Some(flag.to_string()),
        Value::Int(n) => Some(n.to_string()),
        Value::Float(x) => Some(x.to_string()),
        Value::Text(text) => Some(format!("{text:.500}")),
        Value::List(_) | Value::Map(_) => None,
    };
    let items = if let Value::List(items) = &node.value {
        Some(items)
    } else {
        None
    };
    let flat = scalar(node).or_else(|| Some(items?.iter().map(scalar).collect::<Option<Vec<_>>>()?.join(", ")));
    if rows.len() >= MAX_SECTION_ROWS {
        return;
    }
    rows.push(
        Row::prose(format!("{}{label}: ", "  ".repeat(depth)), Tone::Dim)
            .then(flat.clone().unwrap_or_default(), Tone::Plain),
    );
    node.entries()
        .for_each(|entry| outline(&entry.key, &entry.node, depth + 1, rows));
    for (index, item) in items
        .filter(|_| flat.is_none())
        .into_iter()
        .flat_map(|items| items.iter())
        .enumerate()
    {
        outline(&index.to_string(), item, depth + 1, rows);
    }
}
