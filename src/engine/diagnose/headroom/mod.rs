//! How close each operator comes to the largest float16, over a whole run.

mod diagnosis;
mod list;
mod printout;
mod survey;

pub use diagnosis::HeadroomDiagnosis;
use serde::Serialize;

use crate::{
    finding::{Checks, Conclusion},
    graph::operators::Holder,
    tensor::{HALF_MAX, brief, counted},
};

#[derive(Default, Serialize)]
pub struct Peak {
    pub component: String,
    pub node: String,
    /// The nodes that held it when it made its largest value.
    pub within: Vec<Holder>,
    pub op: String,
    /// The largest finite magnitude that it made, or infinity if it made one from finite values.
    #[serde(rename = "absmax")]
    pub made: f64,
    /// Of the workflow's loop, when it made its largest value.
    pub iteration: Option<u64>,
    /// Whether it must stay in float32: by its magnitudes, until a repair has been verified.
    keep: bool,
    /// The largest finite magnitude that it read, weights included.
    #[serde(skip)]
    pub read: f64,
    /// Its name with the nodes that hold it, which tells two nodes of one name apart.
    #[serde(skip)]
    pub qualified: String,
    /// Without a name, no converter can be told of it.
    #[serde(skip)]
    is_named: bool,
}

#[derive(Default, Serialize)]
pub struct Headroom {
    /// The highest first.
    #[serde(rename = "headroom")]
    pub peaks: Vec<Peak>,
    /// The nodes that ran, and saw nothing but zeros or no float at all.
    #[serde(skip)]
    idle: Vec<Peak>,
    /// Whether a repair has said which nodes to keep.
    #[serde(skip)]
    pub is_verified: bool,
    /// Each node that was measured has passed.
    #[serde(skip)]
    pub checks: Checks,
}

impl Peak {
    pub fn needs_float32(&self) -> bool {
        self.keep
    }

    pub fn text(&self) -> String {
        let mut text = match self.made / HALF_MAX {
            f64::INFINITY => "overflowed".into(),
            share @ 1.0.. => format!("{}, {}× the limit", brief(self.made), brief(share)),
            share => format!("{}, {:.1}%", brief(self.made), share * 100.0),
        };
        for Holder { node, iteration } in self.within.iter().rev() {
            if let Some(iteration) = iteration {
                text += &format!(" in iteration {iteration} of `{node}`");
            }
        }
        if let Some(iteration) = self.iteration {
            text += &format!(" in iteration {iteration}");
        }
        text
    }
}

impl Headroom {
    pub fn summary(&self) -> String {
        let at_least = match self.checks.conclusion() {
            Conclusion::NothingChecked => return "no operator could be measured".into(),
            Conclusion::PassedInPart => "at least ",
            _ => "",
        };
        let kept = counted(self.count_to_keep(), "node");
        let state = if self.is_verified {
            "to keep in float32"
        } else {
            "near or past float16's limit"
        };
        let highest = match self.peaks.first() {
            Some(peak) => format!("the highest is `{}` of {}: {}", peak.node, peak.component, peak.text()),
            None => "no float was made".into(),
        };
        format!("{at_least}{kept} {state}, of {} measured; {highest}", self.checks.passed)
    }
}
