//! How close each operator comes to the largest float16, over a whole run.

mod diagnosis;
mod printout;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    io::Write,
    ops::ControlFlow,
    path::Path,
    sync::Arc,
};

pub use diagnosis::HeadroomDiagnosis;

use crate::{
    engine::{
        census::Pins,
        debugger::{Debugger, Unseen},
        probe::{Call, Prober, Values, Visitor, rules::RUN_UNMEASURED},
        repair::{KEEP_FROM, Question, rules::RUN_UNNAMED},
        task::Context,
    },
    finding::{Checks, Conclusion, Finding, Unchecked, listed},
    format::files,
    graph::{
        operators::{BodyId, Holder, NodeId, NodePath, Operators},
        workflow::ComponentId,
    },
    tensor::{HALF_MAX, Stats, brief, counted},
};

pub struct Peak {
    pub component: String,
    pub node: String,
    /// With the nodes that hold it, which tells two nodes of one name apart.
    pub qualified: String,
    /// Without a name, no converter can be told of it.
    pub is_named: bool,
    pub op: String,
    /// The largest finite magnitude that it made, or infinity if it made one from finite values.
    pub made: f64,
    /// The largest finite magnitude that it read, weights included.
    pub read: f64,
    /// Of the workflow's loop, when it made its largest value.
    pub iteration: Option<u64>,
    /// The nodes that held it then.
    pub within: Vec<Holder>,
    /// Whether a repair keeps it in float32. `None` if none has been verified.
    is_kept: Option<bool>,
}

/// The highest peaks first.
#[derive(Default)]
pub struct Headroom {
    pub peaks: Vec<Peak>,
    /// The nodes that ran, and saw nothing but zeros or no float at all.
    idle: Vec<Peak>,
    /// Whether a repair has said which nodes to keep.
    pub is_verified: bool,
    /// Each node that was measured has passed.
    pub checks: Checks,
}

#[derive(Default)]
pub struct HeadroomSurvey {
    components: BTreeMap<ComponentId, Surveyed>,
    probers: HashMap<ComponentId, (Pins, Prober)>,
    unseen: Unseen,
}

/// What is known so far of one component.
struct Surveyed {
    name: String,
    graph: Arc<Operators>,
    peaks: BTreeMap<NodeId, Peak>,
    /// The holders whose insides were followed.
    opened: BTreeSet<NodeId>,
    unchecked: Vec<Unchecked>,
    has_failed: bool,
    /// Of the invocation that is being probed.
    iteration: Option<u64>,
}

impl HeadroomSurvey {
    /// Probes the last invocation, unless that has been done.
    pub fn observe(&mut self, debugger: &Debugger) {
        let Some(done) = self.unseen.take(debugger) else {
            return;
        };

        let program = debugger.program();
        let Some(component) = program.plan.invoke_at(done.op).and_then(|invoke| invoke.component) else {
            return;
        };
        let Ok(call) = Call::of(program, done) else { return };
        let prober = self.prober(component, &call, debugger.context());
        let surveyed = self.components.entry(component).or_insert_with(|| Surveyed {
            name: program.plan.components[component].0.to_string(),
            graph: call.graph.clone(),
            peaks: BTreeMap::new(),
            opened: BTreeSet::new(),
            unchecked: Vec::new(),
            has_failed: false,
            iteration: None,
        });
        surveyed.iteration = done.iteration;
        let mut prober = match prober {
            Ok(prober) => prober,
            Err(finding) => return surveyed.note_failure(call.title, &finding),
        };
        if let Err(failure) = prober.sweep(call.inputs.clone(), &call.graph.main().order, surveyed) {
            let what = format!("{}, from {} on", call.title, call.graph.path_title(&failure.path));
            surveyed.note_failure(what, &failure.error.into());
        }
        for closed in prober.closed.drain(..) {
            let unchecked = closed.unchecked(&call.graph);
            if !surveyed.unchecked.contains(&unchecked) {
                surveyed.unchecked.push(unchecked);
            }
        }
        self.probers.insert(component, (call.pins(), prober));
    }

    fn prober(&mut self, component: ComponentId, call: &Call, context: &Context) -> Result<Prober, Finding> {
        match self.probers.remove(&component) {
            Some((pins, prober)) if pins == call.pins() => Ok(prober),
            _ => Ok(call.prober(&context.uncounted())?),
        }
    }

