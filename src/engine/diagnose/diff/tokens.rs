//! Two text models on the same text. B is fed A's tokens, so that one early difference does not hide the rest.

use super::{
    rules::DIFF_PARTS,
    runs::{Contender, OperatorGap, Options, Ranking, RerunError, rank},
};
use crate::{
    engine::{
        debugger::{Debugger, Goal, Stride},
        pipeline::{Generated, Labels, PROMPT, Request, TokenGenerator},
        probe::{Call, as_taken},
    },
    finding::{Checks, Claim, Finding, Verdict},
    tensor::{
        brief,
        compare::{Measure, compare, kl_divergence},
        counted,
    },
};

pub struct Side<'a> {
    pub debugger: Debugger,
    pub generator: &'a dyn TokenGenerator,
}

pub struct TokenComparison {
    /// What each would choose, and the text of that.
    pub a: i64,
    pub b: i64,
    pub a_text: String,
    pub b_text: String,
    /// KL(A ‖ B), in nats.
    pub kl: f64,
    pub logits: Measure,
    /// Each side's likeliest tokens, as text.
    pub candidates: [Vec<(String, f32)>; 2],
}

pub struct PromptComparison {
    pub prompt: String,
    pub tokens: Vec<TokenComparison>,
    requests: [Request; 2],
}

#[derive(Default)]
pub struct TextComparison {
    pub labels: Labels,
    pub prompts: Vec<PromptComparison>,
    /// The prompt, and its first token whose logits differ, at which the layers were ranked.
    pub ranked_at: Option<(usize, usize)>,
    /// By component.
    pub rankings: Vec<(String, Ranking)>,
    pub notes: Vec<String>,
    pub findings: Vec<Finding>,
    pub checks: Checks,
}

/// `prompts` replace that of the request, if there are any.
pub fn compare_tokens(
    sides: &mut [Side; 2],
    request: &Request,
    prompts: &[String],
    options: &Options,
) -> Result<TextComparison, Finding> {
    let mut comparison = TextComparison {
        labels: sides[0].generator.labels(),
        ..TextComparison::default()
    };
    let mut requests: Vec<_> = prompts.iter().map(|prompt| request.clone().with(&PROMPT, prompt)).collect();
    if requests.is_empty() {
        requests.push(request.clone());
    }
    for request in requests {
        let compared = comparison.compare_prompt(sides, request, options)?;
        options.context.progress.note(compared.summary());
        comparison.prompts.push(compared);
    }
    comparison.judge();
    let differing = comparison.prompts.iter().enumerate().filter_map(|(index, prompt)| {
        Some((index, prompt.tokens.iter().position(|token| token.logits.differs())?, prompt.mean_kl()))
    });
    comparison.ranked_at = differing
        .max_by(|a, b| a.2.total_cmp(&b.2))
        .map(|(prompt, token, _)| (prompt, token));
    if options.may_rerun
        && let Err(why) = comparison.rank_layers(sides, options)
    {
        comparison.notes.push(format!("the operators were not compared: {why}"));
    }
    Ok(comparison)
}

fn generate(side: &mut Side, request: &Request, options: &Options) -> Result<Generated, Finding> {
    let mut seen = 0;
    side.debugger.run_to(request, Goal::Forward(Stride::All), |debugger| {
        if let Some(frame) = debugger.now.run.frames.first().filter(|frame| frame.iteration + 1 > seen) {
            options.context.progress.expect(if seen == 0 { frame.limit } else { 0 });
            _ = options.context.progress.advance(1);
            seen = frame.iteration + 1;
        }
    })?;
    Ok(side.generator.generated(&side.debugger.now.run))
}

impl TextComparison {
    fn compare_prompt(
        &mut self,
        [a, b]: &mut [Side; 2],
        request: Request,
        options: &Options,
    ) -> Result<PromptComparison, Finding> {
        let ours = generate(a, &request, options)?;
        let forced = b.generator.repeating(&request, &ours);
        if let Some(slot) = b.generator.prompt_input() {
            b.debugger.start(&request)?;
            if b.debugger.now.run.value(slot).and_then(|own| own.integers()).as_ref() != Some(&ours.prompt) {
                self.fail(
                    "B's tokenizer or chat template gives the prompt other tokens than A's; B was fed A's".into(),
                );
            }
        }
        let theirs = generate(b, &forced, options)?;
        for warning in [&*a, &*b].into_iter().flat_map(|side| &side.debugger.invoker.warnings) {
            if !self.findings.iter().any(|known| known.message == warning.message) {
                self.findings.push(warning.clone());
            }
        }
        for unchecked in [&*a, &*b].into_iter().flat_map(|side| side.debugger.now.run.setup.unchecked()) {
            if !self.checks.unchecked.contains(unchecked) {
                self.checks.unchecked.push(unchecked.clone());
            }
        }
        if theirs.len() < ours.len() {
            self.fail(format!("B ends at token {}, which is an end token only for it", theirs.len()));
        }

        let piece = |id: i64| a.generator.piece(id);
        let mut tokens = Vec::new();
        for index in 0..ours.len().min(theirs.len()) {
            let logits = [&ours, &theirs].map(|side| side.logits(index));
            // Exporters pad the vocabulary differently.
            let common = logits[0].len().min(logits[1].len());
            let [first, second] = logits.map(|logits| logits.slice(1, 0..common));
            let [a, b] = [&ours, &theirs].map(|side| side.candidates(index).next().map_or(0, |(id, _)| id));
            tokens.push(TokenComparison {
                a,
                b,
                a_text: piece(a),
                b_text: piece(b),
                kl: kl_divergence(&first.to_f32(), &second.to_f32()),
                logits: compare(&first, &second, options.tolerance),
                candidates: [&ours, &theirs]
                    .map(|side| side.candidates(index).map(|(id, share)| (piece(id), share)).collect()),
            });
        }
        Ok(PromptComparison {
            prompt: request.get(&PROMPT).unwrap_or_default().into(),
            tokens,
            requests: [request, forced],
        })
    }

