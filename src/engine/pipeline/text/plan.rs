//! The plan of a text model: encode if there is an encoder, and then for each token decode, sample and feed back.

use std::collections::BTreeMap;

use super::{
    names::*,
    ports::{Graph, Graphs, Role},
};
use crate::{
    engine::pipeline::planning::described,
    finding::Origin,
    format::workflow::Output,
    graph::workflow::{Emit, NewCell, NewInvoke, Plan, PlanBuilder, StepShape, ValueId},
};

/// A cell that the built-in components fill for the decoder.
struct Fed {
    name: &'static str,
    /// `None` if no port of the decoder takes it.
    role: Option<Role>,
    /// `None` if it keeps its shape.
    growing_axis: Option<usize>,
}

const fn fed(name: &'static str, role: Option<Role>, growing_axis: Option<usize>) -> Fed {
    Fed { name, role, growing_axis }
}

const FED: [Fed; 7] = [
    fed("input_ids", Some(Role::Tokens), Some(1)),
    fed("attention_mask", Some(Role::Mask), Some(1)),
    fed("position_ids", Some(Role::Positions), Some(1)),
    fed("cache_position", Some(Role::CachePositions), Some(0)),
    fed("has_cache", Some(Role::UsesCache), None),
    fed("sequence", None, Some(1)),
    fed("is_unfinished", None, None),
];

// Places in `FED`.
const MASK: usize = 1;
const SEQUENCE: usize = 5;
const IS_UNFINISHED: usize = 6;

/// A port of the sampler, with the output that it is appended to for each token.
struct Sampled {
    port: &'static str,
    output: &'static str,
    contract: &'static str,
    axis: usize,
}

const fn sampled(port: &'static str, output: &'static str, contract: &'static str, axis: usize) -> Sampled {
    Sampled { port, output, contract, axis }
}

/// The token comes first.
const SAMPLED: [Sampled; 6] = [
    sampled(TOKEN, TOKENS, "int64[1,tokens]", 1),
    sampled("probability", PROBABILITIES, "float32[1,tokens]", 1),
    sampled("entropy", ENTROPIES, "float32[1,tokens]", 1),
    sampled("last_logits", LOGITS, "float32[tokens,vocabulary]", 0),
    sampled("top_tokens", CANDIDATES, "int64[tokens,rank]", 0),
    sampled("top_probabilities", CANDIDATE_PROBABILITIES, "float32[tokens,rank]", 0),
];

/// What each role is bound to at one point of the plan.
type Bound = BTreeMap<Role, ValueId>;

struct Planner<'a> {
    builder: PlanBuilder,
    graphs: &'a Graphs,
    inputs: BTreeMap<String, ValueId>,
}

/// The plan, and how many invocations come before the first token's.
pub fn plan(graphs: &Graphs, detects_language: bool) -> (Plan, usize) {
    let mut planner = Planner {
        builder: PlanBuilder::default(),
        graphs,
        inputs: BTreeMap::new(),
    };
    planner.declare();
    planner.generate(detects_language);
    let plan = planner.builder.finish();
    let setup_invocations = (0..plan.loops[0].test).filter_map(|op| plan.invoke_at(op)).count();
    (plan, setup_invocations)
}

