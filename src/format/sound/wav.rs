//! Opening a WAV file as people really have them, which symphonia alone would often refuse.

use std::{
    io::{Cursor, Read},
    ops::Range,
};

use bytes::Bytes;
use symphonia::{
    core::{
        errors::Error as SymphoniaError,
        io::{MediaSourceStream, ReadOnlySource},
    },
    default::formats::WavReader,
};

/// As many as WAV has speaker positions. symphonia takes some larger counts for smaller ones.
const MAX_CHANNELS: u16 = 18;
/// `RIFF`, the length of the file, and `WAVE`.
const FILE_HEADER: usize = 12;
/// The name of a chunk, and its length.
const CHUNK_HEADER: usize = 8;
/// From here up, a length that the file does not reach only stands in for an unknown one.
const LEAST_STAND_IN: usize = 1 << 30;
/// Fields of the chunk `fmt `. Only an extensible format has the last.
const CHANNELS_AT: usize = 2;
const FRAME_BYTES_AT: usize = 12;
const SAMPLE_BITS_AT: usize = 14;
const SPEAKER_MASK: Range<usize> = 20..24;

#[derive(Debug, thiserror::Error)]
pub enum WavError {
    #[error(
        "it is not a WAV file of PCM, float, A-law or µ-law samples ({0}); convert it, as with `ffmpeg -i IN out.wav`"
    )]
    Format(#[from] SymphoniaError),
    #[error("it has {0} channels, and we read up to {MAX_CHANNELS}")]
    Channels(u16),
    #[error(
        "its header gives {frame_bytes} bytes for a frame of {frame_bits} bits, and does not say where in them the samples lie; \
         convert it with the program that wrote it"
    )]
    Padded { frame_bytes: u16, frame_bits: u32 },
}

pub struct Wav {
    pub reader: WavReader<'static>,
    pub frames: u64,
    /// Whether the header states more samples than the file has.
    pub is_cut_short: bool,
}

impl Wav {
    pub fn open(file: &Bytes) -> Result<Self, WavError> {
        let chunks = Chunks::find(file);
        let chunks = chunks.ok_or(SymphoniaError::DecodeError("we find no `RIFF` header with `fmt ` and `data`"))?;
        let reader = open(&chunks)?;
        let frame_bytes = u16::from_le_bytes([chunks.format[FRAME_BYTES_AT], chunks.format[FRAME_BYTES_AT + 1]]);
        let frames = chunks.samples.len() as u64 / u64::from(frame_bytes.max(1));
        Ok(Self { reader, frames, is_cut_short: chunks.is_cut_short })
    }
}

/// symphonia gets the format and the samples alone, with no lengths. It would refuse a file for a wrong length or a
/// damaged tag.
fn open(chunks: &Chunks) -> Result<WavReader<'static>, WavError> {
    let mut format = chunks.format.to_vec();
    // Samples of 12 or 20 bits lie in the high bits of whole bytes.
    if let Some(bits) = format.get_mut(SAMPLE_BITS_AT).filter(|bits| (9..32).contains(*bits)) {
        *bits = bits.next_multiple_of(8);
    }
    check_frame(&format)?;
    // The channels are averaged wherever their speakers stand, and symphonia knows only some of the places.
    if let Some(mask) = format.get_mut(SPEAKER_MASK) {
        mask.fill(0);
    }
    let format_length = (format.len() as u32).to_le_bytes();
    let header = [
        b"RIFF\xff\xff\xff\xffWAVEfmt ",
        &format_length[..],
        &format,
        b"data\xff\xff\xff\xff",
    ]
    .concat();
    let source = ReadOnlySource::new(Cursor::new(header).chain(Cursor::new(chunks.samples.clone())));
    let stream = MediaSourceStream::new(Box::new(source), Default::default());
    Ok(WavReader::try_new(stream, Default::default())?)
}

struct Chunks {
    format: Bytes,
    samples: Bytes,
    is_cut_short: bool,
}

impl Chunks {
    /// A writer to a pipe cannot go back to fill in the lengths, and leaves them huge or zero.
    fn find(file: &Bytes) -> Option<Self> {
        let length_of = |chunk: usize| Some(u32::from_le_bytes(*file.get(chunk + 4..)?.first_chunk()?) as usize);
        if !file.starts_with(b"RIFF") || file.get(CHUNK_HEADER..FILE_HEADER)? != b"WAVE" {
            return None;
        }
        let has_lengths = CHUNK_HEADER + length_of(0)? == file.len();
        let mut format = None;
        let mut chunk = FILE_HEADER;
        loop {
            let length = length_of(chunk)?;
            let start = chunk + CHUNK_HEADER;
            let body = file.slice(start..(start + length).min(file.len()));
            match &file[chunk..chunk + 4] {
                b"fmt " => format = Some(body),
                b"data" => {
                    let is_open_ended = length == 0 && !has_lengths;
                    return Some(Self {
                        format: format?,
                        is_cut_short: body.len() < length && length < LEAST_STAND_IN,
                        samples: if is_open_ended { file.slice(start..) } else { body },
                    });
                }
                _ => {}
            }
            chunk = start + length.next_multiple_of(2);
        }
    }
}

/// symphonia takes the samples to lie end to end, whatever the size of a frame is.
fn check_frame(format: &[u8]) -> Result<(), WavError> {
    let field = |at: usize| Some(u16::from_le_bytes(*format.get(at..)?.first_chunk()?));
    let [Some(channels), Some(frame_bytes), Some(sample_bits)] =
        [CHANNELS_AT, FRAME_BYTES_AT, SAMPLE_BITS_AT].map(field)
    else {
        return Err(SymphoniaError::DecodeError("its format is cut short").into());
    };
    if channels > MAX_CHANNELS {
        return Err(WavError::Channels(channels));
    }
    let frame_bits = u32::from(channels) * u32::from(sample_bits);
    // Compressed samples come in larger blocks, and are refused for their kind.
    let is_whole_bytes = sample_bits > 0 && sample_bits % 8 == 0;
    if is_whole_bytes && u32::from(frame_bytes) * 8 > frame_bits {
        return Err(WavError::Padded { frame_bytes, frame_bits });
    }
    Ok(())
}
