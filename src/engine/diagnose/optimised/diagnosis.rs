//! `:optimised`

use std::path::Path;

use super::Optimised;
use crate::{
    engine::{
        context::Context,
        diagnose::{
            About, Command, Diagnosed, Diagnosis, DiagnosisError, Method, Need, Question, Report, Takes, Topic,
        },
        runtime::isolated::{DEFAULT_TIME_LIMIT, IsolatedRuntime, SessionOptions},
    },
    finding::Printout,
};

static ABOUT: About = About {
    name: "optimised",
    activity: "optimising",
    needs: Need::GRAPH,
    command_line: None,
    command: Some(Command {
        argument: "",
        takes: Takes::Nothing,
        help: "show the graph before and after ONNX Runtime's optimisers",
    }),
    rules: &[],
};

pub struct Optimisers;

impl Diagnosis for Optimisers {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn method(&self, _: &Question) -> Method {
        Method::Alone(optimise_selected_graph)
    }

    /// It judges nothing, so nothing is filed.
    fn topic(&self, _: &Question) -> Option<Topic> {
        None
    }
}

fn optimise_selected_graph(question: &Question, context: &Context) -> Result<Diagnosed, DiagnosisError> {
    let graph = question.selected_graph().ok_or(DiagnosisError::usage(Need::GRAPH.refusal))?;
    let options = SessionOptions::of(&context.settings);
    let optimised = IsolatedRuntime::new(DEFAULT_TIME_LIMIT, &context.progress)
        .and_then(|mut isolated| Optimised::take(graph.clone(), &options, &mut isolated))
        .map_err(DiagnosisError::refused)?;
    Ok(Diagnosed::measured(optimised.summary(), optimised))
}

impl Report for Optimised {
    fn printout(&self, _: &Path) -> Printout {
        Printout { lines: vec![self.summary()], ..Printout::default() }
    }
}