    fn fail(&mut self, message: String) {
        if !self.findings.iter().any(|known| known.message == message) {
            self.checks.failed += 1;
            self.findings.push(Finding::error(&DIFF_PARTS, message));
        }
    }

    fn judge(&mut self) {
        for token in self.prompts.iter().flat_map(|prompt| &prompt.tokens) {
            self.checks.add(
                "a token",
                if token.a == token.b {
                    Verdict::from(&token.logits)
                } else {
                    Verdict::Failed
                },
            );
        }
        let first = self.tokens().enumerate().find(|(_, token)| token.logits.differs());
        let message =
            first.map(|(index, token)| format!("the logits first differ at new token {index}: {}", token.logits));
        self.findings
            .extend(message.map(|message| Finding::error(&DIFF_PARTS, message)));
    }

    fn rank_layers(&mut self, sides: &mut [Side; 2], options: &Options) -> Result<(), RerunError> {
        let Some((prompt, token)) = self.ranked_at else {
            return Ok(());
        };
        let [a, b] = sides;
        let [ours, theirs] = &self.prompts[prompt].requests;
        let (ours, mut theirs) = (calls_until(a, ours, token)?, calls_until(b, theirs, token)?);
        for (component, first) in ours {
            let Some((_, second)) = theirs.iter_mut().find(|(other, _)| *other == component) else {
                continue;
            };
            for (name, tensor) in first.named_inputs() {
                let own = second.graph.find(name).and_then(|input| second.inputs.get_mut(&input));
                if let Some(own) = own.filter(|own| own.dtype().is_float() && own.shape() == tensor.shape()) {
                    *own = as_taken(&second.graph, name, tensor);
                }
            }
            let first = Contender { call: &first, context: a.debugger.context() };
            let second = Contender { call: second, context: b.debugger.context() };
            let ranking = rank(first, second, options.tolerance)?;
            self.checks.unchecked.extend(ranking.unchecked.iter().cloned());
            self.notes.extend(
                ranking
                    .notes
                    .iter()
                    .filter(|note| !self.notes.contains(note))
                    .cloned()
                    .collect::<Vec<_>>(),
            );
            self.rankings.push((component, ranking));
        }
        Ok(())
    }

    pub fn tokens(&self) -> impl Iterator<Item = &TokenComparison> + Clone {
        self.prompts.iter().flat_map(|prompt| &prompt.tokens)
    }

    /// The operators of all components, the worst first.
    pub fn ranked(&self) -> Vec<(&str, &OperatorGap)> {
        let mut gaps: Vec<_> = self
            .rankings
            .iter()
            .flat_map(|(component, ranking)| ranking.gaps.iter().map(move |gap| (&**component, gap)))
            .collect();
        gaps.sort_by(|a, b| b.1.added.total_cmp(&a.1.added));
        gaps
    }

    pub fn headline(&self) -> String {
        let has_same_choices = self.tokens().all(|token| token.a == token.b);
        let failed = if has_same_choices {
            "the models choose the same tokens, but differ"
        } else {
            "the models differ"
        };
        format!(
            "{}; {}",
            self.checks.headline(Claim { passed: "the models agree", failed }),
            Figures::of(self.tokens())
        )
    }
}

/// The encoder's invocation if there is one, and the decoder's for this token.
fn calls_until(side: &mut Side, request: &Request, token: usize) -> Result<Vec<(String, Call)>, Finding> {
    let end = side.generator.before_decoder(token) + 1;
    side.debugger.run_to(request, Goal::Seek(end), |_| {})?;
    let program = side.debugger.program();
    let latest = |component: &str| {
        let own = side
            .debugger
            .now
            .latest
            .iter()
            .flatten()
            .filter(|done| program.plan.invoke_at(done.op).is_some_and(|invoke| *invoke.name == *component));
        Some((component.to_owned(), Call::of(program, own.max_by_key(|done| done.index)?).ok()?))
    };
    let labels = side.generator.labels();
    Ok([labels.encoder_step, labels.decoder_step]
        .into_iter()
        .filter_map(latest)
        .collect())
}

/// Over some tokens.
#[derive(serde::Serialize)]
pub struct Figures {
    /// The first for which the two would choose differently.
    pub first_token: Option<usize>,
    pub mean_kl: f64,
    pub top1_agreement: f64,
    #[serde(skip)]
    count: usize,
}

impl Figures {
    pub fn of<'a>(tokens: impl Iterator<Item = &'a TokenComparison> + Clone) -> Self {
        let count = tokens.clone().count();
        Self {
            first_token: tokens.clone().position(|token| token.a != token.b),
            mean_kl: tokens.clone().map(|token| token.kl).sum::<f64>() / count.max(1) as f64,
            top1_agreement: tokens.filter(|token| token.a == token.b).count() as f64 / count.max(1) as f64,
            count,
        }
    }
}

impl std::fmt::Display for Figures {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let tokens = counted(self.count, "token");
        write!(
            f,
            "{tokens}, top-1 agreement {:.1}%, mean KL {} nats",
            self.top1_agreement * 100.0,
            brief(self.mean_kl)
        )
    }
}

impl PromptComparison {
    fn mean_kl(&self) -> f64 {
        Figures::of(self.tokens.iter()).mean_kl
    }

    pub fn summary(&self) -> String {
        format!("{:.40}: {}", format!("{:?}", self.prompt), Figures::of(self.tokens.iter()))
    }
}
