//! The plan of a text model: encode if there is an encoder, and then for each token decode, sample and feed back.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    names::{self, *},
    native,
    ports::{Graph, Graphs, Role},
};
use crate::{
    finding::Origin,
    format::workflow::{Component, Contract, Implementation, Input, Output},
    graph::workflow::{Emit, NewCell, NewInvoke, Plan, PlanBuilder, StepShape, ValueId},
};

/// The cells that the built-in components fill for the decoder, each with its role, and its axis if its length changes.
const FED: [(&str, Option<Role>, Option<usize>); 7] = [
    ("input_ids", Some(Role::Tokens), Some(1)),
    ("attention_mask", Some(Role::Mask), Some(1)),
    ("position_ids", Some(Role::Positions), Some(1)),
    ("cache_position", Some(Role::CachePositions), Some(0)),
    ("has_cache", Some(Role::UsesCache), None),
    ("sequence", None, Some(1)),
    ("is_unfinished", None, None),
];
const SEQUENCE: usize = 5;
const IS_UNFINISHED: usize = 6;

/// What each role is bound to at one point of the plan.
type Bound = BTreeMap<Role, ValueId>;

struct Planner<'a> {
    builder: PlanBuilder,
    graphs: &'a Graphs,
    inputs: BTreeMap<String, ValueId>,
    setup_invocations: usize,
}

/// Gives the number of invocations before the first token's too.
pub fn plan(graphs: &Graphs, detects_language: bool) -> (Plan, usize) {
    let mut planner = Planner {
        builder: PlanBuilder::default(),
        graphs,
        inputs: BTreeMap::new(),
        setup_invocations: 0,
    };
    planner.declare();
    planner.generate(detects_language);
    (planner.builder.finish(), planner.setup_invocations)
}

fn described(text: &str) -> Arc<Contract> {
    Contract::described(text).into()
}

