//! Which of a module's tensors a graph's port is named after.
//!
//! The recorder names a tensor by its path: `batch.image`, `output.logits`, `output.past_key_values.0.key`.

/// One tensor of a KV cache, however its name is spelt.
#[derive(Clone, Copy, PartialEq)]
pub struct CacheSlot {
    pub layer: usize,
    pub is_cross_attention: bool,
    pub is_value: bool,
}

impl CacheSlot {
    /// Reads `present.0.key`, `past_key_values.0.encoder.value`, `past_key_values_key_cache_0` and `past.0.1`.
    pub fn of(name: &str) -> Option<Self> {
        let name = name.to_lowercase().replace("key_values", "");
        let all: Vec<_> = name.split(|c: char| !c.is_alphanumeric()).collect();
        let start = all.iter().position(|word| ["past", "present", "cache"].contains(word))?;
        let has = |wanted: &[&str]| all.iter().any(|word| wanted.contains(word));
        let numbers: Vec<usize> = all[start..].iter().filter_map(|word| word.parse().ok()).collect();
        let is_value = has(&["value", "values", "v"]);
        match numbers[..] {
            [layer] if is_value || has(&["key", "keys", "k"]) => Some(Self {
                layer,
                is_cross_attention: has(&["encoder", "cross"]),
                is_value,
            }),
            // As a tuple, a layer has the key and the value of self-attention, and then those of cross-attention.
            [layer, place @ 0..4] => Some(Self {
                layer,
                is_cross_attention: place >= 2,
                is_value: place % 2 == 1,
            }),
            _ => None,
        }
    }
}

/// The TorchScript exporter calls an input `onnx::Gemm_1` after its first reader and its place among the arguments.
pub fn traced_place(input: &str) -> Option<usize> {
    let (_, place) = input.strip_prefix("onnx::")?.rsplit_once('_')?;
    place.parse().ok()
}

pub fn is_index(word: &str) -> bool {
    word.bytes().all(|byte| byte.is_ascii_digit())
}

/// The place of the one path that the port is named after.
pub fn named_after(port: &str, paths: &[&str]) -> Option<usize> {
    let slot = CacheSlot::of(port);
    // An exporter's own `x.1` is no item of a list `x`, and a tuple's items have only their places.
    let is_whole_path = |path: &str| {
        let ends_in_index = path.rsplit('.').next().is_some_and(is_index);
        !path.split('.').all(is_index) && (path.replace('.', "_") == port || (path == port && !ends_in_index))
    };
    let is_same_slot = |path: &str| slot.is_some() && CacheSlot::of(path) == slot;
    let is_last_key = |path: &str| !is_index(port) && path.rsplit('.').next() == Some(port);
    let tests: [&dyn Fn(&str) -> bool; 3] = [&is_whole_path, &is_same_slot, &is_last_key];
    tests.into_iter().find_map(|test| {
        let mut fitting = (0..paths.len()).filter(|&place| test(paths[place]));
        let first = fitting.next()?;
        fitting.next().is_none().then_some(first)
    })
}
