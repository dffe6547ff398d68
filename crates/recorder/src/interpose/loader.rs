//! Noticing that the program has loaded ONNX Runtime. This library is in its `LD_PRELOAD`, after the user's own.
//!
//! Code that is linked to the runtime calls our `OrtGetApiBase`. Code that loads it calls our `dlsym`. Each hooks the
//! table and then gives the program the runtime's own answer. We leave `dlopen` alone, since its search depends on who
//! calls it.

use std::{
    arch::naked_asm,
    ffi::{CStr, CString, c_char, c_int, c_void},
    mem, ptr,
    sync::{
        LazyLock,
        atomic::{AtomicPtr, AtomicU64, Ordering},
    },
};

use ort_sys::OrtApiBase;

use super::{FOLDER, bytes_of, table};
use crate::guard::contained;

const ENTRY_POINT: &CStr = c"OrtGetApiBase";

pub type EntryPoint = unsafe extern "C" fn() -> *const OrtApiBase;
type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// Runs as we are loaded. If the user preloads the runtime itself, its `OrtGetApiBase` comes before ours.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        LazyLock::force(&FOLDER);
        hook_loaded_runtimes();
    }
    at_start
};

/// The real `dlsym` tells by its return address where `RTLD_NEXT` starts, so it is jumped to and not called.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rax", // Aligns the stack.
        "call {before}",
        "pop rcx",
        "pop rsi",
        "pop rdi",
        "jmp rax",
        before = sym before_dlsym,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, #-32]!",
        "stp x0, x1, [sp, #16]",
        "bl {before}",
        "mov x16, x0",
        "ldp x0, x1, [sp, #16]",
        "ldp x29, x30, [sp], #32",
        "br x16",
        before = sym before_dlsym,
    );
}

/// Passes on its return address, since two versions of the runtime may be loaded for different callers.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn OrtGetApiBase() -> *const OrtApiBase {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("mov rdi, [rsp]", "jmp {answer}", answer = sym api_base_for);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x0, x30", "b {answer}", answer = sym api_base_for);
}

/// It allocates nothing and takes no lock, since an allocator or a sanitizer may be asking as it starts.
fn real_dlsym() -> Dlsym {
    const VERSION: &CStr = if cfg!(target_arch = "x86_64") {
        c"GLIBC_2.2.5"
    } else {
        c"GLIBC_2.17"
    };
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    let mut real = REAL.load(Ordering::Relaxed);
    if real.is_null() {
        // SAFETY: both names end in a zero.
        real = unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), VERSION.as_ptr()) };
        REAL.store(real, Ordering::Relaxed);
    }
    // SAFETY: every glibc for this processor has that version of the function.
    unsafe { mem::transmute::<*mut c_void, Dlsym>(real) }
}

/// Gives the function that is to answer.
unsafe extern "C" fn before_dlsym(handle: *mut c_void, name: *const c_char) -> Dlsym {
    let asks_for_runtime = unsafe { bytes_of(name) } == ENTRY_POINT.to_bytes();
    if handle == libc::RTLD_NEXT && asks_for_runtime && runtimes_loaded().is_empty() {
        return find_entry_point;
    }
    if handle == libc::RTLD_NEXT || (handle == libc::RTLD_DEFAULT && !asks_for_runtime) {
        return real_dlsym();
    }
    // A plugin that was loaded with `RTLD_DEEPBIND` calls neither of our functions, but its host asks for its entry.
    hook_loaded_runtimes();
    if asks_for_runtime {
        find_entry_point
    } else {
        real_dlsym()
    }
}

/// As `dlsym`, but it never gives our own function: a program may ask in order to learn whether the runtime is there.
unsafe extern "C" fn find_entry_point(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    let mut found = unsafe { real_dlsym()(handle, name) };
    if is_ours(found) {
        found = unsafe { real_dlsym()(libc::RTLD_NEXT, name) };
    }
    if let Some(entry_point) = as_entry_point(found) {
        hook(entry_point);
    }
    found
}

