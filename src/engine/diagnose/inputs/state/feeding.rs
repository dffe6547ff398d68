//! What one call is given of what the call before it gave.

use std::iter::zip;

use super::pairing::{are_crossed, own_output};
use crate::{
    engine::diagnose::{
        case::{Focus, Observed, Outline, TokenCall, USES_CACHE, output_named_for, percent},
        inputs::{
            rules::INPUT_CACHE,
            suspicion::{Certainty, Mistake, Suspicion},
        },
    },
    format::record::Record,
    graph::operators::Operators,
    tensor::{Distance, NamedTensors, Tensor, compare::tolerance::cause::SAME_STATE, counted},
};

const HELP: &str = "feed each output of the latest call to its own input, by name";
/// A program may go back to an older state once or twice, to try another continuation.
const STALE_CALLS: usize = 3;
/// Each pair of states whose names say nothing costs a walk through the graph.
const MOST_UNNAMED: usize = 4;
/// A sampler draws from so many tokens, as a rule.
const LIKELIEST: usize = 50;

/// Where the values of an input come from.
#[derive(Clone, Copy, PartialEq)]
enum Source<'a> {
    /// This output of the call before.
    Output(&'a str),
    /// This output of an older call, and the call before was given it too.
    Stale(&'a str),
    /// It is like none of the outputs of its shape.
    Unlike,
}

struct State<'a> {
    input: Outline<'a>,
    source: Source<'a>,
}

pub struct Handover<'a> {
    earlier: &'a Observed,
    call: &'a Observed,
    /// Those of this call and of the one before, for a model of text.
    tokens: Option<(&'a TokenCall<'a>, &'a TokenCall<'a>)>,
    states: Vec<State<'a>>,
    pub has_read_tensors: bool,
}

/// Whether each row is one of the other's, as when beams change places.
fn has_rows_of(given: &Tensor, output: &Tensor) -> bool {
    let count = given.shape().first().copied().unwrap_or(0);
    let row_of = |tensor: &Tensor, row: usize| tensor.index_axis(0, row);
    let is_among = |row: usize| (0..count).any(|other| is_same(&row_of(output, other), &row_of(given, row)));
    (2..=16).contains(&count) && (0..count).all(is_among)
}

fn is_same(output: &Tensor, given: &Tensor) -> bool {
    Distance::between(output, given).relative() < SAME_STATE
}

/// `None` for what a sound program may do: reorder whole rows, or set some to zero.
fn how_scrambled(output: &Tensor, given: &Tensor) -> Option<&'static str> {
    let width = *given.shape().last()?;
    let [output, given] = [output, given].map(Tensor::to_f32);
    let copied = zip(&output, &given).take_while(|(made, fed)| made == fed).count();
    if !copied.is_multiple_of(width) && given[copied..].iter().all(|&value| value == 0.0) {
        return Some("only its start was copied");
    }
    let has_its_first_row = given.chunks(width).any(|row| *row == output[..width]);
    let sorted = |mut values: Vec<f32>| {
        values.sort_by(f32::total_cmp);
        values
    };
    (!has_its_first_row && sorted(output) == sorted(given)).then_some("it has the same values in other places")
}

