//! The flags of a text model.

use crate::engine::pipeline::flags::{AUDIO, Flag, PROMPT, SEED, Syntax, VARIANT};

pub const ALL: &[&Flag] = &[
    &PROMPT,
    &CHAT,
    &SYSTEM,
    &AUDIO,
    &LANGUAGE,
    &TIMESTAMPS,
    &MAX_NEW_TOKENS,
    &SAMPLE,
    &TEMPERATURE,
    &TOP_K,
    &TOP_P,
    &SEED,
    &GENERATION_CONFIG,
    &VARIANT,
];

pub const CHAT: Flag = Flag {
    name: "chat",
    value_name: "BOOL",
    syntax: Syntax::Switch,
    help: "Put the prompt into the model's chat template, as the user's message",
};

pub const SYSTEM: Flag = Flag {
    name: "system",
    value_name: "TEXT",
    syntax: Syntax::Text,
    help: "The system message; implies --chat",
};

pub const TIMESTAMPS: Flag = Flag {
    name: "timestamps",
    value_name: "BOOL",
    syntax: Syntax::Switch,
    help: "For Whisper: say when each segment starts and ends",
};

pub const LANGUAGE: Flag = Flag {
    name: "language",
    value_name: "CODE",
    syntax: Syntax::Word,
    help: "For Whisper: the spoken language, such as fr or french; else it is detected",
};

pub const MAX_NEW_TOKENS: Flag = Flag {
    name: "max-new-tokens",
    value_name: "N",
    syntax: Syntax::Number,
    help: "The most tokens to generate",
};

pub const SAMPLE: Flag = Flag {
    name: "sample",
    value_name: "BOOL",
    syntax: Syntax::Switch,
    help: "Draw each token at random, from --seed, in place of taking the likeliest",
};

pub const TEMPERATURE: Flag = Flag {
    name: "temperature",
    value_name: "X",
    syntax: Syntax::Number,
    help: "The temperature; implies --sample",
};

pub const TOP_K: Flag = Flag {
    name: "top-k",
    value_name: "N",
    syntax: Syntax::Number,
    help: "Draw from the N likeliest tokens; implies --sample",
};

pub const TOP_P: Flag = Flag {
    name: "top-p",
    value_name: "X",
    syntax: Syntax::Number,
    help: "Draw from the likeliest tokens whose probabilities add up to X; implies --sample",
};

pub const GENERATION_CONFIG: Flag = Flag {
    name: "generation-config",
    value_name: "KEY=VALUE",
    syntax: Syntax::Assignments,
    help: "Override one setting of generation_config.json, such as repetition_penalty=1.2",
};
