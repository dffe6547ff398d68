//! A row's result must not depend on the rest of its batch.

use std::collections::HashSet;

use super::{
    Subject,
    part::Part,
    rules::{INVARIANCE_BATCH, INVARIANCE_SIZE},
    trial::{Gap, Ruling, Trial},
};
use crate::{
    engine::diagnose::case::{Form, LabError, TokenCall, percent},
    finding::Finding,
    format::onnx::{GraphDim, Model},
    tensor::{NamedTensors, Scalar, Tensor, compare::tolerance::cause::NOTICEABLE, strides},
};

const FAULT: &str = "makes a row's result depend on the other rows of its batch";
const EXPERIMENT: &str = "for one row, beside another in place of alone";

/// The axis of the batch in each input that has one.
pub struct Batch {
    axes: Vec<(String, usize)>,
    /// Whether the graph calls it a batch. Else it may be the nodes of a mesh, or the steps of a sequence.
    is_named: bool,
}

fn is_batch_name(dim: &GraphDim) -> bool {
    let symbol = dim.to_string().to_lowercase();
    let is_one_word = symbol.chars().all(|letter| letter.is_alphanumeric() || "_ ".contains(letter));
    (symbol.contains("batch") && is_one_word) || ["b", "bs", "bsz"].contains(&&*symbol)
}

impl Batch {
    pub fn of(model: &Model, inputs: &NamedTensors) -> Option<Self> {
        let dims_of = |name: &str| model.input_signature(name)?.shape;
        let named = |(name, _): &(String, Tensor)| Some((name.clone(), dims_of(name)?.iter().position(is_batch_name)?));
        let axes: Vec<_> = inputs.iter().filter_map(named).collect();
        if !axes.is_empty() {
            return Some(Self { axes, is_named: true });
        }
        let is_free = |(name, tensor): &&(String, Tensor)| {
            tensor.rank() > 1 && dims_of(name).is_some_and(|dims| dims[0].fixed().is_none())
        };
        let free: Vec<_> = inputs.iter().filter(is_free).collect();
        let is_usual = |(name, tensor): &&(String, Tensor)| {
            matches!(tensor.shape(), [_, 3, (8..), (8..)] | [_, (8..), (8..), 3]) || name == "input_ids"
        };
        let is_named = free.iter().any(is_usual);
        let axes: Vec<_> = free.iter().map(|(name, _)| (name.clone(), 0)).collect();
        (!axes.is_empty()).then_some(Self { axes, is_named })
    }

    fn axis_of(&self, name: &str) -> Option<usize> {
        self.axes.iter().find(|(own, _)| own == name).map(|&(_, axis)| axis)
    }

    /// `None` unless all inputs agree.
    pub fn rows(&self, inputs: &NamedTensors) -> Option<usize> {
        let extent = |(name, tensor): &(String, Tensor)| tensor.shape().get(self.axis_of(name)?).copied();
        let counts: HashSet<_> = inputs.iter().filter_map(extent).collect();
        counts.iter().next().copied().filter(|&count| counts.len() == 1 && count > 0)
    }

    pub fn row(&self, inputs: &NamedTensors, row: usize) -> NamedTensors {
        self.changed(inputs, |_, tensor, axis| tensor.slice(axis, row..row + 1))
    }

    fn changed(&self, inputs: &NamedTensors, change: impl Fn(&str, &Tensor, usize) -> Tensor) -> NamedTensors {
        let of_input = |(name, tensor): &(String, Tensor)| match self.axis_of(name) {
            Some(axis) if tensor.dtype().is_numeric() => (name.clone(), change(name, tensor, axis)),
            _ => (name.clone(), tensor.clone()),
        };
        inputs.iter().map(of_input).collect()
    }
}

/// Another row of the same kind: floats are reversed and weakened, and the inner tokens of a text are reversed.
fn other_row(row: &Tensor, batch_axis: usize, text_length: Option<usize>) -> Tensor {
    let axis = (0..row.rank()).rfind(|&axis| axis != batch_axis && row.shape()[axis] > 3);
    let axis = axis.unwrap_or(row.rank() - 1);
    if row.is_empty() {
        return row.clone();
    }
    let reversed = |part: &Tensor| {
        let mut steps: Vec<_> = strides(part.shape()).into_iter().map(|step| step as isize).collect();
        let last = (part.shape()[axis] - 1) * steps[axis] as usize;
        steps[axis] *= -1;
        part.strided(part.shape().to_vec(), last, &steps)
    };
    match text_length {
        Some(length @ 4..) => {
            let [start, inner, end] =
                [0..1, 1..length - 1, length - 1..row.shape()[axis]].map(|range| row.slice(axis, range));
            Tensor::concat(&[&start, &reversed(&inner), &end], axis)
        }
        Some(_) => row.clone(),
        None => {
            // Other statistics too, which a mean over the batch would pick up.
            let (mean, mirrored) = (row.stats().mean, reversed(row));
            let weakened = mirrored.scalars().map(|value| Scalar::Float(0.6 * value.to_f64() + 0.2 * mean));
            Tensor::from_scalars(row.dtype(), row.shape().to_vec(), weakened)
        }
    }
}

