//! Following `If`, `Loop`, `Scan` and calls of functions, as ONNX Runtime runs them.
//!
//! Whatever is out of the ordinary closes the holder. ONNX Runtime then runs it whole, and has the last word on it.

use super::{
    evaluation::can_be_given,
    sweep::{Halt, Sweep},
};
use crate::{
    format::onnx::proto::NodeProto,
    graph::operators::{BodyId, Flow, NodeId, ValueId},
    tensor::{DType, Scalar, Tensor},
};

const UNREADABLE: Halt = Halt::Closed("a value that goes into or out of it is of a type that we do not read");
const ILL_FORMED: Halt = Halt::Closed("its operands do not fit its body");
/// Before this opset a `Scan` has a batch axis and sequence lengths.
const PLAIN_SCAN_OPSET: i64 = 9;

/// Whether float16 values are rounded as they cross a boundary. ONNX Runtime inlines a function, but not a subgraph.
#[derive(Clone, Copy, PartialEq)]
enum Boundary {
    Subgraph,
    Call,
}

/// An operand that a `Scan` goes through, or an output that a `Scan` or a `Loop` builds.
#[derive(Clone, Copy)]
struct Direction {
    /// May count from the end.
    axis: i64,
    is_reversed: bool,
}

/// An output that gains one part in each iteration.
struct Stack {
    flow: Flow,
    direction: Direction,
    parts: Vec<Tensor>,
}

/// An operand of which a `Scan` gives its body one slice in each iteration.
struct Scanned {
    whole: Tensor,
    axis: usize,
    is_reversed: bool,
    /// The input of the body that gets the slices.
    parameter: ValueId,
}

impl Direction {
    /// `side` is `input` or `output`, and `position` counts only what is scanned.
    fn of_scan(scan: &NodeProto, side: &str, position: usize) -> Self {
        let setting = |name: &str| scan.find(&format!("scan_{side}_{name}"))?.ints.get(position).copied();
        Self {
            axis: setting("axes").unwrap_or(0),
            is_reversed: setting("directions") == Some(1),
        }
    }
}

impl Scanned {
    fn length(&self) -> usize {
        self.whole.shape()[self.axis]
    }

    fn slice(&self, iteration: usize) -> Tensor {
        let index = if self.is_reversed {
            self.length() - 1 - iteration
        } else {
            iteration
        };
        self.whole.index_axis(self.axis, index)
    }
}

fn flows(from: &[Option<ValueId>], to: &[Option<ValueId>]) -> Vec<Flow> {
    Flow::pairs(from, to).collect()
}

fn only_element<T: Copy>(elements: Option<Vec<T>>) -> Result<T, Halt> {
    match elements.as_deref() {
        Some(&[element]) => Ok(element),
        _ => Err(ILL_FORMED),
    }
}

fn axis_in(axis: i64, rank: usize) -> Result<usize, Halt> {
    let rank = rank as i64;
    if !(-rank..rank).contains(&axis) {
        return Err(ILL_FORMED);
    }
    Ok(axis.rem_euclid(rank) as usize)
}

