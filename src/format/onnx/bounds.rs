//! Counting a model's parts before it is decoded, since two bytes of a file can stand for a part of 300 in memory.

use prost::decode_length_delimiter as varint;
use prost_reflect::{Kind, MessageDescriptor};

use super::{
    ModelError,
    limits::{MAX_NESTING, MAX_PARTS},
    text::MODEL,
};

/// A name in memory takes about this share of what another part takes.
const NAMES_PER_PART: usize = 8;

pub fn check(model: &[u8]) -> Result<(), ModelError> {
    let mut room = MAX_PARTS * NAMES_PER_PART;
    if model.len() > 2 * MAX_PARTS {
        count(model, &MODEL, 0, &mut room);
    }
    if room > 0 {
        Ok(())
    } else {
        Err(ModelError::TooManyParts)
    }
}

/// Gives up on a message where it is damaged, which is for the decoder to report.
fn count(mut bytes: &[u8], message: &MessageDescriptor, depth: usize, room: &mut usize) -> Option<()> {
    while !bytes.is_empty() && *room > 0 && depth <= MAX_NESTING {
        let key = varint(&mut bytes).ok()?;
        let length = match key & 7 {
            0 => varint(&mut bytes).map(|_| 0).ok()?,
            1 => 8,
            2 => varint(&mut bytes).ok()?,
            5 => 4,
            _ => 0,
        };
        let content = bytes.split_off(..length)?;
        match message
            .get_field((key >> 3) as u32)
            .filter(|_| key & 7 == 2)
            .map(|field| field.kind())
        {
            Some(Kind::Message(inner)) => {
                *room = room.saturating_sub(NAMES_PER_PART);
                count(content, &inner, depth + 1, room);
            }
            Some(_) => *room -= 1,
            None => {}
        }
    }
    Some(())
}
