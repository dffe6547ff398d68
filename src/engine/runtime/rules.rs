//! The rules of ONNX Runtime, llama.cpp and their child processes.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &RUN_RUNTIME,
    &RUN_PROVIDER,
    &RUN_KERNEL,
    &RUN_LOAD,
    &BISECT_TRIAL,
    &LLAMA_LIBRARY,
    &LLAMA_REFUSED,
    &LLAMA_ABORT,
];

pub static RUN_RUNTIME: Rule = Rule {
    id: "run/runtime",
    fires_when: "ONNX Runtime cannot be found, fetched or loaded.",
    protects: "Running needs it; inspecting does not.",
    usual_cause: "No network or no `pip`, or `ORT_DYLIB_PATH` names a library that is too old.",
    mend: "Run `lineage-tui doctor`, and the command that the message gives.",
};

pub static RUN_PROVIDER: Rule = Rule {
    id: "run/provider",
    fires_when: "The execution provider that was asked for is not available.",
    protects: "A silent fall back to the CPU would hide the fault that is being looked for.",
    usual_cause: "The runtime was built without it; the one that we fetch has only the CPU provider.",
    mend: "Point `ORT_DYLIB_PATH` at a runtime that has it, such as the library in `onnxruntime-gpu`.",
};

pub static RUN_LOAD: Rule = Rule {
    id: "run/load",
    fires_when: "ONNX Runtime refuses to load a component's graph.",
    protects: "A graph that parses may still be invalid, or too new for the runtime.",
    usual_cause: "An operator or opset that this runtime lacks.",
    mend: "Export for an older opset, or point `ORT_DYLIB_PATH` at a newer runtime.",
};

pub static RUN_KERNEL: Rule = Rule {
    id: "run/kernel",
    fires_when: "An operator fails inside ONNX Runtime.",
    protects: "The run stays before the step, so its inputs can be inspected.",
    usual_cause: "An index past the end of a table, or shapes that do not broadcast.",
    mend: "Look at the inputs in the message; in the interface, open them from the Ports pane.",
};

pub static BISECT_TRIAL: Rule = Rule {
    id: "bisect/trial",
    fires_when: "A trial could not be made.",
    protects: "A failure of ours is never taken for one of the model.",
    usual_cause: "A full temporary folder, or too little memory.",
    mend: "Set `TMPDIR`, or try a smaller input.",
};

pub static LLAMA_LIBRARY: Rule = Rule {
    id: "llama/library",
    fires_when: "llama.cpp's library cannot be found or loaded, or its structs are not laid out as we know them.",
    protects: "Running a GGUF needs it; browsing, `check` and `trace` do not. A field is never set by guesswork.",
    usual_cause: "llama.cpp is not installed, is linked statically, or is much older or newer than this program.",
    mend: "Run `lineage-tui doctor`. Set `LINEAGE_LLAMA_CPP` to a `libllama` from b5649 on.",
};

pub static LLAMA_REFUSED: Rule = Rule {
    id: "llama/refused",
    fires_when: "llama.cpp refuses a GGUF or its settings, or the file is no model that generates text.",
    protects: "llama.cpp's own reason is shown, and not lost in its log.",
    usual_cause: "A key or a tensor that is missing, or an architecture that is newer than the build.",
    mend: "Run `check` on the file, or try another build with `--llama-cpp`.",
};

pub static LLAMA_ABORT: Rule = Rule {
    id: "llama/abort",
    fires_when: "llama.cpp aborts, crashes or hangs.",
    protects: "It runs in a process of its own, so its end is an answer and the run stays where it was.",
    usual_cause: "A file that breaks one of its assertions, such as a token that is listed twice, \
        or too little memory.",
    mend: "Run `check` on the file, or try another build with `--llama-cpp`.",
};
