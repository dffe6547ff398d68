//! The rules of reading a record.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[&RECORD_UNREADABLE, &RECORD_CUT, &RECORD_DAMAGED, &RECORD_UNFED_CACHE];

pub static RECORD_UNREADABLE: Rule = Rule {
    id: "record/unreadable",
    fires_when: "A file named as a record is not one, or is of a later version.",
    protects: "Nothing is guessed about a format that we do not know.",
    usual_cause: "Another kind of file, or a record from a later release.",
    mend: "Record the run again, or upgrade.",
};

pub static RECORD_CUT: Rule = Rule {
    id: "record/cut",
    fires_when: "A record ends before its run did.",
    protects: "What was written before a crash can still be read.",
    usual_cause: "A crash, a full disk or an unfinished copy.",
    mend: "Use what is there, or record again.",
};

pub static RECORD_DAMAGED: Rule = Rule {
    id: "record/damaged",
    fires_when: "A frame or a tensor of a record does not have its checksum.",
    protects: "A value is never shown as recorded unless it was.",
    usual_cause: "A bad copy, or a transfer in text mode.",
    mend: "Copy the file again; all before the damage still opens.",
};

pub static RECORD_UNFED_CACHE: Rule = Rule {
    id: "record/unfed-cache",
    fires_when: "A model gives a cache or a state, and no later call is given it as it was. For `record` and `check` \
        this is a warning.",
    protects: "A decoder that never reads its cache writes garbage from the second token on.",
    usual_cause: "The `present` outputs are not fed back as `past`, or are changed on the way, as beam search does.",
    mend: "Feed each `present` to its `past`.",
};
