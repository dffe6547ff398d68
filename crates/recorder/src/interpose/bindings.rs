//! The hooks that record a call through an IO binding.

use std::{ffi::c_char, ptr, sync::Arc};

use ort_sys::{OrtApi, OrtIoBinding, OrtMemoryInfo, OrtRunOptions, OrtSession, OrtStatusPtr, OrtValue};

use super::{
    handles::Handles,
    list_of, note, record,
    runs::{self, Ports},
    sessions::session_of,
    table::{Runtime, runtime},
    text_of,
};
use crate::recording::Names;

static BINDINGS: Handles<Binding> = Handles::new();

#[derive(Clone, Default)]
struct Binding {
    /// On the CPU a call reads the buffers as they then are. Another provider takes its copy when they are bound.
    copies_inputs: bool,
    /// The binding keeps their memory alive, though the program may release the values.
    inputs: Arc<Ports<'static>>,
    /// In the order of their first binding, as the runtime gives them back.
    outputs: Names<'static>,
}

pub fn add_hooks<const R: usize>(api: &mut OrtApi) {
    api.CreateIoBinding = create::<R>;
    api.ReleaseIoBinding = release::<R>;
    api.BindInput = bind_input::<R>;
    api.BindOutput = bind_output::<R>;
    api.BindOutputToDevice = bind_output_to_device::<R>;
    api.ClearBoundInputs = clear_inputs::<R>;
    api.ClearBoundOutputs = clear_outputs::<R>;
    api.RunWithBinding = run::<R>;
}

/// Takes the note if the runtime has done as it was asked.
fn noting(status: OrtStatusPtr, binding: *const OrtIoBinding, change: impl FnOnce(&mut Binding)) -> OrtStatusPtr {
    if status.0.is_null() {
        note(|| BINDINGS.change(binding, change));
    }
    status
}

impl Binding {
    unsafe fn add_output(&mut self, name: *const c_char) {
        let name = unsafe { text_of(name) };
        if !self.outputs.contains(&name) {
            self.outputs.push(name.into_owned().into());
        }
    }
}

unsafe extern "system" fn create<const R: usize>(
    session: *mut OrtSession,
    made: *mut *mut OrtIoBinding,
) -> OrtStatusPtr {
    let status = unsafe { (runtime::<R>().api.CreateIoBinding)(session, made) };
    if status.0.is_null() {
        record(|recording| {
            let copies_inputs = session_of(recording, session)?.is_some_and(|session| !session.is_on_cpu());
            BINDINGS.insert(unsafe { *made }, Binding { copies_inputs, ..Binding::default() });
            Ok(())
        });
    }
    status
}

unsafe extern "system" fn release<const R: usize>(binding: *mut OrtIoBinding) {
    note(|| BINDINGS.remove(binding));
    unsafe { (runtime::<R>().api.ReleaseIoBinding)(binding) }
}

unsafe extern "system" fn bind_input<const R: usize>(
    binding: *mut OrtIoBinding,
    name: *const c_char,
    value: *const OrtValue,
) -> OrtStatusPtr {
    let runtime = runtime::<R>();
    unsafe {
        noting((runtime.api.BindInput)(binding, name, value), binding, |notes| {
            let name = text_of(name).into_owned();
            let mut value = runtime.read(value);
            if notes.copies_inputs {
                value = value.into_owned();
            }
            let inputs = Arc::make_mut(&mut notes.inputs);
            match inputs.iter_mut().find(|(bound, _)| *bound == name) {
                Some((_, before)) => *before = value,
                None => inputs.push((name.into(), value)),
            }
        })
    }
}

unsafe extern "system" fn bind_output<const R: usize>(
    binding: *mut OrtIoBinding,
    name: *const c_char,
    value: *const OrtValue,
) -> OrtStatusPtr {
    unsafe {
        noting((runtime::<R>().api.BindOutput)(binding, name, value), binding, |notes| {
            notes.add_output(name)
        })
    }
}

unsafe extern "system" fn bind_output_to_device<const R: usize>(
    binding: *mut OrtIoBinding,
    name: *const c_char,
    memory: *const OrtMemoryInfo,
) -> OrtStatusPtr {
    let own = runtime::<R>().api.BindOutputToDevice;
    unsafe { noting(own(binding, name, memory), binding, |notes| notes.add_output(name)) }
}

unsafe extern "system" fn clear_inputs<const R: usize>(binding: *mut OrtIoBinding) {
    note(|| BINDINGS.change(binding, |notes| notes.inputs = Arc::default()));
    unsafe { (runtime::<R>().api.ClearBoundInputs)(binding) }
}

unsafe extern "system" fn clear_outputs<const R: usize>(binding: *mut OrtIoBinding) {
    note(|| BINDINGS.change(binding, |notes| notes.outputs.clear()));
    unsafe { (runtime::<R>().api.ClearBoundOutputs)(binding) }
}

unsafe extern "system" fn run<const R: usize>(
    session: *mut OrtSession,
    options: *const OrtRunOptions,
    binding: *const OrtIoBinding,
) -> OrtStatusPtr {
    let runtime = runtime::<R>();
    let notes = note(|| BINDINGS.get(binding)).flatten().unwrap_or_default();
    let begun = runs::begin(session, ptr::null(), || (&*notes.inputs, notes.outputs));
    unsafe {
        let status = runs::in_call(|| (runtime.api.RunWithBinding)(session, options, binding));
        if let Some(begun) = begun {
            let mut outputs = Vec::new();
            if status.0.is_null() {
                outputs = bound_outputs(runtime, binding).unwrap_or_default();
            }
            runs::end(runtime, begun, status, &outputs);
            outputs.into_iter().for_each(|output| (runtime.api.ReleaseValue)(output));
        }
        status
    }
}

/// The caller releases them.
unsafe fn bound_outputs(runtime: &Runtime, binding: *const OrtIoBinding) -> Option<Vec<*mut OrtValue>> {
    let mut start = ptr::null_mut();
    let mut count = 0;
    unsafe {
        let status = (runtime.api.GetBoundOutputValues)(binding, runtime.allocator()?, &mut start, &mut count);
        if !runtime.succeeded(status) || start.is_null() {
            return None;
        }
        let outputs = list_of(start, count).to_vec();
        runtime.free(start);
        Some(outputs)
    }
}