impl Planner<'_> {
    fn declare(&mut self) {
        for graph in self.graphs.all() {
            self.builder.component(
                graph.component,
                Component::new(Implementation::Onnx { artifact: graph.file.as_str().into() }),
            );
        }
        let outputs = [
            (PROMPT_TOKENS, "int64[1,prompt]"),
            (TOKENS, "int64[1,tokens]"),
            (PROBABILITIES, "float32[1,tokens]"),
            (ENTROPIES, "float32[1,tokens]"),
            (LOGITS, "float32[tokens,vocabulary]"),
            (CANDIDATES, "int64[tokens,rank]"),
            (CANDIDATE_PROBABILITIES, "float32[tokens,rank]"),
        ];
        for (name, text) in outputs {
            self.builder.output(name, Output::tensor(described(text)));
        }
    }

    /// Declares it on first use.
    fn input(&mut self, name: &str, text: &str) -> ValueId {
        *self
            .inputs
            .entry(name.into())
            .or_insert_with(|| self.builder.input(name, Input::required(described(text))))
    }

    fn emit(&mut self, emit: Emit) {
        self.builder.emit(emit, Origin::default());
    }

    fn call(&mut self, graph: &Graph, bound: &Bound) -> NewInvoke {
        let mut invoke = NewInvoke::of(graph.component);
        for port in &graph.inputs {
            let value = bound
                .get(&port.role)
                .copied()
                .unwrap_or_else(|| self.input(&port.name, &port.signature.to_string()));
            invoke = invoke.input(&port.name, value);
        }
        invoke
    }

    fn generate(&mut self, detects_language: bool) {
        let max_new_tokens = self.input(MAX_NEW_TOKENS, "int64[1]");
        let max_length = self.input("max_length", "int64[1]");
        let forced = self.input(FORCED_TOKENS, "int64[1,forced]");
        self.builder.mark_as_internal([max_length, forced]);

        self.builder.begin_loop(Origin::default());
        self.builder.begin_step(StepShape::Setup, "setup", Origin::default());
        let mut bound = Bound::new();
        for (index, cache) in self.graphs.cache.iter().enumerate() {
            let empty = self.input(&format!("empty.{}", cache.past), &cache.empty.to_string());
            self.builder.mark_as_cache([empty]);
            bound.insert(Role::Cache(index), empty);
        }
        let prompt = self.prompt(&mut bound, detects_language);
        let first = self.first_inputs(prompt, "first", true);
        self.builder.end_step();

        let cell = |name: &str, start: ValueId, axis: Option<usize>| match axis {
            Some(axis) => NewCell::bounded(name, described("grows with the text"), start, axis, max_length),
            None => NewCell::invariant(name, described("of one shape"), start),
        };
        let mut cells: Vec<_> = FED
            .iter()
            .zip(first)
            .map(|(&(name, _, axis), start)| cell(name, start, axis))
            .collect();
        let caches = self.graphs.cache.iter().enumerate();
        cells.extend(caches.map(|(index, cache)| cell(&cache.past, bound[&Role::Cache(index)], cache.axis)));
        let open = self.builder.begin_body(max_new_tokens.into(), None, cells);
        self.builder.continue_when(&open, open.cells[IS_UNFINISHED].into());
        let (fed, pasts) = open.cells.split_at(FED.len());
        self.builder.mark_as_cache(pasts.iter().copied());
        for (&(_, role, _), &cell) in FED.iter().zip(fed) {
            let has_role = |graph: &Graph| graph.inputs.iter().any(|port| Some(port.role) == role);
            if !has_role(&self.graphs.decoder) {
                self.builder.mark_as_internal([cell]);
            }
        }
        bind_fed(&mut bound, fed);
        bound.extend(pasts.iter().enumerate().map(|(index, &past)| (Role::Cache(index), past)));

        let (logits, presents) = self.decode(&bound);
        self.builder.mark_as_cache(presents.iter().copied());
        let nexts = self.sample_and_feed(logits, fed, forced);
        let afters = self
            .builder
            .end_loop(open, nexts.into_iter().chain(presents).map(Into::into).collect());
        self.builder.mark_as_cache(afters[FED.len()..].iter().copied());
    }

    /// Runs the encoder if there is one, and gives the tokens that the decoder starts from.
    fn prompt(&mut self, bound: &mut Bound, detects_language: bool) -> ValueId {
        let Some(encoder) = &self.graphs.encoder else {
            let prompt = self.input(PROMPT_TOKENS, "int64[1,prompt]");
            self.emit(Emit::replace(PROMPT_TOKENS, prompt));
            return prompt;
        };
        let mut start = self.input("start_tokens", "int64[1,start]");
        let mut of_encoder = Bound::new();
        if self.graphs.takes_sound() {
            of_encoder.insert(Role::Features, self.input(FEATURES, "float32[1,bands,frames]"));
        } else {
            let prompt = self.input(PROMPT_TOKENS, "int64[1,prompt]");
            self.emit(Emit::replace(PROMPT_TOKENS, prompt));
            let mask = self.input("encoder_attention_mask", "int64[1,prompt]");
            of_encoder.extend([(Role::Tokens, prompt), (Role::Mask, mask)]);
            bound.insert(Role::EncoderMask, mask);
        }
        let mut invoke = self.call(encoder, &of_encoder);
        let mut roles = Vec::new();
        if !self.graphs.encoder_caches.contains(&encoder.output) {
            invoke = invoke.output(&encoder.output, "encoder_hidden_states");
            roles.push(Role::EncoderStates);
        }
        for (index, name) in self.graphs.encoder_caches.iter().enumerate() {
            invoke = invoke.output(name, name);
            roles.push(Role::EncoderCache(index));
        }
        bound.extend(roles.into_iter().zip(self.invoke_in_setup(invoke)));
        if detects_language {
            start = self.detect_language(start, bound.clone());
        }
        if self.graphs.takes_sound() {
            self.emit(Emit::replace(PROMPT_TOKENS, start));
        }
        start
    }

    fn invoke_in_setup(&mut self, invoke: NewInvoke) -> Vec<ValueId> {
        self.setup_invocations += 1;
        self.builder.invoke(invoke)
    }

    /// As transformers does, by one pass of the decoder over the start token alone.
    fn detect_language(&mut self, start: ValueId, mut bound: Bound) -> ValueId {
        bind_fed(&mut bound, &self.first_inputs(start, "detection", false));
        let decoder = self.graphs.first();
        let invoke = self.call(decoder, &bound).output(&decoder.output, "language_logits");
        let logits = self.invoke_in_setup(invoke)[0];
        self.builder.show_last_as(DECODER);
        let choose = native::LANGUAGE
            .invocation(&mut self.builder)
            .input("logits", logits)
            .input("start", start)
            .output("prompt", "decoder_prompt");
        self.invoke_in_setup(choose)[0]
    }

    /// Gives a value for each of [`FED`].
    fn first_inputs(&mut self, prompt: ValueId, prefix: &str, takes_given: bool) -> Vec<ValueId> {
        let given = takes_given.then(|| self.input(GIVEN_TOKENS, "int64[1,given]"));
        self.builder.mark_as_internal(given);
        let invoke = native::FIRST_INPUTS
            .invocation(&mut self.builder)
            .input("prompt", prompt)
            .optional_input("given", given);
        self.invoke_in_setup(
            FED.iter()
                .fold(invoke, |invoke, (name, ..)| invoke.output(name, &format!("{prefix}_{name}"))),
        )
    }

    /// Gives the logits, and the next value of each cache.
    fn decode(&mut self, bound: &Bound) -> (ValueId, Vec<ValueId>) {
        let graphs = self.graphs;
        if graphs.first_decoder.is_none() && !graphs.cache.iter().any(|cache| cache.is_cross_attention) {
            let made = self.call_decoder(&graphs.decoder, bound, true);
            return (made[0], made[1..].to_vec());
        }
        let mut branch = self.builder.begin_branch(bound[&Role::UsesCache].into(), Origin::default());
        for (key, graph) in [(Some("false"), graphs.first()), (None, &graphs.decoder)] {
            self.builder.begin_arm(&mut branch, key.map(Into::into), Origin::default());
            let made = self.call_decoder(graph, bound, key.is_some());
            self.builder
                .end_arm(&mut branch, made.into_iter().map(|value| Some(value.into())).collect());
        }
        let names = ["decoder_logits"]
            .into_iter()
            .chain(graphs.cache.iter().map(|cache| &*cache.present));
        let made = self.builder.end_branch(branch, names.map(Into::into).collect());
        (made[0], made[1..].to_vec())
    }

    /// Gives the logits, then each cache. After the first pass, a merged decoder gives placeholders for the encoder's.
    fn call_decoder(&mut self, graph: &Graph, bound: &Bound, is_first: bool) -> Vec<ValueId> {
        let caches = &self.graphs.cache;
        let is_made =
            |index: usize| graph.has_output(&caches[index].present) && (is_first || !caches[index].is_cross_attention);
        let mut invoke = self.call(graph, bound).output(&graph.output, "decoder_logits");
        for index in (0..caches.len()).filter(|&index| is_made(index)) {
            invoke = invoke.output(&caches[index].present, &caches[index].present);
        }
        let mut made = self.builder.invoke(invoke);
        self.builder.show_last_as(DECODER);
        self.builder.mark_as_cache(made[1..].iter().copied());
        for index in (0..caches.len()).filter(|&index| !is_made(index)) {
            made.insert(1 + index, bound[&Role::Cache(index)]);
        }
        made
    }

    /// Gives the next value of each of [`FED`].
    fn sample_and_feed(&mut self, logits: ValueId, fed: &[ValueId], forced: ValueId) -> Vec<ValueId> {
        let sampler = (native::SAMPLER.invocation(&mut self.builder).input("logits", logits))
            .input("sequence", fed[SEQUENCE])
            .input("forced", forced)
            .output("token", names::TOKEN)
            .output("probability", "probability")
            .output("entropy", "entropy")
            .output("last_logits", "last_logits")
            .output("top_tokens", "top_tokens")
            .output("top_probabilities", "top_probabilities");
        let [token, probability, entropy, last_logits, top_tokens, top_probabilities] =
            self.builder.invoke_for(sampler);

        let invoke = (native::NEXT_INPUTS.invocation(&mut self.builder).input("token", token))
            .input("sequence", fed[SEQUENCE])
            .input("attention_mask", fed[1]);
        let nexts = self.builder.invoke(
            FED.iter()
                .fold(invoke, |invoke, (name, ..)| invoke.output(name, &format!("next_{name}"))),
        );

        // After the last invocation, so that a fork which replaces the token changes the output too.
        self.builder.begin_step(StepShape::Outputs, "outputs", Origin::default());
        for (output, value) in [(TOKENS, token), (PROBABILITIES, probability), (ENTROPIES, entropy)] {
            self.emit(Emit::append_in_place(output, value, 1));
        }
        for (output, value) in [
            (LOGITS, last_logits),
            (CANDIDATES, top_tokens),
            (CANDIDATE_PROBABILITIES, top_probabilities),
        ] {
            self.emit(Emit::append_in_place(output, value, 0));
        }
        self.builder.end_step();
        nexts
    }
}

fn bind_fed(bound: &mut Bound, values: &[ValueId]) {
    bound.extend(
        FED.iter()
            .zip(values)
            .filter_map(|(&(_, role, _), &value)| Some((role?, value))),
    );
}
