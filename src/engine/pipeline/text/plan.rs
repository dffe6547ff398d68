//! The plan of a text model: encode if there is an encoder, and then for each token decode, sample and feed back.

use std::collections::BTreeMap;

use super::{
    names::*,
    ports::{Graph, Graphs, Role},
    token_loop::{self, FED, IS_UNFINISHED, Kept, SEQUENCE},
};
use crate::{
    engine::pipeline::planning::described,
    finding::Origin,
    format::workflow::Output,
    graph::workflow::{Emit, NewCell, NewInvoke, Plan, PlanBuilder, StepShape, ValueId},
};

/// What each role is bound to at one point of the plan.
type Bound = BTreeMap<Role, ValueId>;

struct Planner<'a> {
    builder: PlanBuilder,
    graphs: &'a Graphs,
    inputs: BTreeMap<String, ValueId>,
    kept: Kept,
}

/// The plan, and how many invocations come before the first token's.
pub fn plan(graphs: &Graphs, detects_language: bool, has_windows: bool) -> (Plan, usize) {
    let mut planner = Planner {
        builder: PlanBuilder::default(),
        graphs,
        inputs: BTreeMap::new(),
        kept: if has_windows { Kept::NoLogits } else { Kept::All },
    };
    planner.declare();
    if has_windows {
        planner.hear_each_window(detects_language);
    } else {
        planner.generate(|planner, bound| planner.prompt(bound, detects_language));
    }
    let plan = planner.builder.finish();
    let setup_invocations = (0..plan.loops[0].test).filter_map(|op| plan.invoke_at(op)).count();
    (plan, setup_invocations)
}

impl Planner<'_> {
    fn declare(&mut self) {
        for graph in self.graphs.all() {
            self.builder.graph_component(graph.component, &graph.file);
        }
        token_loop::declare_outputs(&mut self.builder, self.kept);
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

    /// Whisper's loop around the token loop. The language is that of the first window.
    fn hear_each_window(&mut self, detects_language: bool) {
        self.builder.output(SEGMENTS, Output::tensor(described("float32[segments,3]")));
        self.builder
            .output(SEGMENT_TOKENS, Output::tensor(described("int64[1,tokens]")));
        let features = self.input(FEATURES, "float32[1,bands,frames]");
        let [first_frame, max_windows] = [FIRST_FRAME, MAX_WINDOWS].map(|name| self.input(name, "int64[1]"));
        let has_sound = self.input(HAS_SOUND, "bool[1]");
        self.builder.mark_as_internal([max_windows, has_sound]);
        let hear = |planner: &mut Self, frame: ValueId, bound: &mut Bound| {
            let cut = planner.builder.built_in("window", &[("features", features), ("frame", frame)]);
            let window = planner.builder.invoke(cut.output("window", "window"))[0];
            planner.encode(&Bound::from([(Role::Features, window)]), bound);
        };

        self.builder.begin_loop(Origin::default());
        self.builder.begin_group(StepShape::Setup, "setup");
        let mut start = self.input(START_TOKENS, "int64[1,start]");
        if detects_language {
            let mut bound = self.empty_caches();
            hear(self, first_frame, &mut bound);
            start = self.detect_language(start, bound);
        }
        self.builder.add_emit(Emit::replace(PROMPT_TOKENS, start));
        self.builder.end_step();

        let cell = |name, start| NewCell::invariant(name, described("of one shape"), start);
        let cells = vec![cell("frame", first_frame), cell("has_sound_left", has_sound)];
        let open = self.builder.begin_body(max_windows.into(), None, cells);
        self.builder.continue_when(&open, open.cells[1].into());
        let frame = open.cells[0];
        let sequence = self.generate(|planner, bound| {
            hear(planner, frame, bound);
            start
        });
        let split = self
            .builder
            .built_in(SEGMENTS, &[("sequence", sequence), ("frame", frame), ("features", features)]);
        let outputs = [SEGMENTS, SEGMENT_TOKENS, "next_frame", "next_has_sound_left"];
        let [segments, tokens, next_frame, has_sound_left] = self.builder.invoke_for(split.outputs(&outputs));
        self.builder.add_emit(Emit::append_in_place(SEGMENTS, segments, 0));
        self.builder.add_emit(Emit::append_in_place(SEGMENT_TOKENS, tokens, 1));
        self.builder.end_loop(open, vec![next_frame.into(), has_sound_left.into()]);
    }

    /// The token loop. `prompt` adds what comes before it, and gives the decoder's first tokens. Gives all its tokens.
    fn generate(&mut self, prompt: impl FnOnce(&mut Self, &mut Bound) -> ValueId) -> ValueId {
        let max_new_tokens = self.input(MAX_NEW_TOKENS, "int64[1]");
        let max_length = self.input(MAX_LENGTH, "int64[1]");
        let forced = self.input(FORCED_TOKENS, "int64[1,forced]");
        self.builder.mark_as_internal([max_length, forced]);

        self.builder.begin_loop(Origin::default());
        self.builder.begin_group(StepShape::Setup, "setup");
        let mut bound = self.empty_caches();
        let prompt = prompt(self, &mut bound);
        let given = self.input(GIVEN_TOKENS, "int64[1,given]");
        self.builder.mark_as_internal([given]);
        let first = token_loop::first_inputs(&mut self.builder, prompt, Some(given), "first");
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
        let mut nexts = token_loop::sample_and_feed(&mut self.builder, logits, fed, forced, self.kept);
        nexts.extend(presents);
        let afters = self.builder.end_loop(open, nexts.into_iter().map(Into::into).collect());
        self.builder.mark_as_cache(afters[FED.len()..].iter().copied());
        afters[SEQUENCE]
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
        let caches = self.graphs.cache.iter().enumerate();
        let caches = caches
            .map(|(index, cache)| token_loop::cell(&cache.past, bound[&Role::Cache(index)], cache.axis, max_length));
        token_loop::fed_cells(first, max_length).into_iter().chain(caches).collect()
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
        if self.graphs.encoder.is_none() {
            return self.prompt_tokens();
        }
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
        self.encode(&of_encoder, bound);
        if detects_language {
            start = self.detect_language(start, bound.clone());
        }
        if self.graphs.takes_sound() {
            self.builder.add_emit(Emit::replace(PROMPT_TOKENS, start));
        }
        start
    }

    /// Binds what the encoder gives.
    fn encode(&mut self, of_encoder: &Bound, bound: &mut Bound) {
        let Some(encoder) = &self.graphs.encoder else { return };
        let mut invoke = self.call(encoder, of_encoder);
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
    }

    /// As transformers does, by one pass of the decoder over the start token alone.
    fn detect_language(&mut self, start: ValueId, mut bound: Bound) -> ValueId {
        bind_fed(&mut bound, &token_loop::first_inputs(&mut self.builder, start, None, "detection"));
        let decoder = self.graphs.first();
        let invoke = self.call(decoder, &bound).output(&decoder.output, "language_logits");
        let logits = self.builder.invoke(invoke)[0];
        self.builder.show_last_as(DECODER);
        let choose = self.builder.built_in("language", &[("logits", logits), ("start", start)]);
        self.builder.invoke(choose.output("prompt", "decoder_prompt"))[0]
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
}

fn bind_fed(bound: &mut Bound, values: &[ValueId]) {
    bound.extend(FED.iter().zip(values).filter_map(|(fed, &value)| Some((fed.role?, value))));
}
