//! A chat template against the checkpoint's, by what the two render.

use super::{JudgedKey, Source, shown};
use crate::{
    engine::diagnose::{conversations::CONVERSATIONS, trace::rules::TRACE_TEMPLATE},
    format::{
        text::ChatTemplate,
        weights::{KeyValue, Keys},
    },
    graph::gguf::{Vocabulary, vocabulary::TEMPLATE},
};

/// Of the renderings, so many characters are shown before the first that differs, and twice as many from it on.
const CONTEXT: usize = 20;

pub fn judge(keys: &Keys, source: &Source) -> Vec<JudgedKey> {
    let prefix = format!("{TEMPLATE}.");
    let named = keys.under(&prefix).map(|name| {
        let key = format!("{prefix}{name}");
        JudgedKey::new(&TRACE_TEMPLATE, &key, shown(keys, &key), "").unchecked("we compare only the default template")
    });
    judge_default(keys, source).into_iter().chain(named).collect()
}

fn judge_default(keys: &Keys, source: &Source) -> Option<JudgedKey> {
    let stored = keys.text(TEMPLATE);
    let Some(right) = &source.template else {
        let row = JudgedKey::new(&TRACE_TEMPLATE, TEMPLATE, shown(keys, TEMPLATE), "absent");
        return stored.map(|_| row.unchecked("the checkpoint has none"));
    };
    let value = KeyValue::Text(right.source.clone());
    let row = JudgedKey::new(&TRACE_TEMPLATE, TEMPLATE, shown(keys, TEMPLATE), &value).repaired_by(TEMPLATE, value);
    // llama.cpp drops a first token that it is about to add itself.
    let adds_bos = Vocabulary::of(keys).is_some_and(|vocabulary| vocabulary.adds_bos() == Some(true));
    let bos = source.named_id("bos_token").and_then(|id| source.text_of(id));
    let dropped = if adds_bos { bos.unwrap_or_default() } else { "" };
    // A wrong first or last token is its own key's fault, so both get the checkpoint's.
    Some(compare(row, stored.map(|text| right.reworded(text)).as_ref(), right, dropped))
}

/// `dropped` does not count at the start of a rendering.
pub fn compare(row: JudgedKey, stored: Option<&ChatTemplate>, right: &ChatTemplate, dropped: &str) -> JudgedKey {
    let Some(stored) = stored else {
        return row.differs(format!("is absent, and the checkpoint has one in {}", right.file));
    };
    if stored == right {
        return row;
    }
    let mut has_rendered = false;
    for conversation in CONVERSATIONS {
        let what = conversation.what;
        // What the checkpoint's refuses, the model was not trained on.
        let Ok(expected) = conversation.render(right) else {
            continue;
        };
        has_rendered = true;
        let found = match conversation.render(stored) {
            Ok(found) => found,
            Err(error) => return row.differs(format!("does not render {what}, and the checkpoint's does: {error}")),
        };
        let [found, expected] = [&found, &expected].map(|text| text.strip_prefix(dropped).unwrap_or(text));
        if found != expected {
            let same = found.chars().zip(expected.chars()).take_while(|(a, b)| a == b).count();
            let around =
                |text: &str| String::from_iter(text.chars().skip(same.saturating_sub(CONTEXT)).take(3 * CONTEXT));
            return row.differs(format!(
                "renders {what} with {:?}, and the checkpoint's with {:?}",
                around(found),
                around(expected)
            ));
        }
    }
    // Jinja reads any end of a line as `\n`.
    let is_reworded = !stored.source.lines().eq(right.source.lines());
    if !has_rendered {
        row.unchecked("we cannot render the checkpoint's")
    } else if is_reworded && right.source.contains("tool_calls") {
        row.unchecked(
            "it is worded otherwise than the checkpoint's, and we try no conversation in which a tool is called",
        )
    } else {
        row
    }
}
