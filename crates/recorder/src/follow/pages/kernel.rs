//! Asking Linux which pages have been written: `userfaultfd` in its asynchronous mode, and `PAGEMAP_SCAN`.
//!
//! The kernel handles the faults itself, so the program gets no signal, and its system calls work as before. It needs
//! Linux 6.7, and a sandbox that allows `userfaultfd`. The structures are those of `linux/userfaultfd.h`
//! and `linux/fs.h`.

use std::{
    fs::File,
    ops::Range,
    os::fd::{AsRawFd, RawFd},
};

use crate::guard::process_id;

const UFFD_API: u64 = 0xAA;
const UFFD_USER_MODE_ONLY: libc::c_int = 1;
const UFFD_FEATURE_WP_UNPOPULATED: u64 = 1 << 13;
const UFFD_FEATURE_WP_ASYNC: u64 = 1 << 15;
const UFFDIO_REGISTER_MODE_WP: u64 = 1 << 1;
const PM_SCAN_WP_MATCHING: u64 = 1 << 0;
const PM_SCAN_CHECK_WPASYNC: u64 = 1 << 1;
const PAGE_IS_WRITTEN: u64 = 1 << 1;
/// Far from those that the program opens, and within the usual limit of 1,024.
const LEAST_DESCRIPTOR: libc::c_int = 1000;

#[repr(C)]
struct UffdioApi {
    api: u64,
    features: u64,
    ioctls: u64,
}

#[repr(C)]
struct UffdioRegister {
    start: u64,
    len: u64,
    mode: u64,
    ioctls: u64,
}

#[repr(C)]
#[derive(Default)]
struct PmScanArg {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    vec: u64,
    vec_len: u64,
    max_pages: u64,
    category_inverted: u64,
    category_mask: u64,
    category_anyof_mask: u64,
    return_mask: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct PageRegion {
    start: u64,
    end: u64,
    categories: u64,
}

/// The marks last as long as this descriptor. It is the only one that the recorder keeps, and the program may close it.
pub struct Userfault {
    /// A child has the descriptor, but it still stands for the parent's memory.
    process: u32,
    descriptor: RawFd,
    identity: Option<(libc::dev_t, libc::ino_t)>,
}

fn identity_of(descriptor: RawFd) -> Option<(libc::dev_t, libc::ino_t)> {
    // SAFETY: zeros are a valid `stat`, and the call only writes to it.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some((status.st_dev, status.st_ino))
    }
}

impl Userfault {
    pub fn open() -> Option<Self> {
        let mut api = UffdioApi {
            api: UFFD_API,
            features: UFFD_FEATURE_WP_ASYNC | UFFD_FEATURE_WP_UNPOPULATED,
            ioctls: 0,
        };
        // SAFETY: the descriptors are ours, and the request is that of the structure.
        let descriptor = unsafe {
            let low = libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | UFFD_USER_MODE_ONLY) as RawFd;
            if low < 0 {
                return None;
            }
            let high = match libc::ioctl(low, libc::_IOWR::<UffdioApi>(0xAA, 0x3F), &mut api) {
                0 => libc::fcntl(low, libc::F_DUPFD_CLOEXEC, LEAST_DESCRIPTOR),
                _ => -1,
            };
            libc::close(low);
            high
        };
        (descriptor >= 0).then(|| Self {
            process: process_id(),
            descriptor,
            identity: identity_of(descriptor),
        })
    }

    pub fn is_usable(&self) -> bool {
        self.process == process_id() && self.is_still_open()
    }

    fn is_still_open(&self) -> bool {
        self.identity.is_some() && identity_of(self.descriptor) == self.identity
    }

    pub fn close(self) {
        if self.is_still_open() {
            // SAFETY: it is still ours.
            unsafe { libc::close(self.descriptor) };
        }
    }

    pub fn register(&self, pages: Range<usize>) -> bool {
        let mut request = UffdioRegister {
            start: pages.start as u64,
            len: pages.len() as u64,
            mode: UFFDIO_REGISTER_MODE_WP,
            ioctls: 0,
        };
        // SAFETY: the request is that of the structure, and it changes no contents of memory.
        unsafe { libc::ioctl(self.descriptor, libc::_IOWR::<UffdioRegister>(0xAA, 0), &mut request) == 0 }
    }
}

pub struct Scanner(File);

impl Scanner {
    pub fn open() -> Option<Self> {
        File::open("/proc/self/pagemap").ok().map(Self)
    }

    /// A page that has been dropped counts as written.
    pub fn written(&self, pages: Range<usize>, clears: bool) -> Option<Vec<Range<usize>>> {
        let mut written = Vec::new();
        let mut regions = [PageRegion::default(); 256];
        let mut request = PmScanArg {
            size: size_of::<PmScanArg>() as u64,
            flags: PM_SCAN_CHECK_WPASYNC | if clears { PM_SCAN_WP_MATCHING } else { 0 },
            start: pages.start as u64,
            end: pages.end as u64,
            vec_len: regions.len() as u64,
            category_mask: PAGE_IS_WRITTEN,
            return_mask: PAGE_IS_WRITTEN,
            ..PmScanArg::default()
        };
        while request.start < request.end {
            request.vec = regions.as_mut_ptr().expose_provenance() as u64;
            // SAFETY: the request is that of the structure, which has the address and the length of `regions`.
            let count =
                unsafe { libc::ioctl(self.0.as_raw_fd(), libc::_IOWR::<PmScanArg>(b'f'.into(), 16), &mut request) };
            let found = &regions[..usize::try_from(count).ok()?];
            written.extend(found.iter().map(|region| region.start as usize..region.end as usize));
            request.start = request.walk_end;
        }
        Some(written)
    }
}
