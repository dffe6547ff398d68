//! How close each operator comes to the largest float16, over a whole run.

use std::{
    collections::{BTreeMap, HashMap},
    io::Write,
    ops::ControlFlow,
    path::Path,
};

use super::{Call, Prober};
use crate::{
    engine::{Progress, debugger::Debugger, fold::Pins},
    finding::Finding,
    format::files,
    graph::{operators::NodeId, workflow::ComponentId},
    tensor::{brief, counted},
};

pub const HALF_MAX: f64 = 65504.0;
/// Other inputs may drive a value higher than this run did, so a node is kept in float32 from half the range on.
const KEEP_FROM: f64 = HALF_MAX / 2.0;

pub struct Peak {
    pub component: String,
    pub node: String,
    pub op: String,
    /// The largest finite magnitude that it made, or infinity if it made one from finite values.
    pub made: f64,
    /// The largest finite magnitude that it read, weights included.
    pub read: f64,
    pub iteration: Option<u64>,
}

/// The highest peaks first.
#[derive(Default)]
pub struct Headroom {
    pub peaks: Vec<Peak>,
    /// Why the run was not seen whole.
    pub gap: Option<String>,
}

#[derive(Default)]
pub struct HeadroomSurvey {
    peaks: BTreeMap<(ComponentId, NodeId), Peak>,
    probers: HashMap<ComponentId, (Pins, Prober)>,
    seen: usize,
    gap: Option<String>,
}

impl HeadroomSurvey {
    /// Probes the last invocation, unless that has been done.
    pub fn observe(&mut self, debugger: &Debugger) {
        let Some(done) = debugger.now.last.as_ref().filter(|done| done.index >= self.seen) else { return };
        self.seen = done.index + 1;
        let (package, invoker) = (debugger.package(), &debugger.invoker);
        let component = package.plan.invoke_at(done.op).and_then(|invoke| invoke.component);
        let Some((component, call)) = component.zip(Call::of(package, done).ok()) else { return };
        let prober = match self.probers.remove(&component).filter(|(pins, _)| *pins == call.pins()) {
            Some((_, prober)) => Ok(prober),
            None => call.prober(&invoker.settings, &Progress::with(invoker.interrupt.clone()), &invoker.announce),
        };
        let graph = &call.graph;
        let swept = prober.and_then(|mut prober| {
            let ended = prober.sweep(call.inputs.clone(), &graph.order, |node, values| {
                let floats = |value| {
                    values
                        .get(&value)
                        .or_else(|| graph.stored(value).ok())
                        .filter(|tensor| tensor.dtype().is_float())
                        .map(|tensor| *tensor.stats())
                };
                let (read, made) =
                    (|| graph.nodes[node].reads().filter_map(floats), || graph.nodes[node].makes().filter_map(floats));
                let overflows = made().any(|stats| stats.infinities > 0)
                    && read().next().is_some()
                    && read().all(|stats| stats.nonfinite() == 0);
                let largest =
                    if overflows { f64::INFINITY } else { made().map(|stats| stats.absmax()).fold(0.0, f64::max) };
                let peak = self.peaks.entry((component, node)).or_insert_with(|| Peak {
                    component: package.plan.components[component].0.to_string(),
                    node: graph.label(node),
                    op: graph.proto(node).full_op(),
                    made: 0.0,
                    read: 0.0,
                    iteration: done.iteration,
                });
                peak.read = read().map(|stats| stats.absmax()).fold(peak.read, f64::max);
                if largest > peak.made {
                    (peak.made, peak.iteration) = (largest, done.iteration);
                }
                ControlFlow::Continue(())
            });
            self.probers.insert(component, (call.pins(), prober));
            ended.map_err(|(_, finding)| finding)
        });
        self.gap = self
            .gap
            .take()
            .or(swept.err().map(|finding| format!("{} was not probed whole: {}", call.title, finding.message)));
    }

    pub fn finish(self) -> Headroom {
        let mut peaks: Vec<_> = self.peaks.into_values().filter(|peak| peak.made > 0.0 || peak.read > 0.0).collect();
        peaks.sort_by(|a, b| b.made.total_cmp(&a.made));
        Headroom { peaks, gap: self.gap }
    }
}

impl Peak {
    /// A node that reads a large value must be in float32 too, or the value would be rounded on its way in.
    pub fn needs_float32(&self) -> bool {
        self.made.max(self.read) >= KEEP_FROM
    }

    pub fn text(&self) -> String {
        let size = match self.made / HALF_MAX {
            f64::INFINITY => "overflowed".into(),
            share @ 1.0.. => format!("{}, {}× the limit", brief(self.made), brief(share)),
            share => format!("{}, {:.1}%", brief(self.made), share * 100.0),
        };
        format!("{size}{}", self.iteration.map_or(String::new(), |iteration| format!(" in iteration {iteration}")))
    }
}

impl Headroom {
    /// By component.
    pub fn to_keep(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        self.peaks
            .iter()
            .filter(|peak| peak.needs_float32())
            .for_each(|peak| lists.entry(&*peak.component).or_default().push(&*peak.node));
        lists
    }

    pub fn summary(&self) -> String {
        let highest = self.peaks.first().map_or("no float was made".into(), |peak| {
            format!("the highest is `{}` of {}: {}", peak.node, peak.component, peak.text())
        });
        let gap = self.gap.as_ref().map_or(String::new(), |gap| format!("; {gap}"));
        format!("{} to keep in float32; {highest}{gap}", counted(self.to_keep().values().map(Vec::len).sum(), "node"))
    }

    pub fn write(&self, path: &Path) -> Result<(), Finding> {
        files::write(path, |out| {
            serde_json::to_writer_pretty(&mut *out, &self.to_keep()).map_err(Into::into).and_then(|()| writeln!(out))
        })
        .map_err(Finding::from)
    }
}
