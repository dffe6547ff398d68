//! The attention mask, against the padding and against the cache.

use super::{
    Step,
    framing::{Framing, row_name},
};
use crate::{
    engine::diagnose::{
        case::TokenCall,
        inputs::{
            rules::INPUT_MASK,
            suspicion::{Certainty, Mistake, Suspicion},
        },
    },
    tensor::{brief, counted},
};

const HELP: &str = "give 1 for each real token and 0 for padding, as the tokenizer's own mask has";

/// The experiment in which the mask shows these, over the cache and the new tokens. Only those are then compared.
fn remasked(step: &Step, mistake: Mistake, shown: &[Vec<bool>]) -> Option<Suspicion> {
    let tokens = step.tokens;
    let mask = tokens.mask.as_ref()?;
    let rows: Vec<Vec<_>> = shown.iter().map(|row| row.iter().copied().map(i64::from).collect()).collect();
    let new: Vec<_> = shown.iter().map(|row| row[tokens.cached..].to_vec()).collect();
    Some(mistake.in_port(&mask.port, vec![mask.replaced(&rows)], step.focus(new.clone(), new)))
}

/// Which tokens of a row are no padding, going by their ids.
fn real_tokens(step: &Step, row: usize) -> Vec<bool> {
    let ids = &step.tokens.ids.rows[row];
    let mut pads = step.pad_ids();
    let framing = Framing::of(step.expected).unwrap_or_default();
    // A buffer that was cleared pads with 0, whatever token that is.
    if ids.ends_with(&[0, 0]) || ids.starts_with(&[0, 0, 0]) {
        pads.push(0);
    }
    let run_of = |ids: &mut dyn Iterator<Item = &i64>, frame: &[i64]| {
        let Some(&pad) = ids.next().filter(|first| pads.contains(first)) else {
            return 0;
        };
        let run = 1 + ids.take_while(|&&id| id == pad).count();
        // One of them may be the text's own first or last token.
        let ends_texts = step.expected.configured_ids("eos_token_id").contains(&pad) && step.tokens.is_decoder;
        let starts_texts = step.expected.configured_ids("bos_token_id").contains(&pad) && step.tokens.is_decoder;
        match (frame.contains(&pad), run) {
            (true, _) => run - 1,
            (false, 1) if ends_texts || starts_texts => 0,
            (false, _) => run,
        }
    };
    let before = run_of(&mut ids.iter(), &framing.before);
    let after = run_of(&mut ids.iter().rev(), &framing.after);
    // A text that is padded first and framed afterwards has its padding inside.
    let inner_pad = step
        .expected
        .named_token("pad_token")
        .filter(|pad| !step.tokens.is_decoder && !framing.before.contains(pad) && !framing.after.contains(pad));
    (0..ids.len())
        .map(|place| place >= before && place + after < ids.len() && Some(ids[place]) != inner_pad)
        .collect()
}

/// What a right mask shows: all that the call before showed, and the new tokens but for their padding.
fn right_mask(step: &Step) -> Vec<Vec<bool>> {
    let tokens = step.tokens;
    let of_row = |row: usize| match step.earlier.filter(|earlier| earlier.total() == tokens.cached) {
        Some(earlier) => [earlier.shown(row), vec![true; tokens.count()]].concat(),
        None if tokens.cached == 0 => real_tokens(step, row),
        None => vec![true; tokens.total()],
    };
    (0..tokens.ids.rows.len()).map(of_row).collect()
}

pub fn malformed(step: &Step) -> Option<Suspicion> {
    let tokens = step.tokens;
    let mask = tokens.mask.as_ref()?;
    let port = &mask.port;
    if mask.width() != tokens.total() {
        let [places, new] =
            [(mask.width(), "place"), (tokens.count(), "new token")].map(|(count, noun)| counted(count, noun));
        let message = format!("`{port}` has {places}, for {} in the cache and {new}", counted(tokens.cached, "token"));
        let help = "the mask covers the cached tokens too, so add a 1 to it for each new token";
        let mistake = Mistake::evident(&INPUT_MASK, message, help, "a mask over them all");
        return remasked(step, mistake.only(Certainty::IfItMatters), &right_mask(step));
    }
    let odd = mask.rows.iter().flatten().find(|&&value| value != 0.0 && value != 1.0)?;
    if tokens.ids.rows.iter().flatten().all(|id| (0..=1).contains(id)) && mask.width() == tokens.count() {
        return swapped_with_ids(step);
    }
    let message = format!("`{port}` holds {}, and a mask holds only 0 and 1", brief((*odd).into()));
    // A mask of floats may be one that is added to the scores.
    let certainty = if mask.is_of_floats() {
        Certainty::Likely
    } else {
        Certainty::IfItMatters
    };
    let mistake = Mistake::evident(&INPUT_MASK, message, HELP, "the right mask").only(certainty);
    remasked(step, mistake, &right_mask(step))
}

/// The mask holds the ids, and the ids hold the mask or the types.
fn swapped_with_ids(step: &Step) -> Option<Suspicion> {
    let tokens = step.tokens;
    let mask = tokens.mask.as_ref()?;
    let ids: Vec<Vec<_>> = mask.rows.iter().map(|row| row.iter().map(|&id| id as i64).collect()).collect();
    let pads = step.pad_ids();
    let shown: Vec<Vec<_>> = ids
        .iter()
        .map(|row| row.iter().map(|id| !pads.contains(id)).collect())
        .collect();
    let mut changes = tokens.reading(&ids, &shown);
    if let Some(types) = &tokens.types {
        changes.insert(0, types.replaced(&vec![vec![0; tokens.count()]; ids.len()]));
    }
    let message = format!("`{}` holds the token ids, and `{}` only 0 and 1", mask.port, tokens.ids.port);
    let help = "the inputs are in another order than the model's; feed them by name";
    let mistake = Mistake::evident(&INPUT_MASK, message, help, "each in its own port");
    Some(mistake.in_port(&mask.port, changes, step.focus(shown.clone(), shown)))
}

