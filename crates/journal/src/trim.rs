//! `--last`: replacing the journal by one that has only the last calls, and the tensors that they need.

use std::{
    borrow::Cow,
    collections::HashSet,
    fs::{self, File},
    io::{BufWriter, Seek, Write},
    path::Path,
    sync::atomic::Ordering::SeqCst,
    time::Duration,
};

use memmap2::Mmap;

use crate::{
    Error, Journal,
    append::inode_of,
    frames::Frame,
    framing::{Encoded, Framed, Frames, START, padded, room_for_end},
    lock::{Lock, wait_until},
};

/// A journal may grow by this much, and to twice its length, before it is trimmed again. So trimming costs each frame
/// about one more copy.
const SLACK: u64 = 1 << 20;
const LOCK_FILE: &str = "trimming.lock";
const PATIENCE_FOR_WRITERS: Duration = Duration::from_millis(200);
/// Past this the recording stops, and the program goes on.
const PATIENCE_FOR_TRIMMER: Duration = Duration::from_secs(20);

impl Journal {
    pub(crate) fn keep_from_trimming(&self) -> Result<Lock, Error> {
        // Busy writers would never all be out at once. A flag that stays is that of a process that was stopped.
        if !wait_until(PATIENCE_FOR_WRITERS, || !self.control.is_trim_wanted.load(SeqCst)) {
            self.control.is_trim_wanted.store(false, SeqCst);
        }
        Lock::shared(&self.folder().join(LOCK_FILE), PATIENCE_FOR_TRIMMER)
    }

    /// A journal that cannot be trimmed only stays longer.
    pub(crate) fn trim_if_due(&self, last: usize) {
        let due = self.control.trim_at.load(SeqCst);
        let tail = self.control.tail();
        // One process does it. Until it is done, the others find the next to be far off.
        if tail < due
            || self
                .control
                .trim_at
                .compare_exchange(due, 2 * tail + SLACK, SeqCst, SeqCst)
                .is_err()
        {
            return;
        }
        if self.trim(last).is_err() {
            return;
        }
        let length = self.control.tail();
        let room = self.control.room(self.settings.limits.max_size);
        // The journal and its trimmed copy should fit under `--max-size` together.
        let before_max_size = length + room.saturating_sub(2 * length) / 4;
        self.control.trim_at.store(before_max_size.min(2 * length + SLACK), SeqCst);
    }

    pub(crate) fn trim(&self, last: usize) -> Result<(), Error> {
        self.control.is_trim_wanted.store(true, SeqCst);
        let alone = Lock::exclusive(&self.folder().join(LOCK_FILE), PATIENCE_FOR_WRITERS);
        self.control.is_trim_wanted.store(false, SeqCst);
        let _alone = alone?;
        // SAFETY: nobody writes to the file while we have the lock.
        let file = unsafe { Mmap::map(&self.open_file()?)? };
        let frames: Vec<_> = Frames::of(&file).collect();
        let calls: Vec<_> = (0..frames.len()).filter(|&index| frames[index].is_call()).collect();
        if calls.len() <= last {
            return Ok(());
        }
        let kept = kept_frames(&file, &frames, calls[calls.len() - last])?;
        let temporary = self.settings.file.with_added_extension("trimming");
        let copy = File::create_new(&temporary)?;
        let replaced = self.replace_by(&kept, copy, &temporary);
        if replaced.is_err() {
            _ = fs::remove_file(temporary);
        }
        replaced
    }

    fn replace_by(&self, frames: &[Cow<[u8]>], copy: File, temporary: &Path) -> Result<(), Error> {
        let mut out = BufWriter::new(&copy);
        out.write_all(START)?;
        for (index, frame) in frames.iter().enumerate() {
            out.write_all(frame)?;
            if index == 0 {
                out.write_all(&room_for_end())?;
            }
        }
        let length = out.stream_position()?;
        let inode = inode_of(&copy)?;
        fs::rename(temporary, &self.settings.file)?;
        self.control.inode.store(inode, SeqCst);
        self.control.set_tail(length);
        self.control.trims.fetch_add(1, SeqCst);
        Ok(())
    }
}

/// `first` is the index of the first call that stays.
fn kept_frames<'a>(file: &'a [u8], frames: &[Framed], first: usize) -> Result<Vec<Cow<'a, [u8]>>, Error> {
    let mut calls = HashSet::new();
    for framed in frames[first..].iter().filter(|framed| framed.is_call()) {
        if let Frame::Call(call) = framed.parse()? {
            calls.insert(call.id);
        }
    }
    // Backwards, since a frame refers only to what is before it or in it.
    let mut needed = HashSet::new();
    let mut kept = Vec::new();
    for framed in frames.iter().rev() {
        let whole = Cow::Borrowed(&file[framed.range.clone()]);
        if !framed.has_tensors() {
            kept.push(whole);
            continue;
        }
        let is_dropped_call = framed.range.start < frames[first].range.start;
        if is_dropped_call && needed.is_empty() {
            continue;
        }
        let frame = framed.parse()?;
        let stays = match &frame {
            Frame::Call(call) => calls.contains(&call.id),
            Frame::Return(returned) => calls.contains(&returned.call),
            _ => false,
        };
        if stays {
            needed.extend(frame.references());
            frame.tensors().iter().for_each(|stored| _ = needed.remove(&stored.id));
            kept.push(whole);
        } else {
            kept.extend(needed_tensors(&frame, &file[framed.data_at..], &mut needed)?.map(Cow::Owned));
        }
    }
    kept.reverse();
    Ok(kept)
}

/// A frame with those of this one's tensors that are needed. Their bases are needed in their place.
fn needed_tensors(frame: &Frame, data: &[u8], needed: &mut HashSet<u64>) -> Result<Option<Vec<u8>>, Error> {
    let mut tensors = Vec::new();
    let mut bytes = Vec::new();
    let mut at = 0;
    for stored in frame.tensors() {
        let len = padded(stored.bytes);
        if needed.remove(&stored.id) {
            needed.extend(stored.change.as_ref().map(|change| change.base()));
            tensors.push(stored.clone());
            bytes.extend(&data[at..at + len]);
        }
        at += len;
    }
    if tensors.is_empty() {
        return Ok(None);
    }
    Ok(Some(Encoded::new(&Frame::Tensors(tensors), &bytes)?.into_bytes()))
}
