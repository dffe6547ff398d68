//! Whether a program feeds its models what they take, judged with no good run at hand.
//!
//! Each judge holds the tensors against the files beside the model and against what such data looks like. What it
//! suspects comes with a way to undo it, and `suspicion` makes the call again to see whether that matters.

mod bytes;
mod others;
mod picture;
pub mod rules;
mod sound;
mod state;
mod suspicion;
mod tokens;

use super::case::{Case, Examination, Examined, Lab, Observed, Origin, Outcome, Rank};
use crate::engine::{context::Cancelled, pipeline::Request};

pub const PICTURES: Examination = Examination {
    name: "pictures",
    examine: |case| judge(case, picture::judge),
};
pub const SOUND: Examination = Examination {
    name: "sound",
    examine: |case| judge(case, sound::judge),
};
pub const STATE: Examination = Examination {
    name: "state",
    examine: |case| judge(case, state::judge),
};
pub const TOKENS: Examination = Examination {
    name: "tokens",
    examine: |case| judge(case, tokens::judge),
};
pub const VOCABULARY: Examination = Examination {
    name: "vocabulary",
    examine: tokens::examine_vocabulary,
};
/// What no other judge knows.
pub const INPUTS: Examination = Examination { name: "inputs", examine: examine_rest };

const WHAT: &str = "your program's inputs";
const RECORD_IT: &str = "record yours with `diagnose -- COMMAND`";

/// What a judge works with.
struct Inquest<'a> {
    calls: &'a [Observed],
    lab: &'a mut Lab,
    /// Its flags say what the program meant to feed.
    meant: &'a Request,
    examined: Examined,
    experiments: usize,
}

fn judge(case: &mut Case, judge: fn(&mut Inquest) -> Result<(), Cancelled>) -> Outcome {
    let (Origin::Tensors, Some(lab)) = (case.origin, &mut case.lab) else {
        return Ok(None);
    };
    let mut inquest = Inquest {
        calls: &case.calls,
        lab,
        meant: case.question.request(),
        examined: Examined::new(Rank::Input),
        experiments: 0,
    };
    judge(&mut inquest)?;
    Ok(inquest.examined.unless_idle())
}

fn examine_rest(case: &mut Case) -> Outcome {
    let why = match case.origin {
        _ if !case.can_run() => return Ok(None),
        Origin::Tensors if case.opened.record.as_ref().is_some_and(|record| !record.header.has_tensors) => {
            "the record holds only their statistics; make it again without --no-tensors".into()
        }
        Origin::Tensors => return judge(case, others::judge),
        Origin::Prepared => format!("we prepared those of this run; {RECORD_IT}"),
        Origin::StandIns { flag } => format!("those of this run are made up; give --{flag}, or {RECORD_IT}"),
        Origin::Noise => format!("those of this run are random numbers; give --input, or {RECORD_IT}"),
    };
    Ok(Some(Examined::impossible(Rank::Input, WHAT, why)))
}
