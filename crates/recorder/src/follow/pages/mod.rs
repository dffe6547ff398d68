//! Which pages of a buffer have been written since it was last looked at.

mod kernel;

use std::{fs, iter, ops::Range, sync::Mutex};

use kernel::{Scanner, Userfault};

use crate::guard::lock;

static USERFAULT: Mutex<Option<Userfault>> = Mutex::new(None);

/// For the buffers of one frame. It opens the files that it needs once.
#[derive(Default)]
pub struct Pages {
    scanner: Option<Scanner>,
    maps: Option<String>,
    /// The runs of pages that have been scanned together, and the written pages in them. Both rise.
    scanned: Vec<Range<usize>>,
    marked: Vec<Range<usize>>,
}

impl Pages {
    /// Gives whether the kernel marks each write to the buffer from now on.
    pub fn watch(&mut self, buffer: Range<usize>) -> bool {
        let pages = around(&buffer);
        let mut userfault = lock(&USERFAULT);
        if !userfault.as_ref().is_some_and(Userfault::is_usable) {
            userfault.take().into_iter().for_each(Userfault::close);
            *userfault = Userfault::open();
        }
        let Some(userfault) = &*userfault else { return false };
        let read_maps = || String::from_utf8_lossy(&fs::read("/proc/self/maps").unwrap_or_default()).into_owned();
        is_private(&pages, self.maps.get_or_insert_with(read_maps))
            && userfault.register(pages)
            && self.written(buffer, true).is_some()
    }

    /// Scans watched buffers that lie side by side as one, since a system call costs more than their pages do.
    pub fn scan_together(&mut self, buffers: impl Iterator<Item = Range<usize>>) {
        let mut runs: Vec<_> = buffers.map(|buffer| around(&buffer)).collect();
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let touches = next.start <= run.end;
            if touches {
                run.end = run.end.max(next.end);
            }
            touches
        });
        for run in runs {
            if let Some(marked) = self.scan(run.clone(), false) {
                self.marked.extend(marked);
                self.scanned.push(run);
            }
        }
    }

    /// The ranges of the buffer that may have been written since its marks were cleared, counted from its start.
    /// `None` if it is no longer watched, as when its memory was given back.
    pub fn written(&mut self, buffer: Range<usize>, clears: bool) -> Option<Vec<Range<usize>>> {
        // The marks of the pages that it shares with its neighbours are never cleared, so those always count.
        let pages = inside(&buffer);
        let is_scanned = overlapping(&self.scanned, &pages).next().is_some_and(|run| run == pages);
        let marked = if is_scanned && !clears {
            overlapping(&self.marked, &pages).collect()
        } else {
            self.scan(pages.clone(), clears)?
        };
        let ranges = iter::once(buffer.start..pages.start)
            .chain(marked)
            .chain(iter::once(pages.end..buffer.end));
        let from_start = |range: Range<usize>| range.start - buffer.start..range.end - buffer.start;
        Some(ranges.filter(|range| !range.is_empty()).map(from_start).collect())
    }

    fn scan(&mut self, pages: Range<usize>, clears: bool) -> Option<Vec<Range<usize>>> {
        if self.scanner.is_none() {
            self.scanner = Scanner::open();
        }
        self.scanner.as_ref()?.written(pages, clears)
    }
}

/// The parts of rising ranges that lie within the bounds.
fn overlapping(ranges: &[Range<usize>], bounds: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let first = ranges.partition_point(|range| range.end <= bounds.start);
    let within = ranges[first..].iter().take_while(|range| range.start < bounds.end);
    within.map(|range| range.start.max(bounds.start)..range.end.min(bounds.end))
}

fn page_size() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The whole pages of a range of addresses.
fn inside(range: &Range<usize>) -> Range<usize> {
    let start = range.start.next_multiple_of(page_size()).min(range.end);
    start..(range.end - range.end % page_size()).max(start)
}

/// The pages that have any of those addresses.
fn around(range: &Range<usize>) -> Range<usize> {
    range.start - range.start % page_size()..range.end.next_multiple_of(page_size())
}

/// Whether the pages are this process's alone. Another's write to a file or to shared memory leaves no mark.
fn is_private(pages: &Range<usize>, maps: &str) -> bool {
    // A line has the addresses, the permissions, an offset, a device and an inode.
    let is_apart_or_private = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        let mut fields = rest.split(' ');
        let address = |digits| usize::from_str_radix(digits, 16).ok();
        let is_apart = address(fields.next()?)? <= pages.start || address(start)? >= pages.end;
        Some(is_apart || (fields.next()?.ends_with('p') && fields.nth(2)? == "0"))
    };
    !maps.is_empty() && maps.lines().all(|line| is_apart_or_private(line) == Some(true))
}