    pub fn finish(self, has_run_ended: bool) -> Headroom {
        let mut headroom = Headroom::default();
        if !has_run_ended {
            headroom
                .checks
                .unchecked
                .push(Unchecked::new("the rest of the run", "it did not reach its end"));
        }
        for surveyed in self.components.into_values() {
            let skipped = surveyed.skipped_bodies();
            headroom.checks.passed += surveyed.peaks.len();
            headroom.checks.unchecked.extend(surveyed.unchecked.into_iter().chain(skipped));
            for peak in surveyed.peaks.into_values() {
                let has_magnitude = peak.made > 0.0 || peak.read > 0.0;
                if has_magnitude {
                    &mut headroom.peaks
                } else {
                    &mut headroom.idle
                }
                .push(peak);
            }
        }
        headroom.peaks.sort_by(|a, b| b.made.total_cmp(&a.made));
        headroom
    }
}

impl Surveyed {
    /// Only the first is kept, since every later invocation is likely to fail alike.
    fn note_failure(&mut self, what: String, finding: &Finding) {
        if !std::mem::replace(&mut self.has_failed, true) {
            self.unchecked
                .push(Unchecked::new(what, format!("the probe fails: {}", finding.message)));
        }
    }

    /// The branches that were never taken, and the loops that never ran.
    fn skipped_bodies(&self) -> Vec<Unchecked> {
        let graph = &self.graph;
        let has_run = |node: NodeId| self.peaks.contains_key(&node) || self.opened.contains(&node);
        let bodies = self.opened.iter().flat_map(|&holder| &graph.nodes[holder].bodies);
        let skipped = bodies.filter(|&&body| {
            let nodes = &graph.bodies[body].nodes;
            nodes.len() > 0 && !nodes.iter().any(has_run)
        });
        let unchecked = |&body: &BodyId| {
            let count = counted(graph.bodies[body].nodes.len(), "node");
            Unchecked::new(
                format!("{count} of {} in `{}`", self.name, graph.body_label(body)),
                "these inputs never lead there",
            )
        };
        skipped.map(unchecked).collect()
    }
}

impl Visitor for Surveyed {
    fn ran(&mut self, path: &NodePath, values: &Values) -> ControlFlow<()> {
        let graph = &self.graph;
        let floats = |value| {
            let tensor = values.get(&value).or_else(|| graph.stored(value).ok())?;
            tensor.has_floats().then(|| *tensor.stats())
        };
        let read: Vec<_> = graph.nodes[path.node].reads().filter_map(floats).collect();
        let made: Vec<_> = graph.nodes[path.node].makes().filter_map(floats).collect();
        let largest = |all: &[Stats]| all.iter().map(Stats::absmax).fold(0.0, f64::max);
        let reads_finite = !read.is_empty() && read.iter().all(|stats| stats.nonfinite() == 0);
        // The logarithm of 0 is infinite in any type.
        let is_logarithm = graph.proto(path.node).is("Log");
        let overflows = reads_finite && !is_logarithm && made.iter().any(|stats| stats.infinities > 0);
        let made = if overflows { f64::INFINITY } else { largest(&made) };
        let peak = self.peaks.entry(path.node).or_insert_with(|| Peak {
            component: self.name.clone(),
            node: graph.label(path.node),
            qualified: graph.qualified_label(path.node),
            is_named: !graph.proto(path.node).name().is_empty(),
            op: graph.proto(path.node).full_op(),
            made: 0.0,
            read: 0.0,
            iteration: self.iteration,
            within: graph.within(path),
            is_kept: None,
        });
        peak.read = peak.read.max(largest(&read));
        if made > peak.made {
            peak.made = made;
            peak.iteration = self.iteration;
            peak.within = graph.within(path);
        }
        ControlFlow::Continue(())
    }

    /// A holder computes nothing itself.
    fn left(&mut self, path: &NodePath, _: &Values) -> ControlFlow<()> {
        self.opened.insert(path.node);
        ControlFlow::Continue(())
    }
}

impl Peak {
    /// A node that reads a large value must be in float32 too, or the value would be rounded on its way in.
    pub fn needs_float32(&self) -> bool {
        self.is_kept.unwrap_or(self.made.max(self.read) >= KEEP_FROM)
    }

    pub fn text(&self) -> String {
        let mut text = match self.made / HALF_MAX {
            f64::INFINITY => "overflowed".into(),
            share @ 1.0.. => format!("{}, {}× the limit", brief(self.made), brief(share)),
            share => format!("{}, {:.1}%", brief(self.made), share * 100.0),
        };
        for Holder { node, iteration } in self.within.iter().rev() {
            text.extend(iteration.map(|iteration| format!(" in iteration {iteration} of `{node}`")));
        }
        text.extend(self.iteration.map(|iteration| format!(" in iteration {iteration}")));
        text
    }
}

