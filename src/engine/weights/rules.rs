//! The rules of the bytes of weights.

use crate::{finding::Rule, format::weights::rules::LOADABLE};

pub static RULES: &[&Rule] = &[
    &BYTES_ARTIFACT_MISSING,
    &BYTES_ARTIFACT_DIFFERS,
    &BYTES_REGION_DIFFERS,
    &BYTES_VALUES_DIFFER,
    &BYTES_HEADER_DIFFERS,
    &BYTES_REPLAY_DIFFERS,
    &BYTES_SQUEEZE_HASH,
    &BYTES_UNCHECKED,
    &WEIGHTS_NONFINITE,
    &WEIGHTS_NO_LINEAGE,
];

const TRUE_TO_THE_FILES: &str =
    "An accepted manifest is only consistent with itself. These checks compare it with the files.";
const DAMAGED_OR_REBUILT: &str = "The file was damaged, or rebuilt after the manifest was written.";

pub static BYTES_ARTIFACT_MISSING: Rule = Rule {
    id: "bytes/artifact-missing",
    fires_when: "No file in the folder has the artifact's name, or its size and digest.",
    protects: TRUE_TO_THE_FILES,
    usual_cause: "The wrong folder, or a download that is not finished.",
    mend: "Put the file there, or name the right folder.",
};

pub static BYTES_ARTIFACT_DIFFERS: Rule = Rule {
    id: "bytes/artifact-differs",
    fires_when: "A file's size or digest is not its artifact's.",
    protects: TRUE_TO_THE_FILES,
    usual_cause: DAMAGED_OR_REBUILT,
    mend: "Fetch the file again. If no node differs, the change is in its header or padding.",
};

pub static BYTES_REGION_DIFFERS: Rule = Rule {
    id: "bytes/region-differs",
    fires_when: "The bytes of a node's region are not those of its `byte_sha256`.",
    protects: TRUE_TO_THE_FILES,
    usual_cause: DAMAGED_OR_REBUILT,
    mend: "Fetch or convert the file again.",
};

pub static BYTES_VALUES_DIFFER: Rule = Rule {
    id: "bytes/values-differ",
    fires_when: "A node's bytes are right, but their values are not those of its logical hash.",
    protects: TRUE_TO_THE_FILES,
    usual_cause: "The hash was taken with the axes reversed, or of the values before quantising.",
    mend: "Fix the shape, the codec or the hash.",
};

pub static BYTES_HEADER_DIFFERS: Rule = Rule {
    id: "bytes/header-differs",
    fires_when: "A region is not a tensor of that shape and type in the file's own header.",
    protects: TRUE_TO_THE_FILES,
    usual_cause: "Offsets counted from the data section.",
    mend: "Fix the region, counting from the file's first byte.",
};

pub static BYTES_REPLAY_DIFFERS: Rule = Rule {
    id: "bytes/replay-differs",
    fires_when: "Doing a transform again on verified inputs does not give its output.",
    protects: TRUE_TO_THE_FILES,
    usual_cause: "A step that is not recorded. For a transpose, pad or join it may also be another convention.",
    mend: "Look at the edge: the converter did something other than it says.",
};

pub static BYTES_SQUEEZE_HASH: Rule = Rule {
    id: "bytes/squeeze-hash",
    fires_when: "A node next to a squeeze has true bytes and a false logical hash. This is a warning.",
    protects: TRUE_TO_THE_FILES,
    usual_cause: "hf2q demands equal hashes across a squeeze, which cannot both be true.",
    mend: "Nothing: the files are sound.",
};

pub static BYTES_UNCHECKED: Rule = Rule {
    id: "bytes/unchecked",
    fires_when: "Some nodes could not be compared with any bytes. This is a warning.",
    protects: TRUE_TO_THE_FILES,
    usual_cause: "A transform that cannot be replayed, or a fault upstream.",
    mend: "The reason is given for each, in JSON and in the Lineage tab.",
};

pub static WEIGHTS_NONFINITE: Rule = Rule {
    id: "weights/nonfinite",
    fires_when: "A tensor has a NaN or an infinity, or a block whose scale is one.",
    protects: LOADABLE,
    usual_cause: "Overflow when narrowing to F16, or damage.",
    mend: "Check the checkpoint; if it is finite, convert to BF16 or F32 and not F16.",
};

pub static WEIGHTS_NO_LINEAGE: Rule = Rule {
    id: "weights/no-lineage",
    fires_when: "Some weights of a package's graphs have no node with their logical hash in its manifest. This is a \
        warning.",
    protects: LOADABLE,
    usual_cause: "The exporter transposed or folded them, or the graph is from another checkpoint.",
    mend: "Export the graphs from the tensors that the manifest describes, with constant folding off.",
};
