//! A bug report: the reduced model, its inputs, a script that shows the fault without us, and a page about it.

use std::{
    env::consts,
    io::Write,
    path::{Path, PathBuf},
};

use prost::Message;

use super::{Bisection, bisection::Fault, case::Case};
use crate::{
    finding::{Finding, printable},
    format::{
        files::{self, Batch, Content, Target, WriteError},
        onnx::{
            ValuesError,
            proto::{NodeProto, OperatorSetIdProto, TensorProto},
        },
    },
};

const COMMAND: &str = "bisect";
const SCRIPT: &str = include_str!("repro.py");
const MODEL_FILE: &str = "model.onnx";
const SCRIPT_FILE: &str = "repro.py";
const PAGE_FILE: &str = "report.md";
const NODES_LISTED: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error("cannot write {}: {why}", folder.display())]
    Refused { folder: PathBuf, why: Refusal },
    #[error(transparent)]
    Write(#[from] WriteError),
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no fault to report")]
    NoFault,
    #[error("the case could not be made anonymous")]
    NotAnonymous,
    #[error(transparent)]
    Values(#[from] ValuesError),
}

impl From<ReportError> for Finding {
    fn from(error: ReportError) -> Self {
        match error {
            ReportError::Refused { folder, why } => files::unwritable(&folder, why),
            ReportError::Write(error) => error.into(),
        }
    }
}

/// Finds out before the search whether its report could go there.
pub fn check_writable(folder: &Path) -> Result<(), WriteError> {
    let fixed = [MODEL_FILE, SCRIPT_FILE, PAGE_FILE].map(|name| folder.join(name));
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

fn stage_inputs(case: &Case, folder: &Path, batch: &mut Batch) -> Result<(), WriteError> {
    for (index, (name, tensor)) in case.inputs.iter().enumerate() {
        batch.add(&input_path(folder, index), Content::Onnx, |out| {
            out.write_all(&TensorProto::of(name, tensor).encode_to_vec())
        })?;
    }
    // The script would feed the further inputs of an earlier report too.
    for stale in present_inputs(folder, case.inputs.len()) {
        batch.remove(&stale)?;
    }
    Ok(())
}

fn python_string(text: &str) -> String {
    const QUOTES: &str = r#"""""#;
    format!("{QUOTES}{text}{QUOTES}")
}

impl Bisection {
    pub fn write(&self, folder: &Path) -> Result<(), ReportError> {
        let refuse = |why| ReportError::Refused { folder: folder.to_owned(), why };
        let fault = self.fault.as_ref().ok_or_else(|| refuse(Refusal::NoFault))?;
        if self.options.anonymises && fault.kept_values.is_none() {
            return Err(refuse(Refusal::NotAnonymous));
        }
        let mut batch = Batch::new(COMMAND, folder);
        let model = fault.case.model.self_contained().map_err(|why| refuse(why.into()))?;
        model.stage(&folder.join(MODEL_FILE), &mut batch)?;
        stage_inputs(&fault.case, folder, &mut batch)?;
        for (name, text) in [(SCRIPT_FILE, self.script(fault)), (PAGE_FILE, self.page(fault))] {
            batch.add(&folder.join(name), Content::Other, |out| out.write_all(text.as_bytes()))?;
        }
        Ok(batch.commit()?)
    }

    fn script(&self, fault: &Fault) -> String {
        let case = serde_json::json!({
            "sides": [&fault.sides.trusted, &fault.sides.suspect],
            "allowed": fault.shown.allowed(),
            "seconds": self.options.time_limit.as_secs(),
        });
        SCRIPT.replacen(&python_string("{}"), &python_string(&case.to_string()), 1)
    }

    /// It names only what the case itself does, so that an anonymous one stays so.
    fn page(&self, fault: &Fault) -> String {
        let mut blocks = vec![
            format!("# ONNX Runtime: {}", printable(&self.headline())),
            verbatim([fault.shown.detail.clone()]),
            "`python repro.py` runs `model.onnx` on `test_data_set_0`, and exits with status 1 while the fault shows."
                .into(),
            "## The model".into(),
            verbatim(outline(&fault.case)),
        ];
        match fault.kept_values.as_deref() {
            Some([]) => blocks.push("Names and values were replaced, and none had to stay.".into()),
            Some(kept) => {
                blocks.push("Names and values were replaced. These had to stay:".into());
                blocks.push(verbatim(kept.to_vec()));
            }
            None => {}
        }
        if !fault.workaround().is_empty() {
            blocks.push("## Workaround".into());
            blocks.push(verbatim(fault.workaround()));
        }
        blocks.push("## Versions".into());
        blocks.push(verbatim(self.versions(fault)));
        blocks.join("\n\n") + "\n"
    }

    fn versions(&self, fault: &Fault) -> [String; 4] {
        let header = &fault.case.model.header;
        let opset = |import: &OperatorSetIdProto| format!("{} {}", import.domain(), import.version()).trim().to_owned();
        let opsets: Vec<_> = header.opset_import.iter().map(opset).collect();
        [
            self.runtime_build.into(),
            format!("{} on {}, provider {}", consts::OS, consts::ARCH, fault.sides.suspect.provider),
            format!("IR version {}, opsets {}", header.ir_version(), opsets.join(", ")),
            format!("reduced by lineage-tui {}", env!("CARGO_PKG_VERSION")),
        ]
    }
}

/// An indented code block. Unlike a fence, nothing inside can end it, so no name becomes a heading, a link or HTML.
fn verbatim(lines: impl IntoIterator<Item = String>) -> String {
    let indented: Vec<_> = lines.into_iter().map(|line| format!("    {}", printable(&line))).collect();
    indented.join("\n")
}

/// A line for each input and node.
fn outline(case: &Case) -> Vec<String> {
    let inputs = case.inputs.iter().map(|(name, tensor)| format!("input {name}: {tensor}"));
    let nodes = &case.model.graph.node;
    let mut lines: Vec<_> = inputs.chain(nodes.iter().take(NODES_LISTED).map(NodeProto::text)).collect();
    if nodes.len() > NODES_LISTED {
        lines.push(format!("and {} more", nodes.len() - NODES_LISTED));
    }
    lines
}
