//! The functions that Python calls through `ctypes`. `python/lineage_tui/_recorder.py` is the other side, and the two
//! change together: this interface is private.
//!
//! Each takes JSON, in which a tensor has the address of its bytes. A handle is null where nothing is recorded.
//!
//! # Safety
//! Each handle must be one that was given out and not yet taken back, and each address must hold what the JSON says.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    ffi::{CStr, CString, c_char},
    path::{Path, PathBuf},
    ptr,
};

use lineage_journal::{Error, frames::Setup};
use serde::Deserialize;

use crate::{
    guard::guarded,
    recording::{self, Call, Names, Recording},
    session::{self, Session, Source, Supplied},
    value::{DType, Value},
};

/// An address and a length.
#[derive(Deserialize)]
struct Buffer(usize, usize);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Described<'a> {
    /// The dtype, the shape and the address.
    Numbers(&'a str, Vec<usize>, usize),
    /// The same, with ONNX's code for the dtype.
    Coded(i32, Vec<usize>, usize),
    Strings(Vec<usize>, Vec<String>),
    Sequence(Vec<Self>, Option<String>),
    Map(Box<[Self; 2]>),
    Absent,
    Unseen(String, Vec<usize>),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum DescribedSource {
    Path(PathBuf),
    Bytes(Buffer),
    Unknown,
    Module(String),
}

#[derive(Deserialize)]
struct DescribedSession<'a> {
    source: DescribedSource,
    site: String,
    setup: Setup,
    /// The name, whether it is external, and the value.
    #[serde(borrow)]
    initializers: Vec<(String, bool, Described<'a>)>,
    files: BTreeMap<String, Buffer>,
}

/// Python writes its fields as a list, in this order.
#[derive(Deserialize)]
struct DescribedCall<'a> {
    site: String,
    thread: String,
    #[serde(borrow)]
    inputs: DescribedPorts<'a>,
    wanted: Names<'a>,
    adapters: Vec<String>,
}

type DescribedPorts<'a> = Vec<(Cow<'a, str>, Described<'a>)>;

impl Buffer {
    unsafe fn bytes<'a>(&self) -> &'a [u8] {
        match *self {
            Self(_, 0) => &[],
            // SAFETY: the module's contract.
            Self(address, len) => unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(address), len) },
        }
    }
}

impl Described<'_> {
    unsafe fn into_value<'a>(self) -> Value<'a> {
        // SAFETY: the module's contract.
        unsafe {
            let at = |address, dtype, shape| Value::at(ptr::with_exposed_provenance(address), dtype, shape);
            match self {
                Self::Numbers(name, shape, address) => match DType::named(name) {
                    Some(dtype) => at(address, dtype, shape),
                    None => Value::Unseen { dtype: name.into(), shape },
                },
                Self::Coded(code, shape, address) => match DType::of_onnx_code(code) {
                    Some(dtype) => at(address, dtype, shape),
                    None => Value::Unseen { dtype: format!("ONNX type {code}"), shape },
                },
                Self::Strings(shape, strings) => Value::Strings { shape, strings },
                Self::Sequence(items, dtype) => Value::Sequence {
                    items: items.into_iter().map(|item| item.into_value()).collect(),
                    dtype,
                },
                Self::Map(parts) => Value::Map(Box::new(parts.map(|part| part.into_value()))),
                Self::Absent => Value::Absent,
                Self::Unseen(dtype, shape) => Value::Unseen { dtype, shape },
            }
        }
    }
}

unsafe fn values_of(ports: DescribedPorts) -> Vec<(Cow<str>, Value)> {
    // SAFETY: the module's contract.
    ports
        .into_iter()
        .map(|(name, described)| (name, unsafe { described.into_value() }))
        .collect()
}

unsafe fn parse<'a, T: Deserialize<'a>>(json: *const c_char) -> Result<T, Error> {
    // SAFETY: `ctypes` ends the bytes with a zero.
    Ok(serde_json::from_slice(unsafe { CStr::from_ptr(json) }.to_bytes())?)
}

/// It lasts as long as the process, since a session may outlive the block that recorded it.
#[unsafe(no_mangle)]
unsafe extern "C" fn lineage_open(folder: *const c_char) -> Option<Box<Recording>> {
    let folder: PathBuf = unsafe { parse(folder) }.ok()?;
    Recording::open(&folder).ok().map(Box::new)
}

#[unsafe(no_mangle)]
extern "C" fn lineage_is_open(recording: &Recording) -> bool {
    recording.journal.is_open()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lineage_stop(recording: &Recording, reason: *const c_char) {
    recording.journal.stop(&unsafe { parse::<String>(reason) }.unwrap_or_default());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lineage_begin_session(recording: &Recording, json: *const c_char) -> Option<Box<Session>> {
    let begin = || unsafe {
        let described: DescribedSession = parse(json)?;
        let supplied =
            |(name, is_external, value): (_, _, Described)| Supplied { name, is_external, value: value.into_value() };
        recording.begin_session(session::Request {
            source: match described.source {
                DescribedSource::Path(path) => Source::Path(path),
                DescribedSource::Bytes(buffer) => Source::Bytes(buffer.bytes()),
                DescribedSource::Unknown => Source::Unknown,
                DescribedSource::Module(name) => Source::Module(name),
            },
            site: described.site,
            setup: described.setup,
            initializers: described.initializers.into_iter().map(supplied).collect(),
            files: described
                .files
                .into_iter()
                .map(|(name, buffer)| (name, buffer.bytes()))
                .collect(),
        })
    };
    guarded(&recording.journal, begin)?.map(Box::new)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lineage_end_session(recording: &Recording, session: &Session, json: *const c_char) {
    guarded(&recording.journal, || recording.end_session(session, unsafe { parse(json)? }));
}

#[unsafe(no_mangle)]
extern "C" fn lineage_free_session(_: Box<Session>) {}

/// Writes the adapter's key, and a zero, to `key`, which has room for 33 bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn lineage_keep_adapter(recording: &Recording, path: *const c_char, key: *mut c_char) {
    let keep = || recording.keep_adapter(Path::new(&unsafe { parse::<String>(path)? }));
    let kept = guarded(&recording.journal, keep).and_then(|key| CString::new(key).ok());
    let kept = kept.unwrap_or_default();
    unsafe { ptr::copy_nonoverlapping(kept.as_ptr(), key, kept.count_bytes() + 1) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lineage_begin_call(
    recording: &Recording,
    session: &Session,
    json: *const c_char,
) -> Option<Box<Call>> {
    let begin = || unsafe {
        let described: DescribedCall = parse(json)?;
        let request = recording::Request {
            site: &described.site,
            thread: &described.thread,
            inputs: &values_of(described.inputs),
            wanted: &described.wanted,
            adapters: described.adapters,
        };
        recording.begin_call(session, request)
    };
    guarded(&recording.journal, begin).map(Box::new)
}

/// The JSON is the outputs and the error, of which one is empty.
#[unsafe(no_mangle)]
unsafe extern "C" fn lineage_end_call(recording: &Recording, call: Box<Call>, json: *const c_char) {
    guarded(&recording.journal, || unsafe {
        let (outputs, error): (DescribedPorts, Option<String>) = parse(json)?;
        let outputs = values_of(outputs);
        recording.end_call(*call, error.map_or(Ok(&outputs), Err))
    });
}
