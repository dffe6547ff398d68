//! A few conversations, by which a chat template is judged.

use serde_json::{Value, json};

use crate::{
    engine::pipeline::chat::{self, ChatError},
    format::text::{Chat, ChatTemplate, Message},
};

/// What the assistant says in them, so that what follows it can be found.
pub const ANSWER: &str = "It is 4.";
const QUESTION: (&str, &str) = ("user", "What is 2 + 2?");

/// A name, and what makes its value.
type Variable = (&'static str, fn() -> Value);

pub struct Conversation {
    pub what: &'static str,
    /// Each is a role and its text.
    messages: &'static [(&'static str, &'static str)],
    /// What a program gives the template besides.
    variable: Option<Variable>,
}

pub const TWO_QUESTIONS: Conversation =
    plain("a second question", &[QUESTION, ("assistant", ANSWER), ("user", "And 3 + 3?")]);

/// Some templates refuse a system message, and some need tools.
pub const CONVERSATIONS: [Conversation; 7] = [
    plain("one question", &[QUESTION]),
    TWO_QUESTIONS,
    plain("a system message", &[("system", "Be brief."), QUESTION]),
    plain(
        "messages with spaces around them",
        &[("user", " Hi \n"), ("assistant", "\n Hello "), ("user", "\"é\" <b>\n")],
    ),
    Conversation {
        variable: Some(("enable_thinking", || true.into())),
        ..plain("a question with thinking", &[QUESTION])
    },
    Conversation {
        variable: Some(("enable_thinking", || false.into())),
        ..plain("a question without thinking", &[QUESTION])
    },
    Conversation {
        variable: Some(("tools", tools)),
        ..plain("a question with a tool", &[QUESTION])
    },
];

const fn plain(what: &'static str, messages: &'static [(&str, &str)]) -> Conversation {
    Conversation { what, messages, variable: None }
}

fn tools() -> Value {
    let properties = json!({"sum": {"type": "string", "description": "What to add"}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["sum"]});
    json!([{"type": "function", "function": {"name": "add", "description": "Adds", "parameters": parameters}}])
}

impl Conversation {
    pub fn render(&self, template: &ChatTemplate) -> Result<String, ChatError> {
        let message = |&(role, content): &(&str, &str)| Message { role: role.into(), content: content.into() };
        let template = match self.variable {
            Some((name, value)) => template.with_variable(name, value()),
            None => template.clone(),
        };
        chat::render(&Chat {
            template,
            messages: self.messages.iter().map(message).collect(),
        })
    }
}
