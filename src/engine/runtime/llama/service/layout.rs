//! Where the fields of llama.cpp's structs lie in this build.
//!
//! `llama_context_params` gains fields every few months, and the library tells no version. So the fields are found by
//! the defaults around them, and nothing is written unless all of those are as we know them.

use std::{ffi::c_void, ptr};

use super::api::{Api, Callback, GgmlInit, PARAMS_BYTES, Params};
use crate::engine::runtime::llama::protocol::{Options, Refusal};

/// The default `n_ubatch`: the most tokens that llama.cpp computes at once.
pub const BATCH: usize = 512;

const F16: i32 = 1;
const UNSPECIFIED: i32 = -1;
const MINUS_ONE: i32 = (-1f32).to_bits() as i32;
/// `n_ctx`, `n_batch`, `n_ubatch` and `n_seq_max`.
const CONTEXT_START: [i32; 4] = [512, 2048, BATCH as i32, 1];
/// `cb_eval` and its data, `type_k` and `type_v`, and `abort_callback` and its data.
const AROUND_CACHE_TYPES: [i32; 10] = [0, 0, 0, 0, F16, F16, 0, 0, 0, 0];
/// `rope_freq_base`, `rope_freq_scale` and `yarn_ext_factor`, which follow the enums.
const AFTER_ENUMS: [i32; 3] = [0, 0, MINUS_ONE];
/// From `rope_freq_base` to `defrag_thold`.
const ROPE_WORDS: usize = 8;
/// `embeddings`, `offload_kqv` and `flash_attn`, in the builds where that is a bool.
const FIRST_BOOLS: [u8; 3] = [0, 1, 0];

/// In `llama_model_params`, in bytes.
const GPU_LAYERS: usize = 16;
const SPLIT_MODE: usize = 20;
const MODEL_POINTERS: std::ops::Range<usize> = 32..64;
const VOCAB_ONLY: usize = 64;

/// The places in `llama_context_params`, in bytes.
#[derive(Debug, PartialEq)]
struct ContextFields {
    callback: usize,
    flash_attention: Flash,
}

#[derive(Debug, PartialEq)]
enum Flash {
    Bool(usize),
    Enum(usize),
}

impl Params {
    /// Past the struct's end they are whatever the stack held.
    fn bytes(&self) -> [u8; PARAMS_BYTES] {
        // SAFETY: the memory is ours and foreign code has had it, and any byte is a `u8`.
        unsafe { ptr::read_volatile(self.0.as_ptr()) }
    }

    fn set<T>(&mut self, offset: usize, value: T) {
        assert!(offset + size_of::<T>() <= PARAMS_BYTES);
        // SAFETY: the place is within the buffer.
        unsafe { self.0.as_mut_ptr().byte_add(offset).cast::<T>().write_unaligned(value) }
    }
}

impl ContextFields {
    fn find(bytes: &[u8], has_flash_enum: bool) -> Option<Self> {
        let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| i32::from_ne_bytes(word)).collect();
        let place_of = |pattern: &[i32]| words.windows(pattern.len()).position(|window| window == pattern);
        let rope = place_of(&AFTER_ENUMS)?;
        let callback = place_of(&AROUND_CACHE_TYPES)?;
        // Rope scaling, pooling and attention, and then perhaps flash attention.
        let enums = words[..rope].iter().rev().take_while(|&&word| word == UNSPECIFIED).count();
        let is_known = words.starts_with(&CONTEXT_START)
            && callback == (rope + ROPE_WORDS).next_multiple_of(2)
            && enums == if has_flash_enum { 4 } else { 3 };
        if !is_known {
            return None;
        }
        let bools = (callback + AROUND_CACHE_TYPES.len()) * 4;
        let flash_attention = if has_flash_enum {
            Flash::Enum((rope - 1) * 4)
        } else if bytes[bools..].starts_with(&FIRST_BOOLS) {
            Flash::Bool(bools + 2)
        } else {
            return None;
        };
        Some(Self { callback: callback * 4, flash_attention })
    }
}

fn unknown(name: &str) -> Refusal {
    Refusal::Layout(name.into())
}

fn default_context(api: &Api) -> Result<(Params, ContextFields), Refusal> {
    // SAFETY: the buffer is longer than the struct.
    let params = unsafe { (api.llama_context_default_params)() };
    let fields = ContextFields::find(&params.bytes(), api.has("llama_flash_attn_type_name"));
    Ok((params, fields.ok_or_else(|| unknown("llama_context_params"))?))
}

