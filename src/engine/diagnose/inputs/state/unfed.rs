//! A state that is never fed back: an input that stays blank, beside an output of its shape that no call is given.

use std::collections::{BTreeMap, HashSet};

use super::{feeding::goes_on, pairing::reaches};
use crate::{
    engine::{
        context::Cancelled,
        diagnose::{
            case::{Focus, Observed, Outline, TokenCall, output_named_for},
            inputs::{
                Inquest,
                suspicion::{Certainty, Mistake, Suspicion},
            },
        },
    },
    finding::listed,
    format::record::{Record, rules::RECORD_UNFED_CACHE},
    graph::workflow::ComponentId,
};

/// With fewer calls, each may well be a stream of its own.
const LEAST_CHUNKS: usize = 3;

/// `fed` has the outputs that some call was given. Gives whether there is an error.
pub fn judge(inquest: &mut Inquest, record: &Record, fed: &HashSet<(ComponentId, String)>) -> Result<bool, Cancelled> {
    let mut by_component = BTreeMap::<ComponentId, Vec<&Observed>>::new();
    for call in inquest
        .calls
        .iter()
        .filter(|call| call.entry().is_some_and(|entry| entry.call.is_some()))
    {
        by_component.entry(call.component).or_default().push(call);
    }
    for (component, calls) in by_component {
        let is_fed = |output: &str| fed.contains(&(component, output.to_owned()));
        let is_decoder = TokenCall::read(calls[0], inquest.lab).is_some_and(|tokens| !tokens.pasts.is_empty());
        let found = if is_decoder {
            of_decoder(inquest, &calls)
        } else {
            of_stream(inquest, record, &calls, &is_fed)
        };
        if let Some((call, suspicion)) = found
            && inquest.settle(call, suspicion)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A decoder that reads the whole text each time is slow and right. One that reads only the newest token is wrong.
fn of_decoder<'a>(inquest: &mut Inquest, calls: &[&'a Observed]) -> Option<(&'a Observed, Suspicion)> {
    calls.windows(2).find_map(|pair| {
        let tokens = TokenCall::read(pair[1], inquest.lab).filter(|tokens| tokens.cached == 0)?;
        let earlier = TokenCall::read(pair[0], inquest.lab)?;
        if !goes_on(&tokens, &earlier) {
            return None;
        }
        let past = tokens.pasts.first()?.name;
        let present = output_named_for(past, &pair[0].output_outlines()).map_or("its cache", |output| output.name);
        let message =
            format!("`{past}` is empty, though the call reads only the newest token; `{present}` is not fed back");
        let help = "feed each `present` output to its `past` input, or else the whole text each time";
        let mistake = Mistake::evident(&RECORD_UNFED_CACHE, message, help, "the cache fed back");
        let changes = tokens.going_on_from(&pair[0].outputs(), earlier.total(), &tokens.ids.rows);
        let focus = Focus::NextToken([tokens.shown_tokens(), tokens.shown_tokens()]);
        Some((pair[1], mistake.in_port(past, changes, focus)))
    })
}

fn of_stream<'a>(
    inquest: &mut Inquest,
    record: &Record,
    calls: &[&'a Observed],
    is_fed: &dyn Fn(&str) -> bool,
) -> Option<(&'a Observed, Suspicion)> {
    let (&[first, second, ..], true) = (calls, calls.len() >= LEAST_CHUNKS) else {
        return None;
    };
    let inputs = first.input_outlines();
    let ports_named = |name: &'a str| {
        let ports = calls.iter().map(|call| &record.entries[call.index].inputs);
        ports.filter_map(move |ports| ports.iter().find(|port| port.name == name))
    };
    let is_constant = |name| {
        ports_named(name)
            .zip(ports_named(name).skip(1))
            .all(|(a, b)| a.identity == b.identity)
    };
    // A stream comes in chunks of one size, but for its last. Whole clips have any length.
    let is_chunked = |input: &Outline<'a>| ports_named(input.name).rev().skip(1).all(|port| port.shape == input.shape);
    if inputs.iter().all(|input| is_constant(input.name)) || !inputs.iter().all(is_chunked) {
        return None;
    }
    let is_blank = |input: &&Outline<'a>| {
        let is_zeros = || first.input(input.name).is_some_and(|tensor| tensor.stats().absmax() == 0.0);
        input.dtype.is_float() && !input.shape.is_empty() && is_constant(input.name) && is_zeros()
    };
    let outputs = first.output_outlines();
    let graph = inquest.lab.graph(first);
    let mut pairs = Vec::<(&str, &str)>::new();
    for input in inputs.iter().filter(is_blank) {
        let may_be_its_own = |output: &Outline| {
            let is_taken = is_fed(output.name) || pairs.iter().any(|&(_, taken)| taken == output.name);
            let follows_from_it = || graph.as_ref().is_none_or(|graph| reaches(graph, input.name, output.name));
            output.shape == input.shape && !is_taken && follows_from_it()
        };
        // The first output is the model's answer, unless its name says otherwise.
        let named = output_named_for(input.name, &outputs);
        let own = named.into_iter().chain(outputs.iter().copied().skip(1)).find(may_be_its_own);
        pairs.extend(own.map(|output| (input.name, output.name)));
    }
    let &(input, _) = pairs.first()?;
    let [inputs, outputs] = [
        listed(pairs.iter().map(|pair| pair.0)),
        listed(pairs.iter().map(|pair| pair.1)),
    ];
    let message = format!(
        "all {} calls get zeros for {inputs}, and none is given {outputs}, of the same shape",
        calls.len()
    );
    let help = "if the calls are parts of one stream, feed each call's state to the next";
    let mistake =
        Mistake::evident(&RECORD_UNFED_CACHE, message, help, "the state fed back").only(Certainty::IfItMatters);
    let changes: Option<_> = pairs
        .iter()
        .map(|&(input, output)| Some((input.to_owned(), first.output(output)?)))
        .collect();
    Some((second, mistake.in_port(input, changes, Focus::Whole)))
}
