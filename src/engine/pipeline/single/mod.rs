//! A lone ONNX model, run as a plan of one invocation.

mod error;
mod files;
mod inputs;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use typed_index_collections::ti_vec;

use super::{
    InputForm, Kind, Legend, OpenError, Opening, Pipeline, Prepared, Request, Task, TaskAnswer,
    flags::{AUDIO, IMAGE, PREPROCESSOR_CONFIG, SEED, VARIANT},
    media::{
        folder::{is_sound_output, spoken_rate},
        settings::Settings,
        sounds,
    },
    values::supply_of,
};
use crate::{
    engine::{
        census::{
            Pin, Pins,
            subjects::{self, Subject},
        },
        pipeline::planning::described,
        run::{Backend, OnnxBackend, Run, Setup, rules::RUN_MADE_UP},
    },
    finding::Finding,
    format::{
        onnx::{self, proto::ValueInfoProto, rules::ONNX_EXTERNAL_DATA},
        workflow::{Contract, Folder, Output},
    },
    graph::{
        operators::{Operators, rules::ONNX_UNREADABLE},
        workflow::{Emit, NewInvoke, Plan, PlanBuilder, Program, StepShape},
    },
};

pub const KIND: Kind = Kind {
    noun: "a lone model",
    marker: None,
    flags: &[&SEED, &IMAGE, &AUDIO, &PREPROCESSOR_CONFIG],
    takes_pins: true,
    recognise,
    open,
    read_metadata: None,
};

/// A folder whose task is not known.
const OF_FOLDER: Kind = Kind {
    noun: "a model whose task we do not know",
    flags: &[&SEED, &IMAGE, &AUDIO, &PREPROCESSOR_CONFIG, &VARIANT],
    ..KIND
};

/// The component has this name in every file, so that the records of two can be compared.
const COMPONENT: &str = "model";

const LOGITS: &str = "logits";

/// Each output is a step, and each moment of a run holds a list of the steps.
const MAX_PORTS: usize = 40_000;

/// More are folded into one row.
const FEW_OUTPUTS: usize = 3;

struct Single {
    graph: Arc<Operators>,
    /// The other graphs of its folder, if a folder was opened. They are checked and can be browsed, but do not run.
    others: Option<Vec<PathBuf>>,
    /// Set if the graph gives logits, and the files beside it name their classes.
    legend: Option<Legend>,
    program: Arc<Program>,
}

fn recognise(path: &Path) -> Option<PathBuf> {
    (!path.is_dir() && onnx::is_model_name(path)).then(|| path.into())
}

fn open(path: &Path, _: &Request) -> Opening {
    open_among(path, None)
}

pub(super) fn open_among(path: &Path, others: Option<Vec<PathBuf>>) -> Opening {
    let graph = Arc::new(Operators::open(path).map_err(OpenError::Refused)?);
    if graph.inputs().count() + graph.main().outputs.len() > MAX_PORTS {
        let name = path.display().to_string();
        let message = format!("{name} is past the limit of {MAX_PORTS} inputs and outputs; only `census` reads it");
        return Err(Finding::error(&ONNX_UNREADABLE, message).about(name).into());
    }
    let mut program = Program::new(plan(&graph), Folder::new(&path.with_file_name("")));
    let component = program.plan.component_named(COMPONENT).expect("the plan declares it");
    program.attach_operators(component, graph.clone());
    for (name, why) in graph.model.external_faults() {
        program.add_fault(component, Finding::error(&ONNX_EXTERNAL_DATA, format!("`{name}`: {why}")).about(name));
    }
    let of_logits = program
        .plan
        .output_named(LOGITS)
        .map(|_| Legend::of(&[&graph.model], None, &Request::default()));
    let legend = of_logits.filter(Legend::names_classes);
    Ok(Arc::new(Single { graph, others, legend, program: program.into() }))
}

fn file_name(graph: &Operators) -> String {
    graph.model.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// ONNX has types that a contract cannot state, so this one describes the port and leaves the check to the graph.
fn contract(port: &ValueInfoProto) -> Arc<Contract> {
    match &port.r#type {
        Some(declared) => described(&declared.text()),
        None => described(&port.signature().to_string()),
    }
}

fn by_name<'a>(ports: impl Iterator<Item = &'a ValueInfoProto>) -> BTreeMap<&'a str, &'a ValueInfoProto> {
    ports.map(|port| (port.name(), port)).collect()
}

