//! The CPU and memory resources that are available to this process, and a hint on how to page its memory.

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

/// Returns the available parallelism, or 1 if it is unknown.
pub(crate) fn get_core_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Asks the kernel to back `values` with transparent huge pages, which take fewer page faults and TLB misses. It is only
/// a hint, and does nothing on systems other than Linux.
pub(crate) fn request_huge_pages<T>(values: &[T]) {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    let start = values.as_ptr().cast::<u8>();
    let offset = start.align_offset(HUGE_PAGE_BYTES);
    #[cfg(target_os = "linux")]
    if let Some(length) = size_of_val(values).checked_sub(offset) {
        let length = length - length % HUGE_PAGE_BYTES;
        // SAFETY: the range is page-aligned and within `values`, and this advice does not change their content.
        unsafe { libc::madvise(start.add(offset).cast_mut().cast(), length, libc::MADV_HUGEPAGE) };
    }
    let _ = offset;
}

/// Returns the cgroup's memory limit, or else the machine's memory, capped by the address space limit (`RLIMIT_AS`).
pub(crate) fn get_memory_limit_bytes() -> Result<u64, sysinfo::Error> {
    let mut system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()))?;
    let own_cgroup = sysinfo::get_current_pid().ok().and_then(|pid| {
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
        system.process(pid)?.cgroup_limits()
    });
    let address_space = rlimit::Resource::AS.get_soft().unwrap_or(u64::MAX);
    Ok(own_cgroup.map_or(system.total_memory(), |limits| limits.total_memory).min(address_space))
}
