//! Reading a sound file as one channel of samples from −1 to 1.

mod wav;

use std::{
    io::{self, Cursor},
    ops::RangeInclusive,
    path::Path,
};

use symphonia::core::{
    codecs::audio::AudioDecoder,
    errors::Error as SymphoniaError,
    formats::{FormatReader, TrackType, probe::Hint},
    io::MediaSourceStream,
    packet::Packet,
};
use wav::{Wav, WavError};

use super::files::{self, has_extension};

const RATES: RangeInclusive<u32> = 1000..=768_000;
const EXTENSIONS: [&str; 6] = ["wav", "wave", "mp3", "flac", "ogg", "oga"];
/// A stated length may be this far off, since an MP3's is often an estimate.
const SLACK_SECONDS: f64 = 0.1;

pub struct Sound {
    pub rate: u32,
    pub samples: Vec<f32>,
    /// How many the file has. They are averaged in `samples`.
    pub channels: usize,
    /// Of the whole file, of which only the start may have been read. Where it states none, of what was read.
    pub seconds: f64,
    /// Whether the header states more samples than the file has.
    pub is_cut_short: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SoundError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    Wav(#[from] WavError),
    #[error("we cannot read it as WAV, MP3, FLAC or Ogg Vorbis ({0}); convert it, as with `ffmpeg -i IN out.wav`")]
    Format(#[from] SymphoniaError),
    #[error("its sample rate, {0}, is not between 1,000 and 768,000")]
    Rate(u32),
    #[error("its sample rate changes on the way")]
    ChangingRate,
    #[error("it lasts more than the limit of {0} s")]
    TooLong(usize),
    #[error("it has no samples")]
    Empty,
    #[error("it has samples that are NaN or infinite")]
    NotFinite,
}

pub fn is_sound_name(path: &Path) -> bool {
    EXTENSIONS.iter().any(|extension| has_extension(path, extension))
}

/// How many frames an Ogg file's last page counts, and whether that page ends the stream.
fn ogg_ending(bytes: &[u8]) -> Option<(u64, bool)> {
    const START: &[u8] = b"OggS\0";
    const IS_LAST: u8 = 4;
    let start = bytes
        .starts_with(START)
        .then(|| bytes.windows(START.len()).rposition(|window| window == START))??;
    let page = bytes.get(start..start + 14)?;
    Some((u64::from_le_bytes(page[6..].try_into().ok()?), page[5] & IS_LAST != 0))
}

/// A file whose header has been read. The format goes by the content.
pub struct SoundFile {
    reader: Box<dyn FormatReader>,
    decoder: Box<dyn AudioDecoder>,
    track: u32,
    rate: u32,
    stated_frames: Option<u64>,
    is_cut_short: bool,
}

impl SoundFile {
    pub fn open(path: &Path) -> Result<Self, SoundError> {
        Self::of_bytes(files::map(path)?)
    }

    pub fn of_bytes(bytes: bytes::Bytes) -> Result<Self, SoundError> {
        let of_ogg = ogg_ending(&bytes);
        let (reader, of_wav): (Box<dyn FormatReader>, _) = if bytes.starts_with(b"RIFF") {
            let Wav { reader, frames, is_cut_short } = Wav::open(&bytes)?;
            (Box::new(reader), Some((frames, is_cut_short)))
        } else {
            let stream = MediaSourceStream::new(Box::new(Cursor::new(bytes)), Default::default());
            let probe = symphonia::default::get_probe();
            (probe.probe(&Hint::new(), stream, Default::default(), Default::default())?, None)
        };
        let track = reader.default_track(TrackType::Audio).ok_or(SoundError::Empty)?;
        let parameters = track
            .codec_params
            .as_ref()
            .and_then(|codec| codec.audio())
            .ok_or(SoundError::Empty)?;
        let rate = parameters.sample_rate.unwrap_or(0);
        if !RATES.contains(&rate) {
            return Err(SoundError::Rate(rate));
        }
        Ok(Self {
            decoder: symphonia::default::get_codecs().make_audio_decoder(parameters, &Default::default())?,
            track: track.id,
            rate,
            stated_frames: of_wav
                .map(|(frames, _)| frames)
                .or(of_ogg.map(|(frames, _)| frames).filter(|&frames| frames < u64::MAX))
                .or(track.num_frames),
            is_cut_short: of_wav.is_some_and(|(_, is_cut_short)| is_cut_short)
                || of_ogg.is_some_and(|(_, is_last)| !is_last),
            reader,
        })
    }

    fn stated_seconds(&self) -> Option<f64> {
        Some(self.stated_frames? as f64 / f64::from(self.rate))
    }

    /// One that says that it is too long is refused without being decoded.
    pub fn read_whole(self, limit_seconds: usize) -> Result<Sound, SoundError> {
        let is_too_long = |seconds: f64| seconds > limit_seconds as f64;
        if self.stated_seconds().is_some_and(is_too_long) {
            return Err(SoundError::TooLong(limit_seconds));
        }
        let sound = self.read_start(limit_seconds + 1)?;
        if is_too_long(sound.seconds) {
            Err(SoundError::TooLong(limit_seconds))
        } else {
            Ok(sound)
        }
    }

    /// The channels are averaged.
    pub fn read_start(mut self, most_seconds: usize) -> Result<Sound, SoundError> {
        let most_frames = most_seconds * self.rate as usize;
        let mut samples = Vec::new();
        let mut interleaved = Vec::<f32>::new();
        let mut channels = 1;
        while samples.len() < most_frames
            && let Some(packet) = self.next_packet()?
        {
            let decoded = self.decoder.decode(&packet)?;
            if decoded.spec().rate() != self.rate {
                return Err(SoundError::ChangingRate);
            }
            decoded.copy_to_vec_interleaved(&mut interleaved);
            channels = decoded.num_planes().max(1);
            let mean = |frame: &[f32]| frame.iter().sum::<f32>() / channels as f32;
            samples.extend(interleaved.chunks_exact(channels).map(mean));
        }
        let has_ended = samples.len() < most_frames;
        samples.truncate(most_frames);
        if samples.is_empty() {
            return Err(SoundError::Empty);
        }
        if !samples.iter().all(|sample| sample.is_finite()) {
            return Err(SoundError::NotFinite);
        }
        let read = samples.len() as f64 / f64::from(self.rate);
        let stated = self.stated_seconds().unwrap_or(read);
        Ok(Sound {
            rate: self.rate,
            samples,
            channels,
            seconds: if has_ended { read } else { stated.max(read) },
            is_cut_short: self.is_cut_short || (has_ended && stated > read + SLACK_SECONDS),
        })
    }

    /// The samples end where the stream does.
    fn next_packet(&mut self) -> Result<Option<Packet>, SymphoniaError> {
        loop {
            match self.reader.next_packet() {
                Err(SymphoniaError::IoError(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                Ok(Some(packet)) if packet.track_id != self.track => {}
                Ok(Some(packet)) if packet.data.is_empty() => return Ok(None),
                other => return other,
            }
        }
    }
}
