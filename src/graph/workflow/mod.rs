//! A package: its metadata compiled to a [`Plan`], its graphs, and every finding against them.

mod artifacts;
mod compile;
mod lower;
mod plan;
mod rules;
mod scope;

use std::{
    io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

pub use lower::{BUILT_IN, Lowered};
pub use plan::*;

use super::operators::Operators;
use crate::{
    finding::{Finding, Source, accepted},
    format::{
        files,
        onnx::Model,
        workflow::{Document, Folder, PathFault, Workflow},
        yaml,
    },
};

pub struct Package {
    pub document: Document,
    pub plan: Plan,
    pub folder: Folder,
    /// What the workflow was made from, if it was not read from a file.
    pub lowered: Option<Lowered>,
    /// Phases 1 and 2.
    metadata_findings: Vec<Finding>,
    /// Phase 3, each with the component that it puts out of use.
    file_findings: Vec<(Option<ComponentId>, Finding)>,
    graphs: Vec<Option<Arc<Model>>>,
    operators: Vec<OnceLock<Result<Arc<Operators>, Vec<Finding>>>>,
}

impl Package {
    /// Reads and judges the metadata alone.
    pub fn open_metadata(file: &Path) -> io::Result<Self> {
        // One byte past the limit is enough for the reader to refuse it.
        let source = Source::new(file.display().to_string(), files::read_start(file, yaml::MAX_BYTES + 1)?);
        Ok(Self::from_source(source, Folder::new(file.parent().unwrap_or(file))))
    }

    pub fn from_source(source: Arc<Source>, folder: Folder) -> Self {
        let document = Document::read(source);
        let (plan, mut faults) = compile::compile(&document.workflow);
        let mut metadata_findings = document.findings.clone();
        if accepted(&metadata_findings) {
            rules::judge(&document, &plan, &mut faults);
            faults.sort_by_key(|finding| finding.place.as_ref().map(|place| place.span.start));
            metadata_findings.extend(faults);
        }
        let graphs = vec![None; plan.components.len()];
        let operators = vec![OnceLock::new(); graphs.len()];
        Self { document, plan, folder, metadata_findings, file_findings: Vec::new(), graphs, operators, lowered: None }
    }

    /// Goes on to phase 3, which reads the package's files.
    pub fn with_files(mut self) -> Self {
        if accepted(&self.document.findings) {
            (self.graphs, self.file_findings) = artifacts::inspect(&self);
        }
        self
    }

    pub fn workflow(&self) -> &Workflow {
        &self.document.workflow
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.metadata_findings.iter().chain(self.file_findings.iter().map(|(_, finding)| finding)).cloned().collect()
    }

    /// The findings as they bear on a run: a fault in a file that the run may never need is only a warning.
    pub fn findings_for_run(&self) -> Vec<Finding> {
        let plan = &self.plan;
        let is_needed = |id: ComponentId| plan.calls[id].iter().any(|&op| !plan.is_conditional(plan.ops[op].step));
        let weighed = self.file_findings.iter().map(|(component, finding)| {
            if component.is_some_and(is_needed) { finding.clone() } else { finding.clone().lowered() }
        });
        self.metadata_findings.iter().cloned().chain(weighed).collect()
    }

    /// Whether the plan means anything, so that a run can start.
    pub fn can_start(&self) -> bool {
        accepted(&self.metadata_findings)
    }

    pub fn tokenizer_path(&self) -> Result<PathBuf, PathFault> {
        let find = |name: &str| self.folder.resolve(Path::new(name));
        find("tokenizer.json").or_else(|fault| find("tokenizer/tokenizer.json").or(Err(fault)))
    }

    pub fn graph(&self, component: ComponentId) -> Option<&Arc<Model>> {
        self.graphs[component].as_ref()
    }

    /// The nodes of the component's graph, joined on first use.
    pub fn operators(&self, component: ComponentId) -> Option<Result<&Arc<Operators>, &Vec<Finding>>> {
        let model = self.graph(component)?;
        Some(self.operators[component].get_or_init(|| Operators::new(model.clone()).map(Arc::new)).as_ref())
    }

    /// Why the component cannot be invoked.
    pub fn fault_of(&self, component: ComponentId) -> Option<&Finding> {
        self.file_findings.iter().find(|(owner, _)| *owner == Some(component)).map(|(_, finding)| finding)
    }
}
