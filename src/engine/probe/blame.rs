//! Where an invocation's NaN or infinity came from.
//!
//! Each bad value inherits its cause from the bad values that it is made of. Only the causes that reach an output are
//! blamed, so an infinity that does no harm never is.

use std::{collections::HashMap, rc::Rc};

use typed_index_collections::TiVec;

use super::{Call, Summary, Values};
use crate::{
    graph::operators::{Flow, NodePath, Operators, Step, Use, ValueId},
    tensor::brief,
};

#[derive(Clone)]
pub struct Blame {
    /// The operator that made a bad value from good ones. `None` if a weight or an input was bad already.
    pub culprit: Option<NodePath>,
    pub value: ValueId,
    /// The culprit, or else the first node to read the bad value.
    pub place: Option<NodePath>,
    pub text: String,
}

impl Blame {
    pub(super) fn on(culprit: &NodePath, value: ValueId, text: String) -> Self {
        Self {
            culprit: Some(culprit.clone()),
            value,
            place: Some(culprit.clone()),
            text,
        }
    }

    /// The culprit's finite operands may come of an overflow, as the 0 of `x / sqrt(inf)` does. That is then the cause.
    pub(super) fn behind(self, overflow: Self, graph: &Operators) -> Self {
        let (Some(later), Some(earlier)) = (&self.culprit, &overflow.culprit) else {
            return self;
        };
        let to_later = |used, ()| match used {
            Use::Operand { node, .. } if node == later.node => Step::Found,
            Use::Operand { node, .. } if !graph.reads_only_shape(node) => Step::PassesOn(()),
            _ => Step::Ends,
        };
        if earlier.node == later.node || !graph.any_path(overflow.value, (), to_later) {
            return self;
        }
        Self {
            text: format!("{}; then {}", overflow.text, self.text),
            ..overflow
        }
    }
}

/// The first bad value of a chain.
struct Cause {
    blame: Blame,
    /// An infinity that is written into the graph is most likely a mask, and is blamed only if nothing else is.
    is_mask: bool,
    /// When its operator ran. `None`, which comes first, for a weight or an input.
    turn: Option<u64>,
}

/// How one value came to be bad.
#[derive(Clone)]
struct Chain {
    cause: Rc<Cause>,
    has_nan: bool,
    first_reader: Option<NodePath>,
    /// Where an infinity became NaN, and when.
    first_nan: Option<(u64, NodePath)>,
}

#[derive(Clone)]
enum Link {
    Bad(Chain),
    /// A copy of a value that no operator made bad.
    CopyOf(ValueId),
}

pub(super) struct Tracker<'a> {
    call: &'a Call,
    is_widened: TiVec<ValueId, bool>,
    links: HashMap<ValueId, Link>,
    /// The outputs of the main graph that are bad.
    bad_outputs: Vec<Chain>,
    turn: u64,
}

impl Cause {
    /// A weight or an input that was bad already.
    fn given(value: ValueId, text: String, is_mask: bool) -> Self {
        let blame = Blame { culprit: None, value, place: None, text };
        Self { blame, is_mask, turn: None }
    }
}

impl Chain {
    fn starting_at(cause: Cause, has_nan: bool) -> Self {
        Self {
            cause: Rc::new(cause),
            has_nan,
            first_reader: None,
            first_nan: None,
        }
    }
}

/// The chain that explains a value made of all these.
fn likeliest(mut chains: Vec<Chain>) -> Option<Chain> {
    // Where NaN comes in, an infinity beside it is not what made the result NaN.
    if chains.iter().any(|chain| chain.has_nan) {
        chains.retain(|chain| chain.has_nan);
    }
    earliest(chains)
}

fn earliest(chains: Vec<Chain>) -> Option<Chain> {
    let nans = chains.iter().filter_map(|chain| chain.first_nan.clone());
    let first_nan = nans.min_by_key(|(turn, _)| *turn);
    let chain = chains.into_iter().min_by_key(|chain| (chain.cause.is_mask, chain.cause.turn))?;
    Some(Chain { first_nan, ..chain })
}

impl<'a> Tracker<'a> {
    pub fn new(call: &'a Call, is_widened: TiVec<ValueId, bool>) -> Self {
        Self {
            call,
            is_widened,
            links: HashMap::new(),
            bad_outputs: Vec::new(),
            turn: 0,
        }
    }

