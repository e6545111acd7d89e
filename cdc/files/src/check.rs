//! What `logweir check` and `apply` find out of a file source, by one look at its files.

use capture::{Finding, Options, Problem, Severity};

use crate::follow::{Follower, Progress};
use crate::reader::{PROBLEMS_MAX, blocking, now_ns};
use crate::{Files, options};

pub(crate) async fn check(options: &Options<Files>) -> Vec<Finding> {
    let Ok(settings) = options::settings(options) else { return Vec::new() };
    let mut follower = Follower::new(settings, Progress { started_ns: i64::MAX, last_number: 0 }, Default::default());
    let looked = blocking(move || {
        follower.look(now_ns());
        follower
    });
    let follower = match looked.await {
        Ok(follower) => follower,
        Err(error) => return vec![Finding::from(&error)],
    };
    // Files may be yet to come. But if there are some and none can be read, the glob or the permissions are wrong.
    let severity = if follower.readable_count() == 0 { Severity::Error } else { Severity::Warning };
    let problems = follower.problems().into_values().take(PROBLEMS_MAX);
    let findings = problems.map(|problem| Finding { severity, problem });
    findings.chain(nothing_matches(&follower).map(|problem| Finding { severity: Severity::Warning, problem })).collect()
}

pub(crate) fn nothing_matches(follower: &Follower) -> Option<Problem> {
    (follower.readable_count() == 0 && follower.problems().is_empty())
        .then(|| Problem::new("no file matches the source's `url`", "correct it, unless the files are yet to come"))
}
