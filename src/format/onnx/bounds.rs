//! Counting a model's parts before it is decoded, since two bytes of a file can stand for a part of 300 in memory.

use prost::decode_length_delimiter as varint;
use prost_reflect::{Kind, MessageDescriptor};

use super::{
    ModelError,
    limits::{MAX_NESTING, MAX_PARTS},
    text::MODEL,
    trail::Trail,
};

/// A name in memory takes about this share of what another part takes.
const NAMES_PER_PART: usize = 8;

// Protobuf's wire types.
const VARINT: usize = 0;
const FIXED_64: usize = 1;
const DELIMITED: usize = 2;
const FIXED_32: usize = 5;

pub fn check(model: &[u8], trail: &Trail) -> Result<(), ModelError> {
    let mut room = MAX_PARTS * NAMES_PER_PART;
    if model.len() > 2 * MAX_PARTS {
        count(model, &MODEL, 0, &mut room, trail);
    }
    if room > 0 {
        Ok(())
    } else {
        Err(ModelError::TooManyParts)
    }
}

/// Gives up on a message where it is damaged, which is for the decoder to report.
fn count(mut bytes: &[u8], message: &MessageDescriptor, depth: usize, room: &mut usize, trail: &Trail) -> Option<()> {
    while !bytes.is_empty() && *room > 0 && depth <= MAX_NESTING {
        trail.reach(bytes);
        let key = varint(&mut bytes).ok()?;
        let wire_type = key & 7;
        let length = match wire_type {
            VARINT => varint(&mut bytes).map(|_| 0).ok()?,
            FIXED_64 => 8,
            DELIMITED => varint(&mut bytes).ok()?,
            FIXED_32 => 4,
            _ => 0,
        };
        let content = bytes.split_off(..length)?;
        if wire_type != DELIMITED {
            continue;
        }
        match message.get_field((key >> 3) as u32).map(|field| field.kind()) {
            Some(Kind::Message(inner)) => {
                *room = room.saturating_sub(NAMES_PER_PART);
                count(content, &inner, depth + 1, room, trail);
            }
            Some(_) => *room -= 1,
            None => {}
        }
    }
    Some(())
}
