//! `--inside` and `:inside`

use std::sync::Arc;

use super::Inside;
use crate::{
    engine::{
        debugger::{Debugger, Stop, Unseen},
        diagnose::{
            About, Command, CommandLine, Diagnosed, Diagnosis, DiagnosisError, Method, Need, Parameter, Question,
            Survey, Syntax, Takes, Topic,
        },
        run::Invocation,
    },
    finding::Unchecked,
};

static FLAG: Parameter = Parameter::new(
    "inside",
    Syntax::Switch,
    "For a GGUF: give the statistics of each block's tensors, in the last pass before the run ends or stops",
);

static ABOUT: About = About {
    name: "inside",
    activity: "looking inside",
    needs: Need {
        is_met: |opened| {
            opened
                .pipeline
                .as_ref()
                .is_some_and(|pipeline| pipeline.as_foreign_decoder().is_some())
        },
        what: "a GGUF",
        refusal: "this is for the run of a GGUF; `i` goes into the operators of a graph",
    },
    command_line: Some(CommandLine::RunFlag(&FLAG)),
    command: Some(Command {
        argument: "",
        takes: Takes::Nothing,
        help: "list the tensors of each block of a GGUF, in the run's last pass",
    }),
    rules: &[],
};

pub struct LookInside;

impl Diagnosis for LookInside {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn method(&self, _: &Question) -> Method {
        Method::Survey(|_| Ok(Box::new(LastPass::default())))
    }

    /// What it finds is listed with the faults of the run.
    fn topic(&self, _: &Question) -> Option<Topic> {
        None
    }
}

#[derive(Default)]
struct LastPass {
    unseen: Unseen,
    decoded: Option<Arc<Invocation>>,
}

impl Survey for LastPass {
    fn observe(&mut self, debugger: &Debugger) {
        let Some((done, generator)) = self.unseen.take(debugger).zip(debugger.pipeline.as_token_generator()) else {
            return;
        };
        let invoke = debugger.program().plan.invoke_at(done.op);
        if invoke.is_some_and(|invoke| &*invoke.name == generator.labels().decoder_step) {
            self.decoded = Some(done.clone());
        }
    }

    fn finish(self: Box<Self>, debugger: &mut Debugger, stop: &Stop) -> Result<Diagnosed, DiagnosisError> {
        let decoded = self.decoded.filter(|_| !matches!(stop, Stop::Interrupted));
        let Some(pass) = decoded.and_then(|done| debugger.pass_of(&done)) else {
            let leaves = Some(Unchecked::new("the inside of the decoder", "the run made no pass to look at"));
            return Err(DiagnosisError::RunUnfinished { leaves });
        };
        let inside = Inside::of(pass.map_err(DiagnosisError::refused)?, debugger.context());
        Ok(inside.map_err(DiagnosisError::refused)?.diagnosed())
    }
}
