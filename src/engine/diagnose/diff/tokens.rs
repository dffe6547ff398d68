//! Two text models on the same text. B is fed A's tokens, so that one early difference does not hide the rest.

use std::fmt;

use serde::Serialize;

use super::{
    Options,
    operators::{Contender, OperatorGap, Ranking, rank},
    push_new, reference_and_other,
    rerun::RerunError,
    rules::DIFF_PARTS,
};
use crate::{
    engine::{
        debugger::{Debugger, Goal, Stride, Unfinished},
        pipeline::{Generated, Labels, PROMPT, Request, TokenGenerator},
        probe::{Call, as_taken},
        run::RunError,
    },
    finding::{Checks, Claim, Finding, Verdict},
    tensor::{
        brief,
        compare::{Measure, Tolerance, compare, kl_divergence},
        counted,
    },
};

pub struct TextModel<'a> {
    pub debugger: Debugger,
    pub generator: &'a dyn TokenGenerator,
}

#[derive(Default)]
pub struct TokenDiff {
    pub labels: Labels,
    pub prompts: Vec<ComparedPrompt>,
    /// By component.
    pub rankings: Vec<(&'static str, Ranking)>,
    pub notes: Vec<String>,
    pub findings: Vec<Finding>,
    pub checks: Checks,
}

pub struct ComparedPrompt {
    pub prompt: String,
    pub tokens: Vec<ComparedToken>,
    /// A's, and the one that makes B repeat A's text.
    requests: [Request; 2],
}

#[derive(Serialize)]
pub struct ComparedToken {
    /// The token that A chooses.
    pub a: i64,
    /// The token that B would choose.
    pub b: i64,
    pub a_text: String,
    pub b_text: String,
    /// KL(A ‖ B), in nats.
    pub kl: f64,
    /// B's, with A's as the reference.
    #[serde(skip)]
    pub logits: Measure,
    /// Each side's likeliest tokens, as text.
    #[serde(skip)]
    pub candidates: [Vec<(String, f32)>; 2],
}

/// Over some tokens.
#[derive(Serialize)]
pub struct Figures {
    /// The first for which the two would choose differently.
    first_token: Option<usize>,
    pub mean_kl: f64,
    top1_agreement: f64,
    #[serde(skip)]
    count: usize,
}

impl TokenDiff {
    /// `prompts` replace that of the request.
    pub(super) fn of(
        models: &mut [TextModel; 2],
        request: &Request,
        prompts: Option<&[String]>,
        options: &Options,
    ) -> Result<Self, Unfinished> {
        let mut diff = Self {
            labels: models[0].generator.labels(),
            ..Self::default()
        };
        let requests = match prompts {
            Some(prompts) => prompts.iter().map(|prompt| request.clone().with(&PROMPT, prompt)).collect(),
            None => vec![request.clone()],
        };
        for request in requests {
            let compared = diff.compare_prompt(models, request, options.tolerance)?;
            options.context.progress.note(compared.summary());
            diff.prompts.push(compared);
        }
        diff.judge();
        if options.may_rerun
            && let Err(why) = diff.rank_layers(models, options.tolerance)
        {
            diff.notes.push(why.note());
        }
        Ok(diff)
    }

    fn compare_prompt(
        &mut self,
        [a, b]: &mut [TextModel; 2],
        request: Request,
        tolerance: Tolerance,
    ) -> Result<ComparedPrompt, Unfinished> {
        let of_a = a.generate(&request)?;
        let forced = b.generator.repeating(&request, &of_a);
        if !b.reads_prompt_as(&request, &of_a.prompt)? {
            self.fail("B's tokenizer or chat template gives the prompt other tokens than A's; B was fed A's".into());
        }
        let of_b = b.generate(&forced)?;
        for debugger in [&a.debugger, &b.debugger] {
            for warning in &debugger.invoker.warnings {
                self.add_finding(warning.clone());
            }
            push_new(&mut self.checks.unchecked, debugger.now.run.setup.unchecked().iter().cloned());
        }
        if of_b.len() < of_a.len() {
            self.fail(format!("B ends at token {}, which is an end token only for it", of_b.len()));
        }
        let token = |index| ComparedToken::at(index, [&of_a, &of_b], a.generator, tolerance);
        Ok(ComparedPrompt {
            prompt: request.get(&PROMPT).unwrap_or_default().into(),
            tokens: (0..of_a.len().min(of_b.len())).map(token).collect(),
            requests: [request, forced],
        })
    }