fn plan(graph: &Operators) -> Plan {
    let mut builder = PlanBuilder::default();
    builder.graph_component(COMPONENT, &file_name(graph));
    let mut invoke = NewInvoke::of(COMPONENT);
    let mut values = BTreeMap::new();
    for (name, port) in by_name(graph.inputs().filter_map(|(input, _)| graph.declaration(input))) {
        let value = builder.required_input(name, contract(port));
        invoke = invoke.input(name, value);
        values.insert(name, value);
    }
    let outputs = by_name(graph.model.graph.output.iter());
    // An input that is an output too is emitted as it is.
    let computed: Vec<_> = outputs.keys().copied().filter(|name| !values.contains_key(name)).collect();
    let made = builder.invoke(invoke.outputs(&computed));
    values.extend(computed.into_iter().zip(made));
    let has_many = outputs.len() > FEW_OUTPUTS;
    if has_many {
        builder.begin_group(StepShape::Outputs, &format!("{} outputs", outputs.len()));
    }
    let rate = spoken_rate(&graph.model.path);
    for (name, port) in outputs {
        let media = if is_sound_output(name) {
            rate.map(sounds::as_media)
        } else {
            None
        };
        builder.output(name, Output { media, ..Output::tensor(contract(port)) });
        builder.add_emit(Emit::replace(name, values[name]));
    }
    if has_many {
        builder.end_step();
    }
    builder.finish()
}

impl Pipeline for Single {
    fn kind(&self) -> &'static Kind {
        if self.others.is_some() { &OF_FOLDER } else { &KIND }
    }

    fn program(&self) -> &Arc<Program> {
        &self.program
    }

    fn prepare(&self, request: &Request, warnings: &mut Vec<Finding>) -> Result<Prepared, Finding> {
        let mut settings = Settings::new(request);
        let (tensors, made_up) = inputs::gather(&self.program.plan, &self.graph, request, &mut settings, warnings)?;
        let settings = Some(settings.finish(warnings)?).filter(|group| !group.list.is_empty());
        if let Some(made_up) = &made_up {
            warnings.push(Finding::warning(&RUN_MADE_UP, made_up.to_string()));
        }
        let setup = Setup {
            backends: ti_vec![Arc::new(OnnxBackend) as Arc<dyn Backend>],
            made_up,
            settings,
            ..Setup::default()
        };
        Ok(Prepared { supply: supply_of(tensors), setup })
    }

    /// The folder is not the model's own.
    fn manifest_path(&self) -> Option<PathBuf> {
        None
    }

    fn subjects(&self, findings: &mut Vec<Finding>) -> Vec<Subject> {
        let subjects = subjects::of_program(&self.program, findings).into_iter();
        let mut subjects: Vec<_> = subjects
            .map(|subject| Subject { name: file_name(&self.graph), ..subject })
            .collect();
        for path in self.others.iter().flatten() {
            match Operators::open(path) {
                Ok(graph) => subjects.push(Subject::lone(file_name(&graph), graph.into())),
                Err(refusals) => findings.extend(refusals),
            }
        }
        subjects
    }

    fn name_in_messages<'a>(&self, subject: &'a Subject) -> Option<&'a str> {
        self.others.as_ref().map(|_| &*subject.name)
    }

    fn as_task(&self) -> Option<&dyn Task> {
        self.legend.is_some().then_some(self)
    }

    fn input_form(&self, _: &str) -> InputForm {
        InputForm::ValueOrShape
    }

    fn pinned(&self, request: &Request, pins: &Pins) -> Option<Request> {
        let shapes = pins.shapes.clone().into_iter();
        let mut request = request.clone();
        request.pins = shapes.map(|(name, extents)| Pin { name, extents }).collect();
        request.symbols = pins.symbols.clone().into_iter().collect();
        Some(request)
    }

    fn has_real_inputs(&self, request: &Request) -> bool {
        !request.inputs.is_empty() || request.get(&IMAGE).or(request.get(&AUDIO)).is_some()
    }

    /// It is often opened only for its graph.
    fn expects_run(&self, request: &Request) -> bool {
        self.has_real_inputs(request)
    }
}

impl Task for Single {
    /// What it says to made-up inputs means nothing.
    fn answer(&self, run: &Run) -> Option<TaskAnswer> {
        let output = |name: &str| run.output(&self.program.plan, name);
        let logits = if run.setup.made_up.is_some() {
            None
        } else {
            output(LOGITS)
        };
        self.legend.as_ref()?.answer(&logits?, &output)
    }
}
