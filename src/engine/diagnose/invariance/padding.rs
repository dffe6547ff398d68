//! A text's result must not depend on padding that the mask hides.

use super::{
    Subject,
    part::Part,
    rules::INVARIANCE_PADDING,
    trial::{Gap, Ruling, Trial},
};
use crate::{
    engine::diagnose::case::{LabError, Observed, TokenCall, changed, named},
    format::onnx::GraphDim,
    graph::operators::Operators,
    tensor::{NamedTensors, Scalar, Tensor, counted},
};

const PADDING: usize = 5;
/// A longer text is cut, since a few tokens of padding would hardly show beside it.
const MOST_TOKENS: usize = 24;
const FAULT: &str = "lets the padding that the mask hides change the result";
const ENCODER_MASK: &str = "encoder_attention_mask";
const ENCODER_STATES: &str = "encoder_hidden_states";
/// They take only the length of a row from its mask, and so only padding on the right.
const RIGHT_ONLY: [&str; 3] = ["GroupQueryAttention", "SparseAttention", "PagedAttention"];

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Right,
    Left,
    /// The padding is that of the text which an encoder has read.
    OfEncoder,
}

/// Without the rows but the first.
fn first_row(inputs: &NamedTensors, rows: usize) -> NamedTensors {
    let cut = |(name, tensor): &(String, Tensor)| match tensor.shape() {
        [count, _, ..] if *count == rows => (name.clone(), tensor.slice(0, 0..1)),
        _ => (name.clone(), tensor.clone()),
    };
    inputs.iter().map(cut).collect()
}

fn pad_id(subject: &mut Subject) -> i64 {
    let expected = subject.lab.expected(subject.call);
    let configured = expected.configured_ids("pad_token_id").into_iter().find(|&id| id >= 0);
    configured.or_else(|| expected.named_token("pad_token")).unwrap_or(0)
}

/// The inputs without padding and with it. Where the length is fixed, both have padding, and of other tokens.
fn pair_of_calls(subject: &mut Subject, tokens: &TokenCall, side: Side) -> Option<([NamedTensors; 2], Part)> {
    let row = first_row(&subject.call.inputs()?, tokens.ids.rows.len());
    if side == Side::OfEncoder {
        return Some(([row.clone(), with_longer_encoder(&row)?], Part::Start));
    }
    let declared = subject.lab.model(subject.call)?.input_signature(&tokens.ids.port)?.shape;
    let fixed = declared.and_then(|dims| dims.get(1).and_then(GraphDim::fixed));
    let mut text = tokens.text(0);
    let most = fixed.map_or(MOST_TOKENS, |length| MOST_TOKENS.min(length.saturating_sub(PADDING)));
    if text.len() > most {
        text.drain(most.checked_sub(1)?..text.len() - 1);
    }
    let padded = |pad: i64, length: usize| {
        let mut ids = [text.clone(), vec![pad; length - text.len()]].concat();
        let mut shown: Vec<_> = (0..length).map(|place| place < text.len()).collect();
        if side == Side::Left {
            ids.rotate_left(text.len());
            shown.rotate_left(text.len());
        }
        changed(&changed(&row, &tokens.reading_afresh(&text)), &tokens.reading(&[ids], &[shown]))
    };
    let pad = pad_id(subject);
    let other_pad = *text.get(text.len() / 2)?;
    Some(match fixed {
        Some(length) => (
            [padded(pad, length), padded(other_pad, length)],
            Part::Text { length: text.len(), is_at_end: side == Side::Left },
        ),
        None => {
            let part = if side == Side::Left { Part::End } else { Part::Start };
            ([padded(pad, text.len()), padded(pad, text.len() + PADDING)], part)
        }
    })
}

