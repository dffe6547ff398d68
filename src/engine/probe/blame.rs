//! Where an invocation's NaN or infinity came from.
//!
//! The search goes back from the outputs along values that are bad, so an infinity that does no harm is never reached.

use std::collections::HashMap;

use super::{Probe, Summary};
use crate::{
    graph::operators::{NodeId, Source, ValueId},
    tensor::brief,
};

pub struct Blame {
    /// The operator that made a bad value from good ones. `None` if a weight or an input was bad already.
    pub culprit: Option<NodeId>,
    pub value: ValueId,
    /// The culprit, or else the first node to read the bad value.
    pub place: Option<NodeId>,
    pub text: String,
}

impl Blame {
    pub(super) fn find(probe: &Probe) -> Option<Self> {
        let (graph, mut known) = (&probe.call.graph, HashMap::new());
        let mut bad = |value: ValueId| -> Option<Summary> {
            let of_weight = || graph.stored(value).ok().map(|tensor| Summary::of(tensor, false));
            let summary = known.entry(value).or_insert_with(|| probe.summaries[value].clone().or_else(of_weight));
            summary.clone().filter(|summary| summary.fault().is_some())
        };
        let is_read = |output: &&ValueId| probe.call.outputs.is_empty() || probe.call.outputs.contains_key(output);
        let mut open: Vec<_> =
            graph.outputs.iter().filter(is_read).filter_map(|&output| Some((output, bad(output)?, None))).collect();
        let (mut origins, mut first_nans, mut is_seen) = (Vec::new(), Vec::new(), vec![false; graph.values.len()]);
        while let Some((value, summary, reader)) = open.pop() {
            if std::mem::replace(&mut is_seen[value], true) {
                continue;
            }
            let producer = graph.producer(value);
            let operands = producer.into_iter().flat_map(|node| graph.nodes[node].reads());
            let mut causes: Vec<_> = operands.filter_map(|operand| Some((operand, bad(operand)?, producer))).collect();
            // Where NaN comes in, an infinity beside it is not what made the result NaN.
            if causes.iter().any(|(_, cause, _)| cause.stats.nans > 0) {
                causes.retain(|(_, cause, _)| cause.stats.nans > 0);
            } else if summary.stats.nans > 0 && !causes.is_empty() {
                first_nans.extend(producer);
            }
            if causes.is_empty() {
                origins.push((value, summary, reader));
            }
            open.extend(causes);
        }
        let mut turn = vec![0; graph.nodes.len()];
        graph.order.iter().enumerate().for_each(|(at, &node)| turn[node] = at);
        let culprit = |value| graph.producer(value).filter(|&node| !graph.proto(node).is("Constant"));
        // An infinity that is written into the graph is most likely a mask, and is blamed only if nothing else is.
        let is_written = |value, summary: &Summary| {
            let is_filled = culprit(value).is_none_or(|node| graph.proto(node).is("ConstantOfShape"));
            is_filled && summary.stats.nans == 0 && !probe.call.inputs.contains_key(&value)
        };
        let (value, summary, reader) = origins
            .into_iter()
            .min_by_key(|(value, summary, _)| (is_written(*value, summary), culprit(*value).map(|node| turn[node])))?;
        let (name, fault, culprit) = (&graph.values[value].name, summary.fault()?, culprit(value));
        let mut text = match (culprit, graph.values[value].source) {
            (Some(node), _) => format!("{} gives {fault}{}", graph.title(node), operands_text(probe, node)),
            (None, Source::Input { .. }) if probe.call.inputs.contains_key(&value) => {
                format!("the input `{name}` was bad already, with {fault}")
            }
            (None, _) => format!("the weight `{name}` holds {fault}"),
        };
        text.extend(reader.filter(|_| culprit.is_none()).map(|node| format!("; {} reads it", graph.title(node))));
        text.extend(
            first_nans
                .into_iter()
                .min_by_key(|&node| turn[node])
                .map(|node| format!("; it turns to NaN at {}", graph.title(node))),
        );
        Some(Self { culprit, value, place: culprit.or(reader), text })
    }
}

fn operands_text(probe: &Probe, node: NodeId) -> String {
    let graph = &probe.call.graph;
    let range = |value: ValueId| {
        let stats = probe.summaries[value]
            .as_ref()
            .map(|summary| summary.stats)
            .or_else(|| Some(*graph.stored(value).ok()?.stats()))?;
        Some(if stats.min == stats.max {
            brief(stats.min)
        } else {
            format!("{}…{}", brief(stats.min), brief(stats.max))
        })
    };
    let ranges: Vec<_> = graph.nodes[node].reads().take(4).filter_map(range).collect();
    let inside = if graph.proto(node).bodies().next().is_some() { ", somewhere in its subgraph" } else { "" };
    if ranges.is_empty() { inside.into() } else { format!(" from finite inputs ({}){inside}", ranges.join(" and ")) }
}