impl<'a> Handover<'a> {
    /// Unless it `may_read` tensors, only exact copies are recognised.
    pub fn of(
        record: &'a Record,
        [earlier, call]: [&'a Observed; 2],
        tokens: Option<(&'a TokenCall<'a>, &'a TokenCall<'a>)>,
        may_read: bool,
    ) -> Self {
        let mut handover = Self {
            earlier,
            call,
            tokens,
            states: Vec::new(),
            has_read_tensors: false,
        };
        let outputs = earlier.output_outlines();
        let identity_of = |call: &Observed, name: &str| {
            let ports = &record.entries[call.index].inputs;
            ports.iter().find(|port| port.name == name).map(|port| &port.identity)
        };
        for (place, input) in call.input_outlines().into_iter().enumerate() {
            if !input.dtype.is_float() || input.is_empty() {
                continue;
            }
            let source = match call.source_of(place) {
                Some(link) => {
                    let made_by = &record.entries[link.entry];
                    let output = &*made_by.outputs[link.output].name;
                    let is_replaced = outputs.iter().any(|newer| newer.name == output && !newer.is_empty());
                    let is_given_again = identity_of(earlier, input.name) == identity_of(call, input.name);
                    if link.entry == earlier.index {
                        Some(Source::Output(output))
                    } else {
                        (is_replaced && is_given_again).then_some(Source::Stale(output))
                    }
                }
                None if may_read => handover.source_by_values(&input, &outputs),
                None => None,
            };
            handover.states.extend(source.map(|source| State { input, source }));
        }
        handover
    }

    /// In a split export, only the first graph gives the keys and values of the encoder's states.
    fn own_output(&self, input: &Outline) -> Option<&'a str> {
        let of_earlier = output_named_for(input.name, &self.earlier.output_outlines());
        of_earlier.map(|output| output.name).or_else(|| own_output(self.call, input))
    }

    /// `None` if no output has the input's shape.
    fn source_by_values(&mut self, input: &Outline, outputs: &[Outline<'a>]) -> Option<Source<'a>> {
        let mut alike: Vec<_> = outputs.iter().filter(|output| output.shape == input.shape).collect();
        alike.first()?;
        self.has_read_tensors = true;
        let given = self.call.input(input.name)?;
        let own = self.own_output(input);
        alike.sort_by_key(|output| Some(output.name) != own);
        let holds_it = |output: &&&Outline| {
            let Some(tensor) = self.earlier.output(output.name) else {
                return false;
            };
            given.stats().absmax() > 0.0 && (is_same(&tensor, &given) || has_rows_of(&given, &tensor))
        };
        Some(
            alike
                .iter()
                .find(holds_it)
                .map_or(Source::Unlike, |output| Source::Output(output.name)),
        )
    }

    pub fn has_states(&self) -> bool {
        self.outputs_fed().next().is_some()
    }

    pub fn inputs_fed(&self) -> impl Iterator<Item = &'a str> {
        let fed = self.states.iter().filter(|state| matches!(state.source, Source::Output(_)));
        fed.map(|state| state.input.name)
    }

    pub fn outputs_fed(&self) -> impl Iterator<Item = &str> {
        self.states.iter().filter_map(|state| match state.source {
            Source::Output(output) => Some(output),
            Source::Stale(_) | Source::Unlike => None,
        })
    }

    /// Whether the call goes on with one stream, and yet has a state that is older than the latest.
    pub fn is_stale(&self) -> bool {
        let has_stale = self.states.iter().any(|state| matches!(state.source, Source::Stale(_)));
        has_stale && self.tokens.is_none_or(|(tokens, earlier)| goes_on(tokens, earlier))
    }

    /// `stale_run` counts the calls in a row, up to this one, that were [stale](Self::is_stale).
    pub fn suspicion(&self, graph: Option<&Operators>, stale_run: usize) -> Option<Suspicion> {
        let is_stale_for_long = stale_run >= if self.tokens.is_some() { 1 } else { STALE_CALLS };
        self.ignored()
            .or_else(|| self.crossed(graph))
            .or_else(|| self.changed())
            .or_else(|| self.scrambled())
            .or_else(|| is_stale_for_long.then(|| self.stale())?)
    }

    fn focus(&self) -> Focus {
        match self.tokens {
            Some((tokens, _)) => Focus::NextToken([tokens.shown_tokens(), tokens.shown_tokens()]),
            None => Focus::Whole,
        }
    }

    /// Each input with the output of the call before that it should have.
    fn fed_with<'n>(&self, pairs: impl Iterator<Item = (&'n str, &'n str)>) -> Option<NamedTensors> {
        pairs
            .map(|(input, output)| Some((input.to_owned(), self.earlier.output(output)?)))
            .collect()
    }

