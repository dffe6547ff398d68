//! How frames lie in the file: a head, the JSON, and the data.
//!
//! A writer first claims room for its frame, and writes the checksum last. One that is killed leaves zeros, or a frame
//! whose checksum is zero. A reader steps over both, so the frames of other processes are not lost.

use std::ops::Range;

use twox_hash::XxHash3_64;

use crate::frames::Frame;

/// The first line, padded so that frames are aligned.
pub const START: &[u8; 32] = b"lineage-tui run record 3\n\0\0\0\0\0\0\0";
/// Frames, and the tensors in them, start at multiples of this.
pub const ALIGNMENT: usize = 8;
/// Three little-endian u64: the length of the whole frame, the length of the JSON, and the checksum.
const HEAD: usize = 24;
pub(crate) const CHECKSUM_AT: usize = 16;

pub fn padded(len: usize) -> usize {
    len.next_multiple_of(ALIGNMENT)
}

/// Never zero. It covers the frame's length too.
fn checksum(frame_len: u64, json: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(frame_len, json).max(1)
}

/// A frame that is ready to be written.
pub(crate) struct Encoded<'a> {
    /// The head, with a checksum of zero, and the JSON.
    pub front: Vec<u8>,
    pub data: &'a [u8],
    pub checksum: u64,
    pub len: usize,
}

impl<'a> Encoded<'a> {
    pub fn new(frame: &Frame, data: &'a [u8]) -> serde_json::Result<Self> {
        Self::of_at_least(0, frame, data)
    }

    pub fn of_at_least(least_len: usize, frame: &Frame, data: &'a [u8]) -> serde_json::Result<Self> {
        let mut front = Vec::with_capacity(512);
        front.resize(HEAD, 0);
        serde_json::to_writer(&mut front, frame)?;
        let json_len = front.len() - HEAD;
        front.resize(padded(front.len()).max(least_len), 0);

        let len = front.len() + padded(data.len());
        front[..8].copy_from_slice(&(len as u64).to_le_bytes());
        front[8..16].copy_from_slice(&(json_len as u64).to_le_bytes());
        let checksum = checksum(len as u64, &front[HEAD..][..json_len]);
        Ok(Self { front, data, checksum, len })
    }

    /// What follows the data.
    pub fn padding(&self) -> &'static [u8] {
        &[0; ALIGNMENT][..self.len - self.front.len() - self.data.len()]
    }

    /// For a file that nobody reads yet.
    pub fn into_bytes(self) -> Vec<u8> {
        let mut bytes = [&self.front, self.data, self.padding()].concat();
        bytes[CHECKSUM_AT..HEAD].copy_from_slice(&self.checksum.to_le_bytes());
        bytes
    }
}

/// A whole frame.
pub struct Framed<'a> {
    /// Its place in the file.
    pub range: Range<usize>,
    /// Where its data start in the file.
    pub data_at: usize,
    json: &'a [u8],
}

impl Framed<'_> {
    pub fn parse(&self) -> serde_json::Result<Frame<'static>> {
        serde_json::from_slice(self.json)
    }

    /// Whether it is a call, a return or tensors. That is cheaper to know than to parse it.
    pub fn has_tensors(&self) -> bool {
        self.is_call() || self.is_return() || self.json.starts_with(br#"{"tensors""#)
    }

    pub fn is_call(&self) -> bool {
        self.json.starts_with(br#"{"call""#)
    }

    pub fn is_return(&self) -> bool {
        self.json.starts_with(br#"{"return""#)
    }
}

/// Where a file stops making sense.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Break {
    /// It ends inside a frame.
    Cut,
    Damaged {
        offset: usize,
    },
}

/// The whole frames of a file, up to its end or a break.
pub struct Frames<'a> {
    file: &'a [u8],
    at: usize,
    /// Where the last whole frame ends.
    pub length: usize,
    /// The bytes before that which are in no whole frame.
    pub gaps: usize,
    pub broken: Option<Break>,
    /// Whether a frame that was begun follows the last whole one.
    pub is_last_unfinished: bool,
}

impl<'a> Frames<'a> {
    pub fn of(file: &'a [u8]) -> Self {
        Self {
            file,
            at: START.len(),
            length: START.len(),
            gaps: 0,
            broken: None,
            is_last_unfinished: false,
        }
    }

    fn word(&self, offset: usize) -> Result<u64, Break> {
        let bytes = self.file.get(self.at + offset..).and_then(<[u8]>::first_chunk);
        bytes.map(|&bytes| u64::from_le_bytes(bytes)).ok_or(Break::Cut)
    }

    fn read(&mut self) -> Result<Option<Framed<'a>>, Break> {
        while self.at != self.file.len() {
            let start = self.at;
            let damaged = Break::Damaged { offset: start };
            let len = usize::try_from(self.word(0)?).or(Err(damaged))?;
            if len == 0 {
                self.at += ALIGNMENT;
                continue;
            }
            if len < HEAD || !len.is_multiple_of(ALIGNMENT) {
                return Err(damaged);
            }
            let json_len = usize::try_from(self.word(8)?).or(Err(damaged))?;
            let stated = self.word(CHECKSUM_AT)?;
            let frame = self.file[start..].get(..len).ok_or(Break::Cut)?;
            self.at += len;
            self.is_last_unfinished = stated == 0;
            if self.is_last_unfinished {
                continue;
            }
            let json = frame[HEAD..].get(..json_len).ok_or(damaged)?;
            if checksum(len as u64, json) != stated {
                return Err(damaged);
            }
            self.gaps += start - self.length;
            self.length = self.at;
            let data_at = start + padded(HEAD + json_len);
            return Ok(Some(Framed { range: start..self.at, data_at, json }));
        }
        Ok(None)
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Framed<'a>;

    fn next(&mut self) -> Option<Framed<'a>> {
        if self.broken.is_some() {
            return None;
        }
        self.read().inspect_err(|&broken| self.broken = Some(broken)).ok()?
    }
}

/// The room that is set aside for the frame `end`.
pub(crate) const END_ROOM: usize = 1024;

/// That room, as a frame that was never finished.
pub(crate) fn room_for_end() -> Vec<u8> {
    let mut room = (END_ROOM as u64).to_le_bytes().to_vec();
    room.resize(END_ROOM, 0);
    room
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frames::Kept;

    fn frame(data: &[u8]) -> Encoded<'_> {
        Encoded::new(&Frame::Kept(Kept { key: "k".into(), bytes: data.len() }), data).unwrap()
    }

    #[test]
    fn what_a_killed_writer_leaves_is_stepped_over() {
        let whole = frame(b"whole").into_bytes();
        let torn = frame(&[7; 100]);
        for written in 0..torn.len - torn.padding().len() {
            let mut left = [&torn.front, torn.data].concat();
            // The length is written as one word.
            left.truncate(if written < 8 { 0 } else { written });
            left.resize(torn.len, 0);
            let file = [START, &whole[..], &left, &whole, &[0; 64]].concat();
            let mut frames = Frames::of(&file);
            assert_eq!(frames.by_ref().count(), 2, "after {written} bytes");
            assert_eq!((frames.gaps, frames.length, frames.broken), (torn.len, file.len() - 64, None));
        }
    }
}
