//! Ending a recording. A journal that is never ended opens all the same, as one that is cut short.

use std::{collections::HashSet, fs::File, sync::atomic::Ordering::SeqCst};

use memmap2::Mmap;

use crate::{
    Error, Journal,
    frames::{End, Frame, Kept, Session},
    framing::{END_ROOM, Encoded, Frames},
};

/// Of a reason in the frame `end`, so that the frame fits its room even if each byte must be escaped.
const MOST_REASON_BYTES: usize = 70;
/// As the journal is read through, its pages are let go of in steps of this size.
const RELEASED_BYTES: usize = 4 << 20;

/// A journal that no process appends to any more.
pub struct Closed<'a> {
    journal: &'a Journal,
    /// It may have lost its name.
    pub file: File,
    pub sessions: Vec<Session>,
    /// The ids of those that loaded.
    pub loaded: HashSet<u64>,
    /// With those whose load never returned, unless the recording stopped first.
    pub failed_sessions: usize,
    pub calls: usize,
    /// How many values the recorder could not read.
    pub unseen: usize,
    /// Why the recording ended before the program, if it did.
    pub stopped: Option<String>,
    room_for_end: u64,
    /// Where the last whole frame ends, and the bytes before that which are in none.
    length: u64,
    gaps: u64,
    /// Where another frame may go.
    tail: u64,
    kept: HashSet<String>,
}

impl Journal {
    /// A process that outlives this records no more.
    pub fn close(&self) -> Result<Closed<'_>, Error> {
        self.control.close();
        if let Some(last) = self.settings.limits.last {
            // If it fails, a reader still shows only the last calls.
            _ = self.trim(last);
        }
        let mut closed = Closed {
            journal: self,
            file: self.open_file()?,
            sessions: Vec::new(),
            loaded: HashSet::new(),
            failed_sessions: 0,
            calls: 0,
            unseen: self.control.unseen.load(SeqCst) as usize,
            stopped: self.control.why_stopped(),
            room_for_end: 0,
            length: 0,
            gaps: 0,
            tail: 0,
            kept: HashSet::new(),
        };
        closed.read_through()?;
        // Room that is claimed stays, since its writer may have it mapped. After a stop, all writers have given up.
        let claimed = self.control.tail().min(closed.file.metadata()?.len());
        closed.tail = match closed.stopped {
            Some(_) => closed.length,
            None => closed.length.max(claimed),
        };
        closed.file.set_len(closed.tail)?;
        Ok(closed)
    }
}

impl Closed<'_> {
    fn read_through(&mut self) -> Result<(), Error> {
        // SAFETY: whole frames never change, and only we cut the file, once the map is gone.
        let bytes = unsafe { Mmap::map(&self.file)? };
        let mut frames = Frames::of(&bytes);
        let header_end = frames.next().ok_or(Error::Gone)?.range.end;
        let mut released = 0;
        let mut loads_ended = 0;
        for framed in frames.by_ref() {
            if framed.has_tensors() {
                // After a stop, a call that has not returned is left out.
                let counts = if self.stopped.is_some() {
                    framed.is_return()
                } else {
                    framed.is_call()
                };
                self.calls += usize::from(counts);
            } else {
                match framed.parse()? {
                    Frame::Session(session) => self.sessions.push(*session),
                    Frame::Loaded(loaded) => {
                        loads_ended += 1;
                        match loaded.error {
                            Some(_) => self.failed_sessions += 1,
                            None => _ = self.loaded.insert(loaded.session),
                        }
                    }
                    Frame::Kept(kept) => _ = self.kept.insert(kept.key),
                    _ => {}
                }
            }
            if framed.range.end - released > RELEASED_BYTES {
                release(&bytes, released, framed.range.end - released);
                released = framed.range.end;
            }
        }
        if self.stopped.is_none() {
            let loads_begun = self.sessions.iter().filter(|session| session.model.is_some()).count();
            self.failed_sessions += loads_begun.saturating_sub(loads_ended);
        }
        self.calls = self.calls.min(self.journal.settings.limits.last.unwrap_or(usize::MAX));
        self.room_for_end = header_end as u64;
        self.length = frames.length.max(header_end + END_ROOM) as u64;
        self.gaps = frames.gaps.saturating_sub(END_ROOM) as u64;
        Ok(())
    }

    pub fn has(&self, key: &str) -> bool {
        self.kept.contains(key)
    }

    /// For a model that the program has deleted or changed.
    pub fn keep(&mut self, key: &str, bytes: &[u8]) -> Result<(), Error> {
        let frame = Encoded::new(&Frame::Kept(Kept { key: key.into(), bytes: bytes.len() }), bytes)?;
        let end = self.tail + frame.len as u64;
        if self.journal.settings.limits.max_size.is_some_and(|most| end > most) {
            return Err(Error::PastMaxSize);
        }
        if let Err(error) = self.journal.write_to_file(self.tail, &frame) {
            self.file.set_len(self.tail)?;
            return Err(error);
        }
        self.gaps += self.tail - self.length;
        self.length = end;
        self.tail = end;
        self.kept.insert(key.into());
        Ok(())
    }

    /// `failure` is how the program ended, unless it ended well.
    pub fn end(&self, failure: Option<&str>) -> Result<(), Error> {
        let end = Frame::End(End {
            length: self.length,
            gaps: self.gaps,
            failure: failure.map(shortened),
            stopped: self.stopped.as_deref().map(shortened),
        });
        self.journal
            .write_to_file(self.room_for_end, &Encoded::of_at_least(END_ROOM, &end, &[])?)
    }
}

/// So that a long journal does not count as our memory.
#[cfg(unix)]
fn release(bytes: &Mmap, offset: usize, len: usize) {
    // SAFETY: the pages of a shared map come back from the file unchanged.
    _ = unsafe { bytes.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, len) };
}

#[cfg(not(unix))]
fn release(_: &Mmap, _offset: usize, _len: usize) {}

fn shortened(reason: &str) -> String {
    reason[..reason.floor_char_boundary(MOST_REASON_BYTES)].into()
}
