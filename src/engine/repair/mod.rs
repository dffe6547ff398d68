//! Writing the float16 or quantised model that works.
//!
//! Each repair comes down to a choice for each layer. A `Remedy` builds the model for any such choice, and the `Bench`
//! measures it on a few real invocations. The choice is then verified on all of them.

mod aims;
mod bench;
mod calls;
mod comparison;
mod error;
mod feedback;
pub mod figures;
mod fitting;
mod float16;
mod forms;
mod ladder;
mod part;
mod quantised;
mod question;
pub mod rules;
mod score;
mod timing;
mod verdict;
mod verify;
mod whole_run;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use bench::Point;
pub use comparison::Version;
pub use error::{QuestionError, RepairError};
pub use float16::KEEP_FROM;
pub use forms::Rung;
pub use part::{Excluding, Layer, Part, Rating, Spread};
pub use question::{Cure, Limits, Question};
pub use score::{Score, Target};
pub use whole_run::RunOutput;
pub use write::check_writable;

use self::{bench::Bench, comparison::Baseline};
use super::{
    context::Context,
    debugger::Debugger,
    pipeline::{Pipeline, Request, Samples},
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
    /// The quantised model that the user gave.
    baseline: Option<Baseline>,
    warnings: Vec<Finding>,
    unchecked: Vec<Unchecked>,
}

/// The nodes that stay in float32, or that name the layers which were changed for the better.
type Kept = BTreeSet<NodeId>;

/// The rung of each layer, in their order.
type Plan = Vec<Rung>;

type Substitutes = BTreeMap<ComponentId, Arc<Model>>;

/// One kind of repair, for one graph.
trait Remedy: Send + Sync {
    /// The model beside which the external data of a built one lie.
    fn source(&self) -> &Model;

    /// For what the part has chosen.
    fn build(&self, part: &Part) -> Result<ModelProto, RepairError>;

    /// Makes the part choose what it needs to reach the aim on its calls, if anything does, and measures that.
    fn choose(&self, part: &mut Part, aim: Target, bench: &Bench) -> Result<(), RepairError>;

    /// Puts one layer on that rung, or else on its next, and measures that.
    fn shift(&self, part: &mut Part, layer: usize, rung: Option<Rung>, bench: &Bench) -> Result<(), RepairError>;

    /// The names that another converter or quantiser must leave alone. `None` if no such list can be vouched for.
    fn exclusions(&self, part: &Part) -> Option<Vec<String>>;

    /// Measures what that tool would make with such a list, if that is another model than the part's.
    fn measure_excluding(&self, _part: &Part, _bench: &Bench) -> Result<Option<Excluding>, RepairError> {
        Ok(None)
    }

    /// Whether the choice leaves all of the graph in full precision.
    fn keeps_everything(&self, part: &Part) -> bool;

    /// Whether the choice keeps everything, although there was something to gain.
    fn is_futile(&self, _part: &Part) -> bool {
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
            target: question.target_or_usual(),
            samples: Samples::of(request, &question.prompts, &*exact)?,
            question,
            parts: Vec::new(),
            run: Vec::new(),
            reference: exact,
            widened: BTreeMap::new(),
            pipeline,
            baseline: None,
            warnings: Vec::new(),
            unchecked: Vec::new(),
        };
        let bench = repair.bench(context);
        if repair.has_ladder() {
            ladder::prepare(&mut repair, &bench)?;
        } else {
            float16::prepare(&mut repair, &bench)?;
        }
        repair.set_aims(&bench)?;
        repair.fit(&bench)?;
        if repair.question.reference().is_some() {
            repair.baseline = Some(Baseline::of(&repair, &bench)?);
        }
        for part in &mut repair.parts {
            part.with_exclusions = part.remedy.measure_excluding(part, &bench)?;
        }
        Ok(repair)
    }

    /// Whether its layers have rungs. In float16, a node is either kept or not.
    pub fn has_ladder(&self) -> bool {
        self.question.cure != Cure::Float16
    }

    fn bench(&self, context: &Context) -> Bench {
        let emulates_float16 = !self.has_ladder();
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

    /// With one layer of one part on that rung, or else on its next. After the highest comes the lowest.
    pub fn shifted(
        &self,
        part: usize,
        layer: usize,
        rung: Option<Rung>,
        context: &Context,
    ) -> Result<Self, RepairError> {
        let bench = self.bench(context);
        let mut changed = self.clone();
        let part = &mut changed.parts[part];
        part.remedy.clone().shift(part, layer, rung, &bench)?;
        changed.verify(&bench)?;
        Ok(changed)
    }
}
