//! Whether a thread takes subnormal numbers for zero. ONNX Runtime's kernels follow the thread that calls them.

/// Runs foreign code in that mode, and leaves the thread as it was, whatever the code has set.
#[cfg(target_arch = "x86_64")]
pub(super) fn with_flushing<T>(flushes: bool, call: impl FnOnce() -> T) -> T {
    use std::arch::asm;

    const FLUSH_TO_ZERO: u32 = 1 << 15;
    const DENORMALS_ARE_ZERO: u32 = 1 << 6;
    // SAFETY: only those two bits of the register change, and no arithmetic of ours is done meanwhile.
    let set = |mode: u32| unsafe { asm!("ldmxcsr [{}]", in(reg) &mode, options(nostack, readonly)) };
    let mut before = 0u32;
    unsafe { asm!("stmxcsr [{}]", in(reg) &mut before, options(nostack)) };
    if flushes {
        set(before | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO);
    }
    let result = call();
    set(before);
    result
}

/// ONNX Runtime's option does nothing on other processors.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn with_flushing<T>(_flushes: bool, call: impl FnOnce() -> T) -> T {
    call()
}
