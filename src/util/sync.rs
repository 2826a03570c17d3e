//! Runs a closure on several threads.

use parking_lot::Mutex;

/// Returns `map(item)` for each of `items`, in order. Each of up to `thread_count` threads takes one item at a time.
pub(crate) fn map_in_parallel<T, U: Send>(
    thread_count: usize,
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator + Send>,
    map: impl Fn(T) -> U + Sync,
) -> Vec<U> {
    let items = items.into_iter();
    let thread_count = thread_count.min(items.len());
    let mut results: Vec<Option<U>> = (0..items.len()).map(|_| None).collect();
    let pending = Mutex::new(items.zip(&mut results));
    run_on_threads(thread_count, &|| {
        while let Some((item, result)) = { pending.lock().next() } {
            *result = Some(map(item));
        }
    });
    drop(pending);
    results.into_iter().flatten().collect()
}

/// Runs `task` on the current thread and on `thread_count - 1` new threads, and returns all results.
///
/// A panic in any thread is propagated to the caller.
pub(crate) fn run_in_parallel<T: Send>(thread_count: usize, task: impl Fn() -> T + Sync) -> Vec<T> {
    let results = Mutex::new(Vec::new());
    run_on_threads(thread_count, &|| {
        let result = task();
        results.lock().push(result);
    });
    results.into_inner()
}

/// It is not generic, so that the code that starts threads is compiled once.
fn run_on_threads(thread_count: usize, task: &(dyn Fn() + Sync)) {
    std::thread::scope(|scope| {
        let handles: Vec<_> = (1..thread_count).map(|_| scope.spawn(task)).collect();
        task();
        for handle in handles {
            handle.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    });
}
