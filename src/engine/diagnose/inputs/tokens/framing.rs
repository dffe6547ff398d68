//! The special tokens around a text.

use super::Step;
use crate::{
    engine::{
        diagnose::inputs::{
            rules::INPUT_TOKENS,
            suspicion::{Certainty, Mistake, Suspicion},
        },
        pipeline::Expected,
    },
    format::tokenizer::{Batching, Tokenizer},
};

/// What the tokenizer puts before a text and after it.
#[derive(Default)]
pub struct Framing {
    pub before: Vec<i64>,
    pub after: Vec<i64>,
}

pub fn ids(encoded: Vec<u32>) -> Vec<i64> {
    encoded.into_iter().map(i64::from).collect()
}

impl Framing {
    pub fn of(expected: &Expected) -> Option<Self> {
        let tokenizer = expected.tokenizer().ok()?;
        let [bare, framed] = [tokenizer.encode_as_is("a"), tokenizer.encode("a")].map(|encoded| encoded.ok().map(ids));
        let (bare, framed) = (bare.filter(|bare| !bare.is_empty())?, framed?);
        let start = framed.windows(bare.len()).position(|part| part == bare)?;
        // transformers may follow these switches in place of tokenizer.json, so such a token is not insisted on.
        let unless_off = |key: &str, tokens: &[i64]| {
            let is_off = expected.files.tokenizer_config.get(key).is_some_and(|switch| switch == false);
            if is_off { Vec::new() } else { tokens.to_vec() }
        };
        Some(Self {
            before: unless_off("add_bos_token", &framed[..start]),
            after: unless_off("add_eos_token", &framed[start + bare.len()..]),
        })
    }

    /// A decoder that follows an encoder starts from one token, whatever its tokenizer does.
    fn for_step(step: &Step) -> Option<Self> {
        if step.tokens.has_encoder {
            let start = *step.expected.configured_ids("decoder_start_token_id").first()?;
            return Some(Self { before: vec![start], ..Self::default() });
        }
        let framing = Self::of(step.expected)?;
        // A prompt is to be continued, and so has no end.
        Some(if step.tokens.is_decoder {
            Self { after: Vec::new(), ..framing }
        } else {
            framing
        })
    }
}

pub fn is_special(tokenizer: &Tokenizer, id: i64) -> bool {
    u32::try_from(id).is_ok_and(|id| tokenizer.is_added(id))
}

/// Whether a text may start or end with this in place of the usual token: a chat template's own, or a language's.
fn may_stand_in(step: &Step, id: i64, framing: &Framing) -> bool {
    let keys = [
        "pad_token",
        "unk_token",
        "mask_token",
        "bos_token",
        "eos_token",
        "cls_token",
        "sep_token",
    ];
    let has_own_role = keys.iter().any(|key| step.expected.named_token(key) == Some(id));
    let is_of_frame = framing.before.contains(&id) || framing.after.contains(&id);
    !has_own_role && !is_of_frame && step.expected.tokenizer().is_ok_and(|tokenizer| is_special(tokenizer, id))
}

fn spelt_all(step: &Step, ids: &[i64]) -> String {
    Vec::from_iter(ids.iter().map(|&id| step.spelt(id))).join(" ")
}

#[derive(PartialEq)]
enum Fault {
    Missing,
    Doubled,
}

/// What is wrong with one end of a text, which is given from that end on. Gives the text with it put right too.
fn fault_at_end(step: &Step, text: &[i64], wanted: &[i64], framing: &Framing) -> Option<(Fault, Vec<i64>)> {
    let first = *text.first()?;
    if wanted.is_empty() || may_stand_in(step, first, framing) {
        return None;
    }
    match text.strip_prefix(wanted) {
        // BART's decoder starts with its end token, and T5's with its padding, which may well come again.
        Some(rest) if rest.starts_with(wanted) && !step.tokens.has_encoder => Some((Fault::Doubled, rest.to_vec())),
        Some(_) => None,
        None if first == wanted[0] => None,
        None => {
            let is_misplaced = step.expected.tokenizer().is_ok_and(|tokenizer| is_special(tokenizer, first));
            let is_other_end = framing.before.contains(&first) || framing.after.contains(&first);
            let rest = if is_misplaced && !is_other_end {
                &text[1..]
            } else {
                text
            };
            Some((Fault::Missing, [wanted, rest].concat()))
        }
    }
}

