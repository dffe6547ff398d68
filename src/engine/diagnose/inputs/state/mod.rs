//! What a program feeds back from one call to the next: a KV cache, or the memory of a recurrent model.
//!
//! A state is recognised by its shape and its values. Names only say which output it should have come from.

mod feeding;
mod pairing;
mod unfed;

use std::collections::{BTreeSet, HashMap, HashSet};

use feeding::Handover;

use super::Inquest;
use crate::{
    engine::{
        context::Cancelled,
        diagnose::case::{Observed, TokenCall},
    },
    graph::workflow::ComponentId,
    tensor::counted,
};

/// A state that is not bit for bit an output must be read to be compared. That is done for so many calls.
const MOST_COMPARED: usize = 32;

/// The latest calls that a call may go on from.
#[derive(Default)]
struct Latest<'a> {
    by_component: HashMap<ComponentId, &'a Observed>,
    /// A split export reads the prompt with one graph, and goes on with another.
    decoder: Option<&'a Observed>,
}

impl<'a> Latest<'a> {
    fn before(&self, call: &Observed, tokens: Option<&TokenCall>) -> Option<&'a Observed> {
        let own = self.by_component.get(&call.component).copied();
        let Some(past) = tokens.and_then(|tokens| tokens.pasts.first()) else {
            return own;
        };
        let gives_its_cache =
            |earlier: &&Observed| earlier.output_outlines().iter().any(|port| port.shape == past.shape);
        self.decoder.filter(gives_its_cache).or(own)
    }
}

pub fn judge(inquest: &mut Inquest) -> Result<(), Cancelled> {
    let Some(record) = inquest.lab.debugger.pipeline.as_replay().map(|replay| replay.record().clone()) else {
        return Ok(());
    };
    let mut latest = Latest::default();
    let mut stale_runs = HashMap::<ComponentId, usize>::new();
    let mut fed = HashSet::new();
    let (mut fed_inputs, mut strays) = (BTreeSet::new(), BTreeSet::new());
    let (mut compared, mut handovers) = (0, 0);
    for call in inquest.calls {
        inquest.lab.check_cancelled()?;
        let tokens = TokenCall::read(call, inquest.lab);
        if let Some(earlier) = latest.before(call, tokens.as_ref()) {
            let earlier_tokens = TokenCall::read(earlier, inquest.lab);
            let tokens = tokens.as_ref().zip(earlier_tokens.as_ref());
            let handover = Handover::of(&record, [earlier, call], tokens, compared < MOST_COMPARED);
            compared += usize::from(handover.has_read_tensors);
            handovers += usize::from(handover.has_states());
            fed.extend(handover.outputs_fed().map(|output| (earlier.component, output.to_owned())));

            strays.extend(handover.strays().map(|(input, _)| (call.component, input.to_owned())));
            fed_inputs.extend(handover.inputs_fed().map(|input| (call.component, input.to_owned())));

            let stale_run = stale_runs.entry(call.component).or_default();
            *stale_run = if handover.is_stale() { *stale_run + 1 } else { 0 };
            let graph = inquest.lab.graph(call);
            if let Some(suspicion) = handover.suspicion(graph.as_deref(), *stale_run)
                && inquest.settle(call, suspicion)?
            {
                return Ok(());
            }
        }
        if !call.has_failed() {
            latest.by_component.insert(call.component, call);
            if tokens.is_some_and(|tokens| tokens.is_decoder) {
                latest.decoder = Some(call);
            }
        }
    }
    if unfed::judge(inquest, &record, &fed)? {
        return Ok(());
    }
    for (_, input) in strays.intersection(&fed_inputs) {
        let why = "in some calls it is not what the call before gave, which a program with several streams may mean";
        inquest.examined.leave(format!("the state `{input}`"), why);
    }
    if handovers > 0 && strays.is_disjoint(&fed_inputs) {
        inquest
            .examined
            .pass(format!("each state goes back to its own input, in {}", counted(handovers, "call")));
    }
    if compared >= MOST_COMPARED && handovers > 0 {
        let why =
            format!("they are no exact copies of outputs, and only the first {MOST_COMPARED} such calls are compared");
        inquest.examined.leave("the states of the later calls", why);
    }
    Ok(())
}
