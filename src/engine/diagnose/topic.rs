//! What an answer is filed under in Findings. It replaces only an earlier answer with the same topic.

use std::fmt::Debug;

use crate::engine::pipeline::Request;

#[derive(Clone, Default, PartialEq)]
pub struct Topic {
    /// For a question that can be asked of more than one thing: `the diff with b.onnx`.
    pub title: Option<String>,
    request: Option<Request>,
    key: String,
}

impl Topic {
    pub fn titled(title: impl Into<String>) -> Self {
        Self { title: Some(title.into()), ..Self::default() }
    }

    /// For a question that has one answer for what is open.
    pub fn untitled(name: &str) -> Self {
        Self::default().told_apart_by(name)
    }

    /// Other inputs make another question.
    pub fn on(mut self, request: &Request) -> Self {
        let flags = request.to_string();
        if let Some(title) = &mut self.title
            && !flags.is_empty()
        {
            *title += &format!(", on {flags}");
        }
        Self { request: Some(request.clone()), ..self }
    }

    /// For what makes another question, and is not in the title.
    pub fn told_apart_by(self, key: impl Debug) -> Self {
        Self { key: format!("{key:?}"), ..self }
    }
}
