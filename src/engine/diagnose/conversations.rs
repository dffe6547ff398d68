//! A few conversations, by which a chat template is judged.

use crate::{
    engine::pipeline::chat::{self, ChatError},
    format::text::{Chat, ChatTemplate, Message},
};

/// What the assistant says in them, so that what follows it can be found.
pub const ANSWER: &str = "It is 4.";

/// Each with what it is. Some templates refuse a system message.
pub const CONVERSATIONS: [(&str, &[(&str, &str)]); 4] = [
    ("one question", &[("user", "What is 2 + 2?")]),
    (
        "a second question",
        &[
            ("user", "What is 2 + 2?"),
            ("assistant", ANSWER),
            ("user", "And 3 + 3?"),
        ],
    ),
    ("a system message", &[("system", "Be brief."), ("user", "What is 2 + 2?")]),
    (
        "messages with spaces around them",
        &[("user", " Hi \n"), ("assistant", "\n Hello "), ("user", "\"é\" <b>\n")],
    ),
];

pub fn render(template: &ChatTemplate, conversation: &[(&str, &str)]) -> Result<String, ChatError> {
    let message = |&(role, content): &(&str, &str)| Message { role: role.into(), content: content.into() };
    chat::render(&Chat {
        template: template.clone(),
        messages: conversation.iter().map(message).collect(),
    })
}
