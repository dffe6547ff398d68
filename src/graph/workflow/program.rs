//! A plan with the graphs of its components, and every finding against them.

use std::sync::{Arc, OnceLock};

use typed_index_collections::{TiVec, ti_vec};

use super::{
    artifacts::{self, FileFault, FileFaultKind},
    compile::compile,
    dataflow::Dataflow,
    plan::{ComponentId, Plan},
    rules,
};
use crate::{
    finding::{Finding, accepted},
    format::{
        onnx::Model,
        record::Loading,
        workflow::{Document, Folder},
    },
    graph::operators::Operators,
};

/// The nodes of a graph, or why they cannot be joined.
type Joined = Result<Arc<Operators>, Vec<Finding>>;

pub struct Program {
    pub plan: Plan,
    pub dataflow: Dataflow,
    pub folder: Folder,
    /// Against the workflow's fields, names and contracts.
    plan_findings: Vec<Finding>,
    file_faults: Vec<FileFault>,
    graphs: TiVec<ComponentId, Option<Arc<Model>>>,
    operators: TiVec<ComponentId, OnceLock<Joined>>,
    /// How a recorded program loaded each.
    pub loadings: TiVec<ComponentId, Arc<Loading>>,
}

impl Program {
    /// For a plan that was built, and so needs no judging.
    pub fn new(plan: Plan, folder: Folder) -> Self {
        let count = plan.components.len();
        Self {
            dataflow: Dataflow::of(&plan),
            plan,
            folder,
            plan_findings: Vec::new(),
            file_faults: Vec::new(),
            graphs: ti_vec![None; count],
            operators: ti_vec![OnceLock::new(); count],
            loadings: ti_vec![Arc::default(); count],
        }
    }

    /// Compiles and judges a workflow, and reads no other file. A refused one still gets a plan, to be browsed.
    pub fn compile(document: &Document, folder: Folder) -> Self {
        let (plan, mut faults) = compile(&document.workflow);
        let mut program = Self::new(plan, folder);
        program.plan_findings.clone_from(&document.findings);
        if accepted(&document.findings) {
            rules::judge(document, &program.plan, &program.dataflow, &mut faults);
            faults.sort_by_key(|finding| finding.place.as_ref().map(|place| place.span.start));
            program.plan_findings.extend(faults);
        }
        program
    }

    /// Gives a component a graph that is open already.
    pub fn attach(&mut self, component: &str, model: Arc<Model>) {
        if let Some(id) = self.plan.component_named(component) {
            self.graphs[id] = Some(model);
        }
    }

    pub fn attach_operators(&mut self, component: ComponentId, graph: Arc<Operators>) {
        self.graphs[component] = Some(graph.model.clone());
        self.operators[component] = Ok(graph).into();
    }

    /// Opens the files that the plan names, and checks each graph against the ports that the plan binds.
    pub fn read_files(&mut self) {
        self.file_faults = artifacts::inspect(&self.plan, &self.folder, &mut self.graphs);
    }

    /// Puts a component out of use.
    pub fn add_fault(&mut self, component: ComponentId, finding: Finding) {
        let kind = FileFaultKind::Refused;
        self.file_faults.push(FileFault { component: Some(component), kind, finding });
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.findings_lowering(|_| false)
    }

    /// The findings as they bear on a run: a fault in a file that the run may never need is only a warning.
    pub fn findings_for_run(&self) -> Vec<Finding> {
        let plan = &self.plan;
        let is_needed = |id: ComponentId| plan.calls[id].iter().any(|&op| !plan.is_conditional(plan.ops[op].step));
        self.findings_lowering(|fault| !fault.component.is_some_and(is_needed))
    }

    /// The findings as they bear on a census: a graph whose external data are absent still has one.
    pub fn findings_for_census(&self) -> Vec<Finding> {
        let can_start = self.can_start();
        self.findings_lowering(|fault| {
            let has_graph = fault.component.is_some_and(|id| self.graph(id).is_some());
            can_start && has_graph && fault.kind == FileFaultKind::Unavailable
        })
    }

    fn findings_lowering(&self, is_only_a_warning: impl Fn(&FileFault) -> bool) -> Vec<Finding> {
        let weighed = self.file_faults.iter().map(|fault| match fault.finding.clone() {
            finding if is_only_a_warning(fault) => finding.lowered(),
            finding => finding,
        });
        self.plan_findings.iter().cloned().chain(weighed).collect()
    }

    /// Whether the plan means anything, so that a run can start.
    pub fn can_start(&self) -> bool {
        accepted(&self.plan_findings)
    }

    pub fn graph(&self, component: ComponentId) -> Option<&Arc<Model>> {
        self.graphs[component].as_ref()
    }

    /// Whether ONNX Runtime runs it: it has a graph, or a model that only the runtime can read.
    pub fn has_session(&self, component: ComponentId) -> bool {
        self.graph(component).is_some() || self.loadings[component].ort_format.is_some()
    }

    /// The nodes of the component's graph, joined on first use.
    pub fn operators(&self, component: ComponentId) -> Option<Result<&Arc<Operators>, &Vec<Finding>>> {
        let model = self.graph(component)?;
        let joined = self.operators[component].get_or_init(|| Operators::new(model.clone()).map(Arc::new));
        Some(joined.as_ref())
    }

    /// Whether its graph has no weights while others have. Such a graph holds a schedule or draws noise, and nobody
    /// converts it to half precision.
    pub fn is_auxiliary(&self, component: ComponentId) -> bool {
        let has_weights = |model: &Arc<Model>| model.has_weights();
        self.graph(component).is_some_and(|model| !has_weights(model)) && self.graphs.iter().flatten().any(has_weights)
    }

    /// Why the component cannot be invoked.
    pub fn fault_of(&self, component: ComponentId) -> Option<&Finding> {
        let fault = self.file_faults.iter().find(|fault| fault.component == Some(component))?;
        Some(&fault.finding)
    }
}
