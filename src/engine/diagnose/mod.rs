//! The questions that can be asked about a model. Each is a folder here, and a row in [`DIAGNOSES`].
//!
//! Its subcommand or flag, its `:` command, its place in Findings, its progress and its JSON follow from that row.

mod about;
mod diagnosed;
mod error;
mod method;
mod parameter;
mod question;
mod topic;

pub mod bisect;
mod case;
pub mod cause;
pub mod check;
mod conversations;
pub mod diff;
mod fluency;
pub mod headroom;
mod inputs;
pub mod inside;
mod invariance;
pub mod kv_cache;
pub mod nonfinite;
pub mod optimised;
pub mod profile;
mod running;
pub mod trace;

pub use about::{About, Command, CommandLine, Group, Need, Subcommand, Takes};
pub use diagnosed::{Diagnosed, Report};
pub use error::DiagnosisError;
pub use method::{Alone, BeginSurvey, Method, Survey};
pub use parameter::{Argument, Arguments, Parameter, Syntax};
pub use question::{Question, Selection};
pub use topic::Topic;

use super::open::Source;
use crate::finding::Printout;

/// In the order of the help, and of the text of a run that several have surveyed.
pub static DIAGNOSES: &[&dyn Diagnosis] = &[
    &cause::Diagnose,
    &check::Check,
    &diff::DiffDiagnosis,
    &trace::TraceDiagnosis,
    &nonfinite::FirstNonfinite,
    &headroom::HeadroomDiagnosis,
    &profile::ProfileDiagnosis,
    &kv_cache::KvCache,
    &inside::LookInside,
    &bisect::Bisect,
    &optimised::Optimisers,
];

pub trait Diagnosis: Sync {
    fn about(&self) -> &'static About;

    /// How the question is answered. This is asked on the interface's thread, so it reads no file.
    fn method(&self, question: &Question) -> Method;

    /// Where the answer is filed in Findings, or a refusal. `None` if only the answer can say.
    fn topic(&self, question: &Question) -> Option<Topic> {
        Some(Topic::titled(self.about().activity).on(question.request()))
    }

    /// Whether the interface shows its progress and its answer in Findings, and not in Results.
    fn answers_in_findings(&self) -> bool {
        false
    }

    /// What the subcommand opens in the interface, if it is given in a terminal. `None` prints the answer.
    fn source_to_browse(&self, _question: &Question) -> Option<Source> {
        None
    }

    /// The fields that the subcommand's JSON has even when the question is refused.
    fn printout_of_refusal(&self) -> Printout {
        Printout::default()
    }
}

/// A question, with the diagnosis that answers it.
pub struct Inquiry {
    pub diagnosis: &'static dyn Diagnosis,
    pub question: Question,
}

impl Inquiry {
    pub fn method(&self) -> Method {
        self.diagnosis.method(&self.question)
    }

    pub fn topic(&self) -> Option<Topic> {
        self.diagnosis.topic(&self.question)
    }

    /// Gives the answer the question's topic, unless it has one of its own.
    pub fn filed(&self, mut diagnosed: Diagnosed) -> Diagnosed {
        diagnosed.topic = diagnosed.topic.or_else(|| self.topic());
        diagnosed
    }
}

pub fn diagnosis_named(name: &str) -> Option<&'static dyn Diagnosis> {
    DIAGNOSES.iter().copied().find(|diagnosis| diagnosis.about().name == name)
}
