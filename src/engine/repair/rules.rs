//! The rules of `repair`.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &RUN_UNNAMED,
    &REPAIR_REFERENCE,
    &REPAIR_INPUTS,
    &REPAIR_TARGET,
    &REPAIR_CHANNEL,
    &REPAIR_MADE_UP,
];

pub static RUN_UNNAMED: Rule = Rule {
    id: "run/unnamed",
    fires_when: "A node that must stay in float32 has no name, so the list of `--headroom` or `repair` cannot hold \
        it.",
    protects: "A converter that is given the list keeps every node that would overflow.",
    usual_cause: "An exporter, or a graph built by hand, that leaves nodes unnamed.",
    mend: "Give every node a name, and measure again.",
};

pub static REPAIR_REFERENCE: Rule = Rule {
    id: "repair/reference",
    fires_when: "The reference is not the model that was quantised. If only a few weights differ, it is a warning.",
    protects: "A repair against another model would silently make a third.",
    usual_cause: "The wrong file, another variant, or another exporter.",
    mend: "Name the float model that was given to the quantiser.",
};

pub static REPAIR_INPUTS: Rule = Rule {
    id: "repair/inputs",
    fires_when: "The model's outputs are not finite on these inputs even in float32, or its inputs are not, or the \
        samples are empty or all zeros.",
    protects: "No error can be measured against NaN.",
    usual_cause: "A bad input, or a conversion that has already made a constant infinite.",
    mend: "Find the cause with `run --break nonfinite`, or start from the float32 model.",
};

pub static REPAIR_TARGET: Rule = Rule {
    id: "repair/target",
    fires_when: "The repair misses its target on a sample, on one that was held out, or in a whole run; or it is past \
        `--max-size` or `--max-time`. Nothing is written.",
    protects: "A model that misses its target is never handed over as repaired.",
    usual_cause: "A target past what float16 holds, random operators, or a held-out sample unlike the others.",
    mend: "Add samples of the kind that missed, or ask for less with `--min-snr`.",
};

pub static REPAIR_CHANNEL: Rule = Rule {
    id: "repair/channel",
    fires_when: "An output reaches the target as a whole, but one of its channels has under half as many decibels. \
        This is a warning.",
    protects: "A small channel beside large ones, such as a score beside a box, does not go wrong unseen.",
    usual_cause: "Channels of very different sizes in one output.",
    mend: "Raise `--min-snr`, or give the channel an output of its own.",
};

pub static REPAIR_MADE_UP: Rule = Rule {
    id: "repair/made-up",
    fires_when: "An input was not given, and a repair may not rest on seeded random values. Nothing is written.",
    protects: "What overflows, and what is sensitive, depends on the inputs.",
    usual_cause: "No `--input`.",
    mend: "Give real inputs, or a record of your program.",
};
