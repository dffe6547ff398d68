//! The rules of reading a workflow file.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &WORKFLOW_SYNTAX,
    &WORKFLOW_UNSUPPORTED_VERSION,
    &WORKFLOW_UNKNOWN_FIELD,
    &WORKFLOW_MISSING_FIELD,
    &WORKFLOW_BAD_VALUE,
    &WORKFLOW_NO_WORKFLOW,
];

pub static WORKFLOW_SYNTAX: Rule = Rule {
    id: "workflow/syntax",
    fires_when: "The metadata is not one YAML map in UTF-8, a key repeats within a map, or the document is past a \
        limit of size or nesting.",
    protects: "Every reader must see the same document; readers disagree on which of two equal keys wins.",
    usual_cause: "A hand edit left a bracket open, indented with tabs or pasted a block twice.",
    mend: "Correct the marked place. Nothing else is judged until the file parses.",
};

pub static WORKFLOW_UNSUPPORTED_VERSION: Rule = Rule {
    id: "workflow/unsupported-version",
    fires_when: "`schema_version` is not of the form `v1` or `v1.8`, or its major number is not 1.",
    protects: "Another major version may give the same fields another meaning.",
    usual_cause: "A word such as `latest`, or an unquoted `1.10`, which YAML reads as the number 1.1.",
    mend: "Write the version as a quoted string, such as `'v1.8'`.",
};

pub static WORKFLOW_UNKNOWN_FIELD: Rule = Rule {
    id: "workflow/unknown-field",
    fires_when: "A field is not part of the format. In a document later than v1.8 this is a warning and the field is \
        ignored.",
    protects: "A misspelt field would be dropped in silence and its default used.",
    usual_cause: "A typo, or a field indented under the wrong parent.",
    mend: "Correct the spelling or the indentation, or remove the field.",
};

pub static WORKFLOW_MISSING_FIELD: Rule = Rule {
    id: "workflow/missing-field",
    fires_when: "A required field or a `kind` is absent or null, or a contract has neither `rank` nor `shape`.",
    protects: "These fields have no default that is safe to assume.",
    usual_cause: "A block copied in part, or a key with nothing after its colon.",
    mend: "Add the field that the message names.",
};

pub static WORKFLOW_BAD_VALUE: Rule = Rule {
    id: "workflow/bad-value",
    fires_when: "A value has the wrong YAML type, is not one of its choices, is a negative count or is an empty \
        symbol.",
    protects: "A value that must be guessed at cannot be checked.",
    usual_cause: "`yes` for `true`, `-1` for a free dimension, or a number where text is wanted.",
    mend: "Use one of the listed choices. Write a free dimension as a symbol or as `Any`.",
};

pub static WORKFLOW_NO_WORKFLOW: Rule = Rule {
    id: "workflow/no-workflow",
    fires_when: "The document has no `pipeline.workflow`.",
    protects: "Without a workflow there is nothing to judge or run.",
    usual_cause: "Metadata that describes a single model, or an indentation mistake under `pipeline`.",
    mend: "Open the package that has the workflow, or fix the indentation.",
};
