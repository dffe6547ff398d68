//! The report of `run`.

use std::{collections::BTreeMap, time::Duration};

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::stopped::Stopped;
use crate::{
    engine::{debugger::Debugger, pipeline::TaskAnswer, run::outputs::OutputView},
    finding::Printable,
    tensor::{counted, duration},
};

/// The text lists this many outputs. JSON has them all.
const OUTPUTS_SHOWN: usize = 40;
/// The logits of a long text take too long to measure for one line.
const MAX_MEASURED: usize = 1 << 22;
const MAX_COLUMN_WIDTH: usize = 60;

#[derive(Default, Serialize)]
pub struct Report {
    pub outputs: Outputs,
    invocations: usize,
    pub stopped: Option<Stopped>,
    /// The new tokens of a text model. In a terminal they have been printed as they came.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    /// The fields of what a model of another task has answered.
    #[serde(flatten)]
    answer: Option<Value>,
    #[serde(skip)]
    answer_lines: Vec<String>,
    /// By the name of their group, such as `scheduler`.
    #[serde(flatten)]
    settings: BTreeMap<&'static str, Settings>,
    /// `None` if the run was refused.
    #[serde(skip)]
    elapsed: Option<Duration>,
}

#[derive(Default)]
pub struct Outputs(pub Vec<OutputView>);

#[derive(Serialize)]
struct OutputType<'a> {
    dtype: &'static str,
    shape: &'a [usize],
}

struct Settings(Vec<(&'static str, Setting)>);

#[derive(Serialize)]
struct Setting {
    value: Value,
    from: String,
    #[serde(skip)]
    text: String,
}

impl Serialize for Outputs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|OutputView { name, tensor, .. }| {
            (
                name,
                OutputType {
                    dtype: tensor.dtype().name(),
                    shape: tensor.shape(),
                },
            )
        }))
    }
}

impl Serialize for Settings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, setting)| (key, setting)))
    }
}

impl Report {
    pub fn of_run(debugger: &Debugger, elapsed: Duration) -> Self {
        let run = &debugger.now.run;
        let generator = debugger.pipeline.as_token_generator();
        let mut settings = BTreeMap::new();
        if let Some(group) = &run.setup.settings {
            let described = group.list.iter().map(|setting| {
                let described = Setting {
                    value: setting.value.clone(),
                    from: setting.origin.clone(),
                    text: setting.text(),
                };
                (setting.key, described)
            });
            settings.insert(group.name, Settings(described.collect()));
        }
        let task = if generator.is_some() {
            None
        } else {
            debugger.pipeline.as_task()
        };
        let answer = task.and_then(|task| task.answer(run));
        Self {
            answer: answer.as_ref().map(TaskAnswer::fields),
            answer_lines: answer.as_ref().map(TaskAnswer::lines).unwrap_or_default(),
            invocations: run.invocations,
            text: generator.map(|generator| generator.text(&generator.generated(run).tokens)),
            settings,
            elapsed: Some(elapsed),
            ..Self::default()
        }
    }
}

impl Printable for Report {
    fn lines(&self) -> Vec<String> {
        let Some(elapsed) = self.elapsed else {
            return vec!["refused, so nothing ran".into()];
        };
        let settings = self.settings.values().flat_map(|settings| &settings.0);
        let line = |(key, Setting { text, from, .. }): &(&str, Setting)| {
            let more = if text.chars().count() > MAX_COLUMN_WIDTH {
                "..."
            } else {
                ""
            };
            format!("{key} = {text:.MAX_COLUMN_WIDTH$}{more} (from {from})")
        };
        let mut lines: Vec<_> = settings.map(line).collect();
        lines.extend(self.outputs.lines());
        lines.extend_from_slice(&self.answer_lines);
        let invocations = counted(self.invocations, "invocation");
        lines.push(match &self.stopped {
            Some(stopped) => stopped.line(&invocations),
            None => format!("finished: {invocations} in {}", duration(elapsed)),
        });
        lines
    }
}

impl Outputs {
    fn lines(&self) -> Vec<String> {
        let shown = &self.0[..self.0.len().min(OUTPUTS_SHOWN)];
        let width = |text_of: fn(&OutputView) -> String| {
            shown
                .iter()
                .map(|view| text_of(view).chars().count())
                .max()
                .unwrap_or(0)
                .min(MAX_COLUMN_WIDTH)
        };
        let name_width = width(|view| view.name.clone());
        let type_width = width(|view| view.tensor.to_string());
        let mut lines = Vec::new();
        for OutputView { name, tensor, .. } in shown {
            if tensor.is_grown() && tensor.len() > MAX_MEASURED {
                lines.push(format!("{name:name_width$}  {tensor}"));
                continue;
            }
            let values = tensor.elements_text(8).unwrap_or_else(|| tensor.stats().spread_text());
            let nonfinite = tensor
                .stats()
                .nonfinite_text()
                .map(|text| format!("  ! {text}"))
                .unwrap_or_default();
            let digest = tensor.digest().short();
            lines.push(format!(
                "{name:name_width$}  {:type_width$}  {digest}  {values}{nonfinite}",
                tensor.to_string()
            ));
        }
        if self.0.len() > OUTPUTS_SHOWN {
            lines.push(format!("... and {} more", self.0.len() - OUTPUTS_SHOWN));
        }
        lines
    }
}
