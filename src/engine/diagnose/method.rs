//! The ways in which a question is answered.

use super::{Diagnosed, DiagnosisError, Question};
use crate::engine::{
    context::Context,
    debugger::{Debugger, Goal, Stop},
};

pub type Alone = fn(&Question, &Context) -> Result<Diagnosed, DiagnosisError>;

pub type BeginSurvey = fn(&Question) -> Result<Box<dyn Survey>, DiagnosisError>;

pub enum Method {
    /// By work of its own. In the interface, the run can be stepped meanwhile.
    Alone(Alone),
    /// By watching one whole run, whose sessions it shares.
    Survey(BeginSurvey),
    /// By taking the interface's run to the place in question.
    Move(Goal),
}

pub trait Survey {
    /// Called before each operation of the run, and once at its end.
    fn observe(&mut self, debugger: &Debugger);

    /// `stop` is how the run ended. The debugger may have been taken back to where it was before.
    fn finish(self: Box<Self>, debugger: &mut Debugger, stop: &Stop) -> Result<Diagnosed, DiagnosisError>;
}
