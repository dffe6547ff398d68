//! A `ModelProto` in protobuf text format, to its binary form.

use std::sync::LazyLock;

use bytes::Bytes;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

/// The parser recurses without a limit of its own. This is also the limit of the binary reader.
pub const MAX_NESTING: usize = 100;
/// Text takes many times its size in memory, and is meant for small graphs.
const MAX_MESSAGES: usize = 500_000;
const MAX_BYTES: usize = 64 << 20;

pub static MODEL: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let pool = DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/onnx.descriptor"))[..]);
    pool.ok().and_then(|pool| pool.get_message_by_name("onnx.ModelProto")).expect("the build compiled the schema")
});

pub fn encode(bytes: &[u8]) -> Result<Bytes, String> {
    if bytes.len() > MAX_BYTES {
        return Err(format!("it is past the limit of {} MiB for a model in text form", MAX_BYTES >> 20));
    }
    let text = std::str::from_utf8(bytes).map_err(|_| "it is named .textproto, but is not UTF-8 text")?;
    check_messages(bytes)?;
    let message = DynamicMessage::parse_text_format(MODEL.clone(), text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("it is not a model in protobuf text format: {error}"))?;
    Ok(message.encode_to_vec().into())
}

fn check_messages(text: &[u8]) -> Result<(), String> {
    let (mut bytes, mut depth, mut messages) = (text.iter(), 0usize, 0);
    while let Some(&byte) = bytes.next() {
        match byte {
            b'{' | b'<' => (depth, messages) = (depth + 1, messages + 1),
            b'}' | b'>' => depth = depth.saturating_sub(1),
            b'#' => _ = bytes.find(|&&next| next == b'\n'),
            b'"' | b'\'' => {
                while bytes.find(|&&next| next == byte || next == b'\\') == Some(&b'\\') {
                    bytes.next();
                }
            }
            _ => {}
        }
        if depth > MAX_NESTING {
            return Err(format!("its messages nest past the limit of {MAX_NESTING} levels"));
        } else if messages > MAX_MESSAGES {
            return Err(format!("it is past the limit of {MAX_MESSAGES} messages for a model in text form"));
        }
    }
    Ok(())
}
