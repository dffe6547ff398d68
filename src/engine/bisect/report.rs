//! A bug report: the reduced model, its inputs, a script that shows the fault without us, and a page about it.

use std::{
    env::consts,
    io::Write,
    path::{Path, PathBuf},
};

use prost::Message;

use super::{Bisection, Fault, Options};
use crate::{
    finding::{Finding, listed},
    format::{
        files::{self, Batch, Content, Target, WriteError},
        onnx::proto::TensorProto,
    },
};

const COMMAND: &str = "bisect";
const SCRIPT: &str = include_str!("repro.py");
const NODES_LISTED: usize = 40;

/// Finds out before the search whether its report could go there.
pub fn check_writable(folder: &Path) -> Result<(), WriteError> {
    let fixed = ["model.onnx", "repro.py", "report.md"].map(|name| folder.join(name));
    let mut files = fixed
        .into_iter()
        .chain([input_path(folder, 0)])
        .chain(present_inputs(folder, 1));
    let mut target = Target::new(COMMAND, folder);
    files.try_for_each(|file| target.check_writable(&file, Content::Other))
}

fn input_path(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("test_data_set_0/input_{index}.pb"))
}

fn present_inputs(folder: &Path, first: usize) -> impl Iterator<Item = PathBuf> {
    (first..)
        .map(|index| input_path(folder, index))
        .take_while(|path| path.is_file())
}

impl Bisection {
    pub fn write(&self, folder: &Path, options: &Options) -> Result<(), Finding> {
        let refuse = |why: &str| files::unwritable(folder, why);
        let fault = self.fault.as_ref().ok_or_else(|| refuse("there is no fault to report"))?;
        if options.anonymises && fault.kept_values.is_none() {
            return Err(refuse("the case could not be made anonymous"));
        }
        let mut batch = Batch::new(COMMAND, folder);
        let model = fault.case.model.self_contained().map_err(|why| refuse(&why.to_string()))?;
        model.stage(&folder.join("model.onnx"), &mut batch)?;
        for (index, (name, tensor)) in fault.case.inputs.iter().enumerate() {
            batch.add(&input_path(folder, index), Content::Onnx, |out| {
                out.write_all(&TensorProto::of(name, tensor).encode_to_vec())
            })?;
        }
        // The script would feed the further inputs of an earlier report too.
        for stale in present_inputs(folder, fault.case.inputs.len()) {
            batch.remove(&stale)?;
        }
        let case = serde_json::json!({"sides": fault.sides, "allowed": fault.shown.allowed, "seconds": options.time_limit.as_secs()});
        let script = SCRIPT.replacen(r#""""{}""""#, &format!(r#""""{case}""""#), 1);
        for (name, text) in [("repro.py", script), ("report.md", self.page(fault))] {
            batch.add(&folder.join(name), Content::Other, |out| out.write_all(text.as_bytes()))?;
        }
        Ok(batch.commit()?)
    }

    /// It names only what the case itself does, so that an anonymous one stays so.
    fn page(&self, fault: &Fault) -> String {
        let mut lines = vec![
            format!("# ONNX Runtime: {}", self.headline()),
            String::new(),
            format!("What happens: {}", fault.shown.detail),
            String::new(),
        ];
        lines.push(
            "`python repro.py` runs `model.onnx` on `test_data_set_0`, and exits with status 1 while the fault shows."
                .into(),
        );
        lines.extend(["", "## The model", "", "```"].map(String::from));
        let model = &fault.case.model;
        lines.extend(fault.case.inputs.iter().map(|(name, tensor)| format!("input {name}: {tensor}")));
        lines.extend(model.graph.node.iter().take(NODES_LISTED).map(|node| node.text()));
        lines.push("```".into());
        if let Some(kept) = &fault.kept_values {
            let values = if kept.is_empty() {
                "none".into()
            } else {
                kept.join(", ")
            };
            lines.extend([
                String::new(),
                format!("Names and values were replaced. The values that had to stay: {values}."),
            ]);
        }
        if !fault.workaround().is_empty() {
            lines.extend(["", "## Workaround", "", "```python"].map(String::from));
            lines.extend(fault.workaround());
            lines.push("```".into());
        }
        let opsets = model
            .header
            .opset_import
            .iter()
            .map(|import| format!("{} {}", import.domain(), import.version()).trim().to_owned());
        lines.extend(["", "## Versions", ""].map(String::from));
        lines.push(format!("- {}", self.runtime));
        lines.push(format!("- {} on {}, provider {}", consts::OS, consts::ARCH, fault.sides[1].provider));
        lines.push(format!("- IR version {}, opsets {}", model.header.ir_version(), listed(opsets)));
        lines.push(format!("- reduced by lineage-tui {}\n", env!("CARGO_PKG_VERSION")));
        lines.join("\n")
    }
}
