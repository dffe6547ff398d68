//! The finding about the module at fault: the cause, the symptom, and what to try.

use super::{
    ModuleDiff,
    blame::{Blame, Cause},
    export::Examined,
};
use crate::{engine::diagnose::diff::rules::DIFF_PARTS, finding::Finding, graph::operators::Operators, tensor::brief};

const TRACED: &str =
    "look for an `.item()`, a branch or a loop count, which an export freezes as its example input had it";

impl ModuleDiff {
    pub(super) fn finding(&self, blame: &Blame, examined: &Examined, graph: &Operators) -> Finding {
        let symptom = examined.symptom();
        let title = self.title(blame.call);
        let is_root = blame.call + 1 == self.modules.len();
        let message = match blame.cause {
            Cause::Optimisers => format!("with ONNX Runtime's optimisers on, {symptom}"),
            Cause::Computes if is_root => symptom,
            Cause::Computes | Cause::ComputesFoldedWith(_) => {
                let nearest = match &self.modules[blame.call].nearest {
                    Some((value, error)) if *error <= examined.matching_tolerance() => {
                        format!("`{value}` has its values, and what follows from it does not")
                    }
                    Some((value, error)) => format!("the nearest value, `{value}`, is {}% off", brief(error * 100.0)),
                    None => "no value is near it".into(),
                };
                format!("the graph does not reproduce the output of {title}: {nearest}; {symptom}")
            }
            Cause::Feeds { child, .. } => {
                format!(
                    "the `forward` of {title} gives {} another input in the graph; {symptom}",
                    self.title(child)
                )
            }
            Cause::Fails(node) => format!("{} is a node of {title}; {symptom}", graph.title(node)),
            Cause::Skips(child) => {
                format!("the `forward` of {title} calls {}, and the graph does not; {symptom}", self.title(child))
            }
            Cause::IsAbsent => format!("the graph has no node of {title}; {symptom}"),
            Cause::Drops(node) => {
                format!("{} of {title} drops values at random in the graph; {symptom}", graph.title(node))
            }
            Cause::Draws(node) => {
                format!("{} of {title} draws random numbers in the graph; {symptom}", graph.title(node))
            }
        };
        let subject = &self.record.entries[blame.call].component;
        Finding::error(&DIFF_PARTS, message)
            .about(subject)
            .help(self.help(&blame.cause))
    }

    fn help(&self, cause: &Cause) -> Option<String> {
        Some(match *cause {
            Cause::Computes | Cause::IsAbsent => return None,
            Cause::Optimisers => "it is right with them off, and `bisect` finds the one at fault".into(),
            Cause::ComputesFoldedWith(other) => {
                format!("the exporter has folded it with {}, so either may be at fault", self.title(other))
            }
            Cause::Feeds { folded: Some(part), .. } => {
                format!("{} may be at fault, as the graph lacks its output; or {TRACED}", self.title(part))
            }
            Cause::Feeds { folded: None, .. } | Cause::Fails(_) | Cause::Skips(_) => TRACED.into(),
            Cause::Drops(_) => {
                "export it after `module.eval()`, and give any `F.dropout` `training=self.training`".into()
            }
            Cause::Draws(_) => "make them an input of the module, so that both sides get the same".into(),
        })
    }
}