unsafe extern "C" fn api_base_for(caller: *const c_void) -> *const OrtApiBase {
    let of_caller = || {
        let (file, base) = object_at(caller)?;
        let found = entry_point_in(file)? as *const c_void;
        // A shim that the user has preloaded may be what is calling us, and must not be called back.
        let first = unsafe { real_dlsym()(libc::RTLD_DEFAULT, ENTRY_POINT.as_ptr()) };
        let is_shim = found == first || object_at(found)?.1 == base;
        if is_shim {
            None
        } else {
            as_entry_point(found.cast_mut())
        }
    };
    let next = || as_entry_point(unsafe { real_dlsym()(libc::RTLD_NEXT, ENTRY_POINT.as_ptr()) });
    let any = || runtimes_loaded().iter().find_map(|file| entry_point_in(file));
    let found = of_caller().or_else(next).or_else(any);
    forget_error();
    let Some(entry_point) = found else {
        return ptr::null();
    };
    hook(entry_point);
    unsafe { entry_point() }
}

fn hook(entry_point: EntryPoint) {
    if FOLDER.is_none() {
        return;
    }
    // Our hooks call into the library, so it must not be unloaded.
    if let Some((file, _)) = object_at(entry_point as *const c_void) {
        // SAFETY: the name is the loader's own.
        unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
        forget_error();
    }
    // SAFETY: it is the runtime's function of that name.
    let base = unsafe { entry_point().as_ref() };
    contained(|| base.map(table::hook));
}

/// Does next to nothing unless some library has been loaded since the last time.
fn hook_loaded_runtimes() {
    static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);
    if FOLDER.is_none() {
        return;
    }
    let mut loads = 0;
    for_each_object(|object| {
        loads = object.dlpi_adds;
        false
    });
    if LOADS_SEEN.load(Ordering::Acquire) != loads {
        runtimes_loaded().iter().filter_map(|file| entry_point_in(file)).for_each(hook);
        LOADS_SEEN.store(loads, Ordering::Release);
    }
}

/// By their names alone. One that has another is found when the program asks for its entry point.
fn runtimes_loaded() -> Vec<CString> {
    libraries_loaded(|name| name.starts_with(b"libonnxruntime.") || name.starts_with(b"libonnxruntime-"))
}

/// The paths of those whose file names are wanted.
pub fn libraries_loaded(is_wanted: impl Fn(&[u8]) -> bool) -> Vec<CString> {
    let mut paths = Vec::new();
    for_each_object(|object| {
        // SAFETY: the loader's names end in a zero.
        let path = unsafe { bytes_of(object.dlpi_name) };
        if path.rsplit(|&byte| byte == b'/').next().is_some_and(&is_wanted) {
            paths.extend(CString::new(path));
        }
        true
    });
    paths
}

/// As long as `visit` gives true.
fn for_each_object(mut visit: impl FnMut(&libc::dl_phdr_info) -> bool) {
    type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;
    unsafe extern "C" fn call(object: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        c_int::from(!unsafe { (*visit.cast::<Visit>())(&*object) })
    }
    let mut visit: Visit = &mut visit;
    // SAFETY: the callback gets back the pointer that it is given here.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}

/// The one that a loaded library has, or gets from those that it is linked to.
fn entry_point_in(file: &CStr) -> Option<EntryPoint> {
    // SAFETY: nothing new is loaded, and the handle is closed after its use.
    let found = unsafe {
        let handle = libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let mut found = ptr::null_mut();
        if !handle.is_null() {
            found = real_dlsym()(handle, ENTRY_POINT.as_ptr());
            libc::dlclose(handle);
        }
        found
    };
    forget_error();
    if is_ours(found) { None } else { as_entry_point(found) }
}

fn as_entry_point(symbol: *mut c_void) -> Option<EntryPoint> {
    // SAFETY: it was found under that function's name.
    unsafe { mem::transmute::<*mut c_void, Option<EntryPoint>>(symbol) }
}

/// A search of ours that failed must not show in the program's next `dlerror`.
fn forget_error() {
    // SAFETY: it takes no pointer.
    unsafe { libc::dlerror() };
}

/// The file that an address lies in, and the address at which that is loaded.
pub fn object_at<'a>(address: *const c_void) -> Option<(&'a CStr, usize)> {
    // SAFETY: zeros are a valid `Dl_info`, and the name lasts as long as the file is loaded.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let is_found = libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null();
        is_found.then(|| (CStr::from_ptr(info.dli_fname), info.dli_fbase.addr()))
    }
}

/// Whether the address lies in this library.
pub fn is_ours(address: *const c_void) -> bool {
    let base_of = |address| object_at(address).map(|(_, base)| base);
    base_of(address) == base_of(forget_error as *const c_void)
}
