//! The rules about what a result must not depend on.

use crate::finding::Rule;

pub static INVARIANCE_REPEAT: Rule = Rule {
    id: "invariance/repeat",
    fires_when: "Two runs on the same inputs differ, and no operator that is meant to draw noise explains it.",
    protects: "An answer does not depend on chance.",
    usual_cause: "A `Dropout` that was exported in training mode.",
    mend: "Call `model.eval()` before the export.",
};

pub static INVARIANCE_BATCH: Rule = Rule {
    id: "invariance/batch",
    fires_when: "A row gives another result in a batch than alone. What dynamic quantisation costs is a warning.",
    protects: "An answer does not depend on the other rows of its batch.",
    usual_cause: "A BatchNorm in training mode, a softmax or a mean over axis 0, or a reshape traced with one row.",
    mend: "Export in evaluation mode and with a batch of two, or correct the axis of the node that is named.",
};

pub static INVARIANCE_PADDING: Rule = Rule {
    id: "invariance/padding",
    fires_when: "A text gives another result once it is padded, though the mask hides the padding. It is a warning \
        for a recorded program that never pads.",
    protects: "An answer does not depend on the length of the longest text in its batch.",
    usual_cause: "A layer or a pooling that ignores the mask, as when the export was traced with a mask of all ones.",
    mend: "Export with a sample that has padding, and with `position_ids` for a decoder.",
};

pub static INVARIANCE_SIZE: Rule = Rule {
    id: "invariance/size",
    fires_when: "An output that is declared as large as an input is so at only some sizes, or a call fails on rows \
        that each run alone. It is a warning if a graph declares an axis dynamic, and does not run at another extent.",
    protects: "A dynamic axis is dynamic.",
    usual_cause: "Tracing has made a constant of a size or a scale that Python computed.",
    mend: "Compute it from the tensor's shape in the model, and export again.",
};
