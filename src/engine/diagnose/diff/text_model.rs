//! One side of a comparison of text models.

use std::slice;

use serde_json::Value;

use super::operators::Contender;
use crate::engine::{
    debugger::{Debugger, Goal, Stride, Unfinished},
    pipeline::{Generated, Request, TokenGenerator},
    probe::Call,
    run::{RunError, Setting},
};

pub struct TextModel<'a> {
    pub debugger: Debugger,
    pub generator: &'a dyn TokenGenerator,
    /// With this side's own flags.
    pub request: Request,
}

impl TextModel<'_> {
    pub fn generate(&mut self, request: &Request) -> Result<Generated, Unfinished> {
        let mut begun = 0;
        self.debugger.run_to(request, Goal::Forward(Stride::All), |debugger| {
            let Some(frame) = debugger.now.run.frames.first().filter(|frame| frame.iteration >= begun) else {
                return;
            };
            let progress = &debugger.context().progress;
            if begun == 0 {
                progress.expect(frame.limit);
            }
            _ = progress.advance(1);
            begun = frame.iteration + 1;
        })?;
        Ok(self.generator.generated(&self.debugger.now.run))
    }

    /// What its own tokenizer and chat template make of the prompt. A model of speech has none.
    pub fn prompt_tokens(&mut self, request: &Request) -> Result<Option<Vec<i64>>, RunError> {
        let Some(input) = self.generator.prompt_input() else {
            return Ok(None);
        };
        self.debugger.start(request)?;
        Ok(self.debugger.now.run.value(input).and_then(|own| own.integers()))
    }

    /// Those of the run that was started last.
    pub fn end_tokens(&self) -> Vec<i64> {
        let settings = self.debugger.now.run.setup.settings.iter().flat_map(|group| &group.list);
        let values = settings
            .filter(|setting| setting.key == "eos_token_id")
            .map(|setting| &setting.value);
        let ids = values.flat_map(|ids| ids.as_array().map_or(slice::from_ref(ids), Vec::as_slice));
        ids.filter_map(Value::as_i64).collect()
    }

    /// This is A. Of the runs that were started last.
    pub fn settings_unlike(&self, b: &Self) -> Vec<String> {
        let [of_a, of_b] = [self, b].map(|side| side.debugger.now.run.setup.settings());
        let mut keys: Vec<_> = of_a.iter().chain(of_b).map(|setting| setting.key).collect();
        keys.sort_unstable();
        keys.dedup();
        let unlike = |key: &str| {
            let [in_a, in_b] = [of_a, of_b].map(|side| side.iter().find(|setting| setting.key == key));
            let shown = |setting: Option<&Setting>| {
                setting.map_or("not set".into(), |setting| format!("{:.40} (from {})", setting.text(), setting.origin))
            };
            let differs = in_a.map(|setting| &setting.value) != in_b.map(|setting| &setting.value);
            differs.then(|| format!("`{key}` is {} in A, and {} in B", shown(in_a), shown(in_b)))
        };
        keys.into_iter().filter_map(unlike).collect()
    }

    pub fn is_foreign(&self) -> bool {
        self.generator.as_foreign_decoder().is_some()
    }

    pub fn run_past_decoder(&mut self, request: &Request, token: usize) -> Result<(), Unfinished> {
        let end = self.generator.before_decoder(token) + 1;
        self.debugger.run_to(request, Goal::Seek(end), |_| {})
    }

    pub fn contender(&self, call: Call) -> Contender {
        let context = self.debugger.context().clone();
        Contender { call, context }
    }

    pub fn latest_call(&self, component: &str) -> Option<Call> {
        let program = self.debugger.program();
        let latest = self.debugger.now.latest.iter().flatten();
        let own =
            latest.filter(|done| program.plan.invoke_at(done.op).is_some_and(|invoke| *invoke.name == *component));
        Call::of(program, own.max_by_key(|done| done.index)?).ok()
    }
}
