//! The flags of a GGUF: a text model's, and llama.cpp's own.

use serde_json::Value;

use super::error::GgufError;
use crate::engine::{
    pipeline::{
        Request, RequestError,
        flags::{Flag, PROMPT, SEED, Syntax},
        text::flags::{CHAT, GENERATION_CONFIG, MAX_NEW_TOKENS, SAMPLE, SYSTEM, TEMPERATURE, TOP_K, TOP_P},
    },
    run::Setting,
    runtime::llama::{CacheType, Options},
};

pub(super) const ALL: &[&Flag] = &[
    &PROMPT,
    &CHAT,
    &SYSTEM,
    &MAX_NEW_TOKENS,
    &SAMPLE,
    &TEMPERATURE,
    &TOP_K,
    &TOP_P,
    &SEED,
    &GENERATION_CONFIG,
    &CACHE_TYPE,
    &FLASH_ATTENTION,
    &GPU_LAYERS,
    &LLAMA_CPP,
];

pub const CACHE_TYPE: Flag = Flag {
    name: "cache-type",
    value_name: "TYPE",
    syntax: Syntax::Word,
    help: "The type of the KV cache, such as f16 or q8_0; else f32",
};
pub const FLASH_ATTENTION: Flag = Flag {
    name: "flash-attention",
    value_name: "BOOL",
    syntax: Syntax::Switch,
    help: "Use llama.cpp's flash attention",
};
pub const GPU_LAYERS: Flag = Flag {
    name: "gpu-layers",
    value_name: "N",
    syntax: Syntax::Number,
    help: "How many blocks go to the GPU; else llama.cpp's default",
};
pub const LLAMA_CPP: Flag = Flag {
    name: "llama-cpp",
    value_name: "LIBRARY",
    syntax: Syntax::Word,
    help: "The libllama to run it in, or its folder; else LINEAGE_LLAMA_CPP, or the one that is found",
};

/// Those that a record is run again with, each with its key among the settings. A record never names our library.
pub(in crate::engine::pipeline) const RECORDED: [(&str, &Flag); 3] = [
    ("cache_type", &CACHE_TYPE),
    ("flash_attention", &FLASH_ATTENTION),
    ("gpu_layers", &GPU_LAYERS),
];

fn refusal(flag: &Flag, wanted: String, text: &str) -> RequestError {
    RequestError::FlagValue { flag: flag.name, wanted, text: text.into() }
}

fn cache_type(request: &Request) -> Result<CacheType, RequestError> {
    let Some(text) = request.get(&CACHE_TYPE) else {
        return Ok(CacheType::F32);
    };
    let named = CacheType::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text));
    let names = CacheType::ALL.map(CacheType::name).join(", ").to_lowercase();
    named.ok_or_else(|| refusal(&CACHE_TYPE, format!("one of {names}"), text))
}

fn flash_attention(request: &Request) -> Result<bool, RequestError> {
    match request.get(&FLASH_ATTENTION) {
        None | Some("off" | "false") => Ok(false),
        Some("on" | "true") => Ok(true),
        Some(text) => Err(refusal(&FLASH_ATTENTION, "on or off".into(), text)),
    }
}

/// Gives them with their origins too.
pub(super) fn options(request: &Request) -> Result<(Options, Vec<Setting>), GgufError> {
    let gpu_layers: Option<u16> = request.parse(&GPU_LAYERS, "a whole number from 0 up")?;
    let options = Options {
        cache_type: cache_type(request)?,
        flash_attention: flash_attention(request)?,
        gpu_layers: gpu_layers.map(i32::from),
        threads: None,
        capacity: 0,
    };
    if options.cache_type.is_quantised() && !options.flash_attention {
        return Err(GgufError::QuantisedCache);
    }
    let values: [Value; 3] = [
        options.cache_type.name().to_lowercase().into(),
        options.flash_attention.into(),
        options.gpu_layers.into(),
    ];
    let setting = |((key, flag), value): ((&'static str, &Flag), Value)| {
        let origin = request.get(flag).map_or("the default".into(), |_| format!("--{}", flag.name));
        (!value.is_null()).then(|| Setting::new(key, value, origin, flag.name))
    };
    Ok((options, RECORDED.into_iter().zip(values).filter_map(setting).collect()))
}
