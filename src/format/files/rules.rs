//! The rules of writing a file.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[&FILE_UNWRITABLE];

pub static FILE_UNWRITABLE: Rule = Rule {
    id: "file/unwritable",
    fires_when: "A file that was asked for could not be written.",
    protects: "Files are written under a temporary name and then renamed, so a good one is never replaced by half of \
        one.",
    usual_cause: "A full disk, a read-only folder, or a value that the file type cannot hold.",
    mend: "Choose another path or file type.",
};
