//! Following large tensors from call to call, so that a cache is stored by what is new in it.
//!
//! Nothing is taken on trust, since the fault is often in what a program does to its cache. Every byte is hashed at
//! every call, or lies in a page that the kernel says has not been written.

mod buffers;
mod fingerprint;
mod known;
#[cfg_attr(not(target_os = "linux"), path = "no_pages.rs")]
mod pages;

use std::{
    collections::{HashSet, VecDeque},
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

pub use buffers::Buffer;
pub use known::{Known, Relation};
use pages::Pages;

use crate::{
    guard::lock,
    threads,
    value::{Numbers, Value},
};

/// A smaller tensor is stored whole.
const LEAST_FOLLOWED_BYTES: usize = 1024;
/// Of inputs and of outputs together. It is enough for several threads and models that take turns.
const FRAMES_REMEMBERED: usize = 32;
/// Past so many, the ids are forgotten, so that memory stays flat.
const MOST_IDS: usize = 1 << 15;

pub struct Port<'a> {
    pub name: &'a str,
    pub value: &'a Value<'a>,
    /// Whether it is an output that was written over an input.
    pub is_in_place: bool,
}

/// The inputs or the outputs of a session.
#[derive(Clone, Copy, PartialEq)]
pub struct Side {
    pub session: u64,
    pub is_output: bool,
}

pub enum Followed {
    /// `buffer` is set if it has been written in place for the first time.
    Tensor {
        relation: Relation,
        buffer: Option<Buffer>,
    },
    Buffer {
        buffer: Buffer,
        changed_pieces: Vec<usize>,
    },
}

/// What is still to be worked out of a port.
enum Job {
    Tensor {
        buffer: Option<Buffer>,
    },
    Buffer {
        buffer: Buffer,
        suspects: Vec<Range<usize>>,
    },
}

/// With the port's name and its tensor.
type PortJob<'a> = (&'a str, &'a Numbers<'a>, Job);

/// What one frame adds to the memory.
#[derive(Default)]
pub struct Learnt {
    pub ids: HashSet<u64>,
    pub ports: Vec<(String, Arc<Known>)>,
    pub buffers: Vec<Buffer>,
}

struct Remembered {
    side: Side,
    ports: Vec<(String, Arc<Known>)>,
}

/// What this process knows to be in the journal.
#[derive(Default)]
pub struct Memory {
    state: Mutex<State>,
}

struct State {
    /// No other state has it, of this recording or of another.
    id: u64,
    trims: u64,
    ids: HashSet<u64>,
    /// The newest comes first.
    frames: VecDeque<Arc<Remembered>>,
}

impl Default for State {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT.fetch_add(1, Ordering::Relaxed),
            trims: 0,
            ids: HashSet::new(),
            frames: VecDeque::new(),
        }
    }
}

impl Memory {
    pub fn forget_if_trimmed(&self, trims: u64) {
        let mut state = lock(&self.state);
        if state.trims != trims {
            *state = State { trims, ..State::default() };
        }
    }

    pub fn has(&self, id: u64) -> bool {
        lock(&self.state).ids.contains(&id)
    }

    /// `trims` is as it was when the frame was written.
    pub fn learn(&self, trims: u64, side: Side, learnt: Learnt) {
        if learnt.ids.is_empty() && learnt.ports.is_empty() && learnt.buffers.is_empty() {
            return;
        }
        let mut state = lock(&self.state);
        if state.trims != trims {
            return;
        }
        if state.ids.len() > MOST_IDS {
            state.ids.clear();
        }
        state.ids.extend(learnt.ids);
        learnt.buffers.into_iter().for_each(Buffer::put_back);
        if !learnt.ports.is_empty() {
            state.frames.truncate(FRAMES_REMEMBERED - 1);
            state.frames.push_front(Arc::new(Remembered { side, ports: learnt.ports }));
        }
    }