/// The call's first two rows if they differ, or else its first with another that is made from it.
fn two_rows(subject: &mut Subject, batch: &Batch, inputs: &NamedTensors) -> Option<[NamedTensors; 2]> {
    let (first, last) = (batch.row(inputs, 0), batch.row(inputs, batch.rows(inputs)? - 1));
    if first != last {
        return Some([first, last]);
    }
    let tokens = TokenCall::read(subject.call, subject.lab);
    let other = batch.changed(&first, |name, tensor, axis| match &tokens {
        Some(tokens) if tokens.ids.port == name => other_row(tensor, axis, Some(tokens.text(0).len())),
        _ if tensor.dtype().is_float() && tensor.rank() > 1 && !name.contains("mask") => other_row(tensor, axis, None),
        _ => tensor.clone(),
    });
    Some([first, other])
}

pub fn try_call(subject: &mut Subject) -> Result<(), LabError> {
    let inputs = subject.call.inputs().ok_or(LabError::NotKept)?;
    let model = subject.lab.model(subject.call).ok_or(LabError::NoGraph)?.clone();
    let Some(batch) = Batch::of(&model, &inputs) else {
        return Ok(());
    };
    let Some([first, second]) = two_rows(subject, &batch, &inputs).filter(|[first, second]| first != second) else {
        subject.leave("no second row can be made from its inputs");
        return Ok(());
    };
    let both = batch.changed(&first, |name, tensor, axis| {
        let other = second.iter().find(|(own, _)| own == name).map_or(tensor, |(_, other)| other);
        Tensor::concat(&[tensor, other], axis)
    });
    // An output that is as large for two rows as for one is a sum over the batch, unless it says that it has rows.
    let has_rows = |name: &str, small: &Tensor, large: &Tensor| {
        let declared = model.graph.output.iter().find(|output| output.name() == name);
        let dims = declared.and_then(|output| output.signature().shape).unwrap_or_default();
        large.len() == 2 * small.len() || dims.iter().any(is_batch_name)
    };
    let mut rounding: Option<Gap> = None;
    for (row, small) in [&first, &second].into_iter().enumerate() {
        let trial = Trial {
            small,
            large: &both,
            part: Part::Row(row),
            is_compared: &has_rows,
        };
        match trial.rule(subject) {
            Ok(Ruling::Holds) => {}
            Ok(Ruling::Rounding(gap)) => rounding = rounding.filter(|kept| kept.error > gap.error).or(Some(gap)),
            Ok(Ruling::Broken(gap)) => {
                report(subject, &batch, &gap);
                return Ok(());
            }
            Ok(Ruling::Open(why)) => {
                subject.leave(why);
                return Ok(());
            }
            Err(error @ LabError::Fails(_)) => return warn_of_fixed_batch(subject, &batch, &first, error),
            Err(error) => return Err(error),
        }
    }
    match rounding.filter(|gap| gap.error > NOTICEABLE) {
        Some(gap) => warn_of_rounding(subject, &gap),
        None => subject.examined.pass("a row gives the same alone and in a batch"),
    }
    Ok(())
}

fn report(subject: &mut Subject, batch: &Batch, gap: &Gap) {
    if batch.is_named {
        let finding = gap.finding(subject, &INVARIANCE_BATCH, FAULT, EXPERIMENT);
        subject.examined.findings.push(finding);
    } else {
        let why = format!("its first axis is not called a batch, and may be none: {EXPERIMENT}, {}", gap.change());
        subject.leave(why);
    }
}

fn warn_of_rounding(subject: &mut Subject, gap: &Gap) {
    let name = &subject.name;
    let message = format!(
        "in {name}, rounding changes `{}` by {} with the other rows of a batch, as dynamic quantisation does by design",
        gap.output,
        percent(gap.error)
    );
    let warning = Finding::warning(&INVARIANCE_BATCH, message)
        .about(&subject.call.name)
        .proved("with no activation rounded, a row gives the same alone and in a batch".to_owned())
        .help("this is no fault of the export; run one row at a time if results must repeat".to_owned());
    subject.examined.findings.push(warning);
    subject
        .examined
        .pass("but for rounding, a row gives the same alone and in a batch");
}

/// Whoever tries such a batch gets an error, so it is not the cause of a bad answer.
fn warn_of_fixed_batch(
    subject: &mut Subject,
    batch: &Batch,
    row: &NamedTensors,
    error: LabError,
) -> Result<(), LabError> {
    if batch.is_named && subject.lab.run(Form::AsItIs, subject.call, row).is_ok() {
        let message = format!("{} declares a dynamic batch, and does not run on two rows", subject.name);
        let warning = Finding::warning(&INVARIANCE_SIZE, message).about(&subject.call.name);
        subject
            .examined
            .findings
            .push(warning.help("`check` names a constant that fixes an axis".to_owned()));
    }
    Err(error)
}
