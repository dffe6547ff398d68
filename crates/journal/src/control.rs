//! The few numbers that all processes of a recording share, in a mapped file of their working folder.

use std::{
    fs::{self, File},
    io,
    path::Path,
    sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::SeqCst},
};

use memmap2::MmapRaw;

use crate::Error;

const FILE_NAME: &str = "control";
/// Set in the tail, so that closing and claiming room cannot pass each other.
const CLOSED: u64 = 1 << 63;

/// All zeros is a valid state.
#[repr(C)]
pub struct Shared {
    /// Where the next frame goes.
    tail: AtomicU64,
    next_id: AtomicU64,
    /// The bytes of the spare copies of models, which count towards `--max-size`.
    spare_bytes: AtomicU64,
    /// How many values the recorder could not read.
    pub unseen: AtomicU64,
    /// By which the journal is told from another file that has taken its name.
    pub inode: AtomicU64,
    /// How often `--last` has replaced the journal by a shorter one.
    pub trims: AtomicU64,
    /// The length at which it is next looked at for that.
    pub trim_at: AtomicU64,
    /// Set while a process waits for the others to let it do that.
    pub is_trim_wanted: AtomicBool,
    has_stopped: AtomicBool,
    /// Why, as text. It is kept here because the disk may be full.
    reason: [AtomicU8; 200],
}

pub struct Control(MmapRaw);

impl Control {
    pub fn create(folder: &Path) -> io::Result<Self> {
        // Written out, since a hole in a mapped file is a bus error on a full disk.
        fs::write(folder.join(FILE_NAME), [0; size_of::<Shared>()])?;
        Self::open(folder)
    }

    pub fn open(folder: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(folder.join(FILE_NAME))?;
        let map = MmapRaw::map_raw(&file)?;
        if map.len() != size_of::<Shared>() {
            return Err(io::Error::other("the recording was begun by another release"));
        }
        Ok(Self(map))
    }
}

impl std::ops::Deref for Control {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: the map is aligned to a page and has the size of `Shared`, which is atomics alone.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

impl Shared {
    pub fn tail(&self) -> u64 {
        self.tail.load(SeqCst) & !CLOSED
    }

    /// It stays closed if it was.
    pub fn set_tail(&self, tail: u64) {
        self.tail.update(SeqCst, SeqCst, |old| old & CLOSED | tail);
    }

    pub fn is_closed(&self) -> bool {
        self.tail.load(SeqCst) & CLOSED != 0
    }

    pub fn close(&self) {
        self.tail.fetch_or(CLOSED, SeqCst);
    }

    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, SeqCst)
    }

    /// What the journal may grow to.
    pub fn room(&self, max_size: Option<u64>) -> u64 {
        max_size.map_or(!CLOSED, |most| most.saturating_sub(self.spare_bytes.load(SeqCst)))
    }

    /// Gives the offset of so many bytes, which are now the caller's.
    pub fn claim(&self, len: u64, max_size: Option<u64>) -> Result<u64, Error> {
        let room = self.room(max_size);
        let grown = |tail: u64| (tail & CLOSED == 0 && tail + len <= room).then_some(tail + len);
        self.tail.try_update(SeqCst, SeqCst, grown).map_err(|tail| match tail & CLOSED {
            0 => Error::PastMaxSize,
            _ => Error::Closed,
        })
    }

    /// Spare copies may take a quarter of `--max-size`.
    pub fn claim_spare(&self, len: u64, max_size: Option<u64>) -> bool {
        let Some(most) = max_size else { return true };
        let grown = |taken: u64| (taken + len <= most / 4 && self.tail() + taken + len <= most).then_some(taken + len);
        self.spare_bytes.try_update(SeqCst, SeqCst, grown).is_ok()
    }

    /// The first reason stands.
    pub fn stop(&self, reason: &str) {
        if self.is_closed() || self.has_stopped.swap(true, SeqCst) {
            return;
        }
        for (place, byte) in self.reason.iter().zip(reason.bytes()) {
            place.store(byte, SeqCst);
        }
        self.close();
    }

    pub fn why_stopped(&self) -> Option<String> {
        let bytes = self.reason.iter().map(|byte| byte.load(SeqCst));
        let bytes: Vec<_> = bytes.take_while(|&byte| byte != 0).collect();
        self.has_stopped
            .load(SeqCst)
            .then(|| String::from_utf8_lossy(&bytes).into_owned())
    }
}