    /// How each port stands to what is in the journal. It may be empty if none is followed.
    pub fn follow(&self, side: Side, ports: &[Port], may_watch: bool) -> Vec<Option<Followed>> {
        if !ports.iter().any(|port| followed_numbers(port).is_some()) {
            return Vec::new();
        }
        let (owner, frames) = {
            let state = lock(&self.state);
            (state.id, state.frames.clone())
        };
        let (mut jobs, bytes) = plan(ports, owner, may_watch);
        // The outputs that were read last are still in the processor's cache when they come back as the first inputs.
        if side.is_output {
            jobs.reverse();
        }
        let mut followed = threads::map(jobs, bytes, |job| {
            let (name, numbers, job) = job?;
            Some(match job {
                Job::Buffer { buffer, suspects } => Followed::Buffer {
                    changed_pieces: buffer.changed_pieces(&numbers.bytes, &suspects),
                    buffer,
                },
                Job::Tensor { mut buffer } => {
                    buffer.iter_mut().for_each(|buffer| buffer.hash_all(&numbers.bytes));
                    let all = frames.iter().flat_map(|frame| &frame.ports).map(|(_, known)| known);
                    let relation = Relation::find(numbers, all, || namesake(&frames, side, name));
                    Followed::Tensor { relation, buffer }
                }
            })
        });
        if side.is_output {
            followed.reverse();
        }
        followed
    }
}

/// Asks the kernel what it can tell. Gives a job for each port that is followed, and the bytes that they must read.
fn plan<'a>(ports: &[Port<'a>], owner: u64, may_watch: bool) -> (Vec<Option<PortJob<'a>>>, usize) {
    let take = |port| followed_numbers(port).map(|numbers| (numbers, Buffer::take(numbers, owner)));
    let taken: Vec<_> = ports.iter().map(take).collect();
    let mut pages = Pages::default();
    let watched = taken
        .iter()
        .flatten()
        .filter_map(|(numbers, buffer)| buffer.as_ref()?.watched_addresses(numbers));
    pages.scan_together(watched);

    let mut bytes = 0;
    let mut jobs = Vec::new();
    for (port, taken) in ports.iter().zip(taken) {
        jobs.push(taken.map(|(numbers, buffer)| {
            let Some(mut buffer) = buffer else {
                bytes += numbers.bytes.len();
                let begin = || Buffer::begin(numbers, owner, may_watch.then_some(&mut pages));
                return (port.name, numbers, Job::Tensor { buffer: port.is_in_place.then(begin) });
            };
            let suspects = buffer.suspects(numbers, &mut pages);
            bytes += suspects.iter().map(Range::len).sum::<usize>();
            (port.name, numbers, Job::Buffer { buffer, suspects })
        }));
    }
    (jobs, bytes)
}

/// Adds the bytes to `out`, and their offset and length to `ranges`. Gives the copy.
fn copy_range<'a>(
    bytes: &[u8],
    range: Range<usize>,
    out: &'a mut Vec<u8>,
    ranges: &mut Vec<(usize, usize)>,
) -> &'a [u8] {
    match ranges.last_mut() {
        Some((start, len)) if *start + *len == range.start => *len += range.len(),
        _ => ranges.push((range.start, range.len())),
    }
    let at = out.len();
    out.extend_from_slice(&bytes[range]);
    &out[at..]
}

fn followed_numbers<'a>(port: &Port<'a>) -> Option<&'a Numbers<'a>> {
    port.value
        .numbers()
        .filter(|numbers| numbers.bytes.len() >= LEAST_FOLLOWED_BYTES)
}

/// What the port had last.
fn namesake<'a>(frames: &'a VecDeque<Arc<Remembered>>, side: Side, name: &str) -> Option<&'a Arc<Known>> {
    let mut ports = frames.iter().filter(|frame| frame.side == side).flat_map(|frame| &frame.ports);
    ports.find(|(port, _)| port == name).map(|(_, known)| known)
}
