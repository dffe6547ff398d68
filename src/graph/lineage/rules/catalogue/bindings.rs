//! The rules of a manifest: its bindings and dispositions.

use crate::{
    finding::Rule,
    graph::lineage::rules::{Cause, ManifestRule},
};

pub static RULES: &[&Rule] = &[
    &TOO_TANGLED.rule,
    &BINDING_ID_EMPTY.rule,
    &BINDING_DUPLICATE.rule,
    &BINDING_FIELD_EMPTY.rule,
    &BINDING_ZERO_INVOCATIONS.rule,
    &BINDING_ROLE_EMPTY.rule,
    &BINDING_ROLE_REPEATED.rule,
    &BINDING_NODE_REPEATED.rule,
    &BINDING_NOT_EXECUTED.rule,
    &BINDING_NO_INPUTS.rule,
    &BINDING_UNKNOWN_INPUT.rule,
    &BINDING_SOURCE_EMPTY.rule,
    &BINDING_SOURCE_REPEATED.rule,
    &BINDING_NO_SOURCES.rule,
    &BINDING_SOURCE_MISSING.rule,
    &BINDING_SOURCE_EXTRA.rule,
    &CAPABILITY_NEEDS_GGML.rule,
    &CAPABILITY_HAS_GGML.rule,
    &CAPABILITY_PROBE_MISSING.rule,
    &CAPABILITY_IMPLEMENTATION_EMPTY.rule,
    &CAPABILITY_CONTRACT.rule,
    &EVIDENCE_DIGEST_FORMAT.rule,
    &EVIDENCE_DIGEST.rule,
    &EVIDENCE_JSON.rule,
    &EVIDENCE_NOT_CANONICAL.rule,
    &DISPOSITION_DUPLICATE.rule,
    &DISPOSITION_REASON_EMPTY.rule,
    &DISPOSITION_NO_TERMINALS.rule,
    &EXCLUDED_HAS_TERMINALS.rule,
    &TERMINAL_REPEATED.rule,
    &TERMINAL_UNKNOWN.rule,
    &TERMINAL_NOT_EXECUTED.rule,
    &DISPOSITION_NOT_SOURCE.rule,
    &TERMINAL_MISSING.rule,
    &TERMINAL_UNREACHABLE.rule,
];

const WHAT_RAN: &str = "A binding says which operation ran on which tensors.";
const COPIED_OR_RENAMED: &str = "An entry was copied and not filled in, or a node was renamed.";
const TRUE_SOURCE_NAMES: &str =
    "Slices find a source's operations by these names, so they must be just those that the graph gives.";
const OTHER_NAMES: &str = "GGUF names in place of the checkpoint's, or one part of a joined tensor left out.";
const HAD_A_KERNEL: &str = "The capability shows that the runtime had a kernel for these very tensors.";
const RETYPED: &str = "The tensor's type was changed after the evidence was recorded.";
const PLACEHOLDER: &str = "A placeholder.";
const ONE_SPELLING: &str = "Evidence is compared by its digest, so each value has just one spelling.";
const RESPELT: &str = "The evidence was edited, or written by a library that adds spaces or keeps the order of keys.";
const FATE_OF_A_SOURCE: &str =
    "A disposition says what became of a source, and lists just the executed tensors that it became.";
const STALE_DISPOSITION: &str = "The edges were changed and the disposition was not.";

pub static TOO_TANGLED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/too-tangled",
    fires_when: "Working out which sources each node descends from is past our limit. hf2q has no such rule.",
    protects: "Every tensor that runs has one unbroken history back to the checkpoint, and every source is accounted \
        for.",
    usual_cause: "A generated file with a dense web of joins.",
    mend: "Split the manifest.",
});

pub static BINDING_ID_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-id-empty",
    fires_when: "A binding's id is empty.",
    protects: WHAT_RAN,
    usual_cause: COPIED_OR_RENAMED,
    mend: "Give it an id.",
});

pub static BINDING_DUPLICATE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-duplicate",
    fires_when: "Two bindings have one id.",
    protects: WHAT_RAN,
    usual_cause: COPIED_OR_RENAMED,
    mend: "Rename one. They may share an `operation_id`.",
});

pub static BINDING_FIELD_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-field-empty",
    fires_when: "`operation_id`, `graph_path` or `entrypoint` is empty.",
    protects: WHAT_RAN,
    usual_cause: COPIED_OR_RENAMED,
    mend: "Fill it in.",
});

