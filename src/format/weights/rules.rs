//! The rules of reading a weight file.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &WEIGHTS_NOT_WEIGHTS,
    &WEIGHTS_HEADER,
    &WEIGHTS_SHORT,
    &WEIGHTS_OVERLAP,
    &WEIGHTS_MISALIGNED,
    &WEIGHTS_GAP,
    &WEIGHTS_ORDER,
    &WEIGHTS_METADATA,
    &WEIGHTS_LIMIT,
    &WEIGHTS_PARTS,
    &WEIGHTS_TENSOR,
    &WEIGHTS_UNKNOWN_TYPE,
];

const CUT_SHORT: &str = "A download that was cut short, or a faulty converter.";

pub const LOADABLE: &str = "A loader can read every tensor of the file, and gets numbers.";

pub static WEIGHTS_NOT_WEIGHTS: Rule = Rule {
    id: "weights/not-weights",
    fires_when: "The file is not GGUF 2 or 3, or safetensors.",
    protects: LOADABLE,
    usual_cause: "An error page or a Git LFS pointer saved under the model's name, or a model from before GGUF.",
    mend: "Fetch the real file, or convert the model again.",
};

pub static WEIGHTS_HEADER: Rule = Rule {
    id: "weights/header",
    fires_when: "The header is damaged, or claims more than the file holds.",
    protects: LOADABLE,
    usual_cause: CUT_SHORT,
    mend: "Fetch the file again.",
};

pub static WEIGHTS_SHORT: Rule = Rule {
    id: "weights/short",
    fires_when: "The file ends before its tensors do.",
    protects: LOADABLE,
    usual_cause: CUT_SHORT,
    mend: "Resume the download, or free some disk space and convert again.",
};

pub static WEIGHTS_OVERLAP: Rule = Rule {
    id: "weights/overlap",
    fires_when: "Two tensors share bytes.",
    protects: LOADABLE,
    usual_cause: "A writer that got a tensor's size wrong.",
    mend: "Convert the model again.",
};

pub static WEIGHTS_MISALIGNED: Rule = Rule {
    id: "weights/misaligned",
    fires_when: "A GGUF tensor does not start at a multiple of the file's alignment.",
    protects: LOADABLE,
    usual_cause: "A writer that left out the padding.",
    mend: "Convert the model again.",
};

pub static WEIGHTS_GAP: Rule = Rule {
    id: "weights/gap",
    fires_when: "Some bytes belong to no tensor, which the safetensors library refuses, as llama.cpp does before a \
        tensor.",
    protects: LOADABLE,
    usual_cause: "Data appended to the file, or a tensor cut out of its header.",
    mend: "Save the file again.",
};

pub static WEIGHTS_ORDER: Rule = Rule {
    id: "weights/order",
    fires_when: "A GGUF's tensors are not stored in the order of its header, which llama.cpp refuses.",
    protects: LOADABLE,
    usual_cause: "A writer that sorted the header and not the data.",
    mend: "Convert the model again.",
};

pub static WEIGHTS_METADATA: Rule = Rule {
    id: "weights/metadata",
    fires_when: "A GGUF key is empty, comes twice, or has a type that llama.cpp refuses for it.",
    protects: LOADABLE,
    usual_cause: "A tool that added a key where it should have replaced it.",
    mend: "Write the metadata again.",
};

pub static WEIGHTS_LIMIT: Rule = Rule {
    id: "weights/limit",
    fires_when: "A GGUF has a tensor name of 64 bytes or more, over 4 axes, a negative or empty outer axis, or an \
        array of arrays. This is a warning if the file is no language model, since other loaders have wider limits.",
    protects: LOADABLE,
    usual_cause: "A converter of your own that kept the checkpoint's names and shapes.",
    mend: "Shorten the name or merge axes, unless the file is for another loader.",
};

pub static WEIGHTS_PARTS: Rule = Rule {
    id: "weights/parts",
    fires_when: "A shard or split is missing, misnamed or out of order, or the parts do not hold the tensors that \
        they should.",
    protects: LOADABLE,
    usual_cause: "An unfinished download, renamed files, or parts of two conversions.",
    mend: "Fetch every part again, under its own name.",
};

pub static WEIGHTS_TENSOR: Rule = Rule {
    id: "weights/tensor",
    fires_when: "A tensor's name repeats, its size does not fit its shape and type, or llama.cpp has removed its \
        type.",
    protects: LOADABLE,
    usual_cause: CUT_SHORT,
    mend: "Convert the model again.",
};

pub static WEIGHTS_UNKNOWN_TYPE: Rule = Rule {
    id: "weights/unknown-type",
    fires_when: "A tensor has a type that we cannot decode, so it is unchecked. This is a warning.",
    protects: LOADABLE,
    usual_cause: "A type newer than this release.",
    mend: "Check that tensor with a newer tool.",
};