impl Planner<'_> {
    fn declare(&mut self) {
        for graph in self.graphs.all() {
            self.builder.graph_component(graph.component, &graph.file);
        }
        self.builder.output(PROMPT_TOKENS, Output::tensor(described("int64[1,prompt]")));
        for Sampled { output, contract, .. } in SAMPLED {
            self.builder.output(output, Output::tensor(described(contract)));
        }
    }

    /// Declares it on first use.
    fn input(&mut self, name: &str, text: &str) -> ValueId {
        let declare = || self.builder.required_input(name, described(text));
        *self.inputs.entry(name.into()).or_insert_with(declare)
    }

    /// A port whose role is not bound becomes an input of the plan.
    fn call(&mut self, graph: &Graph, bound: &Bound) -> NewInvoke {
        let mut invoke = NewInvoke::of(graph.component);
        for port in &graph.inputs {
            let value = match bound.get(&port.role) {
                Some(&value) => value,
                None => self.input(&port.name, &port.signature.to_string()),
            };
            invoke = invoke.input(&port.name, value);
        }
        invoke
    }

    fn generate(&mut self, detects_language: bool) {
        let max_new_tokens = self.input(MAX_NEW_TOKENS, "int64[1]");
        let max_length = self.input(MAX_LENGTH, "int64[1]");
        let forced = self.input(FORCED_TOKENS, "int64[1,forced]");
        self.builder.mark_as_internal([max_length, forced]);

        self.builder.begin_loop(Origin::default());
        self.builder.begin_group(StepShape::Setup, "setup");
        let mut bound = self.empty_caches();
        let prompt = self.prompt(&mut bound, detects_language);
        let given = self.input(GIVEN_TOKENS, "int64[1,given]");
        self.builder.mark_as_internal([given]);
        let first = self.first_inputs(prompt, Some(given), "first");
        self.builder.end_step();

        let cells = self.cells(first, &bound, max_length);
        let open = self.builder.begin_body(max_new_tokens.into(), None, cells);
        self.builder.continue_when(&open, open.cells[IS_UNFINISHED].into());
        let (fed, pasts) = open.cells.split_at(FED.len());
        self.builder.mark_as_cache(pasts.iter().copied());
        self.hide_unread(fed);
        bind_fed(&mut bound, fed);
        bound.extend(pasts.iter().enumerate().map(|(index, &past)| (Role::Cache(index), past)));

        let decoded = self.decode(&bound);
        let (&logits, presents) = decoded.split_first().expect("a decoder gives logits");
        self.builder.mark_as_cache(presents.iter().copied());
        let mut nexts = self.sample_and_feed(logits, fed, forced);
        nexts.extend(presents);
        let afters = self.builder.end_loop(open, nexts.into_iter().map(Into::into).collect());
        self.builder.mark_as_cache(afters[FED.len()..].iter().copied());
    }

    fn empty_caches(&mut self) -> Bound {
        let mut bound = Bound::new();
        for (index, cache) in self.graphs.cache.iter().enumerate() {
            let empty = self.input(&empty_cache(&cache.past), &cache.empty.to_string());
            self.builder.mark_as_cache([empty]);
            bound.insert(Role::Cache(index), empty);
        }
        bound
    }

    /// One for each of [`FED`], which start from `first`, and then one for each cache.
    fn cells(&self, first: Vec<ValueId>, bound: &Bound, max_length: ValueId) -> Vec<NewCell> {
        let cell = |name: &str, start: ValueId, axis: Option<usize>| match axis {
            Some(axis) => NewCell::bounded(name, described("grows with the text"), start, axis, max_length),
            None => NewCell::invariant(name, described("of one shape"), start),
        };
        let fed = FED
            .iter()
            .zip(first)
            .map(|(fed, start)| cell(fed.name, start, fed.growing_axis));
        let caches = self.graphs.cache.iter().enumerate();
        let caches = caches.map(|(index, cache)| cell(&cache.past, bound[&Role::Cache(index)], cache.axis));
        fed.chain(caches).collect()
    }

    /// Of [`FED`], the user sees only what the decoder reads.
    fn hide_unread(&mut self, cells: &[ValueId]) {
        for (fed, &cell) in FED.iter().zip(cells) {
            let port = fed.role.and_then(|role| self.graphs.decoder.port(role));
            if port.is_none() {
                self.builder.mark_as_internal([cell]);
            }
        }
    }

    fn prompt_tokens(&mut self) -> ValueId {
        let prompt = self.input(PROMPT_TOKENS, "int64[1,prompt]");
        self.builder.add_emit(Emit::replace(PROMPT_TOKENS, prompt));
        prompt
    }

    /// Runs the encoder if there is one, and gives the tokens that the decoder starts from.
    fn prompt(&mut self, bound: &mut Bound, detects_language: bool) -> ValueId {
        let Some(encoder) = &self.graphs.encoder else {
            return self.prompt_tokens();
        };
        let mut start = self.input(START_TOKENS, "int64[1,start]");
        let mut of_encoder = Bound::new();
        if self.graphs.takes_sound() {
            of_encoder.insert(Role::Features, self.input(FEATURES, "float32[1,bands,frames]"));
        } else {
            let prompt = self.prompt_tokens();
            let mask = self.input(ENCODER_MASK, "int64[1,prompt]");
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
        bound.extend(roles.into_iter().zip(self.builder.invoke(invoke)));
        if detects_language {
            start = self.detect_language(start, bound.clone());
        }
        if self.graphs.takes_sound() {
            self.builder.add_emit(Emit::replace(PROMPT_TOKENS, start));
        }
        start
    }

    /// As transformers does, by one pass of the decoder over the start token alone.
    fn detect_language(&mut self, start: ValueId, mut bound: Bound) -> ValueId {
        bind_fed(&mut bound, &self.first_inputs(start, None, "detection"));
        let decoder = self.graphs.first();
        let invoke = self.call(decoder, &bound).output(&decoder.output, "language_logits");
        let logits = self.builder.invoke(invoke)[0];
        self.builder.show_last_as(DECODER);
        let choose = self.builder.built_in("language", &[("logits", logits), ("start", start)]);
        self.builder.invoke(choose.output("prompt", "decoder_prompt"))[0]
    }

    /// Gives a value for each of [`FED`].
    fn first_inputs(&mut self, prompt: ValueId, given: Option<ValueId>, prefix: &str) -> Vec<ValueId> {
        let invoke = self.builder.built_in("first_inputs", &[("prompt", prompt)]);
        let invoke = invoke.optional_input("given", given);
        self.builder.invoke(with_fed_outputs(invoke, prefix))
    }

    /// Gives the logits, then the next value of each cache.
    fn decode(&mut self, bound: &Bound) -> Vec<ValueId> {
        let graphs = self.graphs;
        if graphs.first_decoder.is_none() && !graphs.cache.iter().any(|cache| cache.is_cross_attention) {
            return self.call_decoder(&graphs.decoder, bound, true);
        }
        let mut branch = self.builder.begin_branch(bound[&Role::UsesCache].into(), Origin::default());
        for (key, graph) in [(Some("false"), graphs.first()), (None, &graphs.decoder)] {
            self.builder.begin_arm(&mut branch, key.map(Into::into), Origin::default());
            let is_first = key.is_some();
            let made = self.call_decoder(graph, bound, is_first);
            self.builder
                .end_arm(&mut branch, made.into_iter().map(|value| Some(value.into())).collect());
        }
        let names = ["decoder_logits"]
            .into_iter()
            .chain(graphs.cache.iter().map(|cache| &*cache.present));
        self.builder.end_branch(branch, names.map(Into::into).collect())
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
        let sequence = ("sequence", fed[SEQUENCE]);
        let inputs = [("logits", logits), sequence, ("forced", forced)];
        let sampler = self.builder.built_in("sampler", &inputs);
        let chosen = self.builder.invoke(sampler.outputs(&SAMPLED.map(|sampled| sampled.port)));

        let mask = ("attention_mask", fed[MASK]);
        let feed = self.builder.built_in("next_inputs", &[("token", chosen[0]), sequence, mask]);
        let nexts = self.builder.invoke(with_fed_outputs(feed, "next"));

        // After the last invocation, so that a fork which replaces the token changes the output too.
        self.builder.begin_group(StepShape::Outputs, "outputs");
        for (Sampled { output, axis, .. }, value) in SAMPLED.into_iter().zip(chosen) {
            self.builder.add_emit(Emit::append_in_place(output, value, axis));
        }
        self.builder.end_step();
        nexts
    }
}

fn with_fed_outputs(invoke: NewInvoke, prefix: &str) -> NewInvoke {
    FED.iter()
        .fold(invoke, |invoke, Fed { name, .. }| invoke.output(name, &format!("{prefix}_{name}")))
}

fn bind_fed(bound: &mut Bound, values: &[ValueId]) {
    bound.extend(FED.iter().zip(values).filter_map(|(fed, &value)| Some((fed.role?, value))));
}
