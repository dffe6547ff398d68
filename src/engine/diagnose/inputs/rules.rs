//! The rules about a program's inputs.

use crate::finding::Rule;

pub static INPUT_SCALE: Rule = Rule {
    id: "input/scale",
    fires_when: "A picture or a sound is not scaled or normalised as the files beside the model say.",
    protects: "A model gets values of the range that it was trained on.",
    usual_cause: "No division by 255 or 32768, one too many, or the mean and deviation of another model.",
    mend: "Apply the arithmetic that the finding gives, once.",
};

pub static INPUT_LAYOUT: Rule = Rule {
    id: "input/layout",
    fires_when: "The pixels or samples of an input are not where the model takes them to be.",
    protects: "A buffer of the right length is not taken for the right picture or sound.",
    usual_cause: "A reshape in place of a transpose; a flip, a turn or another crop; stereo samples read as mono.",
    mend: "Rearrange the values as the finding says.",
};

pub static INPUT_CHANNELS: Rule = Rule {
    id: "input/channels",
    fires_when: "A picture has its colours in another order than the model takes, or has lost them.",
    protects: "A model that is wrong only about some pictures is not taken for a weak one.",
    usual_cause: "OpenCV, Windows bitmaps and many cameras give blue first.",
    mend: "Convert the picture to the model's order before it is normalised.",
};

pub static INPUT_BYTES: Rule = Rule {
    id: "input/bytes",
    fires_when: "The bytes of an input are numbers only if they are read in the other order, or as another type.",
    protects: "NaN from a buffer is not blamed on the model.",
    usual_cause: "A Java `ByteBuffer`, which is big-endian unless told; bytes or doubles copied into a buffer of floats.",
    mend: "Write each value as the port's type, in the machine's own byte order.",
};

pub static INPUT_RATE: Rule = Rule {
    id: "input/rate",
    fires_when: "A sound is fed at another sample rate than the model takes.",
    protects: "Speech is not heard too slow or too fast.",
    usual_cause: "A file or a microphone at 44.1 or 48 kHz that was not resampled.",
    mend: "Resample to the model's rate.",
};

pub static INPUT_TOKENS: Rule = Rule {
    id: "input/tokens",
    fires_when: "Token ids are not what the model's tokenizer makes, or the token that is fed back was chosen at the \
        wrong position.",
    protects: "The model reads the text that the program means.",
    usual_cause: "Special tokens left out or added twice, another model's vocabulary, or a tokenizer written by hand.",
    mend: "Tokenize with the model's own `tokenizer.json`, adding its special tokens once.",
};

pub static INPUT_MASK: Rule = Rule {
    id: "input/mask",
    fires_when: "An attention mask shows padding, hides text, or does not cover the KV cache.",
    protects: "A text's result does not depend on how it was padded.",
    usual_cause: "A mask of all ones, an inverted one, or one that did not grow with the cache.",
    mend: "Give 1 for each real token, cached or new, and 0 for padding.",
};

pub static INPUT_POSITIONS: Rule = Rule {
    id: "input/positions",
    fires_when: "Position ids do not count on from the tokens before them.",
    protects: "A decoder knows where in the text it is.",
    usual_cause: "Positions that start at 0 in every call, are off by one, or count the padding.",
    mend: "Give each token the number of real tokens before it.",
};

pub static INPUT_CACHE: Rule = Rule {
    id: "input/cache",
    fires_when: "A cache or a state is fed to the wrong port, is changed on the way, is an old one, or is ignored.",
    protects: "Each call goes on from where the one before ended.",
    usual_cause: "Ports paired by position or in sorted order, a buffer that is not updated, or `use_cache_branch`.",
    mend: "Feed each output of the latest call, as it is, to its own input.",
};