pub fn misframed(step: &Step) -> Option<Suspicion> {
    let framing = step.is_first.then(|| Framing::for_step(step))??;
    let reversed = |ids: &[i64]| Vec::from_iter(ids.iter().rev().copied());
    (0..step.tokens.ids.rows.len()).find_map(|row| {
        let mut text = step.tokens.text(row);
        // With no mask, or with a decoder that does not mind, the padding is among the text.
        let pads = step.pad_ids();
        let is_padding = |id: &i64| pads.contains(id) && !framing.after.contains(id) && !framing.before.contains(id);
        text.truncate(text.iter().rposition(|id| !is_padding(id))? + 1);
        if step.tokens.is_decoder && text.iter().take(2).filter(|id| is_padding(id)).count() == 2 {
            return None;
        }
        // Such a text is padded with its end token.
        let is_padded_with_end = framing.after.last().is_some_and(|end| pads.contains(end));

        let mut faults = Vec::new();
        if let Some((fault, right)) = fault_at_end(step, &text, &framing.before, &framing) {
            faults.push((fault, format!("{} at its start", spelt_all(step, &framing.before))));
            text = right;
        }
        if let Some((fault, right)) = fault_at_end(step, &reversed(&text), &reversed(&framing.after), &framing)
            && !(fault == Fault::Doubled && is_padded_with_end)
        {
            faults.push((fault, format!("{} at its end", spelt_all(step, &framing.after))));
            text = reversed(&right);
        }
        let is_doubled = faults.first()?.0 == Fault::Doubled;
        let clauses = faults.iter().map(|(fault, what)| match fault {
            Fault::Doubled => format!("has {what} twice"),
            Fault::Missing => format!("lacks {what}"),
        });
        let message = format!("{} {}", row_name(step, row), Vec::from_iter(clauses).join(", and "));
        let (help, undone) = if is_doubled {
            (
                "a chat template or the program adds it, and the tokenizer again; add it once",
                "it only once",
            )
        } else {
            (
                "let the tokenizer add its special tokens, and keep them when a text is cut",
                "the special tokens",
            )
        };
        Some(step.retold(Mistake::evident(&INPUT_TOKENS, message, help, undone), row, text))
    })
}

/// `` `input_ids` ``, or ``row 2 of `input_ids` ``.
pub fn row_name(step: &Step, row: usize) -> String {
    let ids = &step.tokens.ids;
    match ids.rows.len() {
        1 => format!("`{}`", ids.port),
        _ => format!("row {row} of `{}`", ids.port),
    }
}

/// The second of two texts has the type 1, if the tokenizer says so. One text has the type 0.
pub fn untyped_pair(step: &Step) -> Option<Suspicion> {
    if step.tokens.is_decoder {
        return None;
    }
    let types = step.tokens.types.as_ref()?;
    let separator = *Framing::of(step.expected)?.after.last()?;
    let right_types = |row: usize| {
        let ids = &step.tokens.ids.rows[row];
        let shown = step.tokens.shown(row);
        let second_starts = ids.iter().position(|&id| id == separator).map_or(ids.len(), |place| place + 1);
        let is_pair = step.tokens.text(row).iter().filter(|&&id| id == separator).count() == 2;
        let own = |place: usize| match shown[place] {
            true => i64::from(is_pair && place >= second_starts),
            false => types.rows[row][place],
        };
        Vec::from_iter((0..ids.len()).map(own))
    };
    let right: Vec<_> = (0..types.rows.len()).map(right_types).collect();
    // Types of both values are the program's own choice, as for a table or a dialogue.
    let is_of_one_type = |row: usize| {
        let mut shown = types.rows[row]
            .iter()
            .zip(step.tokens.shown(row))
            .filter(|&(_, is_shown)| is_shown);
        shown.next().is_some_and(|(first, _)| shown.all(|(own, _)| own == first))
    };
    let row = (0..right.len()).find(|&row| right[row] != types.rows[row] && is_of_one_type(row))?;
    let batching = Batching {
        most_tokens: None,
        padded_to: None,
        pads_left: false,
        cuts_left: false,
        pad_id: None,
    };
    let pair = step
        .expected
        .tokenizer()
        .ok()?
        .encode_batch(&[("a", Some("b"))], batching)
        .ok()?;
    if !pair[0].get_type_ids().contains(&1) {
        return None;
    }
    let is_pair = right[row].contains(&1);
    let fault = if is_pair {
        format!("`{}` does not tell apart the two texts in {}", types.port, row_name(step, row))
    } else {
        format!("`{}` is not 0 for the one text in {}", types.port, row_name(step, row))
    };
    let help = "feed the tokenizer's own type ids: 0 for the first text, and 1 for the second";
    // A model of embeddings may be given two texts as one.
    let scores_pairs = step
        .tokens
        .call
        .output_outlines()
        .iter()
        .any(|output| output.name.ends_with("logits"));
    let certainty = if is_pair && !scores_pairs {
        Certainty::Likely
    } else {
        Certainty::IfItMatters
    };
    let mistake = Mistake::evident(&INPUT_TOKENS, fault, help, "the right types").only(certainty);
    Some(mistake.in_port(&types.port, vec![types.replaced(&right)], step.same_focus()))
}
