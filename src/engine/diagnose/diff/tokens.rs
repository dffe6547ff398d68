//! Two text models on the same text. B is fed A's tokens, so that one early difference does not hide the rest.

use std::fmt;

use serde::Serialize;

use super::{
    Options,
    blocks::{self, BlocksError, MOST_TOKENS, StageGap},
    cost::Cost,
    operators::{OperatorGap, Ranking, rank},
    push_new, reference_and_other,
    rerun::RerunError,
    rules::DIFF_PARTS,
    text_model::TextModel,
    tokenizers,
};
use crate::{
    engine::{
        debugger::Unfinished,
        pipeline::{Generated, Labels, Makeup, PROMPT, Request, TokenGenerator},
        probe::{Call, as_taken},
        run::RunError,
    },
    finding::{Checks, Claim, Finding, Unchecked, Verdict},
    tensor::{
        brief,
        compare::{Measure, Tolerance, compare, kl_divergence},
        counted,
    },
};

#[derive(Default)]
pub struct TokenDiff {
    pub labels: Labels,
    pub prompts: Vec<ComparedPrompt>,
    /// By component.
    pub rankings: Vec<(&'static str, Ranking)>,
    /// Set if the logits differ, and llama.cpp runs a side.
    pub cost: Option<Cost>,
    /// Whether the logits differ only by what the types of number usually cost.
    pub is_rounding: bool,
    has_other_tokens: bool,
    /// A phrase for each generation setting in which the two differ.
    other_settings: Vec<String>,
    pub survey: super::survey::Survey,
    pub notes: Vec<String>,
    pub findings: Vec<Finding>,
    pub checks: Checks,
}

pub struct ComparedPrompt {
    pub prompt: String,
    pub tokens: Vec<ComparedToken>,
    /// A's, and the one that makes B repeat A's text.
    requests: [Request; 2],
    /// The ids of the prompt, and then of the new tokens.
    text: Vec<i64>,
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
    /// `prompts` replace that of the requests.
    pub(super) fn of(
        models: &mut [TextModel; 2],
        prompts: Option<&[String]>,
        options: &Options,
    ) -> Result<Self, Unfinished> {
        let [a, b] = models;
        let mut diff = Self { labels: a.generator.labels(), ..Self::default() };
        let own = [a.request.clone(), b.request.clone()];
        let all_requests = match prompts {
            Some(prompts) => prompts
                .iter()
                .map(|prompt| own.clone().map(|own| own.with(&PROMPT, prompt)))
                .collect(),
            None => vec![own],
        };
        for requests in all_requests {
            let of_a = a.generate(&requests[0])?;
            diff.take_warnings(a);
            b.debugger.start(&requests[1])?;
            diff.other_settings = a.settings_unlike(b);
            diff.compare_prompts(&of_a, a.generator, b, &requests[1])?;
            diff.compare_text(&of_a, a.generator, b, requests, options)?;
        }
        if a.is_foreign() || b.is_foreign() {
            diff.fail_on_tokens(tokenizers::of_ends(a, b));
            diff.weigh(Some(a), b, options)?;
            return Ok(diff);
        }
        diff.judge();
        if options.may_rerun
            && let Err(why) = diff.rank_layers(models, options.tolerance)
        {
            diff.notes.push(why.note());
        }
        Ok(diff)
    }

    /// A's text is a recorded one. `stand_in` is a model that gives the same logits.
    pub(super) fn of_record(
        of_a: &Generated,
        mut stand_in: Option<TextModel>,
        b: &mut TextModel,
        options: &Options,
    ) -> Result<Self, Unfinished> {
        let mut diff = Self { labels: b.generator.labels(), ..Self::default() };
        let speller = stand_in.as_ref().map_or(b.generator, |a| a.generator);
        let request = b.request.clone();
        if request.get(&PROMPT).is_some() {
            diff.compare_prompts(of_a, speller, b, &request)?;
            if diff.has_other_tokens {
                diff.notes
                    .push("a record holds only tokens, so another --prompt than its own has this effect too".into());
            }
        } else {
            let why = "a record holds only tokens; give its --prompt again";
            diff.checks.unchecked.push(Unchecked::new("how B reads the prompt", why));
        }
        diff.compare_text(of_a, speller, b, [request.clone(), request], options)?;
        diff.weigh(stand_in.as_mut(), b, options)?;
        Ok(diff)
    }

    /// `a` spells A's tokens, and `request` is B's.
    fn compare_prompts(
        &mut self,
        of_a: &Generated,
        a: &dyn TokenGenerator,
        b: &mut TextModel,
        request: &Request,
    ) -> Result<(), RunError> {
        if let Some(own) = b.prompt_tokens(request)? {
            self.fail_on_tokens(tokenizers::of_prompts([&of_a.prompt, &own], [a, b.generator]));
        }
        Ok(())
    }