    fn graph(&self) -> &'a Operators {
        &self.call.graph
    }

    pub fn summary(&self, value: ValueId, values: &Values) -> Option<Summary> {
        match values.get(&value) {
            Some(tensor) => Some(Summary::of(tensor, self.is_widened[value])),
            None => Some(Summary::of(self.graph().stored(value).ok()?, false)),
        }
    }

    /// `None` if the value is good.
    fn chain_of(&self, value: ValueId, values: &Values) -> Option<Chain> {
        let summary = self.summary(value, values)?;
        let fault = summary.fault()?;
        let has_nan = summary.stats.nans > 0;
        let source = match self.links.get(&value) {
            Some(Link::Bad(chain)) => return Some(Chain { has_nan, ..chain.clone() }),
            Some(Link::CopyOf(source)) => *source,
            None => value,
        };
        let name = &self.graph().values[source].name;
        let is_input = self.call.inputs.contains_key(&source);
        let text = if is_input {
            format!("the input `{name}` was bad already, with {fault}")
        } else {
            format!("the weight `{name}` holds {fault}")
        };
        let is_mask = !has_nan && !is_input;
        Some(Chain::starting_at(Cause::given(source, text, is_mask), has_nan))
    }

    pub fn ran(&mut self, path: &NodePath, values: &Values) {
        self.turn += 1;
        for value in self.graph().nodes[path.node].makes() {
            self.links.remove(&value);
            if let Some(summary) = self.summary(value, values)
                && summary.fault().is_some()
            {
                let chain = self.chain_of_result(path, value, &summary, values);
                self.links.insert(value, Link::Bad(chain));
            }
        }
        self.note_outputs(path, values);
    }

    /// For a bad value that a node has just made. It starts a chain unless an operand was bad too.
    fn chain_of_result(&self, path: &NodePath, value: ValueId, summary: &Summary, values: &Values) -> Chain {
        let has_nan = summary.stats.nans > 0;
        let operands = self.graph().nodes[path.node].reads();
        let bad_operands = operands.filter_map(|operand| self.chain_of(operand, values));
        let Some(mut chain) = likeliest(bad_operands.collect()) else {
            return Chain::starting_at(self.new_cause(path, value, summary, values), has_nan);
        };
        chain.first_reader.get_or_insert_with(|| path.clone());
        if has_nan && !chain.has_nan {
            chain.first_nan.get_or_insert_with(|| (self.turn, path.clone()));
        }
        Chain { has_nan, ..chain }
    }

    fn new_cause(&self, path: &NodePath, value: ValueId, summary: &Summary, values: &Values) -> Cause {
        let graph = self.graph();
        let proto = graph.proto(path.node);
        let fault = summary.fault().unwrap_or_default();
        let is_written = proto.is("Constant") || proto.is("ConstantOfShape");
        let is_mask = is_written && summary.stats.nans == 0;
        if proto.is("Constant") {
            let text = format!("the weight `{}` holds {fault}", graph.values[value].name);
            return Cause::given(value, text, is_mask);
        }
        let text = format!("{} gives {fault}{}", graph.path_title(path), self.operands_text(path, values));
        let blame = Blame::on(path, value, text);
        Cause { blame, is_mask, turn: Some(self.turn) }
    }

    fn operands_text(&self, path: &NodePath, values: &Values) -> String {
        let operator = &self.graph().nodes[path.node];
        let range = |value: ValueId| {
            let stats = self.summary(value, values)?.stats;
            match stats.min.partial_cmp(&stats.max)? {
                std::cmp::Ordering::Equal => Some(brief(stats.min)),
                _ => Some(format!("{}…{}", brief(stats.min), brief(stats.max))),
            }
        };
        let ranges: Vec<_> = operator.reads().take(4).filter_map(range).collect();
        let inside = if operator.is_holder() {
            ", somewhere inside it"
        } else {
            ""
        };
        if ranges.is_empty() {
            inside.into()
        } else {
            format!(" from finite inputs ({}){inside}", ranges.join(" and "))
        }
    }

    /// Takes note of the outputs of the main graph that a node has made, while their values are at hand.
    pub fn note_outputs(&mut self, path: &NodePath, values: &Values) {
        for value in self.graph().nodes[path.node].makes() {
            if self.links.contains_key(&value) && self.call.reads_output(value) {
                self.bad_outputs.extend(self.chain_of(value, values));
            }
        }
    }

    pub fn copied(&mut self, flows: &[Flow]) {
        let link = |&Flow { from, to }: &Flow| (to, self.links.get(&from).cloned().unwrap_or(Link::CopyOf(from)));
        let links: Vec<_> = flows.iter().map(link).collect();
        self.links.extend(links);
    }

    pub fn stacked(&mut self, Flow { from, to }: Flow, iteration: u64, values: &Values) {
        let so_far = match self.links.remove(&to) {
            Some(Link::Bad(chain)) if iteration > 0 => Some(chain),
            _ => None,
        };
        let chains = so_far.into_iter().chain(self.chain_of(from, values));
        self.links
            .extend(likeliest(chains.collect()).map(|chain| (to, Link::Bad(chain))));
    }

    pub fn blame(mut self) -> Option<Blame> {
        let graph = self.graph();
        let passed_through = graph.main().results().filter(|&value| graph.producer(value).is_none());
        for value in passed_through.filter(|&value| self.call.reads_output(value)) {
            self.bad_outputs.extend(self.chain_of(value, &self.call.inputs));
        }
        let Chain { cause, first_reader, first_nan, .. } = earliest(self.bad_outputs)?;
        let mut blame = cause.blame.clone();
        if let (None, Some(reader)) = (&blame.culprit, first_reader) {
            blame.text += &format!("; {} reads it", graph.path_title(&reader));
            blame.place = Some(reader);
        }
        if let Some((_, path)) = &first_nan {
            blame.text += &format!("; it turns to NaN at {}", graph.path_title(path));
        }
        Some(blame)
    }
}
