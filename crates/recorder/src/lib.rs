//! The recorder: a shared library that runs inside the user's program, and writes its calls to a journal.
//!
//! It has two ways in. `interpose` sees the C API, which every language but Python uses. `python` is called by the
//! hooks in `python/lineage_tui`. Both hand their sessions and calls to one `Recording`.
//!
//! The program must not notice it. So it prints nothing, and a failure of ours only stops the recording.

mod compose;
mod follow;
mod guard;
#[cfg(interposes)]
mod interpose;
mod model;
mod nonfinite;
mod python;
mod recording;
mod session;
mod threads;
mod value;
