//! Putting our hooks in the runtime's table of functions, and keeping the functions that they replace.

use std::{
    fs::File,
    mem::{self, offset_of},
    ptr,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use ort_sys::{OrtApi, OrtApiBase, OrtStatusPtr};

use super::{adapters, bindings, options, providers, recording, runs, sessions, text_of};
use crate::guard::lock;

const WORD: usize = size_of::<usize>();
const WORDS: usize = size_of::<OrtApi>() / WORD;

/// Each version of the API with the offset of its last function. A table ends there, and other data follow.
const LAST_FUNCTIONS: [(u32, usize); 20] = [
    (1, offset_of!(OrtApi, ReleaseCustomOpDomain)),
    (2, offset_of!(OrtApi, ReleaseModelMetadata)),
    (3, offset_of!(OrtApi, AddFreeDimensionOverrideByName)),
    (4, offset_of!(OrtApi, ReleaseAvailableProviders)),
    (5, offset_of!(OrtApi, SetGlobalSpinControl)),
    (6, offset_of!(OrtApi, ReleaseArenaCfg)),
    (7, offset_of!(OrtApi, GetCurrentGpuDeviceId)),
    (8, offset_of!(OrtApi, CreateSessionFromArrayWithPrepackedWeightsContainer)),
    (9, offset_of!(OrtApi, GetSparseTensorIndices)),
    (10, offset_of!(OrtApi, SynchronizeBoundOutputs)),
    (11, offset_of!(OrtApi, SessionOptionsAppendExecutionProvider_MIGraphX)),
    (12, offset_of!(OrtApi, ReleaseKernelInfo)),
    (13, offset_of!(OrtApi, ReleaseCANNProviderOptions)),
    (14, offset_of!(OrtApi, GetSessionConfigEntry)),
    (15, offset_of!(OrtApi, GetBuildInfoString)),
    (16, offset_of!(OrtApi, KernelContext_GetResource)),
    (17, offset_of!(OrtApi, SessionOptionsAppendExecutionProvider_OpenVINO_V2)),
    (18, offset_of!(OrtApi, AddExternalInitializersFromMemory)),
    (20, offset_of!(OrtApi, SetEpDynamicOptions)),
    (22, offset_of!(OrtApi, SessionOptionsSetEpSelectionPolicyDelegate)),
];

/// A process may load several copies of the library. Each has hooks of its own, which know it by their parameter `R`.
static RUNTIMES: [OnceLock<Runtime>; 4] = [const { OnceLock::new() }; 4];
const ADD_HOOKS: [fn(&mut OrtApi); 4] = [add_hooks::<0>, add_hooks::<1>, add_hooks::<2>, add_hooks::<3>];

pub struct Runtime {
    /// The runtime's own functions. Those that its version lacks must not be called.
    pub api: OrtApi,
    /// Such as `1.22.0`.
    pub version: String,
    /// The newest version of the API that it has.
    pub api_version: u32,
    table: usize,
}

pub fn runtime<const R: usize>() -> &'static Runtime {
    RUNTIMES[R].get().expect("a runtime is noted before it is hooked")
}

impl Runtime {
    /// The status stays the program's.
    pub unsafe fn error_of(&self, status: OrtStatusPtr) -> Option<String> {
        (!status.0.is_null()).then(|| unsafe { text_of((self.api.GetErrorMessage)(status.0)) }.into_owned())
    }

    /// For the status of a call of our own.
    pub unsafe fn succeeded(&self, status: OrtStatusPtr) -> bool {
        if !status.0.is_null() {
            unsafe { (self.api.ReleaseStatus)(status.0) };
        }
        status.0.is_null()
    }
}

fn add_hooks<const R: usize>(api: &mut OrtApi) {
    adapters::add_hooks::<R>(api);
    bindings::add_hooks::<R>(api);
    options::add_hooks::<R>(api);
    providers::add_hooks::<R>(api);
    runs::add_hooks::<R>(api);
    sessions::add_hooks::<R>(api);
}

extern "C" fn missing() {
    unreachable!("this version of ONNX Runtime lacks the function");
}

/// Does nothing to a table that has been hooked.
pub fn hook(base: &OrtApiBase) {
    static HOOKING: Mutex<()> = Mutex::new(());
    let Some(recording) = recording() else { return };
    // SAFETY: every version has these two, and gives one table whichever version is asked for.
    let (table, version) = unsafe { ((base.GetApi)(1), text_of((base.GetVersionString)())) };
    let _alone = lock(&HOOKING);
    if table.is_null()
        || RUNTIMES
            .iter()
            .filter_map(OnceLock::get)
            .any(|known| known.table == table.addr())
    {
        return;
    }
    // For the message about a program that made no call.
    _ = File::create(recording.journal.folder().join("runtime"));
    // SAFETY: it is the table of that version.
    if let Err(why) = unsafe { hook_table(table.cast_mut().cast(), &version) } {
        recording
            .journal
            .stop(&format!("ONNX Runtime {version} cannot be recorded: {why}"));
    }
}

unsafe fn hook_table(table: *mut usize, version: &str) -> Result<(), &'static str> {
    // Asking for a version that it lacks would make it print a complaint.
    let api_version = version.strip_prefix("1.").and_then(|rest| rest.split('.').next()?.parse().ok());
    let api_version: u32 = api_version.ok_or("its version is not known")?;
    let last = LAST_FUNCTIONS.iter().rfind(|&&(since, _)| since <= api_version);
    let len = last.map_or(LAST_FUNCTIONS[0].1, |&(_, offset)| offset) / WORD + 1;
    let index = RUNTIMES.iter().position(|slot| slot.get().is_none());
    let index = index.ok_or("too many copies are loaded")?;

    let mut own = [missing as *const () as usize; WORDS];
    // SAFETY: the table has `len` functions, and `OrtApi` is a list of functions.
    let as_api = |words| unsafe { mem::transmute::<[usize; WORDS], OrtApi>(words) };
    unsafe { ptr::copy_nonoverlapping(table, own.as_mut_ptr(), len) };
    let mut hooked = as_api(own);
    ADD_HOOKS[index](&mut hooked);
    let hooked = unsafe { mem::transmute::<OrtApi, [usize; WORDS]>(hooked) };

    if !unsafe { make_writable(table, len) } {
        return Err("its table is sealed");
    }
    RUNTIMES[index].get_or_init(|| Runtime {
        api: as_api(own),
        version: version.into(),
        api_version,
        table: table.addr(),
    });
    for place in (0..len).filter(|&place| hooked[place] != own[place]) {
        // SAFETY: the place is in the table. Another thread may be reading it.
        unsafe { AtomicUsize::from_ptr(table.add(place)) }.store(hooked[place], Ordering::Release);
    }
    Ok(())
}

/// The pages stay so, since they may also hold data that the runtime writes.
unsafe fn make_writable(table: *mut usize, len: usize) -> bool {
    unsafe {
        let before = table.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::mprotect(table.byte_sub(before).cast(), before + len * WORD, libc::PROT_READ | libc::PROT_WRITE) == 0
    }
}
