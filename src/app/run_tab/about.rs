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
    let mut rows = Vec::new();
    match pipeline.document() {
        Some(document) => {
            rows.push(Row::fact("metadata", &document.source.name));
            rows.push(Row::fact("schema", format!("1.{}", document.version.0)));
            rows.extend(document.identity().map(|identity| Row::fact("identity", identity)));
        }
        None => rows.push(Row::fact("folder", program.folder.path.display().to_string())),
    }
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
    let entries = pipeline.document().into_iter().flat_map(|document| document.tree.entries());
    for entry in entries.filter(|entry| !matches!(&*entry.key, "pipeline" | "schema_version")) {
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
