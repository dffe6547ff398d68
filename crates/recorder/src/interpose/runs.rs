//! The hooks that record a call: `Run` and `RunAsync`.

use std::{
    borrow::Cow,
    cell::Cell,
    ffi::{c_char, c_void},
    sync::{Arc, Mutex},
};

use ort_sys::{OrtApi, OrtRunOptions, OrtSession, OrtStatusPtr, OrtValue, RunAsyncCallbackFn};

use super::{
    adapters, list_of, record,
    sessions::session_of,
    site,
    table::{Runtime, runtime},
    text_of,
};
use crate::{
    guard::lock,
    recording::{Call, Names, Request},
    value::Value,
};

type Texts = *const *const c_char;
pub type Ports<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

thread_local! {
    /// A call inside a call is a custom operator's own business, or the same call seen through the user's shim.
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

pub fn add_hooks<const R: usize>(api: &mut OrtApi) {
    api.Run = run::<R>;
    api.RunAsync = run_async::<R>;
}

/// `None` if the call is not recorded. `ports` gives its inputs, and the names of the outputs that it wants.
/// `options` are null for the kinds of call in which the runtime ignores adapters: all but `Run`.
pub fn begin<'a, Inputs: AsRef<[(Cow<'a, str>, Value<'a>)]>>(
    session: *const OrtSession,
    options: *const OrtRunOptions,
    ports: impl FnOnce() -> (Inputs, Names<'a>),
) -> Option<(Call, Names<'a>)> {
    if IS_IN_CALL.get() || session.is_null() {
        return None;
    }
    record(|recording| {
        let Some(session) = session_of(recording, session)? else {
            return Ok(None);
        };
        let (inputs, wanted) = ports();
        let request = Request {
            site: &site::of_caller(),
            thread: &site::thread_name(),
            inputs: inputs.as_ref(),
            wanted: &wanted,
            adapters: adapters::active_in(options),
        };
        Ok(Some((recording.begin_call(&session, request)?, wanted)))
    })?
}

pub fn in_call(call: impl FnOnce() -> OrtStatusPtr) -> OrtStatusPtr {
    let was_in_call = IS_IN_CALL.replace(true);
    let status = call();
    IS_IN_CALL.set(was_in_call);
    status
}

/// `outputs` are read only if the status is good.
pub unsafe fn end(runtime: &Runtime, (call, wanted): (Call, Names), status: OrtStatusPtr, outputs: &[*mut OrtValue]) {
    record(|recording| unsafe {
        if let Some(error) = runtime.error_of(status) {
            return recording.end_call(call, Err(error));
        }
        let outputs = outputs.iter().map(|&output| runtime.read(output));
        recording.end_call(call, Ok(&wanted.into_iter().zip(outputs).collect::<Ports>()))
    });
}

unsafe fn names_of<'a>(names: Texts, count: usize) -> Names<'a> {
    unsafe { list_of(names, count).iter().map(|&name| text_of(name)).collect() }
}

unsafe fn inputs_of<'a>(runtime: &Runtime, names: Texts, values: *const *const OrtValue, count: usize) -> Ports<'a> {
    unsafe {
        let named = list_of(names, count).iter().zip(list_of(values, count));
        named.map(|(&name, &value)| (text_of(name), runtime.read(value))).collect()
    }
}

unsafe extern "system" fn run<const R: usize>(
    session: *mut OrtSession,
    options: *const OrtRunOptions,
    input_names: Texts,
    inputs: *const *const OrtValue,
    input_count: usize,
    output_names: Texts,
    output_count: usize,
    outputs: *mut *mut OrtValue,
) -> OrtStatusPtr {
    let runtime = runtime::<R>();
    unsafe {
        let ports = || (inputs_of(runtime, input_names, inputs, input_count), names_of(output_names, output_count));
        let begun = begin(session, options, ports);
        let status = in_call(|| {
            (runtime.api.Run)(session, options, input_names, inputs, input_count, output_names, output_count, outputs)
        });
        if let Some(begun) = begun {
            end(runtime, begun, status, list_of(outputs, output_count));
        }
        status
    }
}

/// An asynchronous call. It is ended by the callback, or by the hook if the runtime refuses to start it.
struct Pending {
    begun: Mutex<Option<(Call, Names<'static>)>>,
    callback: RunAsyncCallbackFn,
    user_data: usize,
}

impl Pending {
    unsafe fn end(&self, runtime: &Runtime, status: OrtStatusPtr, outputs: &[*mut OrtValue]) {
        if let Some(begun) = lock(&self.begun).take() {
            unsafe { end(runtime, begun, status, outputs) };
        }
    }
}

unsafe extern "system" fn run_async<const R: usize>(
    session: *mut OrtSession,
    options: *const OrtRunOptions,
    input_names: Texts,
    inputs: *const *const OrtValue,
    input_count: usize,
    output_names: Texts,
    output_count: usize,
    outputs: *mut *mut OrtValue,
    callback: RunAsyncCallbackFn,
    user_data: *mut c_void,
) -> OrtStatusPtr {
    let runtime = runtime::<R>();
    unsafe {
        let own = runtime.api.RunAsync;
        let start = |callback, data| {
            own(
                session,
                options,
                input_names,
                inputs,
                input_count,
                output_names,
                output_count,
                outputs,
                callback,
                data,
            )
        };
        let ports = || (inputs_of(runtime, input_names, inputs, input_count), names_of(output_names, output_count));
        let Some((call, wanted)) = begin(session, std::ptr::null(), ports) else {
            return start(callback, user_data);
        };
        let wanted = wanted.into_iter().map(|name| name.into_owned().into()).collect();
        let pending = Arc::new(Pending {
            begun: Mutex::new(Some((call, wanted))),
            callback,
            user_data: user_data.expose_provenance(),
        });
        // If the runtime never calls back, this reference is lost. That is safer than to guess whether it will.
        let for_callback = Arc::into_raw(pending.clone());
        let status = in_call(|| start(Some(returned::<R>), for_callback.cast_mut().cast()));
        if !status.0.is_null() {
            pending.end(runtime, status, &[]);
        }
        status
    }
}

unsafe extern "C" fn returned<const R: usize>(
    pending: *mut c_void,
    outputs: *mut *mut OrtValue,
    count: usize,
    status: OrtStatusPtr,
) {
    unsafe {
        let pending = Arc::from_raw(pending.cast::<Pending>());
        pending.end(runtime::<R>(), status, list_of(outputs, count));
        if let Some(callback) = pending.callback {
            callback(std::ptr::with_exposed_provenance_mut(pending.user_data), outputs, count, status);
        }
    }
}
