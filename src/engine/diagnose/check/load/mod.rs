//! Turning ONNX Runtime's answers about loading a graph into a verdict and a finding.

mod service;

use std::collections::{BTreeSet, HashSet};

pub use service::Loader;
use service::{Loading, try_load};

use super::rules::{ONNX_CUSTOM_OPERATOR, ONNX_LOAD, ONNX_NO_KERNEL, ONNX_OPTIMISER};
use crate::{
    engine::{
        context::{Cancelled, Interrupt, Optimize},
        runtime::rules::RUN_RUNTIME,
    },
    finding::{Finding, Verdict, listed},
    format::onnx::plain_domain,
    graph::operators::{NodeId, Operators},
};

/// Any other domain needs a library of custom operators.
const RUNTIME_DOMAINS: [&str; 10] = [
    "",
    "ai.onnx.ml",
    "ai.onnx.preview",
    "ai.onnx.preview.training",
    "ai.onnx.training",
    "com.microsoft",
    "com.microsoft.experimental",
    "com.microsoft.nchwc",
    "com.ms.internal.nhwc",
    "org.pytorch.aten",
];
const NO_RUNTIME: &str = "ONNX Runtime is not available";

pub struct LoadVerdict {
    pub verdict: Verdict,
    /// About the graph.
    pub finding: Option<Finding>,
    /// About the runtime, and only for the first graph that needed it.
    pub no_runtime: Option<Finding>,
    pub needs_optimisers_off: bool,
}

pub struct LoadJudge<'a> {
    interrupt: &'a Interrupt,
    lacks_runtime: bool,
}

impl LoadVerdict {
    fn new(verdict: Verdict, finding: Option<Finding>) -> Self {
        Self {
            verdict,
            finding,
            no_runtime: None,
            needs_optimisers_off: false,
        }
    }

    pub fn unchecked(why: &str, finding: Option<Finding>) -> Self {
        Self::new(Verdict::Unchecked(why.into()), finding)
    }

    fn refused(message: String) -> Self {
        Self::new(Verdict::Failed, Some(Finding::error(&ONNX_LOAD, message)))
    }
}

impl<'a> LoadJudge<'a> {
    pub fn new(interrupt: &'a Interrupt) -> Self {
        Self { interrupt, lacks_runtime: false }
    }

    pub fn judge(&mut self, graph: &Operators) -> Result<LoadVerdict, Cancelled> {
        if let Some(verdict) = judge_closed_calls(graph) {
            return Ok(verdict);
        }
        if self.lacks_runtime {
            return Ok(LoadVerdict::unchecked(NO_RUNTIME, None));
        }
        // The level above this one only rearranges weights for the processor, which would copy them all.
        let optimised = try_load(&graph.model.path, Optimize::Extended, self.interrupt)?;
        let failure = match optimised {
            Loading::Refused(why) | Loading::NoKernel(why) => why,
            Loading::Crashed => "it crashes".into(),
            other => return Ok(self.verdict_on(graph, other)),
        };
        Ok(match try_load(&graph.model.path, Optimize::None, self.interrupt)? {
            Loading::Loaded => LoadVerdict {
                needs_optimisers_off: true,
                ..LoadVerdict::new(Verdict::Passed, Some(optimiser_fault(&failure)))
            },
            other => self.verdict_on(graph, other),
        })
    }

    fn verdict_on(&mut self, graph: &Operators, loading: Loading) -> LoadVerdict {
        match loading {
            Loading::Loaded => LoadVerdict::new(Verdict::Passed, None),
            Loading::NoRuntime(why) => {
                self.lacks_runtime = true;
                let warning = Finding::warning(&RUN_RUNTIME, format!("no graph was loaded: {why}"));
                LoadVerdict {
                    no_runtime: Some(warning.help("`lineage-tui doctor` fetches it".to_owned())),
                    ..LoadVerdict::unchecked(NO_RUNTIME, None)
                }
            }
            Loading::NoAnswer(why) => LoadVerdict::unchecked(&why, None),
            Loading::NoKernel(why) => {
                let message = format!("ONNX Runtime cannot load the graph on the CPU: {why}");
                LoadVerdict::unchecked("it needs another provider", Some(Finding::warning(&ONNX_NO_KERNEL, message)))
            }
            Loading::Refused(why) => judge_refusal(graph, &why),
            Loading::Crashed => LoadVerdict::refused("ONNX Runtime crashes while it loads the graph".into()),
        }
    }
}

/// A call that we did not expand would make ONNX Runtime recurse, or inline without bound.
fn judge_closed_calls(graph: &Operators) -> Option<LoadVerdict> {
    let is_closed = |&node: &NodeId| graph.nodes[node].is_closed_call();
    let call = graph.order.iter().copied().find(is_closed)?;
    let function = |node: NodeId| (graph.proto(node).full_op(), graph.proto(node).overload());
    let is_recursive = graph.holders(call).into_iter().any(|holder| function(holder) == function(call));
    Some(if is_recursive {
        LoadVerdict::refused(format!("the function `{}` calls itself", graph.proto(call).op_type()))
    } else {
        LoadVerdict::unchecked("its functions nest or multiply past our limits", None)
    })
}

fn optimiser_fault(why: &str) -> Finding {
    let message = format!("ONNX Runtime loads the graph only with its optimisers off; with them on: {why}");
    Finding::warning(&ONNX_OPTIMISER, message).help("run it with `--optimize none`".to_owned())
}

fn judge_refusal(graph: &Operators, why: &str) -> LoadVerdict {
    let custom = custom_operators(graph);
    if custom.is_empty() {
        return LoadVerdict::refused(format!("ONNX Runtime refuses the graph: {why}"));
    }
    let message = format!("the graph needs a library of custom operators for {}; without one: {why}", listed(custom));
    LoadVerdict::unchecked("it has custom operators", Some(Finding::warning(&ONNX_CUSTOM_OPERATOR, message)))
}

/// Those of a domain that the model imports, and that neither ONNX Runtime nor the model's own functions define.
fn custom_operators(graph: &Operators) -> BTreeSet<String> {
    let local: HashSet<_> = graph.model.header.functions.iter().map(|function| function.domain()).collect();
    let mut custom = BTreeSet::new();
    for &node in &graph.order {
        let domain = plain_domain(graph.proto(node).domain());
        if !RUNTIME_DOMAINS.contains(&domain) && !local.contains(domain) && graph.opset(node).is_some() {
            custom.insert(graph.proto(node).full_op());
        }
    }
    custom
}
