//! Places between two durable steps at which a test can end a debug build.

/// Aborts the process if `LOGWEIR_FAIL_POINT` is `name`, or is `name:n` and this is the nth time here.
#[cfg(debug_assertions)]
pub(crate) fn fail_point(name: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    static ARMED: LazyLock<Option<(String, AtomicU64)>> = LazyLock::new(|| {
        let setting = std::env::var("LOGWEIR_FAIL_POINT").ok()?;
        let (name, nth) = setting.split_once(':').unwrap_or((&setting, "1"));
        Some((name.to_owned(), AtomicU64::new(nth.parse().ok()?)))
    });
    if let Some((armed, remaining)) = &*ARMED
        && armed == name
        && remaining.fetch_sub(1, Ordering::Relaxed) == 1
    {
        eprintln!("fail point {name}");
        std::process::abort();
    }
}

#[cfg(not(debug_assertions))]
pub(crate) fn fail_point(_name: &str) {}
