//! The rules of the census.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &CENSUS_PIN,
    &CENSUS_REFUSED,
    &CENSUS_SHAPE,
    &CENSUS_UNREADABLE,
    &CENSUS_FIXED_AXIS,
];

pub static CENSUS_PIN: Rule = Rule {
    id: "census/pin",
    fires_when: "A pin names no input or free dimension, or contradicts the model or another pin.",
    protects: "Facts hold only for shapes that the model can be given.",
    usual_cause: "A typo in a name, or a pin of another rank.",
    mend: "Use a name that the message lists, and keep the declared extents.",
};

pub static CENSUS_REFUSED: Rule = Rule {
    id: "census/refused",
    fires_when: "A node's kernel fails on its constant operands.",
    protects: "Overflow, a zero divisor or a bad shape is never folded into a wrong constant.",
    usual_cause: "An exporter's mistake, or a pin that the model was not made for.",
    mend: "See the operands with `census --why NODE`.",
};

pub static CENSUS_SHAPE: Rule = Rule {
    id: "census/shape",
    fires_when: "The shapes of a node's operands do not fit each other.",
    protects: "A run with such inputs would fail at this node.",
    usual_cause: "Pins that contradict each other, or an extent that the export fixed by accident.",
    mend: "Change the pins, or export again with that axis dynamic.",
};

pub static CENSUS_UNREADABLE: Rule = Rule {
    id: "census/unreadable",
    fires_when: "A weight that was needed has a shape but no value.",
    protects: "What could not be read is never folded.",
    usual_cause: "The external data file is absent or cut short.",
    mend: "Put the file beside the model.",
};

pub static CENSUS_FIXED_AXIS: Rule = Rule {
    id: "census/fixed-axis",
    fires_when: "An input declares a dynamic axis, and a constant lets the graph work at only one size of it. This is \
        a warning.",
    protects: "The fault would otherwise show only at another size than the one that was tried.",
    usual_cause: "A size that became a Python number while the model was traced.",
    mend: "Export again with that size taken from the tensor, or with `dynamo=True`.",
};