fn with_longer_encoder(inputs: &NamedTensors) -> Option<NamedTensors> {
    let (mask, states) = named(inputs, ENCODER_MASK).zip(named(inputs, ENCODER_STATES))?;
    let length = *mask.shape().get(1).filter(|&length| states.shape().get(1) == Some(length))?;
    let hidden = Tensor::filled(mask.dtype(), mask.shape().to_vec(), Scalar::Int(0)).ok()?;
    let extra = 0..length.div_ceil(2);
    let changes = [
        (ENCODER_MASK.to_owned(), Tensor::concat(&[mask, &hidden.slice(1, extra.clone())], 1)),
        (ENCODER_STATES.to_owned(), Tensor::concat(&[states, &states.slice(1, extra)], 1)),
    ];
    Some(changed(inputs, &changes))
}

fn takes_only_right(graph: &Operators) -> Option<&str> {
    let mut ops = graph.nodes.keys().map(|node| graph.proto(node).op_type());
    ops.find(|op| RIGHT_ONLY.contains(op))
}

pub fn try_call(subject: &mut Subject) -> Result<(), LabError> {
    let Some(tokens) = TokenCall::read(subject.call, subject.lab).filter(|tokens| tokens.cached == 0) else {
        return Ok(());
    };
    if tokens.has_other_mask {
        subject.leave("its mask is not one that shows each real token by 1");
        return Ok(());
    }
    let has_encoder_mask = subject.call.input(ENCODER_MASK).is_some();
    let sides: &[Side] = match (tokens.mask.is_some(), tokens.is_decoder) {
        _ if has_encoder_mask => &[Side::OfEncoder],
        (false, _) => &[],
        (true, false) => &[Side::Right],
        (true, true) => &[Side::Right, Side::Left],
    };
    let graph = subject.lab.graph(subject.call);
    for &side in sides {
        if side == Side::Left
            && let Some(op) = graph.as_deref().and_then(takes_only_right)
        {
            let what = format!("{} on the left", subject.question);
            subject
                .examined
                .leave(what, format!("`{op}` takes padding only on the right, by design"));
            continue;
        }
        let Some(([small, large], part)) = pair_of_calls(subject, &tokens, side) else {
            subject.leave("its first call cannot be padded");
            break;
        };
        // A decoder that gives only its last position's logits gives those of the padding.
        let gives_text = |_: &str, small: &Tensor, large: &Tensor| {
            let is_by_token = small.shape() != large.shape() || small.shape().get(1) == Some(&tokens.count());
            side != Side::Right || !tokens.is_decoder || is_by_token
        };
        let trial = Trial {
            small: &small,
            large: &large,
            part,
            is_compared: &gives_text,
        };
        match trial.rule(subject)? {
            Ruling::Holds | Ruling::Rounding(_) => subject.examined.pass(side.passed()),
            Ruling::Broken(gap) => {
                report(subject, side, &gap);
                break;
            }
            Ruling::Open(why) => subject.leave(why),
        }
    }
    Ok(())
}

impl Side {
    fn passed(self) -> &'static str {
        match self {
            Self::Right => "padding on the right changes nothing",
            Self::Left => "nor does it on the left",
            Self::OfEncoder => "the encoder's padding does not reach the decoder",
        }
    }

    fn experiment(self) -> String {
        match self {
            Self::Right => format!("with {} of hidden padding on the right", counted(PADDING, "token")),
            Self::Left => format!("with {} of hidden padding on the left", counted(PADDING, "token")),
            Self::OfEncoder => "with hidden padding after the encoder's text".into(),
        }
    }
}

fn report(subject: &mut Subject, side: Side, gap: &Gap) {
    let mut finding = gap.finding(subject, &INVARIANCE_PADDING, FAULT, &side.experiment());
    let has_padding = |call: &Observed| {
        let mut masks = call.input_outlines().into_iter().filter(|port| port.name.contains("mask"));
        masks.any(|port| call.input(port.name).is_some_and(|mask| mask.stats().min == 0.0))
    };
    if subject.recorded.is_some_and(|calls| !calls.iter().any(has_padding)) {
        finding = finding.lowered();
        finding.message += "; this program never pads";
    }
    subject.examined.findings.push(finding);
}
