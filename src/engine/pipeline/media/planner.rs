//! The plan of one call of a graph, between built-in steps that prepare its inputs and read its outputs.

use std::{collections::BTreeMap, sync::Arc};

use super::{error::MediaError, folder::ModelFolder, settings::Settings};
use crate::{
    engine::{
        pipeline::{
            Prepared, Request,
            native::setup,
            planning::described,
            values::{Template, Tensors, given_tensors, supply_of},
        },
        run::{Backend, OnnxBackend},
    },
    finding::Finding,
    format::workflow::{Media, Output},
    graph::workflow::{Emit, NewInvoke, PlanBuilder, Program, StepShape, ValueId},
};

/// As in a lone model, so that a program's record and ours name it alike.
const MODEL: &str = "model";

pub struct Planner<'a> {
    folder: &'a ModelFolder,
    builder: PlanBuilder,
    /// The run's outputs by name. Of two with one name, the later counts.
    slots: BTreeMap<String, (ValueId, Option<Media>)>,
}

impl<'a> Planner<'a> {
    pub fn new(folder: &'a ModelFolder) -> Self {
        let mut builder = PlanBuilder::default();
        builder.graph_component(MODEL, &folder.graph_file);
        Self { folder, builder, slots: BTreeMap::new() }
    }

    pub fn input(&mut self, name: &str, contract: &str) -> ValueId {
        self.builder.required_input(name, described(contract))
    }

    /// A built-in step with one output.
    pub fn step(&mut self, component: &str, inputs: &[(&str, ValueId)], output: &str) -> ValueId {
        self.step_for(component, inputs, &[output])[0]
    }

    pub fn step_for(&mut self, component: &str, inputs: &[(&str, ValueId)], outputs: &[&str]) -> Vec<ValueId> {
        let invoke = self.builder.built_in(component, inputs).outputs(outputs);
        self.builder.invoke(invoke)
    }

    /// The same, for one whose output is an output of the run.
    pub fn shown_step(&mut self, component: &str, inputs: &[(&str, ValueId)], output: &str) -> ValueId {
        let value = self.step(component, inputs, output);
        self.show(output, value, None);
        value
    }

    pub fn show(&mut self, name: &str, value: ValueId, media: Option<Media>) {
        self.slots.insert(name.into(), (value, media));
    }

    /// Gives the graph's outputs by name. They and the prepared inputs are outputs of the run.
    /// A port that is not prepared becomes an input of the plan.
    pub fn call_model(&mut self, prepared: &[(&str, ValueId)]) -> BTreeMap<String, ValueId> {
        let mut invoke = NewInvoke::of(MODEL);
        for port in self.folder.inputs() {
            let value = match prepared.iter().find(|(name, _)| *name == port.name) {
                Some(&(_, value)) => value,
                None => self.input(&port.name, &port.signature.to_string()),
            };
            invoke = invoke.input(&port.name, value);
            if !port.is_cache() {
                self.show(&port.name, value, None);
            }
        }
        let names: Vec<_> = self.folder.outputs().into_iter().map(|port| port.name).collect();
        let made = self
            .builder
            .invoke(invoke.outputs(&Vec::from_iter(names.iter().map(String::as_str))));
        let outputs = BTreeMap::from_iter(names.into_iter().zip(made));
        outputs.iter().for_each(|(name, &value)| self.show(name, value, None));
        outputs
    }

    pub fn finish(mut self) -> Arc<Program> {
        self.builder.begin_group(StepShape::Outputs, "outputs");
        for (name, (value, media)) in self.slots {
            self.builder.output(
                &*name,
                Output {
                    media,
                    ..Output::tensor(described("as it is computed"))
                },
            );
            self.builder.add_emit(Emit::replace(&name, value));
        }
        self.builder.end_step();
        let mut program = Program::new(self.builder.finish(), self.folder.files.folder.clone());
        program.attach(MODEL, self.folder.model.clone());
        program.read_files();
        program.into()
    }
}

/// What `--input` gives by name.
pub fn named_inputs(program: &Program, request: &Request) -> Result<Tensors, MediaError> {
    Ok(given_tensors(&program.plan, request, Template::declared)?)
}

/// `steps` runs the built-in ones.
pub fn prepared(
    program: &Program,
    tensors: Tensors,
    settings: Settings,
    steps: impl Backend + 'static,
    warnings: &mut Vec<Finding>,
) -> Result<Prepared, MediaError> {
    let setup = setup(&program.plan, settings.finish(warnings)?, Arc::new(steps), |_| OnnxBackend);
    Ok(Prepared { supply: supply_of(tensors), setup })
}