    fn ignored(&self) -> Option<Suspicion> {
        let (tokens, earlier) = self.tokens?;
        if !tokens.ignores_cache() || !self.has_states() || tokens.count() > 1 {
            return None;
        }
        let message = format!("`{USES_CACHE}` is false, so the decoder ignores the cache that it is given");
        let mistake = Mistake::evident(&INPUT_CACHE, message, "set it to true after the first call", "it true");
        let changes = tokens.going_on_from(&self.earlier.outputs(), earlier.total(), &tokens.ids.rows);
        Some(mistake.in_port(USES_CACHE, changes, self.focus()))
    }

    fn crossed(&self, graph: Option<&Operators>) -> Option<Suspicion> {
        let fed = |state: &State<'a>| match state.source {
            Source::Output(output) => Some((state.input, output, self.own_output(&state.input))),
            _ => None,
        };
        let all: Vec<_> = self.states.iter().filter_map(fed).collect();
        let differ = |a: &str, b: &str| {
            a != b
                && self
                    .earlier
                    .output(a)
                    .zip(self.earlier.output(b))
                    .is_some_and(|(a, b)| a.shape() == b.shape() && a != b)
        };
        let of_known = all.iter().filter_map(|&(input, output, own)| {
            own.filter(|own| differ(own, output)).map(|own| (input.name, output, own))
        });
        let mut wrong: Vec<_> = of_known.collect();
        let unnamed: Vec<_> = all.iter().filter(|(.., own)| own.is_none()).collect();
        for (place, &&(first, of_first, _)) in unnamed.iter().enumerate() {
            let is_crossed_with = |&&&(second, of_second, _): &&&(Outline, &str, Option<&str>)| {
                let pairs = [(first.name, of_first), (second.name, of_second)];
                differ(of_first, of_second) && graph.is_some_and(|graph| are_crossed(graph, pairs))
            };
            if wrong.is_empty()
                && place < MOST_UNNAMED
                && let Some(&&(second, of_second, _)) =
                    unnamed[place + 1..].iter().take(MOST_UNNAMED).find(is_crossed_with)
            {
                wrong = vec![(first.name, of_first, of_second), (second.name, of_second, of_first)];
            }
        }
        let &(input, output, own) = wrong.first()?;
        let mut message = format!("`{input}` is given `{output}` of the call before, in place of `{own}`");
        if wrong.len() > 1 {
            message += &format!("; {} in all are crossed", counted(wrong.len(), "input"));
        }
        let mistake = Mistake::evident(&INPUT_CACHE, message, HELP, "each fed to its own input");
        let changes = self.fed_with(wrong.iter().map(|&(input, _, own)| (input, own)));
        Some(mistake.in_port(input, changes, self.focus()))
    }

    /// Only of a KV cache is it known that it must come back as it was.
    fn changed(&self) -> Option<Suspicion> {
        let (tokens, earlier) = self.tokens?;
        let mut unlike = self.states.iter().filter(|state| state.source == Source::Unlike).peekable();
        if unlike.peek().is_none() || tokens.cached != earlier.total() || tokens.count() > 1 {
            return None;
        }
        let has_its_shape = |input: &Outline, own: &str| {
            self.earlier
                .output_outlines()
                .iter()
                .any(|output| output.name == own && output.shape == input.shape)
        };
        let pairs: Vec<_> = unlike
            .filter_map(|state| Some((state.input, self.own_output(&state.input)?)))
            .filter(|(input, own)| has_its_shape(input, own))
            .map(|(input, own)| (input.name, own))
            .collect();
        let &(input, own) = pairs.first()?;
        let given = self.call.input(input)?;
        let how = if given.stats().absmax() == 0.0 {
            "it is all zeros".into()
        } else {
            format!("it is {} off", percent(Distance::between(&self.earlier.output(own)?, &given).relative()))
        };
        let message = format!("`{input}` is not the `{own}` that the call before gave: {how}");
        let help =
            "feed the cache back as it is; a flat copy into a longer buffer moves the rows of all heads but the first";
        let mistake = Mistake::evident(&INPUT_CACHE, message, help, "the cache as it was given");
        Some(
            mistake
                .only(Certainty::IfItMatters)
                .in_port(input, self.fed_with(pairs.into_iter()), self.focus()),
        )
    }

    /// The inputs that have the shape of a state, and neither zeros nor the values of the call before.
    pub fn strays(&self) -> impl Iterator<Item = (&'a str, Tensor)> {
        let unlike = self.states.iter().filter(|state| state.source == Source::Unlike);
        let given = unlike.filter_map(|state| Some((state.input.name, self.call.input(state.input.name)?)));
        given.filter(|(_, tensor)| tensor.stats().absmax() > 0.0)
    }

    /// A state whose values were moved about inside its rows, or copied only in part.
    fn scrambled(&self) -> Option<Suspicion> {
        self.strays().find_map(|(input, given)| {
            let outputs = self.earlier.outputs();
            let mut alike = outputs.iter().filter(|(_, output)| output.shape() == given.shape());
            let (own, how) = alike.find_map(|(name, output)| Some((name, how_scrambled(output, &given)?)))?;
            let message = format!("`{input}` is not the `{own}` that the call before gave: {how}");
            let help = "copy all the bytes of the state, in their order";
            let mistake = Mistake::evident(&INPUT_CACHE, message, help, "the state as it was given");
            let changes = self.fed_with([(input, &**own)].into_iter());
            Some(mistake.only(Certainty::IfItMatters).in_port(input, changes, self.focus()))
        })
    }

    fn stale(&self) -> Option<Suspicion> {
        let stale = |state: &State<'a>| match state.source {
            Source::Stale(output) => Some((state.input.name, output)),
            _ => None,
        };
        let pairs: Vec<_> = self.states.iter().filter_map(stale).collect();
        let &(input, output) = pairs.first()?;
        let message = format!("`{input}` is given an old `{output}` again, though the call before gave a newer one");
        let changes = match self.tokens {
            Some((tokens, earlier)) if !tokens.pasts.is_empty() => {
                tokens.going_on_from(&self.earlier.outputs(), earlier.total(), &tokens.ids.rows)
            }
            _ => self.fed_with(pairs.into_iter()),
        };
        let mistake = Mistake::evident(&INPUT_CACHE, message, HELP, "the newer one").only(Certainty::IfItMatters);
        Some(mistake.in_port(input, changes, self.focus()))
    }
}

/// Whether the call reads one token that the call before may have chosen, and so is no new text.
pub fn goes_on(tokens: &TokenCall, earlier: &TokenCall) -> bool {
    let fed = tokens.ids.rows[0][0];
    let is_among_likeliest = |count: usize| {
        let logits = TokenCall::logits_at(&earlier.call.output("logits")?, 0, 0)?;
        let own = *logits.get(usize::try_from(fed).ok()?)?;
        Some(logits.iter().filter(|&&other| other > own).count() < count)
    };
    let last_position = |tokens: &TokenCall| tokens.positions.as_ref()?.rows[0].last().copied();
    let is_at_same_place = last_position(tokens).is_some() && last_position(tokens) == last_position(earlier);
    let starts_alike = earlier.cached == 0 && tokens.cached == 0 && fed == earlier.ids.rows[0][0];
    if tokens.count() > 1 || starts_alike {
        return false;
    }
    // Several tokens that are each tried after one text have one position, and are not each other's choice.
    is_among_likeliest(if is_at_same_place { 1 } else { LIKELIEST }).unwrap_or(!is_at_same_place)
}
