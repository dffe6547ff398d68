//! Appending frames, from any thread of any process.
//!
//! No descriptor stays open, since the program may close it or count it. Writers share no lock, since one of them may
//! be stopped or killed: each claims its room by an atomic counter. Only `--last` and kept models take a file lock.

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError, atomic::Ordering::SeqCst},
    time::Duration,
};

use crate::{
    Error, Settings,
    control::Control,
    frames::{Frame, Header, Kept},
    framing::{CHECKSUM_AT, Encoded, START, room_for_end},
    lock::Lock,
    window::{self, Window},
};

const SETTINGS_FILE: &str = "settings.json";
/// A window is mapped after so many small frames in a row. A program with few calls never needs one.
const STREAK: usize = 16;
const SMALL_FRAME: usize = 16 << 10;
const PATIENCE_FOR_KEEPER: Duration = Duration::from_secs(5);

pub struct Journal {
    pub settings: Settings,
    pub(crate) control: Control,
    folder: PathBuf,
    small_frames: Mutex<SmallFrames>,
}

#[derive(Default)]
struct SmallFrames {
    streak: usize,
    window: Option<Window>,
}

/// The right to append. Under `--last`, the journal is not replaced while it lasts.
pub struct Turn<'a> {
    journal: &'a Journal,
    lock: Option<Lock>,
}

impl Journal {
    /// `folder` is an empty working folder, and `file` the empty file that the settings name.
    pub fn create(folder: &Path, settings: Settings, mut file: &File, header: Header) -> Result<Self, Error> {
        let header = Encoded::new(&Frame::Header(header), &[])?.into_bytes();
        let start = [&START[..], &header, &room_for_end()].concat();
        check_size_limit(start.len() as u64)?;
        file.write_all(&start)?;
        fs::write(folder.join(SETTINGS_FILE), serde_json::to_vec(&settings)?)?;
        let control = Control::create(folder)?;
        control.set_tail(start.len() as u64);
        control.inode.store(inode_of(file)?, SeqCst);
        Self::open(folder)
    }

    pub fn open(folder: &Path) -> Result<Self, Error> {
        Ok(Self {
            settings: serde_json::from_slice(&fs::read(folder.join(SETTINGS_FILE))?)?,
            control: Control::open(folder)?,
            folder: folder.into(),
            small_frames: Mutex::default(),
        })
    }

    /// The working folder, which is deleted when the recording ends.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn is_open(&self) -> bool {
        !self.control.is_closed()
    }

    /// Ends the recording in every process, so that the record is the run's start and has no holes.
    pub fn stop(&self, reason: &str) {
        self.control.stop(reason);
    }

    /// For a session or a call. No two are the same.
    pub fn next_id(&self) -> u64 {
        self.control.next_id()
    }

    /// Whether a spare copy of this size may be made in the working folder.
    pub fn claim_spare(&self, len: u64) -> bool {
        check_size_limit(len).is_ok() && self.control.claim_spare(len, self.settings.limits.max_size)
    }

    pub fn turn(&self) -> Result<Turn<'_>, Error> {
        let lock = self.settings.limits.last.map(|_| self.keep_from_trimming());
        Ok(Turn { journal: self, lock: lock.transpose()? })
    }

    /// Puts the bytes in the journal, unless some process has done so. Those that would not fit are left out, since
    /// the calls are worth more.
    pub fn keep(&self, key: &str, bytes: &[u8]) -> Result<(), Error> {
        // Without the lock, two processes may both write them.
        let _alone = Lock::exclusive(&self.folder.join(format!("{key}.lock")), PATIENCE_FOR_KEEPER);
        let mark = self.folder.join(format!("{key}.kept"));
        if mark.exists() {
            return Ok(());
        }
        match self
            .turn()?
            .append(&Frame::Kept(Kept { key: key.into(), bytes: bytes.len() }), bytes)
        {
            Ok(()) => _ = File::create(mark),
            Err(Error::PastMaxSize) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub(crate) fn open_file(&self) -> Result<File, Error> {
        let mut failure = Error::Gone;
        for path in [&self.settings.file].into_iter().chain(&self.settings.held_at) {
            match File::options().read(true).write(true).open(path) {
                Ok(file) if inode_of(&file)? == self.control.inode.load(SeqCst) => return Ok(file),
                Err(error) if error.kind() != io::ErrorKind::NotFound => failure = error.into(),
                _ => {}
            }
        }
        Err(failure)
    }

    /// Gives whether it has written the frame.
    fn write_through_window(&self, offset: u64, frame: &Encoded) -> bool {
        let mut small = self.small_frames.lock().unwrap_or_else(PoisonError::into_inner);
        if frame.len > SMALL_FRAME {
            *small = SmallFrames::default();
            return false;
        }
        if small.window.as_ref().is_some_and(|window| window.write(offset, frame)) {
            return true;
        }
        small.streak += 1;
        if small.streak < STREAK {
            return false;
        }
        small.window = self.window_at(offset);
        if small.window.is_none() {
            small.streak = 0;
        }
        small.window.as_ref().is_some_and(|window| window.write(offset, frame))
    }

    fn window_at(&self, offset: u64) -> Option<Window> {
        let end = self.control.room(self.settings.limits.max_size).min(offset + window::LEN);
        check_size_limit(end).ok()?;
        Window::over(&self.open_file().ok()?, offset..end.max(offset))
    }

    pub(crate) fn write_to_file(&self, offset: u64, frame: &Encoded) -> Result<(), Error> {
        check_size_limit(offset + frame.len as u64)?;
        let mut file = self.open_file()?;
        file.seek(SeekFrom::Start(offset))?;
        for part in [&frame.front, frame.data, frame.padding()] {
            file.write_all(part)?;
        }
        file.seek(SeekFrom::Start(offset + CHECKSUM_AT as u64))?;
        Ok(file.write_all(&frame.checksum.to_le_bytes())?)
    }
}

impl Turn<'_> {
    /// When it changes, no frame may refer to the tensors from before.
    pub fn trims(&self) -> u64 {
        self.journal.control.trims.load(SeqCst)
    }

    pub fn append(self, frame: &Frame, data: &[u8]) -> Result<(), Error> {
        let journal = self.journal;
        let limits = &journal.settings.limits;
        let encoded = Encoded::new(frame, data)?;
        let offset = journal.control.claim(encoded.len as u64, limits.max_size)?;
        if let unseen @ 1.. = frame.unseen() {
            journal.control.unseen.fetch_add(unseen as u64, SeqCst);
        }
        let Some(last) = limits.last else {
            if journal.write_through_window(offset, &encoded) {
                return Ok(());
            }
            return journal.write_to_file(offset, &encoded);
        };
        journal.write_to_file(offset, &encoded)?;
        drop(self.lock);
        if matches!(frame, Frame::Return(_)) {
            journal.trim_if_due(last);
        }
        Ok(())
    }
}

#[cfg(unix)]
pub(crate) fn inode_of(file: &File) -> io::Result<u64> {
    Ok(std::os::unix::fs::MetadataExt::ino(&file.metadata()?))
}

#[cfg(not(unix))]
pub(crate) fn inode_of(_: &File) -> io::Result<u64> {
    Ok(0)
}

/// A write past `ulimit -f` would kill the program with a signal.
pub(crate) fn check_size_limit(file_len: u64) -> io::Result<()> {
    #[cfg(unix)]
    {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: the call only writes the limit.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
        if u128::from(file_len) > u128::from(limit.rlim_cur) {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
    }
    Ok(())
}
