//! What a file's name says of its rotation. Names only suggest which files to look at, and in which order.

use std::collections::HashMap;

use crate::pattern::split;

const SEPARATORS: [char; 4] = ['.', '-', '_', ':'];
/// A suffix below this counts rotations, so a higher one is older. Others are dates.
const GENERATIONS_MAX: u32 = 1000;

fn without_gz(name: &str) -> &str {
    name.strip_suffix(".gz").unwrap_or(name)
}

/// The names of which this could be a rotated form: `app.log` for `app.log.1`, `app.log-20240229` or `app.log.2.gz`.
pub(super) fn live_names(name: &str) -> impl Iterator<Item = &str> {
    let name = without_gz(name);
    let suffix_start = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == 'T' || SEPARATORS.contains(&c)).len();
    let cuts = name.match_indices(SEPARATORS).map(|(at, _)| at).filter(move |at| *at >= suffix_start.max(1));
    cuts.filter_map(|at| {
        let (live, suffix) = name.split_at(at);
        suffix.as_bytes().get(1)?.is_ascii_digit().then_some(live)
    })
}

pub(super) fn is_numbered(path: &str) -> bool {
    live_names(split(path).1).next().is_some()
}

pub(super) fn is_rotation_of(path: &str, live_path: &str) -> bool {
    live_names(split(path).1).any(|name| name == split(live_path).1)
}

/// A path's name, up to its last dot.
pub(super) fn stem(path: &str) -> &str {
    let name = split(path).1;
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// The same for the files of one log, which are read one after another: the path without its name's numbers.
pub(super) fn series(path: &str) -> (&str, String) {
    let (folder, name) = split(path);
    (folder, without_gz(name).replace(|c: char| c.is_ascii_digit() || c == 'T' || SEPARATORS.contains(&c), ""))
}

/// Higher for the older of two files that were modified at the same time.
pub(super) fn generation(path: &str) -> u32 {
    let name = without_gz(split(path).1);
    name.rsplit('.').take(2).find_map(|part| part.parse().ok()).filter(|count| *count < GENERATIONS_MAX).unwrap_or(0)
}

/// The name with `#` for each number.
fn shape(name: &str) -> String {
    let mut shape = String::new();
    for c in without_gz(name).chars() {
        if !c.is_ascii_digit() {
            shape.push(c);
        } else if !shape.ends_with('#') {
            shape.push('#');
        }
    }
    shape
}

/// Knows the rotated files of the logs in one folder by their names.
#[derive(Default)]
pub(super) struct RotatedNames<'a> {
    /// The number of a file of each log, by the name under which the log is written.
    live: HashMap<&'a str, u64>,
    /// Other forms that a log's file was seen to get, such as `app-2024-02-29.log`: by shape, then by the log's stem.
    seen: HashMap<String, HashMap<&'a str, u64>>,
}

impl<'a> RotatedNames<'a> {
    pub fn add(&mut self, number: u64, home: &'a str, location: &str) {
        self.live.insert(split(home).1, number);
        let (name, stem) = (split(location).1, stem(home));
        let has_number = name.strip_prefix(stem).is_some_and(|rest| rest.contains(|c: char| c.is_ascii_digit()));
        if name != split(home).1 && has_number && !is_rotation_of(location, home) {
            self.seen.entry(shape(name)).or_default().insert(stem, number);
        }
    }

    /// The number of a file of the log that this name belongs to.
    pub fn find(&self, name: &str) -> Option<u64> {
        let by_shape = || {
            let stems = if self.seen.is_empty() { None } else { self.seen.get(&shape(name)) }?;
            name.match_indices(SEPARATORS).find_map(|(at, _)| stems.get(name.get(..at)?))
        };
        live_names(name).find_map(|live| self.live.get(live)).or_else(by_shape).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_rotated_names_of_a_followed_log_are_known() {
        let mut names = RotatedNames::default();
        names.add(1, "/x/app.log", "/x/app.log");
        names.add(2, "/x/worker-1.log", "/x/worker-1-2024-02-28.log");
        let known =
            ["app.log.1", "app.log.12.gz", "app.log-20240229", "app.log.2024-02-29T10", "worker-1-2024-02-29.log"];
        assert_eq!(known.map(|name| names.find(name)), [1, 1, 1, 1, 2].map(Some));
        for other in
            ["app.log", "app.log.bak", "app.log1", "app-1.log", "myapp.log.1", "worker-10-2024-02-29.log", ".1"]
        {
            assert_eq!(names.find(other), None, "{other}");
        }
    }
}