    /// Gives whether it is new, since each prompt may bring the same again.
    fn add_finding(&mut self, finding: Finding) -> bool {
        let is_new = self.findings.iter().all(|known| known.message != finding.message);
        if is_new {
            self.findings.push(finding);
        }
        is_new
    }

    fn fail(&mut self, message: String) {
        if self.add_finding(Finding::error(&DIFF_PARTS, message)) {
            self.checks.failed += 1;
        }
    }

    fn judge(&mut self) {
        let tokens = || self.prompts.iter().flat_map(|prompt| &prompt.tokens);
        for token in tokens() {
            let verdict = if token.a == token.b {
                Verdict::from(&token.logits)
            } else {
                Verdict::Failed
            };
            self.checks.add("a token", verdict);
        }
        if let Some((index, token)) = tokens().enumerate().find(|(_, token)| token.logits.differs()) {
            let message = format!("the logits first differ at new token {index}: {}", token.logits);
            self.findings.push(Finding::error(&DIFF_PARTS, message));
        }
    }

    /// Of the prompts whose logits differ, the one with the largest KL, and its first such token. The layers are ranked
    /// there.
    pub(super) fn first_of_worst_prompt(&self) -> Option<(&ComparedPrompt, usize)> {
        let prompts = self.prompts.iter();
        let differing = prompts.filter_map(|prompt| Some((prompt, prompt.first_differing()?)));
        differing.max_by(|(a, _), (b, _)| a.figures().mean_kl.total_cmp(&b.figures().mean_kl))
    }

    fn rank_layers(&mut self, [a, b]: &mut [TextModel; 2], tolerance: Tolerance) -> Result<(), RerunError> {
        let Some((prompt, token)) = self.first_of_worst_prompt() else {
            return Ok(());
        };
        a.run_past_decoder(&prompt.requests[0], token)?;
        b.run_past_decoder(&prompt.requests[1], token)?;
        for component in [self.labels.encoder_step, self.labels.decoder_step] {
            let (Some(of_a), Some(mut of_b)) = (a.latest_call(component), b.latest_call(component)) else {
                continue;
            };
            share_float_inputs(&of_a, &mut of_b);
            let (reference, other) = reference_and_other(a.contender(of_a), b.contender(of_b));
            let ranking = rank(&reference, &other, tolerance)?;
            self.checks.unchecked.extend_from_slice(&ranking.unchecked);
            push_new(&mut self.notes, ranking.notes.iter().cloned());
            self.rankings.push((component, ranking));
        }
        Ok(())
    }

    pub fn tokens(&self) -> impl Iterator<Item = &ComparedToken> + Clone {
        self.prompts.iter().flat_map(|prompt| &prompt.tokens)
    }

    pub(super) fn figures(&self) -> Figures {
        Figures::of(self.tokens())
    }

    /// The operators of all components, the worst first.
    pub fn ranked(&self) -> Vec<(&str, &OperatorGap)> {
        let mut gaps = Vec::new();
        for (component, ranking) in &self.rankings {
            gaps.extend(ranking.gaps.iter().map(|gap| (*component, gap)));
        }
        gaps.sort_by(|(_, a), (_, b)| b.added.total_cmp(&a.added));
        gaps
    }