pub static BINDING_ZERO_INVOCATIONS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-zero-invocations",
    fires_when: "`invocation_count` is 0.",
    protects: WHAT_RAN,
    usual_cause: "The workload never reached the operation.",
    mend: "Remove the binding, or record a workload that reaches it.",
});

pub static BINDING_ROLE_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-role-empty",
    fires_when: "An input of a binding has an empty role.",
    protects: WHAT_RAN,
    usual_cause: COPIED_OR_RENAMED,
    mend: "Name the role.",
});

pub static BINDING_ROLE_REPEATED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-role-repeated",
    fires_when: "A binding has a role twice.",
    protects: WHAT_RAN,
    usual_cause: COPIED_OR_RENAMED,
    mend: "Give each input its own.",
});

pub static BINDING_NODE_REPEATED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-node-repeated",
    fires_when: "A binding has a node twice.",
    protects: WHAT_RAN,
    usual_cause: COPIED_OR_RENAMED,
    mend: "Remove one port.",
});

pub static BINDING_NOT_EXECUTED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-not-executed",
    fires_when: "An input of a binding is not an executed node.",
    protects: WHAT_RAN,
    usual_cause: COPIED_OR_RENAMED,
    mend: "Add a `runtime_bind`, and read its output.",
});

pub static BINDING_NO_INPUTS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-no-inputs",
    fires_when: "A binding has no input.",
    protects: WHAT_RAN,
    usual_cause: COPIED_OR_RENAMED,
    mend: "Add its weights, or remove it.",
});

pub static BINDING_UNKNOWN_INPUT: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-unknown-input",
    fires_when: "An input of a binding names no node.",
    protects: WHAT_RAN,
    usual_cause: COPIED_OR_RENAMED,
    mend: "Fix the id, or add the node.",
});

pub static BINDING_SOURCE_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-source-empty",
    fires_when: "A name in `source_tensor_names` is empty.",
    protects: TRUE_SOURCE_NAMES,
    usual_cause: OTHER_NAMES,
    mend: "Remove it.",
});

pub static BINDING_SOURCE_REPEATED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-source-repeated",
    fires_when: "`source_tensor_names` has a name twice.",
    protects: TRUE_SOURCE_NAMES,
    usual_cause: OTHER_NAMES,
    mend: "Remove one.",
});

pub static BINDING_NO_SOURCES: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-no-sources",
    fires_when: "`source_tensor_names` is empty.",
    protects: TRUE_SOURCE_NAMES,
    usual_cause: OTHER_NAMES,
    mend: "List the sources that the inputs descend from.",
});

pub static BINDING_SOURCE_MISSING: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-source-missing",
    fires_when: "A source that the inputs descend from is not listed.",
    protects: TRUE_SOURCE_NAMES,
    usual_cause: OTHER_NAMES,
    mend: "Add the names in the message.",
})
.may_follow(Cause::BrokenUpstream);

pub static BINDING_SOURCE_EXTRA: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/binding-source-extra",
    fires_when: "A listed name is not of a source that the inputs descend from.",
    protects: TRUE_SOURCE_NAMES,
    usual_cause: OTHER_NAMES,
    mend: "Remove it, or fix the edge that should lead from it.",
})
.may_follow(Cause::BrokenUpstream);

pub static CAPABILITY_NEEDS_GGML: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/capability-needs-ggml",
    fires_when: "A `ggml` capability has an input that is not ggml.",
    protects: HAD_A_KERNEL,
    usual_cause: RETYPED,
    mend: "Use `non_ggml`, or fix the codec.",
})
.may_follow(Cause::WrongNeighbour);

pub static CAPABILITY_HAS_GGML: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/capability-has-ggml",
    fires_when: "A `non_ggml` capability has a ggml input.",
    protects: HAD_A_KERNEL,
    usual_cause: RETYPED,
    mend: "Use `ggml`. GGML's float types count as ggml too.",
})
.may_follow(Cause::WrongNeighbour);

pub static CAPABILITY_PROBE_MISSING: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/capability-probe-missing",
    fires_when: "A device probe is required, and there is no trace of one.",
    protects: HAD_A_KERNEL,
    usual_cause: "The manifest was written on another machine.",
    mend: "Record the trace on the device.",
});

pub static CAPABILITY_IMPLEMENTATION_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/capability-implementation-empty",
    fires_when: "A capability's `implementation_id` is empty.",
    protects: HAD_A_KERNEL,
    usual_cause: PLACEHOLDER,
    mend: "Name the kernel.",
});

