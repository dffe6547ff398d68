//! `--headroom` and `:headroom`

use std::path::PathBuf;

use super::{Headroom, survey::HeadroomSurvey};
use crate::{
    engine::{
        debugger::{Debugger, Stop},
        diagnose::{
            About, Command, CommandLine, Diagnosed, Diagnosis, DiagnosisError, Method, Need, Parameter, Question,
            Survey, Syntax, Takes,
        },
    },
    format::files::{self, Content},
};

static LIST: Parameter = Parameter::new(
    "headroom",
    Syntax::Target("FILE"),
    "Rank the operators by how close they come to float16's limit, and write those to keep in float32 here",
);

static ABOUT: About = About {
    name: "headroom",
    activity: "measuring the headroom",
    needs: Need::RUN,
    command_line: Some(CommandLine::RunFlag(&LIST)),
    command: Some(Command {
        argument: "[FILE]",
        takes: Takes::Path(&LIST),
        help: "rank the operators by how close they come to float16's limit; FILE gets those to keep in float32",
    }),
    rules: &[],
};

pub struct HeadroomDiagnosis;

impl Diagnosis for HeadroomDiagnosis {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn method(&self, _: &Question) -> Method {
        Method::Survey(begin)
    }
}

struct Measuring {
    survey: HeadroomSurvey,
    /// Gets the nodes to keep in float32.
    list: Option<PathBuf>,
}

fn begin(question: &Question) -> Result<Box<dyn Survey>, DiagnosisError> {
    let list = question.arguments.path(&LIST).map(PathBuf::from);
    if let Some(file) = &list {
        files::check_writable(file, Content::Other)?;
    }
    Ok(Box::new(Measuring { survey: HeadroomSurvey::default(), list }))
}

impl Survey for Measuring {
    fn observe(&mut self, debugger: &Debugger) {
        self.survey.observe(debugger);
    }

    fn finish(self: Box<Self>, debugger: &mut Debugger, stop: &Stop) -> Result<Diagnosed, DiagnosisError> {
        let is_finished = matches!(stop, Stop::Finished);
        if !is_finished && !self.survey.has_seen_invocation() {
            return Err(DiagnosisError::RunUnfinished { leaves: None });
        }
        let mut headroom = self.survey.finish(is_finished);
        let Some(file) = self.list else {
            return Ok(judged(headroom));
        };
        let written = headroom.write(&file, debugger);
        let mut diagnosed = judged(headroom);
        if written.is_ok() {
            diagnosed.headline += &format!("; the list is in {}", file.display());
        }
        let line = format!("{}, and `repair --to float16` writes the verified model", diagnosed.headline);
        diagnosed.written = Some(written.map(|()| line).map_err(DiagnosisError::refused));
        Ok(diagnosed)
    }
}

fn judged(headroom: Headroom) -> Diagnosed {
    Diagnosed::judged(headroom.summary(), headroom.checks.clone(), Vec::from_iter(headroom.warning()), headroom)
}
