//! `--check-cache` and `:check-cache`

use std::path::Path;

use serde_json::json;

use super::{CacheCheck, check_cache, of_record, rules::RULES};
use crate::{
    engine::{
        debugger::{Debugger, Stop},
        diagnose::{
            About, Command, CommandLine, Diagnosed, Diagnosis, DiagnosisError, Method, Need, Parameter, Question,
            Report, Survey, Syntax, Takes, Topic,
        },
        pipeline::Pipeline,
        run::Run,
    },
    finding::{Printout, Unchecked, quoted},
};

static FLAG: Parameter = Parameter::new(
    "check-cache",
    Syntax::Switch,
    "For a text model or its record: compare cached decoding with a fresh pass for each token",
);

static ABOUT: About = About {
    name: "check-cache",
    activity: "checking the cache",
    needs: Need {
        is_met: |opened| opened.pipeline.as_deref().is_some_and(may_decode),
        what: "a text model, or a record with a KV cache",
        refusal: "this is no text model, and no record with a KV cache",
    },
    command_line: Some(CommandLine::RunFlag(&FLAG)),
    command: Some(Command {
        argument: "",
        takes: Takes::Nothing,
        help: "compare cached decoding with a fresh pass for each token",
    }),
    rules: RULES,
};

fn may_decode(pipeline: &dyn Pipeline) -> bool {
    pipeline.as_token_generator().is_some() || (pipeline.as_replay().is_some() && pipeline.program().plan.has_cache())
}

pub struct KvCache;

pub struct CacheReport {
    pub check: CacheCheck,
    /// The text of each new token.
    pub tokens: Vec<String>,
}

impl Diagnosis for KvCache {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn method(&self, _: &Question) -> Method {
        Method::Survey(|_| Ok(Box::new(Generation::default())))
    }

    /// A fork gives the same request another text, so the tokens tell two questions apart.
    fn topic(&self, _: &Question) -> Option<Topic> {
        None
    }
}

/// Keeps the run as it ends, with the tokens that it has generated with the cache.
#[derive(Default)]
struct Generation {
    run: Run,
}

impl Survey for Generation {
    fn observe(&mut self, debugger: &Debugger) {
        self.run.clone_from(&debugger.now.run);
    }

    fn finish(self: Box<Self>, debugger: &mut Debugger, stop: &Stop) -> Result<Diagnosed, DiagnosisError> {
        let pipeline = debugger.pipeline.clone();
        // The program's own logits are judged, so its replay need not have come to the end.
        if let Some(replay) = pipeline.as_replay() {
            return of_record::check(replay.record(), debugger);
        }
        if !matches!(stop, Stop::Finished) {
            let leaves = Some(Unchecked::new("the KV cache", "the run did not reach its end"));
            return Err(DiagnosisError::RunUnfinished { leaves });
        }
        let generator = pipeline
            .as_token_generator()
            .ok_or_else(|| DiagnosisError::usage(ABOUT.needs.refusal))?;
        let generated = generator.generated(&self.run);
        let check = check_cache(debugger, generator, &generated)?;
        let tokens: Vec<_> = generated.tokens.iter().map(|&id| generator.piece(id)).collect();

        let text = quoted(&tokens.concat());
        let topic = Topic::titled(format!("checking the cache, on the text {text}")).told_apart_by(&tokens);
        let findings = Vec::from_iter(check.finding());
        let diagnosed =
            Diagnosed::judged(check.summary(), check.checks.clone(), findings, CacheReport { check, tokens });
        Ok(Diagnosed { topic: Some(topic), ..diagnosed })
    }
}

impl Report for CacheReport {
    fn printout(&self, _: &Path) -> Printout {
        let check = &self.check;
        let fields = json!({"cache": {
            "first_token": check.first_token,
            "first_layer": check.first_layer(),
            "errors": check.errors,
            "with_rounding": check.with_rounding,
        }});
        let lines = vec![check.summary()];
        Printout { lines, ..Printout::json_of(&fields) }
    }
}
