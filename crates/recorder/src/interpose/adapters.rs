//! The hooks that keep LoRA adapters, and note which are active in a call.

use std::ffi::{c_char, c_void};

use ort_sys::{OrtAllocator, OrtApi, OrtLoraAdapter, OrtRunOptions, OrtStatusPtr};

use super::{handles::Handles, list_of, note, path_of, record, table::runtime};

/// The key of each adapter in the journal.
static ADAPTERS: Handles<String> = Handles::new();
/// By run options.
static ACTIVE: Handles<Vec<String>> = Handles::new();

pub fn add_hooks<const R: usize>(api: &mut OrtApi) {
    api.CreateLoraAdapter = from_path::<R>;
    api.CreateLoraAdapterFromArray = from_bytes::<R>;
    api.ReleaseLoraAdapter = release::<R>;
    api.RunOptionsAddActiveLoraAdapter = activate::<R>;
    api.ReleaseRunOptions = release_run_options::<R>;
}

pub fn active_in(options: *const OrtRunOptions) -> Vec<String> {
    ACTIVE.get(options).unwrap_or_default()
}

unsafe extern "system" fn from_path<const R: usize>(
    path: *const c_char,
    allocator: *mut OrtAllocator,
    made: *mut *mut OrtLoraAdapter,
) -> OrtStatusPtr {
    unsafe {
        let status = (runtime::<R>().api.CreateLoraAdapter)(path, allocator, made);
        if status.0.is_null() {
            record(|recording| recording.keep_adapter(path_of(path)).map(|key| ADAPTERS.insert(*made, key)));
        }
        status
    }
}

unsafe extern "system" fn from_bytes<const R: usize>(
    start: *const c_void,
    len: usize,
    allocator: *mut OrtAllocator,
    made: *mut *mut OrtLoraAdapter,
) -> OrtStatusPtr {
    unsafe {
        let status = (runtime::<R>().api.CreateLoraAdapterFromArray)(start, len, allocator, made);
        if status.0.is_null() {
            record(|recording| {
                recording
                    .keep(list_of(start.cast(), len))
                    .map(|key| ADAPTERS.insert(*made, key))
            });
        }
        status
    }
}

unsafe extern "system" fn release<const R: usize>(adapter: *mut OrtLoraAdapter) {
    note(|| ADAPTERS.remove(adapter));
    unsafe { (runtime::<R>().api.ReleaseLoraAdapter)(adapter) }
}

unsafe extern "system" fn activate<const R: usize>(
    options: *mut OrtRunOptions,
    adapter: *const OrtLoraAdapter,
) -> OrtStatusPtr {
    let status = unsafe { (runtime::<R>().api.RunOptionsAddActiveLoraAdapter)(options, adapter) };
    if status.0.is_null() {
        note(|| ACTIVE.change(options, |active| active.push(ADAPTERS.get(adapter).unwrap_or_default())));
    }
    status
}

unsafe extern "system" fn release_run_options<const R: usize>(options: *mut OrtRunOptions) {
    note(|| ACTIVE.remove(options));
    unsafe { (runtime::<R>().api.ReleaseRunOptions)(options) }
}