impl Sweep<'_> {
    /// Runs the nodes inside a holder, and leaves its outputs among the values.
    pub(super) fn open(&mut self, node: NodeId) -> Result<(), Halt> {
        let operator = &self.graph.nodes[node];
        let proto = self.graph.proto(node);
        let Some(&body) = operator.bodies.first() else {
            return Err(Halt::Closed("the function calls itself, or is past the limits on calls"));
        };
        if operator.is_call {
            return self.run_once(node, body, Boundary::Call);
        }
        let is_at_hand = |&value: &ValueId| self.graph.producer(value).is_none() || self.values.contains_key(&value);
        if !operator.captures.iter().all(is_at_hand) {
            return Err(UNREADABLE);
        }
        let unrounded = self.round_captures(node);
        let outcome = if proto.is("If") {
            self.run_if(node)
        } else if proto.is("Loop") {
            self.run_loop(node, body)
        } else if proto.is("Scan") && self.graph.opset(node).is_some_and(|opset| opset >= PLAIN_SCAN_OPSET) {
            self.run_scan(node, body)
        } else {
            Err(Halt::Closed("we follow only If, Loop, Scan from opset 9 on, and calls of functions"))
        };
        self.values.extend(unrounded);
        outcome
    }

    /// Gives the values as they were, for the nodes after the holder.
    fn round_captures(&mut self, holder: NodeId) -> Vec<(ValueId, Tensor)> {
        let mut unrounded = Vec::new();
        for &value in &self.graph.nodes[holder].captures {
            if self.prober.is_widened[value]
                && let Some(tensor) = self.values.get_mut(&value)
            {
                let rounded = tensor.cast(DType::F16).cast(DType::F32);
                unrounded.push((value, std::mem::replace(tensor, rounded)));
            }
        }
        unrounded
    }

    fn run_if(&mut self, node: NodeId) -> Result<(), Halt> {
        let operator = &self.graph.nodes[node];
        let holds = self.flag(operator.input(0).ok_or(ILL_FORMED)?)?;
        let branch = if holds { "then_branch" } else { "else_branch" };
        let is_taken = |&body: &BodyId| self.graph.attribute_of(body) == Some(branch);
        let body = operator.bodies.iter().copied().find(is_taken).ok_or(ILL_FORMED)?;
        self.run_once(node, body, Boundary::Subgraph)
    }

    fn run_once(&mut self, node: NodeId, body: BodyId, boundary: Boundary) -> Result<(), Halt> {
        let operator = &self.graph.nodes[node];
        let inner = &self.graph.bodies[body];
        if operator.outputs.len() > inner.outputs.len() {
            return Err(ILL_FORMED);
        }
        if boundary == Boundary::Call {
            self.copy(&flows(&operator.inputs, &inner.inputs), boundary)?;
        }
        self.run_body(body)?;
        self.copy(&flows(&inner.outputs, &operator.outputs), boundary)?;
        self.drop_values_of(body);
        Ok(())
    }

    fn run_loop(&mut self, node: NodeId, body: BodyId) -> Result<(), Halt> {
        let operator = &self.graph.nodes[node];
        let inner = &self.graph.bodies[body];
        let [counter, condition, carried_in @ ..] = &inner.inputs[..] else {
            return Err(ILL_FORMED);
        };
        let [Some(goes_on), results @ ..] = &inner.outputs[..] else {
            return Err(ILL_FORMED);
        };
        let initial = operator.inputs.get(2..).unwrap_or_default();
        if initial.len() != carried_in.len() || results.len() < initial.len() || operator.outputs.len() != results.len()
        {
            return Err(ILL_FORMED);
        }
        let (carried_out, scanned) = results.split_at(initial.len());
        let (finals, stacked) = operator.outputs.split_at(initial.len());
        let limit = operator.input(0).map_or(Ok(i64::MAX), |count| self.number(count))?;
        let starts = limit > 0 && operator.input(1).map_or(Ok(true), |flag| self.flag(flag))?;
        if !starts {
            // No node inside runs, and the shapes of the empty outputs are ONNX Runtime's to choose.
            return self.run_no_iteration(node, &flows(initial, finals));
        }
        let forwards = Direction { axis: 0, is_reversed: false };
        let mut stacks = stacks(scanned, stacked, |_| forwards);
        self.copy(&flows(initial, carried_in), Boundary::Subgraph)?;
        for iteration in 0..limit {
            self.set_scalar(*counter, DType::I64, Scalar::Int(iteration.into()));
            self.set_scalar(*condition, DType::Bool, Scalar::Bool(true));
            self.run_iteration(node, body, iteration as u64, &mut stacks)?;
            // ONNX Runtime heeds the body's condition even if the loop was given none.
            if iteration + 1 == limit || !self.flag(*goes_on)? {
                break;
            }
            self.copy(&flows(carried_out, carried_in), Boundary::Subgraph)?;
        }
        self.leave_loop(body, &flows(carried_out, finals), stacks)
    }

    fn run_scan(&mut self, node: NodeId, body: BodyId) -> Result<(), Halt> {
        let operator = &self.graph.nodes[node];
        let inner = &self.graph.bodies[body];
        let proto = self.graph.proto(node);
        let scanned_count = proto.find("num_scan_inputs").and_then(|count| usize::try_from(count.i()).ok());
        let scanned_count = scanned_count.ok_or(ILL_FORMED)?;
        let states = operator.inputs.len().checked_sub(scanned_count).ok_or(ILL_FORMED)?;
        let ports_fit = operator.inputs.len() == inner.inputs.len() && operator.outputs.len() == inner.outputs.len();
        if !ports_fit || inner.outputs.len() < states {
            return Err(ILL_FORMED);
        }
        let (initial, wholes) = operator.inputs.split_at(states);
        let (carried_in, slices) = inner.inputs.split_at(states);
        let (carried_out, parts) = inner.outputs.split_at(states);
        let (finals, stacked) = operator.outputs.split_at(states);
        let sliced = flows(wholes, slices);
        let scanned = self.scanned(proto, &sliced)?;
        let length = scanned[0].length();
        if length == 0 {
            return self.run_no_iteration(node, &flows(initial, finals));
        }

        let mut stacks = stacks(parts, stacked, |position| Direction::of_scan(proto, "output", position));
        for iteration in 0..length {
            let state = if iteration == 0 { initial } else { carried_out };
            self.copy(&flows(state, carried_in), Boundary::Subgraph)?;
            self.visitor.copied(&sliced);
            self.values
                .extend(scanned.iter().map(|operand| (operand.parameter, operand.slice(iteration))));
            self.run_iteration(node, body, iteration as u64, &mut stacks)?;
        }
        self.leave_loop(body, &flows(carried_out, finals), stacks)
    }

    /// At least one, and all of one length.
    fn scanned(&self, scan: &NodeProto, sliced: &[Flow]) -> Result<Vec<Scanned>, Halt> {
        let mut scanned = Vec::new();
        for (position, &flow) in sliced.iter().enumerate() {
            let whole = self.crossing(flow, Boundary::Subgraph)?;
            let Direction { axis, is_reversed } = Direction::of_scan(scan, "input", position);
            let axis = axis_in(axis, whole.rank())?;
            scanned.push(Scanned { whole, axis, is_reversed, parameter: flow.to });
        }
        let length = scanned.first().ok_or(ILL_FORMED)?.length();
        let fits = |operand: &Scanned| operand.length() == length && operand.whole.dtype().is_dense();
        scanned.iter().all(fits).then_some(scanned).ok_or(ILL_FORMED)
    }

    /// The loop's state goes through unchanged, and so does any fault in it.
    fn run_no_iteration(&mut self, node: NodeId, state: &[Flow]) -> Result<(), Halt> {
        self.run_whole(&[node])?;
        self.visitor.copied(state);
        Ok(())
    }

    fn run_iteration(&mut self, node: NodeId, body: BodyId, iteration: u64, stacks: &mut [Stack]) -> Result<(), Halt> {
        self.check_cancelled(node)?;
        self.iterations.push(iteration);
        self.run_body(body)?;
        self.iterations.pop();
        for stack in stacks {
            stack.parts.push(self.crossing(stack.flow, Boundary::Subgraph)?);
            self.visitor.stacked(stack.flow, iteration, &self.values);
        }
        Ok(())
    }

    fn leave_loop(&mut self, body: BodyId, finals: &[Flow], stacks: Vec<Stack>) -> Result<(), Halt> {
        self.copy(finals, Boundary::Subgraph)?;
        for Stack { flow, direction, mut parts } in stacks {
            if direction.is_reversed {
                parts.reverse();
            }
            let axis = axis_in(direction.axis, parts[0].rank() + 1)?;
            let whole =
                Tensor::stack(&parts, axis).ok_or(Halt::Closed("its iterations give values of different types"))?;
            self.values.insert(flow.to, whole);
        }
        self.drop_values_of(body);
        Ok(())
    }

    fn run_body(&mut self, body: BodyId) -> Result<(), Halt> {
        let results: Vec<_> = self.graph.bodies[body].results().collect();
        self.run_nodes(&self.graph.bodies[body].order, &results)
    }

    fn drop_values_of(&mut self, body: BodyId) {
        self.values.retain(|&value, _| self.graph.values[value].body != body);
    }

    fn copy(&mut self, flows: &[Flow], boundary: Boundary) -> Result<(), Halt> {
        let crossed = flows.iter().map(|&flow| Ok((flow.to, self.crossing(flow, boundary)?)));
        let crossed = crossed.collect::<Result<Vec<_>, Halt>>()?;
        self.visitor.copied(flows);
        self.values.extend(crossed);
        Ok(())
    }

    /// The value as it arrives on the other side.
    fn crossing(&self, Flow { from, to }: Flow, boundary: Boundary) -> Result<Tensor, Halt> {
        let mut tensor = self.read(from)?;
        let is_widened = &self.prober.is_widened;
        if is_widened[from] && (boundary == Boundary::Subgraph || !is_widened[to]) {
            tensor = tensor.cast(DType::F16);
        }
        if is_widened[to] {
            tensor = tensor.cast(DType::F32);
        }
        Ok(tensor)
    }

    fn read(&self, value: ValueId) -> Result<Tensor, Halt> {
        let tensor = self.values.get(&value).or_else(|| self.graph.stored(value).ok());
        tensor.filter(|tensor| can_be_given(tensor)).cloned().ok_or(UNREADABLE)
    }

    fn flag(&self, value: ValueId) -> Result<bool, Halt> {
        only_element(self.read(value)?.booleans())
    }

    fn number(&self, value: ValueId) -> Result<i64, Halt> {
        only_element(self.read(value)?.integers())
    }

    /// ONNX Runtime gives a loop's counter and condition one axis if the body declares one.
    fn set_scalar(&mut self, input: Option<ValueId>, dtype: DType, scalar: Scalar) {
        let Some(input) = input else { return };
        let has_axis = self.graph.signature(input).shape.is_some_and(|shape| !shape.is_empty());
        let shape = if has_axis { vec![1] } else { Vec::new() };
        self.values.insert(input, Tensor::from_scalars(dtype, shape, [scalar]));
    }
}

fn stacks(from: &[Option<ValueId>], to: &[Option<ValueId>], direction: impl Fn(usize) -> Direction) -> Vec<Stack> {
    let stack = |(position, (&from, &to)): (usize, (&Option<ValueId>, &Option<ValueId>))| {
        Some(Stack {
            flow: Flow { from: from?, to: to? },
            direction: direction(position),
            parts: Vec::new(),
        })
    };
    from.iter().zip(to).enumerate().filter_map(stack).collect()
}
