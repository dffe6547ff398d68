//! The rules of the pipelines.

use crate::finding::Rule;

pub static RULES: &[&Rule] = &[
    &RUN_PROMPT,
    &TEXT_PORTS,
    &TEXT_LENGTH,
    &TEXT_SETTING,
    &TEXT_AUDIO,
    &MEDIA_FILE,
    &MEDIA_SETTING,
    &RECORD_MODEL,
    &RECORD_REPLAY,
    &RECORD_DIFFERS,
    &RECORD_RAISED,
    &RECORD_LOAD,
    &RECORD_NONFINITE,
    &EXPORT_PYTORCH,
    &EXPORT_SIZE,
    &EXPORT_TIMESTEP,
    &RUN_UNMATCHED,
];

pub static RUN_PROMPT: Rule = Rule {
    id: "run/prompt",
    fires_when: "A prompt cannot be turned into tokens. As a warning: it was cut to fit.",
    protects: "The model must see the text that was typed, or the user must know that it does not.",
    usual_cause: "The package has no `tokenizer.json`, or the prompt is longer than the port.",
    mend: "Add the tokenizer, shorten the prompt, or give the token ids with `--input`.",
};

pub static TEXT_PORTS: Rule = Rule {
    id: "text/ports",
    fires_when: "A graph of a text model has no token ids or logits, or a cache whose shape cannot be worked out.",
    protects: "A graph is never fed by guesswork.",
    usual_cause: "A decoder that takes embeddings, or a language model that was exported without its head.",
    mend: "Open the graph as a lone file, or record your own program with `lineage-tui record`.",
};

pub static TEXT_LENGTH: Rule = Rule {
    id: "text/length",
    fires_when: "The prompt, or the prompt with the new tokens, is longer than the model's context.",
    protects: "Positions past the context give garbage or an error deep in the graph.",
    usual_cause: "A long prompt, or a large `--max-new-tokens`.",
    mend: "Shorten the prompt.",
};

pub static TEXT_SETTING: Rule = Rule {
    id: "text/setting",
    fires_when: "A generation setting has a value that we cannot use, or is one that we do not apply.",
    protects: "A run that differs from transformers' says so.",
    usual_cause: "Beam search, or a penalty that we do not implement.",
    mend: "Override it with `--generation-config KEY=VALUE`.",
};

pub static MEDIA_FILE: Rule = Rule {
    id: "media/file",
    fires_when: "A picture or a sound cannot be read, is cut short, or is past its limit.",
    protects: "A part that is missing is never taken for grey or for silence.",
    usual_cause: "A download that failed, or a format such as HEIC, AVIF or Opus.",
    mend: "Convert or cut the file.",
};

pub static MEDIA_SETTING: Rule = Rule {
    id: "media/setting",
    fires_when: "A setting of the preparation is one that we cannot reproduce, or does not fit the graph. \
        It is a warning if the run can go on.",
    protects: "A model is never fed otherwise than by its own library without a word.",
    usual_cause: "An image processor that tiles or pads, or an embedding model with a dense layer outside its graph.",
    mend: "Override it with `--preprocessor-config`, or record your own program with `lineage-tui record`.",
};

pub static TEXT_AUDIO: Rule = Rule {
    id: "text/audio",
    fires_when: "Whisper's sound cannot be read, or is longer than this model can hear.",
    protects: "Sound that was dropped is never taken for silence.",
    usual_cause: "A format such as Opus, or a long recording for a model that has no timestamps.",
    mend: "Convert or cut the file.",
};

pub static RECORD_MODEL: Rule = Rule {
    id: "record/model",
    fires_when: "A model of a record is gone or has changed, or another was named with `--model`. Only the first two \
        are errors.",
    protects: "A replay on another model is never taken for one on the recorded model.",
    usual_cause: "A record moved without its models, or a model exported again.",
    mend: "Put the models beside the record, or name them with `--model COMPONENT=FILE`.",
};

pub static RECORD_REPLAY: Rule = Rule {
    id: "record/replay",
    fires_when: "A record, or one of its calls, cannot be made again.",
    protects: "A call is never replayed on inputs that were guessed.",
    usual_cause: "`--no-tensors`, an input on a GPU, or supplied weights that did not fit under `--max-size`.",
    mend: "Record again with tensors, and bind inputs as `OrtValue`s. The Record tab shows what there is.",
};

pub static RECORD_DIFFERS: Rule = Rule {
    id: "record/differs",
    fires_when: "A replayed call does not give what was recorded. This is a warning, once for each component, \
        unless the record lacks some of the session's options.",
    protects: "This is how two providers, or two models, are compared on a program's real inputs.",
    usual_cause: "A record made on a GPU, another `--model`, or a graph that draws random numbers.",
    mend: "Replay with `--record b.run`, and `diff` the two for the operator.",
};

pub static RECORD_RAISED: Rule = Rule {
    id: "record/raised",
    fires_when: "A call raised or never returned in the recorded program. It is an error if the program ended on what \
        it raised, and the replay does not fail there.",
    protects: "A failure that the program hid is still shown.",
    usual_cause: "A `try` around the call, or a fallback to other inputs.",
    mend: "Go to the call, and look at its inputs.",
};

pub static RECORD_LOAD: Rule = Rule {
    id: "record/load",
    fires_when: "A session failed to load in the recorded program. It is a warning if the program went on.",
    protects: "The runtime's own words are kept, even if the program threw them away.",
    usual_cause: "A wrong path, a model that is newer than the runtime, or a provider that is not installed.",
    mend: "Read the error, and `check` the model.",
};

pub static RECORD_NONFINITE: Rule = Rule {
    id: "record/nonfinite",
    fires_when: "A recorded output has a NaN or an infinity, and the replay does not give it or does not get there.",
    protects: "A replay that differs from the program's run never clears that run.",
    usual_cause: "Another provider or processor, or something that the record could not keep.",
    mend: "Open the record, whose Record tab has what the program got. Replay with its `--provider`.",
};

pub static EXPORT_PYTORCH: Rule = Rule {
    id: "export/pytorch",
    fires_when: "A diffusers folder has PyTorch weights and no ONNX graphs.",
    protects: "The cause is named before anything runs.",
    usual_cause: "The model was downloaded and not yet exported.",
    mend: "Run `optimum-cli export onnx --model FOLDER NEW_FOLDER`.",
};

pub static EXPORT_SIZE: Rule = Rule {
    id: "export/size",
    fires_when: "The denoiser or the decoder cannot take the size that was asked for.",
    protects: "The size is named, in place of a failure deep in a graph.",
    usual_cause: "A side that a UNet cannot halve at each of its levels, or that is not a whole number of patches.",
    mend: "Use the multiple that the message gives.",
};

pub static EXPORT_TIMESTEP: Rule = Rule {
    id: "export/timestep",
    fires_when: "The denoiser's `timestep` port cannot hold a timestep exactly.",
    protects: "A difference from PyTorch has a known cause.",
    usual_cause: "An integer or float16 port, with linspace spacing or Karras sigmas.",
    mend: "Export with a float32 timestep, or use leading or trailing spacing.",
};

pub static RUN_UNMATCHED: Rule = Rule {
    id: "run/unmatched",
    fires_when: "A file of inputs has an array whose name is that of no input.",
    protects: "A misspelt name does not leave an input made up in silence.",
    usual_cause: "A typo, or a file that was saved for another model.",
    mend: "Name each array after its input.",
};
