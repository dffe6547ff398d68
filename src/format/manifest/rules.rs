//! The rules of reading a manifest.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &MANIFEST_JSON_SYNTAX,
    &MANIFEST_MISSING_FIELD,
    &MANIFEST_UNKNOWN_FIELD,
    &MANIFEST_DUPLICATE_FIELD,
    &MANIFEST_UNKNOWN_VARIANT,
    &MANIFEST_FIELD_TYPE,
];

const ONE_READING: &str = "The seal is over the parsed data, so every reader must take the file to mean the same.";
const OTHER_WRITER: &str = "A hand edit, or a writer for another version of the schema.";

pub static MANIFEST_JSON_SYNTAX: Rule = Rule {
    id: "manifest/json-syntax",
    fires_when: "The file is not one JSON value in UTF-8.",
    protects: ONE_READING,
    usual_cause: "A download or write that was cut short, or an editor that adds a byte order mark.",
    mend: "Fetch or write the file again, as UTF-8 with no byte order mark.",
};

pub static MANIFEST_MISSING_FIELD: Rule = Rule {
    id: "manifest/missing-field",
    fires_when: "A required field is absent.",
    protects: ONE_READING,
    usual_cause: OTHER_WRITER,
    mend: "Add the field. Only those that may be null can be left out.",
};

pub static MANIFEST_UNKNOWN_FIELD: Rule = Rule {
    id: "manifest/unknown-field",
    fires_when: "A field is not part of schema 1.",
    protects: ONE_READING,
    usual_cause: OTHER_WRITER,
    mend: "Fix its spelling, or remove it.",
};

pub static MANIFEST_DUPLICATE_FIELD: Rule = Rule {
    id: "manifest/duplicate-field",
    fires_when: "One object has a field twice.",
    protects: ONE_READING,
    usual_cause: "A merge that kept both sides.",
    mend: "Keep one of the two.",
};

pub static MANIFEST_UNKNOWN_VARIANT: Rule = Rule {
    id: "manifest/unknown-variant",
    fires_when: "A kind, stage, dtype, regime or disposition is not one of the schema's.",
    protects: ONE_READING,
    usual_cause: OTHER_WRITER,
    mend: "Use one of the words in the message, in lower case.",
};

pub static MANIFEST_FIELD_TYPE: Rule = Rule {
    id: "manifest/field-type",
    fires_when: "A value has the wrong JSON type, is null where it may not be, or does not fit its integer width.",
    protects: ONE_READING,
    usual_cause: "A tool that turns every number into a float.",
    mend: "Write integers as plain digits, with no quotes, sign, point or exponent.",
};