pub fn against_padding(step: &Step) -> Option<Suspicion> {
    let tokens = step.tokens;
    let mask = tokens.mask.as_ref()?;
    if !step.is_first || tokens.has_encoder || mask.width() != tokens.total() {
        return None;
    }
    let right = right_mask(step);
    let port = &mask.port;
    let mut mistake = None;
    for (row, real) in right.iter().enumerate() {
        let shown = tokens.shown(row);
        let count = |is_real: bool, is_shown: bool| {
            let places = real.iter().zip(&shown);
            places.filter(|&(&real, &shown)| real == is_real && shown == is_shown).count()
        };
        let name = row_name(step, row);
        let (message, certainty) = match (count(true, true), count(true, false), count(false, true)) {
            (0, 1.., 1..) => (
                format!("`{port}` is inverted: it hides the text of {name}, and shows its padding"),
                Certainty::Evident,
            ),
            // A row that only fills up a batch is hidden whole.
            (0, 1.., 0) if tokens.shown_tokens().iter().flatten().any(|&is_shown| is_shown) => continue,
            (0, 1.., 0) => (format!("`{port}` is all 0, and so hides the text of {name}"), Certainty::Evident),
            (1.., _, padding @ 1..) => (
                format!("`{port}` shows {} in {name}", counted(padding, "padding token")),
                Certainty::IfItMatters,
            ),
            (_, hidden @ 1.., 0) if hides_text(step, row, real) => (
                format!("`{port}` hides {} of the text in {name}", counted(hidden, "token")),
                Certainty::IfItMatters,
            ),
            _ => continue,
        };
        mistake = Some(Mistake::evident(&INPUT_MASK, message, HELP, "the right mask").only(certainty));
        break;
    }
    let mut mistake = mistake?;
    let is_a_mask = |types: &&Vec<Vec<i64>>| types.iter().flatten().map(|&own| own == 1).eq(right.concat());
    if let Some(types) = tokens.types.as_ref().filter(|types| is_a_mask(&&types.rows)) {
        mistake.help =
            format!("`{}` holds what the mask should, so the two are swapped; feed them by name", types.port);
        let mut suspicion = remasked(step, mistake, &right)?;
        let zeros = vec![vec![0; tokens.count()]; right.len()];
        suspicion.changes.get_or_insert_default().push(types.replaced(&zeros));
        return Some(suspicion);
    }
    remasked(step, mistake, &right)
}

/// What is hidden may be padding of another id, or what an earlier text left in the buffer.
fn hides_text(step: &Step, row: usize, real: &[bool]) -> bool {
    let tokens = step.tokens;
    let shown = tokens.shown(row);
    let hidden: Vec<_> = (0..real.len())
        .filter(|&place| real[place] && !shown[place])
        .map(|place| tokens.ids.rows[row][place])
        .collect();
    let Some(framing) = Framing::of(step.expected) else {
        return false;
    };
    let text = tokens.text(row);
    let hides_end = framing
        .after
        .last()
        .is_some_and(|end| hidden.contains(end) && text.last() != Some(end));
    let hides_start = framing
        .before
        .first()
        .is_some_and(|start| hidden.contains(start) && text.first() != Some(start));
    let is_varied = hidden.iter().any(|&id| id != hidden[0]);
    let has_hole = shown.windows(2).filter(|pair| pair[0] != pair[1]).count() > 1;
    hides_end || hides_start || (is_varied && (tokens.is_decoder || has_hole))
}

/// Speculative decoding reads several tokens on trial, and may then hide the last few in place of cutting its cache.
fn rejected_drafts(earlier: &TokenCall, cache_shown: &[bool]) -> usize {
    let drafts = if earlier.cached > 0 { earlier.count() - 1 } else { 0 };
    cache_shown.iter().rev().take(drafts).take_while(|&&is_shown| !is_shown).count()
}

/// A decoder's mask only grows.
pub fn against_earlier(step: &Step) -> Option<Suspicion> {
    let tokens = step.tokens;
    let mask = tokens.mask.as_ref().filter(|mask| mask.width() == tokens.total())?;
    let earlier = step
        .earlier
        .filter(|earlier| earlier.total() == tokens.cached && earlier.mask.is_some())?;
    let right = right_mask(step);
    // A row that has ended may be hidden from then on.
    let is_wrong = |&row: &usize| {
        let shown = tokens.shown(row);
        let may_hide_new = right.len() > 1 || tokens.count() > 1;
        let kept = tokens.cached - rejected_drafts(earlier, &shown[..tokens.cached]);
        shown[..kept] != right[row][..kept] || (!may_hide_new && shown[tokens.cached..] != right[row][tokens.cached..])
    };
    let row = (0..right.len()).find(is_wrong)?;
    let shown_count = |row: &[bool]| row.iter().filter(|&&is_shown| is_shown).count();
    let (own, wanted) = (shown_count(&tokens.shown(row)), shown_count(&right[row]));
    let message = format!(
        "`{}` shows {own} of {} tokens, and after the call before it should show {wanted}",
        mask.port,
        tokens.total()
    );
    let help = "keep the mask of the call before, and add a 1 to it for each new token";
    let mistake = Mistake::evident(&INPUT_MASK, message, help, "that mask").only(Certainty::IfItMatters);
    remasked(step, mistake, &right)
}
