//! Position ids, which must count on from the tokens before.

use super::Step;
use crate::{
    engine::diagnose::{
        case::{CACHE_POSITIONS, positions_of},
        inputs::{
            rules::INPUT_POSITIONS,
            suspicion::{Certainty, Mistake, Suspicion},
        },
    },
    tensor::{Tensor, counted},
};

const HELP: &str = "give each token the number of real tokens before it, those in the cache too";

pub fn miscounted(step: &Step) -> Option<Suspicion> {
    of_rows(step).or_else(|| of_cache(step))
}

fn of_rows(step: &Step) -> Option<Suspicion> {
    let tokens = step.tokens;
    let positions = tokens.positions.as_ref()?;
    let right: Vec<_> = (0..positions.rows.len())
        .map(|row| positions_of(&tokens.shown(row)).split_off(tokens.cached))
        .collect();
    let (row, place) = (0..right.len()).find_map(|row| Some((row, first_wrong(step, row, &right[row])?)))?;
    let (own, wanted) = (positions.rows[row][place], right[row][place]);
    let message = format!(
        "`{}` is {own} for a token that has {} before it",
        positions.port,
        counted(wanted as usize, "token")
    );
    let mistake = Mistake::evident(&INPUT_POSITIONS, message, HELP, "the positions counted on");
    // Rotary positions do not mind if all are shifted alike.
    let mistake = mistake.only(if step.earlier.is_some() {
        Certainty::Evident
    } else {
        Certainty::IfItMatters
    });
    Some(mistake.in_port(&positions.port, vec![positions.replaced(&right)], step.same_focus()))
}

/// The place of the first token whose position is not the right one, unless the row counts in another sound way.
fn first_wrong(step: &Step, row: usize, right: &[i64]) -> Option<usize> {
    let tokens = step.tokens;
    let own = &tokens.positions.as_ref()?.rows[row];
    let shown = tokens.shown(row).split_off(tokens.cached);
    let places: Vec<_> = (0..own.len()).filter(|&place| shown[place]).collect();
    let wrong = places.iter().copied().find(|&place| own[place] != right[place])?;
    let counts_up = places.windows(2).all(|pair| own[pair[1]] == own[pair[0]] + 1);
    let is_all_one = places.len() > 1 && places.iter().all(|&place| own[place] == own[places[0]]);

    let is_sound = match step.earlier.filter(|earlier| earlier.total() == tokens.cached) {
        // A shift of all positions has been judged in the first call.
        Some(earlier) => {
            let last = earlier.positions.as_ref()?.rows[row].last()?;
            counts_up && own[places[0]] == last + 1
        }
        // A cache that was cut down holds fewer tokens than came before.
        None if tokens.cached > 0 => counts_up && own[places[0]] > right[places[0]],
        // RoBERTa counts from 2, and texts that are packed into one row each count from 0.
        None if tokens.is_decoder => !counts_up && !is_all_one && own[wrong] == 0,
        None => !is_all_one,
    };
    (!is_sound).then_some(wrong)
}

/// `cache_position` is the place in the cache, which counts padding too.
fn of_cache(step: &Step) -> Option<Suspicion> {
    let tokens = step.tokens;
    step.earlier.filter(|earlier| earlier.total() == tokens.cached)?;
    let port = tokens.call.input(CACHE_POSITIONS)?;
    let own = *port.integers()?.first()?;
    if own == tokens.cached as i64 {
        return None;
    }
    let right = Tensor::from_i64(vec![tokens.count()], (tokens.cached..tokens.total()).map(|place| place as i64));
    let message = format!("`{CACHE_POSITIONS}` is {own}, and the cache holds {}", counted(tokens.cached, "token"));
    let mistake = Mistake::evident(&INPUT_POSITIONS, message, HELP, "the positions counted on");
    let changes = vec![(CACHE_POSITIONS.into(), right.cast(port.dtype()))];
    Some(mistake.in_port(CACHE_POSITIONS, changes, step.same_focus()))
}
