//! A limit on the heap of a child process. It is kept by the allocator, since only Linux enforces `RLIMIT_DATA`.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed},
};

/// The exit status of a process that went past its limit.
pub const OUT_OF_MEMORY: i32 = 70;

/// A process without a limit pays only for reading this.
static IS_LIMITED: AtomicBool = AtomicBool::new(false);
static BYTES_LEFT: AtomicIsize = AtomicIsize::new(0);

#[global_allocator]
static ALLOCATOR: Limited = Limited;

struct Limited;

/// From here on, the process ends if its heap grows by more than this.
pub fn set(bytes: usize) {
    BYTES_LEFT.store(bytes as isize, Relaxed);
    IS_LIMITED.store(true, Relaxed);
}

/// A negative count gives bytes back.
#[inline]
fn take(bytes: isize) {
    if IS_LIMITED.load(Relaxed) && BYTES_LEFT.fetch_sub(bytes, Relaxed) < bytes {
        signal_hook::low_level::exit(OUT_OF_MEMORY);
    }
}

// SAFETY: each call goes to the system's allocator unchanged. No size is past `isize::MAX`, by the trait's contract.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        take(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        take(layout.size() as isize);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        take(new_size as isize - layout.size() as isize);
        unsafe { System.realloc(block, layout, new_size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        take(-(layout.size() as isize));
        unsafe { System.dealloc(block, layout) }
    }
}