pub static CAPABILITY_CONTRACT: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/capability-contract",
    fires_when: "`contract_sha256` is malformed.",
    protects: HAD_A_KERNEL,
    usual_cause: PLACEHOLDER,
    mend: "Give 64 lower-case hex digits.",
});

pub static EVIDENCE_DIGEST_FORMAT: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/evidence-digest-format",
    fires_when: "The `sha256` of a piece of evidence is malformed.",
    protects: ONE_SPELLING,
    usual_cause: RESPELT,
    mend: "Give 64 lower-case hex digits.",
});

pub static EVIDENCE_DIGEST: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/evidence-digest",
    fires_when: "It is not the digest of the `canonical_json` string.",
    protects: ONE_SPELLING,
    usual_cause: RESPELT,
    mend: "Use the digest in the message.",
});

pub static EVIDENCE_JSON: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/evidence-json",
    fires_when: "The string is not JSON, nests more than 127 deep, or has a number out of range.",
    protects: ONE_SPELLING,
    usual_cause: RESPELT,
    mend: "Fix the string, and renew its digest.",
});

pub static EVIDENCE_NOT_CANONICAL: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/evidence-not-canonical",
    fires_when: "The string changes when it is parsed and written again.",
    protects: ONE_SPELLING,
    usual_cause: RESPELT,
    mend: "Sort the keys and drop white space. hf2q misreads some floats of 16 or more digits: shorten those, or \
        write them as strings.",
});

pub static DISPOSITION_DUPLICATE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/disposition-duplicate",
    fires_when: "A source has two dispositions.",
    protects: FATE_OF_A_SOURCE,
    usual_cause: STALE_DISPOSITION,
    mend: "Keep one.",
})
.keeping_values();

pub static DISPOSITION_REASON_EMPTY: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/disposition-reason-empty",
    fires_when: "A disposition's `reason` is empty.",
    protects: FATE_OF_A_SOURCE,
    usual_cause: STALE_DISPOSITION,
    mend: "Say why.",
})
.keeping_values();

pub static DISPOSITION_NO_TERMINALS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/disposition-no-terminals",
    fires_when: "A `variable` or `fixed` source lists no terminal.",
    protects: FATE_OF_A_SOURCE,
    usual_cause: STALE_DISPOSITION,
    mend: "List its executed descendants, or make it `excluded`.",
})
.keeping_values();

pub static EXCLUDED_HAS_TERMINALS: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/excluded-has-terminals",
    fires_when: "An `excluded` source lists a terminal.",
    protects: FATE_OF_A_SOURCE,
    usual_cause: STALE_DISPOSITION,
    mend: "Empty the list, or change the disposition.",
})
.keeping_values();

pub static TERMINAL_REPEATED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/terminal-repeated",
    fires_when: "A terminal is listed twice.",
    protects: FATE_OF_A_SOURCE,
    usual_cause: STALE_DISPOSITION,
    mend: "Remove one.",
})
.keeping_values();

pub static TERMINAL_UNKNOWN: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/terminal-unknown",
    fires_when: "A terminal names no node.",
    protects: FATE_OF_A_SOURCE,
    usual_cause: STALE_DISPOSITION,
    mend: "Fix the id.",
})
.keeping_values();

pub static TERMINAL_NOT_EXECUTED: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/terminal-not-executed",
    fires_when: "A terminal is not an executed node.",
    protects: FATE_OF_A_SOURCE,
    usual_cause: STALE_DISPOSITION,
    mend: "List the executed node at the end of its chain.",
})
.keeping_values();

pub static DISPOSITION_NOT_SOURCE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/disposition-not-source",
    fires_when: "`source_node_id` does not name a source.",
    protects: FATE_OF_A_SOURCE,
    usual_cause: STALE_DISPOSITION,
    mend: "Give the source's `node_id`, not its `semantic_name`.",
})
.keeping_values();

pub static TERMINAL_MISSING: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/terminal-missing",
    fires_when: "An executed descendant of the source is not listed.",
    protects: FATE_OF_A_SOURCE,
    usual_cause: STALE_DISPOSITION,
    mend: "Add it. A split has two.",
})
.may_follow(Cause::BrokenUpstream)
.keeping_values();

pub static TERMINAL_UNREACHABLE: ManifestRule = ManifestRule::new(Rule {
    id: "manifest/terminal-unreachable",
    fires_when: "A listed terminal does not descend from the source.",
    protects: FATE_OF_A_SOURCE,
    usual_cause: STALE_DISPOSITION,
    mend: "Remove it, or fix the edge that should lead to it.",
})
.may_follow(Cause::BrokenUpstream)
.keeping_values();
