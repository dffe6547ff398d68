//! A file as llama.cpp has loaded it, and its tokenizer.

use std::{
    ffi::{CString, OsStr},
    ptr,
};

use super::{
    api::{Api, Handle, text_at},
    layout,
};
use crate::engine::runtime::llama::protocol::{Refusal, Vocabulary};

pub struct Model {
    pub api: &'static Api,
    pub handle: Handle,
    pub gpu_layers: Option<i32>,
    vocabulary: Handle,
}

impl Drop for Model {
    fn drop(&mut self) {
        // SAFETY: each context holds its model, so none is left.
        unsafe { (self.api.llama_model_free)(self.handle) }
    }
}

impl Model {
    pub fn load(api: &'static Api, file: &OsStr, gpu_layers: Option<i32>) -> Result<Self, Refusal> {
        Self::open(api, file, true, gpu_layers)
    }

    pub fn without_weights(api: &'static Api, file: &OsStr) -> Result<Self, Refusal> {
        Self::open(api, file, false, None)
    }

    fn open(api: &'static Api, file: &OsStr, has_weights: bool, gpu_layers: Option<i32>) -> Result<Self, Refusal> {
        let file = CString::new(file.as_encoded_bytes()).map_err(|_| Refusal::Model)?;
        let params = layout::model_params(api, has_weights, gpu_layers)?;
        // SAFETY: the text outlives the call, and the parameters are the library's own but for two checked fields.
        let handle = unsafe { (api.llama_model_load_from_file)(file.as_ptr(), params) };
        if handle.is_null() {
            return Err(Refusal::Model);
        }
        // SAFETY: the model is alive, and owns its vocabulary.
        let vocabulary = unsafe { (api.llama_model_get_vocab)(handle) };
        Ok(Self { api, handle, gpu_layers, vocabulary })
    }

    pub fn vocabulary_size(&self) -> usize {
        // SAFETY: the vocabulary is alive.
        unsafe { (self.api.llama_vocab_n_tokens)(self.vocabulary) }.max(0) as usize
    }

    pub fn block_count(&self) -> usize {
        // SAFETY: the model is alive.
        unsafe { (self.api.llama_model_n_layer)(self.handle) }.max(0) as usize
    }

    pub fn vocabulary(&self) -> Vocabulary {
        let api = self.api;
        let ids = 0..self.vocabulary_size() as i32;
        let mut bytes = Vec::new();
        let mut ends = Vec::new();
        for id in ids.clone() {
            bytes.extend(self.piece(id));
            ends.push(bytes.len());
        }
        // SAFETY: the model is alive and owns the template, and each id is one of its tokens.
        unsafe {
            let those = |has: unsafe extern "C" fn(Handle, i32) -> bool| {
                ids.clone().filter(|&id| has(self.vocabulary, id)).map(i64::from).collect()
            };
            Vocabulary {
                bytes,
                ends,
                control_tokens: those(api.llama_vocab_is_control),
                end_tokens: those(api.llama_vocab_is_eog),
                bos: (api.llama_vocab_bos)(self.vocabulary).into(),
                eos: (api.llama_vocab_eos)(self.vocabulary).into(),
                chat_template: text_at((api.llama_model_chat_template)(self.handle, ptr::null())),
            }
        }
    }

    fn piece(&self, id: i32) -> Vec<u8> {
        // SAFETY: the buffer has the room that is passed.
        let fill =
            |buffer, room| unsafe { (self.api.llama_token_to_piece)(self.vocabulary, id, buffer, room, 0, true) };
        filled(64, fill).unwrap_or_default()
    }

    /// The text of a special token becomes that token, as in transformers and in llama.cpp's own tools.
    pub fn tokenize(&self, text: &str, is_framed: bool) -> Result<Vec<i32>, Refusal> {
        let length = i32::try_from(text.len()).map_err(|_| Refusal::Tokenize)?;
        // SAFETY: the text and the buffer have the lengths that are passed.
        let fill = |buffer, room| unsafe {
            (self.api.llama_tokenize)(self.vocabulary, text.as_ptr(), length, buffer, room, is_framed, true)
        };
        filled(length, fill).ok_or(Refusal::Tokenize)
    }
}

/// `fill` gives how many items it has written, or minus the room that it needs.
fn filled<T: Clone + Default>(mut room: i32, fill: impl Fn(*mut T, i32) -> i32) -> Option<Vec<T>> {
    loop {
        let mut buffer = vec![T::default(); room as usize];
        let count = fill(buffer.as_mut_ptr(), room);
        if let Ok(count) = usize::try_from(count) {
            buffer.truncate(count);
            return Some(buffer);
        }
        room = count.checked_neg().filter(|&needed| needed > room)?;
    }
}