impl Headroom {
    fn kept(&self) -> impl Iterator<Item = &Peak> {
        self.peaks.iter().chain(&self.idle).filter(|peak| peak.needs_float32())
    }

    /// By component, each name once.
    fn to_keep(&self) -> BTreeMap<&str, Vec<&str>> {
        let measured = self.peaks.iter().chain(&self.idle);
        let mut lists: BTreeMap<_, _> = measured.map(|peak| (&*peak.component, Vec::new())).collect();
        let mut seen = HashSet::new();
        for peak in self.kept().filter(|peak| peak.is_named) {
            if seen.insert((&peak.component, &peak.node)) {
                lists.entry(&*peak.component).or_default().push(&*peak.node);
            }
        }
        lists
    }

    fn unnamed(&self) -> Vec<&Peak> {
        self.kept().filter(|peak| !peak.is_named).collect()
    }

    /// A warning about the nodes that the list cannot hold.
    pub fn warning(&self) -> Option<Finding> {
        let unnamed = self.unnamed();
        let first = unnamed.first().filter(|_| self.is_verified)?;
        let message = format!(
            "the list lacks {} with no name that must stay float32: {}",
            counted(unnamed.len(), "node"),
            listed(unnamed.iter().map(|peak| format!("{}:{}", peak.component, peak.qualified)))
        );
        let help = "a converter finds nodes by name, so give every node a name and measure again".to_owned();
        Some(Finding::warning(&RUN_UNNAMED, message).about(&*first.node).help(help))
    }

    pub fn summary(&self) -> String {
        let kept = self.to_keep().values().map(Vec::len).sum::<usize>() + self.unnamed().len();
        let kept = counted(kept, "node");
        let measured = self.checks.passed;
        let state = if self.is_verified {
            "to keep in float32"
        } else {
            "near or past float16's limit"
        };
        let count = match self.checks.conclusion() {
            Conclusion::NothingChecked => return "no operator could be measured".into(),
            Conclusion::PassedInPart => format!("at least {kept} {state}, of {measured} measured"),
            _ => format!("{kept} {state}, of {measured} measured"),
        };
        match self.peaks.first() {
            Some(peak) => format!("{count}; the highest is `{}` of {}: {}", peak.node, peak.component, peak.text()),
            None => format!("{count}; no float was made"),
        }
    }

    /// Takes the nodes that a conversion to float16 keeps, once that has reached its target on the debugger's inputs.
    ///
    /// Magnitudes alone make no list that works: an epsilon, a mask or a sum may need float32 too.
    fn verify(&mut self, debugger: &Debugger) -> Result<(), Finding> {
        let repair = Question::float16_of(&debugger.pipeline, debugger.request(), &debugger.context().uncounted())?;
        if let Some(miss) = repair.findings().into_iter().find(Finding::is_error) {
            return Err(miss);
        }
        let kept: HashSet<_> = repair
            .parts
            .iter()
            .flat_map(|part| part.nodes_to_exclude().into_iter().map(|node| (&*part.component, node)))
            .collect();
        for peak in self.peaks.iter_mut().chain(&mut self.idle) {
            // A repair inlines functions, and then knows each node by its qualified name.
            let is_named = |name: &String| kept.contains(&(&*peak.component, name.clone()));
            // A graph without weights, such as a schedule, was verified in float32 throughout.
            let is_converted = repair.parts.iter().any(|part| part.component == peak.component);
            peak.is_kept = Some(!is_converted || is_named(&peak.node) || is_named(&peak.qualified));
        }
        self.is_verified = true;
        Ok(())
    }

    /// Refuses if nothing was measured, since an empty list would say that the model is safe in float16.
    pub fn write(&mut self, path: &Path, debugger: &Debugger) -> Result<(), Finding> {
        if self.checks.conclusion() == Conclusion::NothingChecked {
            let why = self
                .checks
                .unchecked
                .first()
                .map_or("the run invokes no ONNX graph", |unchecked| &unchecked.why);
            let message = format!("no operator could be measured, so {} was not written: {why}", path.display());
            return Err(Finding::error(&RUN_UNMEASURED, message).about("--headroom"));
        }
        self.verify(debugger).map_err(|why| {
            let message = format!("no list could be verified, so {} was not written: {}", path.display(), why.message);
            Finding::error(&RUN_UNMEASURED, message)
                .about("--headroom")
                .help(why.help.clone())
        })?;
        let written = files::write(path, |out| {
            serde_json::to_writer_pretty(&mut *out, &self.to_keep())?;
            writeln!(out)
        });
        written.map_err(Finding::from)
    }
}
