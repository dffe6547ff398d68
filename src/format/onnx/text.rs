//! A `ModelProto` in protobuf text format, to its binary form.

use std::sync::LazyLock;

use bytes::Bytes;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use super::{
    ModelError,
    limits::{MAX_MESSAGES, MAX_NESTING, MAX_TEXT_BYTES},
};

pub static MODEL: LazyLock<MessageDescriptor> = LazyLock::new(|| {
    let pool = DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/onnx.descriptor"))[..]);
    pool.ok()
        .and_then(|pool| pool.get_message_by_name("onnx.ModelProto"))
        .expect("the build compiled the schema")
});

pub fn encode(bytes: &[u8]) -> Result<Bytes, ModelError> {
    if bytes.len() > MAX_TEXT_BYTES {
        return Err(ModelError::LongText);
    }
    let text = std::str::from_utf8(bytes).map_err(|_| ModelError::NotText)?;
    check_messages(bytes)?;
    let message = DynamicMessage::parse_text_format(MODEL.clone(), text.trim_start_matches('\u{feff}'))?;
    Ok(message.encode_to_vec().into())
}

fn check_messages(text: &[u8]) -> Result<(), ModelError> {
    let mut bytes = text.iter();
    let mut depth = 0usize;
    let mut messages = 0;
    while let Some(&byte) = bytes.next() {
        match byte {
            b'{' | b'<' => {
                depth += 1;
                messages += 1;
            }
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
            return Err(ModelError::DeepMessages);
        }
        if messages > MAX_MESSAGES {
            return Err(ModelError::TooManyMessages);
        }
    }
    Ok(())
}
