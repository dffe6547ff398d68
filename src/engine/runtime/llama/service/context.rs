//! A context of llama.cpp, and bringing its cache to where a reading needs it.

use std::{ffi::c_void, fs, ops::Range, ptr, rc::Rc, slice, thread};

use super::{
    api::{Batch, Callback, Handle},
    layout::{self, BATCH},
    model::Model,
};
use crate::engine::runtime::llama::protocol::{Options, Reading, Refusal};

/// llama.cpp attends over whole multiples of this, so a cache of such a size gives the same sums as a larger one.
const CACHE_STEP: usize = 256;

pub struct Context {
    model: Rc<Model>,
    handle: Handle,
    cache: Handle,
    options: Options,
    capacity: usize,
    /// The tokens in the cache.
    tokens: Vec<i32>,
    /// The batches in which they were read.
    batches: Vec<Range<usize>>,
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context is ours.
        unsafe { (self.model.api.llama_free)(self.handle) }
    }
}

impl Reading {
    /// Those that lead up to the last pass.
    pub(super) fn earlier_batches(&self) -> impl Iterator<Item = Range<usize>> {
        let first_pass = self.first_pass.min(self.last_pass);
        batches_of(0..first_pass).chain((first_pass..self.last_pass).map(|token| token..token + 1))
    }

    pub(super) fn last_batches(&self) -> impl Iterator<Item = Range<usize>> {
        batches_of(self.last_pass..self.tokens.len())
    }
}

fn batches_of(pass: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    pass.clone().step_by(BATCH).map(move |start| start..pass.end.min(start + BATCH))
}

/// As llama.cpp's own tools do, we leave out the second thread of each core.
fn default_threads() -> usize {
    let processors = thread::available_parallelism().map_or(1, usize::from);
    let shares_cores = fs::read_to_string("/sys/devices/system/cpu/smt/active").is_ok_and(|text| text.trim() == "1");
    if shares_cores && processors > 4 {
        processors / 2
    } else {
        processors
    }
}

impl Context {
    /// The callback's data must outlive the context.
    pub fn new(
        model: &Rc<Model>,
        reading: &Reading,
        callback: Option<(Callback, *mut c_void)>,
    ) -> Result<Self, Refusal> {
        let api = model.api;
        let options = reading.options.clone();
        let capacity = options.capacity.max(reading.tokens.len()).next_multiple_of(CACHE_STEP);
        let params = layout::context_params(api, &options, capacity as u32, callback)?;
        let threads = options.threads.filter(|&count| count > 0).unwrap_or_else(default_threads) as i32;
        // SAFETY: the model is alive, and the parameters are the library's own but for fields that were checked.
        unsafe {
            let handle = (api.llama_init_from_model)(model.handle, params);
            if handle.is_null() {
                return Err(Refusal::Context);
            }
            let context = Self {
                model: model.clone(),
                handle,
                cache: (api.llama_get_memory)(handle),
                options,
                capacity,
                tokens: Vec::new(),
                batches: Vec::new(),
            };
            if context.cache.is_null() || (api.llama_model_has_encoder)(model.handle) {
                return Err(Refusal::NotGenerative);
            }
            if (api.llama_n_ctx)(handle) as usize != capacity {
                return Err(Refusal::Layout("llama_context_params".into()));
            }
            (api.llama_set_n_threads)(handle, threads, threads);
            Ok(context)
        }
    }

    pub fn suits(&self, reading: &Reading) -> bool {
        self.options == reading.options && reading.tokens.len() <= self.capacity
    }

    /// Keeps what the cache has of the reading already, which in a run is all but the newest token.
    pub fn read(&mut self, reading: &Reading) -> Result<(), Refusal> {
        let is_held = |(held, wanted): &(&Range<usize>, Range<usize>)| {
            *held == wanted && self.tokens[wanted.clone()] == reading.tokens[wanted.clone()]
        };
        let shared = self.batches.iter().zip(reading.earlier_batches()).take_while(is_held).count();
        self.keep_batches(shared);
        for batch in reading.earlier_batches().chain(reading.last_batches()).skip(self.batches.len()) {
            self.decode(&reading.tokens[batch], false)?;
        }
        Ok(())
    }

    /// Keeps none if the cache cannot be cut, as a recurrent state cannot.
    fn keep_batches(&mut self, count: usize) {
        let Some(start) = self.batches.get(count).map(|first_dropped| first_dropped.start) else {
            return;
        };
        let api = self.model.api;
        // A row that is dropped is still multiplied by its weight of 0, so a NaN in it would stay.
        let is_finite = |bytes: &[u8]| bytes.as_chunks().0.iter().all(|&word| f32::from_ne_bytes(word).is_finite());
        let may_cut = start > 0 && self.logits().is_ok_and(is_finite);
        // SAFETY: the cache is the context's own.
        unsafe {
            if may_cut && (api.llama_memory_seq_rm)(self.cache, 0, start as i32, -1) {
                self.tokens.truncate(start);
                self.batches.truncate(count);
            } else {
                (api.llama_memory_clear)(self.cache, true);
                self.tokens.clear();
                self.batches.clear();
            }
        }
    }

    /// Without `wants_every_row`, the last block computes only the last token's.
    pub fn decode(&mut self, tokens: &[i32], wants_every_row: bool) -> Result<(), Refusal> {
        let outputs = wants_every_row.then(|| vec![1; tokens.len()]);
        let batch = Batch {
            token_count: tokens.len() as i32,
            tokens: tokens.as_ptr(),
            defaulted: [ptr::null(); 4],
            outputs: outputs.as_ref().map_or(ptr::null(), |outputs| outputs.as_ptr()),
        };
        // SAFETY: both lists outlive the call, which only reads them.
        let status = unsafe { (self.model.api.llama_decode)(self.handle, batch) };
        if status != 0 {
            return Err(Refusal::Decode(status));
        }
        self.batches.push(self.tokens.len()..self.tokens.len() + tokens.len());
        self.tokens.extend(tokens);
        Ok(())
    }

    /// Of the last token that was read, as the bytes of float32 numbers.
    pub fn logits(&self) -> Result<&[u8], Refusal> {
        // SAFETY: the context owns a row of the vocabulary's size, which only the next `decode` changes.
        unsafe {
            let row = (self.model.api.llama_get_logits_ith)(self.handle, -1);
            if row.is_null() {
                return Err(Refusal::NotGenerative);
            }
            Ok(slice::from_raw_parts(row.cast(), self.model.vocabulary_size() * size_of::<f32>()))
        }
    }
}
