//! Floats that are no picture, sound or cache. Only their byte order can be judged.

use std::collections::{BTreeSet, HashSet};

use super::{Inquest, bytes::misread, picture, sound, suspicion::Certainty};
use crate::{
    engine::{
        context::Cancelled,
        diagnose::case::{Case, Focus, Observed, Outline, is_cache_name},
    },
    finding::listed,
};

/// Of each port, so many calls are looked at. A buffer is filled in the same way each time.
const CALLS_JUDGED: usize = 8;

fn has_own_judge(inquest: &mut Inquest, call: &Observed, port: &Outline) -> bool {
    is_cache_name(port.name) || picture::is_picture(port) || sound::is_sound(inquest, call, port)
}

pub fn judge(inquest: &mut Inquest) -> Result<(), Cancelled> {
    let mut judged = BTreeSet::new();
    let mut failed = HashSet::new();
    for call in Case::first_calls(inquest.calls, CALLS_JUDGED) {
        for port in call
            .input_outlines()
            .iter()
            .filter(|port| port.dtype.is_float() && !port.is_empty())
        {
            if has_own_judge(inquest, call, port) || failed.contains(port.name) {
                continue;
            }
            let Some(tensor) = call.input(port.name) else { continue };
            judged.insert(port.name);
            if let Some((mistake, right)) = misread(port.name, &tensor) {
                // A state or a physical quantity may hold any number.
                let mistake = mistake.only(Certainty::IfItMatters);
                let changes = right.map(|right| vec![(port.name.to_owned(), right)]);
                if inquest.settle(call, mistake.in_port(port.name, changes, Focus::Whole))? {
                    failed.insert(port.name);
                }
            }
        }
    }
    if !judged.is_empty() {
        let why = "they are no picture, sound or tokens that we know; give a good record with --reference";
        inquest.examined.leave(format!("the values of {}", listed(judged)), why);
    }
    Ok(())
}
