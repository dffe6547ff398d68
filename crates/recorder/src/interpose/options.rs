//! The hooks that note a session's options. The runtime has no way to read most of them back.

use std::{
    collections::BTreeMap,
    ffi::{c_char, c_int, c_void},
};

use lineage_journal::frames::Setup;
use ort_sys::{
    ExecutionMode, GraphOptimizationLevel, OrtApi, OrtCustomOpDomain, OrtSessionOptions, OrtStatusPtr, OrtValue,
};

use super::{handles::Handles, list_of, note, table::runtime, text_of};
use crate::session::Supplied;

pub static OPTIONS: Handles<Options> = Handles::new();

/// The weights are left in the program's memory, which must hold them until the session is made.
#[derive(Clone, Default)]
pub struct Options {
    pub setup: Setup,
    pub initializers: Vec<Supplied<'static>>,
    pub files: Vec<(String, &'static [u8])>,
    pub providers: Vec<String>,
    /// Whether the runtime is left to choose the providers.
    pub has_provider_policy: bool,
    /// What is only shown.
    pub shown: BTreeMap<String, String>,
}

/// Takes the note if the runtime has taken the option.
pub fn noting(
    status: OrtStatusPtr,
    options: *const OrtSessionOptions,
    change: impl FnOnce(&mut Options),
) -> OrtStatusPtr {
    if status.0.is_null() {
        note(|| OPTIONS.change(options, change));
    }
    status
}

/// Hooks functions that take options and other arguments. Each body gets our notes on those options.
macro_rules! option_hooks {
    ($api:ident, $($function:ident($($argument:ident: $type:ty),*) => |$notes:ident| $body:expr;)*) => {$(
        #[allow(non_snake_case)]
        unsafe extern "system" fn $function<const R: usize>(
            options: *mut OrtSessionOptions,
            $($argument: $type),*
        ) -> OrtStatusPtr {
            unsafe { noting((runtime::<R>().api.$function)(options, $($argument),*), options, |$notes| { $body; }) }
        }
        $api.$function = $function::<R>;
    )*};
}
pub(super) use option_hooks;

type Text = *const c_char;

pub fn add_hooks<const R: usize>(api: &mut OrtApi) {
    api.CloneSessionOptions = clone::<R>;
    api.ReleaseSessionOptions = release::<R>;
    option_hooks! {
        api,
        SetSessionGraphOptimizationLevel(level: GraphOptimizationLevel) => |notes| {
            notes.setup.optimization_level = Some(level as u32)
        };
        AddSessionConfigEntry(key: Text, value: Text) => |notes| {
            notes.setup.config.insert(text_of(key).into(), text_of(value).into())
        };
        AddFreeDimensionOverride(denotation: Text, extent: i64) => |notes| {
            notes.setup.dimensions_by_denotation.insert(text_of(denotation).into(), extent)
        };
        AddFreeDimensionOverrideByName(name: Text, extent: i64) => |notes| {
            notes.setup.dimensions_by_name.insert(text_of(name).into(), extent)
        };

        AddInitializer(name: Text, value: *const OrtValue) => |notes| {
            notes.initializers.push(supplied::<R>(name, value, false))
        };
        AddExternalInitializers(names: *const Text, values: *const *const OrtValue, count: usize) => |notes| {
            let given = list_of(names, count).iter().zip(list_of(values, count));
            notes.initializers.extend(given.map(|(&name, &value)| supplied::<R>(name, value, true)))
        };
        AddExternalInitializersFromMemory(
            names: *const Text, buffers: *const *mut c_char, lengths: *const usize, count: usize
        ) => |notes| {
            let buffers = list_of(buffers, count).iter().zip(list_of(lengths, count));
            let buffers = buffers.map(|(&start, &len)| list_of(start.cast::<u8>(), len));
            notes.files.extend(list_of(names, count).iter().map(|&name| text_of(name).into()).zip(buffers))
        };

        RegisterCustomOpsLibrary(path: Text, handle: *mut *mut c_void) => |notes| notes.add_custom_ops(&text_of(path));
        RegisterCustomOpsLibrary_V2(path: Text) => |notes| notes.add_custom_ops(&text_of(path));
        RegisterCustomOpsUsingFunction(name: Text) => |notes| notes.add_custom_ops(&text_of(name));
        EnableOrtCustomOps() => |notes| notes.add_custom_ops("onnxruntime-extensions");
        AddCustomOpDomain(domain: *mut OrtCustomOpDomain) => |notes| notes.add_custom_ops(OWN_OPERATORS);

        SetIntraOpNumThreads(count: c_int) => |notes| notes.show("intra_op_num_threads", count);
        SetInterOpNumThreads(count: c_int) => |notes| notes.show("inter_op_num_threads", count);
        SetSessionExecutionMode(mode: ExecutionMode) => |notes| notes.show("execution_mode", format_args!("{mode:?}"));
    }
}

/// What a domain is called that the program adds itself.
const OWN_OPERATORS: &str = "its own code";

impl Options {
    pub fn show(&mut self, key: &str, value: impl ToString) {
        self.shown.insert(key.into(), value.to_string());
    }

    fn add_custom_ops(&mut self, source: &str) {
        let sources = &mut self.setup.custom_ops;
        // A library adds its domains as it is registered, and they are not the program's own.
        sources.retain(|known| known != OWN_OPERATORS && known != source);
        sources.push(source.into());
    }
}

unsafe fn supplied<const R: usize>(name: Text, value: *const OrtValue, is_external: bool) -> Supplied<'static> {
    unsafe {
        Supplied {
            name: text_of(name).into(),
            is_external,
            value: runtime::<R>().read(value),
        }
    }
}

unsafe extern "system" fn clone<const R: usize>(
    options: *const OrtSessionOptions,
    copy: *mut *mut OrtSessionOptions,
) -> OrtStatusPtr {
    let status = unsafe { (runtime::<R>().api.CloneSessionOptions)(options, copy) };
    if status.0.is_null() {
        note(|| OPTIONS.insert(unsafe { *copy }, OPTIONS.get(options).unwrap_or_default()));
    }
    status
}

unsafe extern "system" fn release<const R: usize>(options: *mut OrtSessionOptions) {
    note(|| OPTIONS.remove(options));
    unsafe { (runtime::<R>().api.ReleaseSessionOptions)(options) }
}
