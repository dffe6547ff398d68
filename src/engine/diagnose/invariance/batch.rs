//! A row's result must not depend on the rest of its batch.

use super::{
    Subject, fixed_batch,
    part::Part,
    rows::{Batch, two_rows},
    rules::{INVARIANCE_BATCH, INVARIANCE_SIZE},
    trial::{Gap, Ruling, Trial},
};
use crate::{
    engine::diagnose::case::{Form, LabError, conventions::is_batch_name, named, percent},
    finding::Finding,
    format::onnx::Model,
    graph::operators::Operators,
    tensor::{NamedTensors, Tensor, compare::tolerance::cause::NOTICEABLE},
};

const FAULT: &str = "makes a row's result depend on the other rows of its batch";
const EXPERIMENT: &str = "for one row, beside another in place of alone";

/// Whether the output is a list of what was found in any row, with that row's number.
fn lists_finds(graph: &Operators, output: &str) -> bool {
    let needed = graph.needed_for(&Vec::from_iter(graph.find(output)), |_| false);
    let selects = |node| graph.proto(node).is("NonMaxSuppression");
    graph.order.iter().any(|&node| selects(node) && needed[graph.outermost(node)])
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
    let graph = subject.lab.graph(subject.call);
    // An output that is as large for two rows as for one is a sum over the batch, unless it says that it has rows.
    let has_rows = |name: &str, small: &Tensor, large: &Tensor| {
        let declared = model.graph.output.iter().find(|output| output.name() == name);
        let dims = declared.and_then(|output| output.signature().shape).unwrap_or_default();
        let is_list = graph.as_ref().is_some_and(|graph| lists_finds(graph, name));
        !is_list && (large.len() == 2 * small.len() || dims.iter().any(is_batch_name))
    };
    if batch.is_named
        && let Some(finding) = rows_run_together(subject, &model, &first, &both)
    {
        subject.examined.findings.push(finding);
        return Ok(());
    }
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

/// An output that declares a batch, and has the values of two rows in one.
fn rows_run_together(subject: &mut Subject, model: &Model, one: &NamedTensors, two: &NamedTensors) -> Option<Finding> {
    let of_two = subject.lab.run(Form::AsItIs, subject.call, two).ok()?;
    let (name, large) = model.graph.output.iter().find_map(|output| {
        let axis = output.signature().shape?.iter().position(is_batch_name)?;
        let large = named(&of_two, output.name())?;
        (large.shape().get(axis) == Some(&1)).then_some((output.name(), large))
    })?;
    let of_one = subject.lab.run(Form::AsItIs, subject.call, one).ok()?;
    let small = named(&of_one, name).filter(|small| large.len() == 2 * small.len())?;
    let culprit = fixed_batch::reshape_to_one_row(subject.call, two, 2, subject.lab);
    let node = culprit
        .zip(subject.lab.graph(subject.call))
        .map(|(node, graph)| graph.label(node));
    let finding = Finding::error(&INVARIANCE_SIZE, format!("`{name}` declares a batch, and has all its rows in one"))
        .proved(format!("one row gives {small}, and two give {large}"))
        .help(INVARIANCE_SIZE.mend.to_owned())
        .in_scene(subject.call.scene_at_node(node.clone()));
    Some(match node {
        Some(node) => finding.about_node(node),
        None => finding.about(&subject.call.name),
    })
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
