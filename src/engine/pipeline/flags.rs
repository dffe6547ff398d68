//! The options that pipelines take. The command line is built from them, and `:set` and `:fork` know them by name.

#[derive(Debug, PartialEq)]
pub struct Flag {
    pub name: &'static str,
    pub value_name: &'static str,
    pub syntax: Syntax,
    pub help: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    /// Free text, which may start with a hyphen.
    Text,
    /// The same, any number of times.
    Texts,
    Number,
    Word,
    /// It takes no value on the command line, and `true` or `false` after `:set`.
    Switch,
    /// `KEY=VALUE`, any number of times.
    Assignments,
}

pub const PROMPT: Flag = Flag {
    name: "prompt",
    value_name: "TEXT",
    syntax: Syntax::Texts,
    help: "The prompt, turned into tokens by the folder's tokenizer; a model of sentences takes several",
};

pub const PROMPT_NAME: Flag = Flag {
    name: "prompt-name",
    value_name: "NAME",
    syntax: Syntax::Word,
    help: "For an embedding model: put the folder's prompt of this name, such as query, before each text",
};

pub const IMAGE: Flag = Flag {
    name: "image",
    value_name: "FILE",
    syntax: Syntax::Word,
    help: "A picture to read or to start a loop from; for a recorded program, the one that it read",
};

pub const AUDIO: Flag = Flag {
    name: "audio",
    value_name: "FILE",
    syntax: Syntax::Word,
    help: "A WAV, MP3, FLAC or Ogg sound at any sample rate",
};

pub const PHONEMES: Flag = Flag {
    name: "phonemes",
    value_name: "IPA",
    syntax: Syntax::Text,
    help: "For a Piper voice: what to say, as `espeak-ng -q --ipa TEXT` prints it",
};

pub const PREPROCESSOR_CONFIG: Flag = Flag {
    name: "preprocessor-config",
    value_name: "KEY=VALUE",
    syntax: Syntax::Assignments,
    help: "Override one setting of how a picture, a sentence or a sound is prepared, such as resample=2",
};

pub const NEGATIVE_PROMPT: Flag = Flag {
    name: "negative-prompt",
    value_name: "TEXT",
    syntax: Syntax::Text,
    help: "The negative prompt; with --prompt alone it is the empty text",
};

pub const SEED: Flag = Flag {
    name: "seed",
    value_name: "N",
    syntax: Syntax::Number,
    help: "The seed of the noise or of sampling; in a package, the input with the role `seed`",
};

pub const STEPS: Flag = Flag {
    name: "steps",
    value_name: "N",
    syntax: Syntax::Number,
    help: "The number of steps; in a package, the input with the role `max_iterations`, else `max_output_tokens`",
};

pub const GUIDANCE: Flag = Flag {
    name: "guidance",
    value_name: "X",
    syntax: Syntax::Number,
    help: "The guidance scale; in a package, the input with the role `guidance_scale`",
};

pub const VARIANT: Flag = Flag {
    name: "variant",
    value_name: "NAME",
    syntax: Syntax::Word,
    help: "Of a text model with several sets of graphs, take this one, such as q4 or fp16",
};

pub const MODEL: Flag = Flag {
    name: "model",
    value_name: "COMPONENT=FILE",
    syntax: Syntax::Assignments,
    help: "Replay a record's component on this model: its own, moved, or another such as a quantised one",
};

/// The flags that only say which files to open.
pub const CHOOSING_FILES: [&Flag; 2] = [&VARIANT, &MODEL];