pub fn context_params(
    api: &Api,
    options: &Options,
    capacity: u32,
    callback: Option<(Callback, *mut c_void)>,
) -> Result<Params, Refusal> {
    let (mut params, fields) = default_context(api)?;
    params.set(0, capacity);
    if let Some((function, data)) = callback {
        params.set(fields.callback, function);
        params.set(fields.callback + 8, data);
    }
    params.set(fields.callback + 16, [options.cache_type as i32; 2]);
    match fields.flash_attention {
        Flash::Bool(offset) => params.set(offset, options.flash_attention),
        Flash::Enum(offset) => params.set(offset, i32::from(options.flash_attention)),
    }
    Ok(params)
}

/// Two null pointers, the layers, splitting by layer on device 0, four null pointers, and then `vocab_only` is off.
fn is_known_model_params(bytes: &[u8]) -> bool {
    let is_null = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
    is_null(&bytes[..GPU_LAYERS])
        && bytes[SPLIT_MODE..].starts_with(&[1i32, 0].map(i32::to_ne_bytes).concat())
        && is_null(&bytes[MODEL_POINTERS])
        && bytes[VOCAB_ONLY..].starts_with(&[0, 1])
}

pub fn model_params(api: &Api, has_weights: bool, gpu_layers: Option<i32>) -> Result<Params, Refusal> {
    // SAFETY: the buffer is longer than the struct.
    let mut params = unsafe { (api.llama_model_default_params)() };
    if !is_known_model_params(&params.bytes()) {
        return Err(unknown("llama_model_params"));
    }
    params.set(VOCAB_ONLY, !has_weights);
    if let Some(layers) = gpu_layers {
        params.set(GPU_LAYERS, layers);
    }
    Ok(params)
}

/// Has ggml make a tensor and a view of it, and looks for what we know of them in our own struct.
fn is_known_tensor(api: &Api) -> bool {
    let init = GgmlInit {
        size: 1 << 16,
        buffer: ptr::null_mut(),
        allocates_nothing: true,
    };
    // SAFETY: both tensors lie in the arena, which is far longer than they are and is freed last.
    unsafe {
        let arena = (api.ggml_init)(init);
        let tensor = (api.ggml_new_tensor_2d)(arena, F16, 3, 5);
        let view = &*(api.ggml_transpose)(arena, tensor);
        let is_known = view.type_id == F16
            && view.extents == [5, 3, 1, 1]
            && view.strides == [6, 2, 30, 30]
            && view.sources[0] == tensor
            && view.viewed == tensor
            && (api.ggml_get_name)(view) == view.name.as_ptr();
        (api.ggml_free)(arena);
        is_known
    }
}

pub fn verify(api: &Api) -> Result<(), Refusal> {
    model_params(api, true, None)?;
    default_context(api)?;
    if is_known_tensor(api) {
        Ok(())
    } else {
        Err(unknown("ggml_tensor"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The defaults, with these words between `n_seq_max` and `rope_freq_base`, and these before `cb_eval`.
    fn defaults(middle: &[i32], before_callback: &[i32]) -> Vec<u8> {
        let rope = [0, 0, MINUS_ONE, MINUS_ONE, MINUS_ONE, MINUS_ONE, 0, MINUS_ONE];
        let words = [&CONTEXT_START[..], middle, &rope, before_callback, &AROUND_CACHE_TYPES].concat();
        words.into_iter().flat_map(i32::to_ne_bytes).chain([0, 1, 0, 1]).collect()
    }

    #[test]
    fn the_fields_are_found_wherever_a_build_has_them() {
        let fields = |callback, flash_attention| Some(ContextFields { callback, flash_attention });
        let b5649 = defaults(&[4, 4, -1, -1, -1], &[7]);
        assert_eq!(ContextFields::find(&b5649, false), fields(72, Flash::Bool(114)));
        let b6441 = defaults(&[4, 4, -1, -1, -1, -1], &[]);
        assert_eq!(ContextFields::find(&b6441, true), fields(72, Flash::Enum(36)));
        let b9222 = defaults(&[0, 4, 4, 0, -1, -1, -1, -1], &[]);
        assert_eq!(ContextFields::find(&b9222, true), fields(80, Flash::Enum(44)));
    }

    #[test]
    fn a_field_that_we_could_take_for_another_is_refused() {
        let a_further_enum = defaults(&[4, 4, -1, -1, -1, -1, -1], &[7]);
        assert_eq!(ContextFields::find(&a_further_enum, true), None);
        let a_further_pointer = defaults(&[4, 4, -1, -1, -1, -1], &[0, 0]);
        assert_eq!(ContextFields::find(&a_further_pointer, true), None);
        assert_eq!(ContextFields::find(&[0; PARAMS_BYTES], true), None);
    }
}