    /// Feeds B the text that A has made. `a` spells A's tokens.
    fn compare_text(
        &mut self,
        of_a: &Generated,
        a: &dyn TokenGenerator,
        b: &mut TextModel,
        [request, own]: [Request; 2],
        options: &Options,
    ) -> Result<(), Unfinished> {
        let forced = b.generator.repeating(&own, of_a);
        let of_b = b.generate(&forced)?;
        self.take_warnings(b);
        let text = [&of_a.prompt[..], &of_a.tokens].concat();
        if a.as_foreign_decoder().is_some() || b.is_foreign() {
            self.fail_on_tokens(tokenizers::of_spellings(&text, [a, b.generator]));
        }
        if of_b.len() < of_a.len() {
            let message = format!("B ends at token {}, which is an end token only for it", of_b.len());
            self.fail(Finding::error(&DIFF_PARTS, message));
        }
        let has_nan = |text: &Generated, index| text.logits(index).stats().nans > 0;
        if let Some(index) =
            (0..of_a.len().min(of_b.len())).find(|&index| has_nan(of_a, index) && has_nan(&of_b, index))
        {
            let message = format!("the logits of both have NaN at new token {index}, so they cannot be compared");
            self.fail(Finding::error(&DIFF_PARTS, message).help("`run --break nonfinite` finds the cause".to_owned()));
        }
        let token = |index| ComparedToken::at(index, [of_a, &of_b], a, options.tolerance);
        let compared = ComparedPrompt {
            prompt: request.get(&PROMPT).map_or_else(|| a.text(&of_a.prompt), str::to_owned),
            tokens: (0..of_a.len().min(of_b.len())).map(token).collect(),
            requests: [request, forced],
            text,
        };
        options.context.progress.note(compared.summary());
        self.prompts.push(compared);
        Ok(())
    }

    fn take_warnings(&mut self, TextModel { debugger, .. }: &TextModel) {
        for warning in &debugger.invoker.warnings {
            self.add_finding(warning.clone());
        }
        push_new(&mut self.checks.unchecked, debugger.now.run.setup.unchecked().iter().cloned());
    }

    /// Gives whether it is new, since each prompt may bring the same again.
    fn add_finding(&mut self, finding: Finding) -> bool {
        let is_new = self.findings.iter().all(|known| known.message != finding.message);
        if is_new {
            self.findings.push(finding);
        }
        is_new
    }

    fn fail(&mut self, finding: Finding) {
        if self.add_finding(finding) {
            self.checks.failed += 1;
        }
    }

    fn fail_on_tokens(&mut self, finding: Option<Finding>) {
        if let Some(finding) = finding {
            self.has_other_tokens = true;
            self.fail(finding);
        }
    }

    /// Judges the tokens where llama.cpp runs a side, by what its types of number explain. A record has no `a`.
    fn weigh(&mut self, a: Option<&mut TextModel>, b: &mut TextModel, options: &Options) -> Result<(), Unfinished> {
        let Some((prompt, _)) = self.first_of_worst_prompt() else {
            self.judge();
            return Ok(());
        };
        let makeup = |model: &TextModel| model.generator.makeup(&model.request).map_err(RunError::from);
        let of_a = a.as_deref().map_or(Ok(Makeup::default()), makeup)?;
        let of_b = makeup(b)?;
        // The last token is never read.
        let read = &prompt.text[..prompt.text.len() - 1];
        let is_cut = read.len() > MOST_TOKENS;
        let stages = match a {
            _ if !options.may_rerun => Err(RerunError::NotAllowed.into()),
            Some(a) => blocks::compare(a, b, [&of_a, &of_b], &read[..read.len().min(MOST_TOKENS)]),
            None => Err(BlocksError::OnlyRecord),
        };
        options.context.check_cancelled()?;

        let cost = Cost::weigh([&of_a, &of_b], stages, prompt.figures().mean_kl);
        if is_cut {
            let what = format!("the blocks past the first {MOST_TOKENS} tokens");
            self.checks
                .unchecked
                .push(Unchecked::new(what, "they are compared in one batch"));
        }
        // A tolerance that the user has chosen is theirs to keep.
        self.is_rounding = cost.is_usual() && options.tolerance == Tolerance::DEFAULT;
        self.checks.unchecked.extend_from_slice(&cost.unchecked);
        self.notes.extend(cost.note());
        cost.findings.iter().for_each(|finding| self.fail(finding.clone()));
        self.cost = Some(cost);
        if self.is_rounding {
            self.checks.passed += self.tokens().count();
        } else {
            self.judge();
        }
        Ok(())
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
        let is_chosen_otherwise = |(_, token): &(usize, &ComparedToken)| token.a != token.b && !token.logits.differs();
        if let Some((index, _)) = tokens().enumerate().find(is_chosen_otherwise) {
            let cause = match &self.other_settings[..] {
                [] => "two tokens all but tie there".into(),
                settings => settings.join("; "),
            };
            let message = format!("at new token {index} the logits agree and the choices differ: {cause}");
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

    /// From the embedding to the output layer, if they were compared.
    pub fn stages(&self) -> &[StageGap] {
        self.cost.as_ref().map_or(&[], |cost| &cost.stages)
    }

    /// The stage that is to blame.
    pub fn first_stage(&self) -> Option<&StageGap> {
        self.cost.as_ref()?.culprit()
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
            _ if self.has_other_tokens => "the models' tokenizers differ",
            None => "the models choose the same tokens, but differ",
            Some(_) if !self.other_settings.is_empty() && self.first_of_worst_prompt().is_none() => {
                "the logits agree, and the generation settings differ"
            }
            Some(_) => "the models differ",
        };
        let passed = match self.cost.as_ref().filter(|_| self.is_rounding) {
            Some(cost) => format!("the models differ only by what {} usually costs", cost.precision.name),
            None => "the models agree".into(),
        };
        format!("{}; {figures}", self.checks.headline(Claim { passed: &passed, failed }))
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
