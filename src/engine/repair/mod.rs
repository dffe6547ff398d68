//! Writing the float16 or quantised model that works.
//!
//! Both repairs come down to a set of nodes that are kept in full precision. A `Remedy` builds the model for any such
//! set, and the `Bench` measures it on a few real invocations. The choice is then verified on all of them.

mod bench;
mod calls;
mod error;
mod feedback;
mod fitting;
mod float16;
mod part;
mod quantised;
mod question;
pub mod rules;
mod score;
mod verdict;
mod verify;
mod whole_run;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use bench::Point;
pub use error::{QuestionError, RepairError};
pub use float16::KEEP_FROM;
pub use part::{Layer, Part, Spread};
pub use question::Question;
pub use score::{Score, Target, decibels};
pub use whole_run::RunOutput;
pub use write::check_writable;

use self::bench::Bench;
use super::pipeline::Samples;
use super::{
    context::Context,
    debugger::Debugger,
    pipeline::{Pipeline, Request},
};
use crate::{
    finding::{Finding, Unchecked},
    format::onnx::{Model, proto::ModelProto},
    graph::{
        operators::{NodeId, Operators},
        workflow::{ComponentId, Program},
    },
};

#[derive(Clone)]
pub struct Repair {
    pub question: Question,
    pub target: Target,
    pub parts: Vec<Part>,
    /// The outputs of a whole run with the repaired graphs, against those in full precision.
    pub run: Vec<RunOutput>,
    pub samples: Samples,
    pipeline: Arc<dyn Pipeline>,
    /// What gives the outputs in full precision.
    reference: Arc<dyn Pipeline>,
    /// The float32 copies of the reference's graphs that are in half precision.
    widened: Substitutes,
    warnings: Vec<Finding>,
    unchecked: Vec<Unchecked>,
}

/// The nodes that stay in full precision.
type Kept = BTreeSet<NodeId>;

type Substitutes = BTreeMap<ComponentId, Arc<Model>>;

/// One kind of repair, for one graph.
trait Remedy: Send + Sync {
    /// The model beside which the external data of a built one lie.
    fn source(&self) -> &Model;

    fn build(&self, kept: &Kept) -> Result<ModelProto, RepairError>;

    /// Makes the part keep what it needs to reach the aim on its calls, if anything does, and measures that.
    fn choose(&self, part: &mut Part, aim: Target, bench: &Bench) -> Result<(), RepairError>;

    /// The names of the nodes that stay in full precision whatever is chosen.
    fn fixed_nodes(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether the choice leaves all of the graph in full precision.
    fn keeps_everything(&self, kept: &Kept) -> bool;

    /// Whether the choice keeps everything, although there was something to gain.
    fn is_futile(&self, _kept: &Kept) -> bool {
        false
    }
}

/// The components that are well-formed ONNX graphs.
fn graphs(program: &Program) -> impl Iterator<Item = (ComponentId, &Arc<Operators>)> {
    let components = program.plan.components.keys();
    components.filter_map(|id| Some((id, program.operators(id)?.ok()?)))
}

/// A debugger that runs these models in place of the pipeline's own.
fn substituting(pipeline: &Arc<dyn Pipeline>, models: &Substitutes, context: &Context) -> Debugger {
    let mut debugger = Debugger::new(pipeline.clone(), context.clone());
    for (&id, model) in models {
        debugger.invoker.sessions.substitute(id, model.clone());
    }
    debugger
}

impl Repair {
    /// `exact` gives the outputs in full precision, and `request` is for it.
    fn make(
        question: Question,
        pipeline: Arc<dyn Pipeline>,
        exact: Arc<dyn Pipeline>,
        request: &Request,
        context: &Context,
    ) -> Result<Self, RepairError> {
        let mut repair = Self {
            target: Target::of(question.min_snr, question.reference.is_some()),
            samples: Samples::of(request, &question.prompts, &*exact)?,
            question,
            parts: Vec::new(),
            run: Vec::new(),
            reference: exact,
            widened: BTreeMap::new(),
            pipeline,
            warnings: Vec::new(),
            unchecked: Vec::new(),
        };
        let bench = repair.bench(context);
        if repair.is_quantised() {
            quantised::prepare(&mut repair, &bench)?;
        } else {
            float16::prepare(&mut repair, &bench)?;
        }
        repair.fit(&bench)?;
        Ok(repair)
    }

    pub fn is_quantised(&self) -> bool {
        self.question.reference.is_some()
    }

    fn bench(&self, context: &Context) -> Bench {
        let emulates_float16 = !self.is_quantised();
        Bench::new(emulates_float16, context)
    }

    fn exact_debugger(&self, bench: &Bench) -> Debugger {
        substituting(&self.reference, &self.widened, &bench.exact)
    }

    fn name_of(&self, component: ComponentId) -> String {
        self.pipeline.program().plan.components[component].0.to_string()
    }

    fn note_never_invoked(&mut self, component: ComponentId) {
        let why = "the run never invokes it, so it is left as it is";
        self.unchecked
            .push(Unchecked::new(format!("`{}`", self.name_of(component)), why));
    }

    /// With one layer of one part kept if it was not, and released if it was.
    pub fn toggled(&self, part: usize, layer: usize, context: &Context) -> Result<Self, RepairError> {
        let bench = self.bench(context);
        let mut changed = self.clone();
        let part = &mut changed.parts[part];
        let node = part.layers[layer].id;
        if !part.kept.remove(&node) {
            part.kept.insert(node);
        }
        part.measure(&bench)?;
        changed.verify(&bench)?;
        Ok(changed)
    }
}