    pub fn headline(&self) -> String {
        let figures = self.figures();
        let failed = match figures.first_token {
            None => "the models choose the same tokens, but differ",
            Some(_) => "the models differ",
        };
        format!("{}; {figures}", self.checks.headline(Claim { passed: "the models agree", failed }))
    }
}

impl TextModel<'_> {
    fn generate(&mut self, request: &Request) -> Result<Generated, Unfinished> {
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

    /// Whether its own tokenizer and chat template make these tokens of the prompt.
    fn reads_prompt_as(&mut self, request: &Request, tokens: &[i64]) -> Result<bool, RunError> {
        let Some(input) = self.generator.prompt_input() else {
            return Ok(true);
        };
        self.debugger.start(request)?;
        let own = self.debugger.now.run.value(input).and_then(|own| own.integers());
        Ok(own.as_deref() == Some(tokens))
    }

    fn run_past_decoder(&mut self, request: &Request, token: usize) -> Result<(), Unfinished> {
        let end = self.generator.before_decoder(token) + 1;
        self.debugger.run_to(request, Goal::Seek(end), |_| {})
    }

    fn contender(&self, call: Call) -> Contender {
        let context = self.debugger.context().clone();
        Contender { call, context }
    }

    fn latest_call(&self, component: &str) -> Option<Call> {
        let program = self.debugger.program();
        let latest = self.debugger.now.latest.iter().flatten();
        let own =
            latest.filter(|done| program.plan.invoke_at(done.op).is_some_and(|invoke| *invoke.name == *component));
        Call::of(program, own.max_by_key(|done| done.index)?).ok()
    }
}

/// B's cache holds the errors of its earlier tokens, so it gets A's wherever that fits.
fn share_float_inputs(a: &Call, b: &mut Call) {
    for (name, tensor) in a.named_inputs() {
        let own = b.graph.find(name).and_then(|input| b.inputs.get_mut(&input));
        if let Some(own) = own.filter(|own| own.dtype().is_float() && own.shape() == tensor.shape()) {
            *own = as_taken(&b.graph, name, tensor);
        }
    }
}

impl ComparedPrompt {
    fn first_differing(&self) -> Option<usize> {
        self.tokens.iter().position(|token| token.logits.differs())
    }

    pub(super) fn figures(&self) -> Figures {
        Figures::of(self.tokens.iter())
    }

    pub fn summary(&self) -> String {
        let quoted = format!("{:?}", self.prompt);
        format!("{quoted:.40}: {}", self.figures())
    }
}

impl ComparedToken {
    fn at(index: usize, texts: [&Generated; 2], generator: &dyn TokenGenerator, tolerance: Tolerance) -> Self {
        let [reference, other] = texts.map(|text| text.logits(index));
        // Exporters pad the vocabulary differently.
        let common = reference.len().min(other.len());
        let [reference, other] = [reference, other].map(|logits| logits.slice(1, 0..common));
        let [a, b] = texts.map(|text| text.candidates(index).next().map_or(0, |(id, _)| id));
        let as_text = |(id, probability)| (generator.piece(id), probability);
        Self {
            a,
            b,
            a_text: generator.piece(a),
            b_text: generator.piece(b),
            kl: kl_divergence(&reference.to_f32(), &other.to_f32()),
            logits: compare(&reference, &other, tolerance),
            candidates: texts.map(|text| text.candidates(index).map(as_text).collect()),
        }
    }
}

impl Figures {
    fn of<'a>(tokens: impl Iterator<Item = &'a ComparedToken> + Clone) -> Self {
        let count = tokens.clone().count();
        Self {
            first_token: tokens.clone().position(|token| token.a != token.b),
            mean_kl: tokens.clone().map(|token| token.kl).sum::<f64>() / count.max(1) as f64,
            top1_agreement: tokens.filter(|token| token.a == token.b).count() as f64 / count.max(1) as f64,
            count,
        }
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let tokens = counted(self.count, "token");
        let agreement = self.top1_agreement * 100.0;
        write!(f, "{tokens}, top-1 agreement {agreement:.1}%, mean KL {} nats", brief(self.mean_kl))
    }
}
