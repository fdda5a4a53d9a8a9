//! Gives freed memory back to the system.

/// glibc keeps what is freed between allocations that are still in use, until it is asked. Blocks.
pub(crate) fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and any thread may call it at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Has glibc unmap each large allocation as it is freed. By default it learns to keep them, up to
/// 64 MiB for each of its many arenas, after a few large bodies. A step allocates nothing so large.
pub(crate) fn unmap_large_blocks_when_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: both only store a number, under the allocator's lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}
