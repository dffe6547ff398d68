//! `--profile` and `:profile`

use std::{path::Path, time::Duration};

use serde_json::json;

use super::{Profile, Share, sampled::Sampled};
use crate::{
    engine::{
        debugger::{Debugger, Stop},
        diagnose::{
            About, Command, CommandLine, Diagnosed, Diagnosis, DiagnosisError, Method, Need, Parameter, Question,
            Report, Survey, Syntax, Takes,
        },
    },
    finding::Printout,
    tensor::duration,
};

/// Of each list, in text. JSON has them all.
const SHOWN: usize = 10;

static FLAG: Parameter = Parameter::new(
    "profile",
    Syntax::Switch,
    "Time the operators of the optimised graphs, and rank them over the whole run",
);

static ABOUT: About = About {
    name: "profile",
    activity: "profiling",
    needs: Need::RUN,
    command_line: Some(CommandLine::RunFlag(&FLAG)),
    command: Some(Command {
        argument: "",
        takes: Takes::Nothing,
        help: "rank the operators of the optimised graphs by their time over the whole run",
    }),
    rules: &[],
};

pub struct ProfileDiagnosis;

impl Diagnosis for ProfileDiagnosis {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn method(&self, _: &Question) -> Method {
        Method::Survey(|_| Ok(Box::new(Sampled::default())))
    }
}

impl Survey for Sampled {
    fn observe(&mut self, debugger: &Debugger) {
        self.sample(debugger);
    }

    fn finish(self: Box<Self>, debugger: &mut Debugger, stop: &Stop) -> Result<Diagnosed, DiagnosisError> {
        if matches!(stop, Stop::Interrupted) {
            return Err(DiagnosisError::RunUnfinished { leaves: None });
        }
        let profile = Profile::take(&self, debugger.sessions()).map_err(DiagnosisError::refused)?;
        Ok(Diagnosed::measured(profile.summary(), profile))
    }
}

impl Report for Profile {
    fn printout(&self, _: &Path) -> Printout {
        let mut lines = vec![self.summary()];
        for (title, shares) in self.lists() {
            lines.push(format!("the slowest {title}:"));
            for Share { component, name, op, seconds, .. } in shares.iter().take(SHOWN) {
                let percent = seconds / self.seconds * 100.0;
                let time = duration(Duration::from_secs_f64(*seconds));
                lines.push(format!("{percent:6.1}% {time:>9}  {component} {name} {op}").trim_end().into());
            }
        }
        Printout {
            lines,
            ..Printout::json_of(&json!({"profile": self}))
        }
    }
}
