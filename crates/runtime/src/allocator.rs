//! Has glibc's allocator keep little that is free. This is the project's only unsafe code.

/// Call it before the process has a second thread.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code, reason = "the settings have no safe interface")]
pub(crate) fn tune() {
    for (setting, value) in [
        // A task moves between threads, and with an arena each, every one of them grows to the task's peak.
        (libc::M_ARENA_MAX, 1),
        // Or both thresholds rise with the largest status so far, and each of its copies leaves a hole in the heap.
        (libc::M_MMAP_THRESHOLD, 256 << 10),
        (libc::M_TRIM_THRESHOLD, 1 << 20),
    ] {
        // SAFETY: it takes two integers, and no other thread allocates yet. If it fails, the default stays.
        unsafe { libc::mallopt(setting, value) };
    }
}

#[cfg(not(target_env = "gnu"))]
pub(crate) fn tune() {}
