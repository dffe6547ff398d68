//! Who made a call: the function and, where there is debug information, its file and line.

use std::{
    borrow::Cow,
    cell::Cell,
    collections::BTreeMap,
    ffi::c_void,
    path::Path,
    sync::{Arc, Mutex},
};

use super::loader::{is_ours, object_at};
use crate::{
    guard::{lock, process_id},
    threads::on_own_stack,
};

const MOST_FRAMES: usize = 32;
/// The functions that only pass a call on: ONNX Runtime's C++ header, Rust's `ort`, and the standard libraries.
const WRAPPERS: [&str; 6] = ["Ort::", "ort::", "std::", "core::", "alloc::", "__gnu_cxx::"];
const WRAPPER_SOURCES: [&str; 3] = ["/onnxruntime_cxx_inline.h", "/ort-2.", "/library/core/src/"];

/// What a return address is. Reading debug information is slow, so each is looked up once.
static PLACES: Mutex<BTreeMap<usize, Place>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
enum Place {
    Wrapper,
    Named(Arc<str>),
    /// A function further out in the same file may have a name, as an exported one does in a stripped library.
    Nameless {
        text: Arc<str>,
        object: usize,
    },
}

pub fn of_caller() -> Arc<str> {
    let mut nameless: Option<(Arc<str>, usize)> = None;
    let mut named = None;
    let mut frames = 0;
    let look_at = |frame: &backtrace::Frame| {
        frames += 1;
        let is_same_object = |object| object_at(frame.ip()).is_some_and(|(_, base)| base == object);
        match (place_at(frame.ip()), &nameless) {
            (Place::Wrapper, _) => {}
            (Place::Nameless { text, object }, None) => nameless = Some((text, object)),
            (Place::Nameless { object, .. }, Some((_, first))) => return object == *first && frames < MOST_FRAMES,
            (Place::Named(_), Some((_, first))) if !is_same_object(*first) => return false,
            (Place::Named(text), _) => named = Some(text),
        }
        named.is_none() && frames < MOST_FRAMES
    };
    // SAFETY: the unwinder on Linux needs no lock.
    unsafe { backtrace::trace_unsynchronized(look_at) };
    named
        .or(nameless.map(|(text, _)| text))
        .unwrap_or_else(|| "an unknown place".into())
}

fn place_at(address: *mut c_void) -> Place {
    if let Some(known) = lock(&PLACES).get(&address.addr()) {
        return known.clone();
    }
    // Without our lock, since this takes the loader's, whose holder may be making a call.
    let place = look_up(address);
    lock(&PLACES).insert(address.addr(), place.clone());
    place
}

fn look_up(address: *mut c_void) -> Place {
    if is_ours(address) {
        return Place::Wrapper;
    }
    // Code that was compiled as the program ran, as C#'s is, lies in no file.
    let Some((file, base)) = object_at(address) else {
        return Place::Nameless {
            text: format!("code at {address:p}").into(),
            object: 0,
        };
    };
    let file = file.to_string_lossy();
    let file = Path::new(&*file).file_name().unwrap_or_default().to_string_lossy();
    let address = address.expose_provenance();
    let named = on_own_stack(|| name_of(address, &file)).flatten();
    named.unwrap_or_else(|| Place::Nameless {
        text: format!("{file}+{:#x}", address - base).into(),
        object: base,
    })
}

/// `None` if the file has no symbol for it.
fn name_of(address: usize, file: &str) -> Option<Place> {
    let mut place = None;
    // It gives each function that is inlined there, the innermost first.
    backtrace::resolve(std::ptr::with_exposed_provenance_mut(address), |symbol| {
        let (Some(name), None | Some(Place::Wrapper)) = (symbol.name(), &place) else {
            return;
        };
        let name = format!("{name:#}");
        let function = without_parameters(&name);
        place = Some(match symbol.filename().zip(symbol.lineno()) {
            _ if passes_call_on(&name, symbol.filename()) => Place::Wrapper,
            Some((source, line)) => Place::Named(format!("{}:{line} in {function}", source.display()).into()),
            None => Place::Named(format!("{function} in {file}").into()),
        });
    });
    place
}

fn passes_call_on(function: &str, source: Option<&Path>) -> bool {
    // A function that is inlined may have only its short name.
    let source = source.map(Path::to_string_lossy).unwrap_or_default();
    let is_in_wrapper = WRAPPER_SOURCES.iter().any(|wrapper| source.contains(wrapper));
    let function = function.trim_start_matches('<');
    is_in_wrapper || WRAPPERS.iter().any(|wrapper| function.starts_with(wrapper))
}

/// Those of a C++ function may take several lines.
fn without_parameters(function: &str) -> &str {
    let is_parameter_list = |&(at, _): &(usize, &str)| {
        !function[at..].starts_with("(anonymous namespace)") && !function[..at].ends_with("operator")
    };
    let first = function.match_indices('(').find(is_parameter_list);
    first.map_or(function, |(at, _)| &function[..at])
}

/// `the main thread`, or `thread 1234`.
pub fn thread_name() -> Cow<'static, str> {
    thread_local! {
        /// With the process in which it was asked for, since a child's thread is another.
        static THREAD: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
    }
    let process = process_id();
    if THREAD.get().0 != process {
        // SAFETY: it takes no pointer.
        THREAD.set((process, unsafe { libc::syscall(libc::SYS_gettid) } as u32));
    }
    match THREAD.get().1 {
        thread if thread == process => "the main thread".into(),
        thread => format!("thread {thread}").into(),
    }
}
