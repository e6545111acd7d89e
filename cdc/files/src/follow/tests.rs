//! The follower on a real folder, with a clock that the tests move.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{FileExt, symlink};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use super::content::Stat;
use super::file::SECOND_NS;
use super::*;

const MAX_LINE_BYTES: usize = 400_000;
const NOTHING: [&str; 0] = [];

struct Logs {
    folder: TempDir,
    settings: Settings,
    follower: Follower,
    stored: BTreeMap<u64, Cursor>,
    now_ns: i64,
    skip: BTreeSet<(u64, u64)>,
    too_long: Option<Place>,
    /// Each line that was read, with its file's name and its offset.
    places: Vec<(String, u64)>,
}

impl Logs {
    fn new(glob: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings {
            pattern: FilePattern::new(&format!("{}/{glob}", folder.path().display())).unwrap(),
            guard: Guard::default(),
            max_line_bytes: MAX_LINE_BYTES,
            max_files: 1000,
            rotate_wait_ns: 5 * SECOND_NS,
        };
        let now_ns = Stat::from(&folder.path().metadata().unwrap()).changed_ns;
        let follower =
            Follower::new(settings.clone(), Progress { started_ns: now_ns, last_number: 0 }, BTreeMap::new());
        let (stored, skip, places) = Default::default();
        Self { folder, settings, follower, stored, now_ns, skip, too_long: None, places }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn open(&self, name: &str) -> File {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        OpenOptions::new().create(true).append(true).open(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.open(name).write_all(bytes.as_ref()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn copy(&self, from: &str, to: &str) {
        fs::write(self.path(to), fs::read(self.path(from)).unwrap()).unwrap();
    }

    fn truncate(&self, name: &str) {
        self.open(name).set_len(0).unwrap();
    }

    fn delete(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn gzip(&self, name: &str) {
        let mut archive = GzEncoder::new(self.open(&format!("{name}.gz")), Compression::fast());
        archive.write_all(&fs::read(self.path(name)).unwrap()).unwrap();
        archive.finish().unwrap().set_modified(self.path(name).metadata().unwrap().modified().unwrap()).unwrap();
        self.delete(name);
    }

    fn wait(&mut self, seconds: i64) {
        self.now_ns += seconds * SECOND_NS;
    }

    /// As after a kill: only what was stored is left.
    fn restart(&mut self) {
        self.follower = Follower::new(self.settings.clone(), self.follower.progress(), self.stored.clone());
    }

    fn follow(&mut self, glob: &str) {
        self.settings.pattern = FilePattern::new(self.path(glob).to_str().unwrap()).unwrap();
        self.restart();
    }

    /// Returns how many cursors changed.
    fn store(&mut self) -> usize {
        let changes = self.follower.take_changes();
        for (number, cursor) in &changes {
            match cursor {
                Some(cursor) => self.stored.insert(*number, cursor.clone()),
                None => self.stored.remove(number),
            };
        }
        changes.len()
    }

    fn step(&mut self) -> Vec<String> {
        let step = self.follower.read(&self.skip, self.now_ns);
        self.too_long = step.too_long;
        let mut lines = Vec::new();
        for chunk in &step.chunks {
            for line in chunk.lines() {
                self.places.push((crate::pattern::split(&chunk.path).1.to_owned(), line.offset));
                lines.push(format!("{}{}", line.bytes.escape_ascii(), if line.is_unterminated { "…" } else { "" }));
            }
        }
        lines
    }

    /// One look, and all that it finds.
    fn lines(&mut self) -> Vec<String> {
        self.follower.look(self.now_ns);
        let mut lines = self.step();
        while !self.follower.is_idle() && self.too_long.is_none() {
            lines.extend(self.step());
        }
        self.store();
        lines
    }

    /// Nothing more comes, now, later or after a restart, and no gap is noted.
    #[track_caller]
    fn assert_settled(&mut self) {
        for _ in 0..2 {
            assert_eq!(self.lines(), NOTHING);
            self.wait(60);
            assert_eq!(self.lines(), NOTHING);
            assert_eq!(self.follower.take_notes(), NOTHING);
            self.restart();
        }
    }

    #[track_caller]
    fn assert_note(&mut self, text: &str) {
        let notes = self.follower.take_notes();
        assert!(matches!(&notes[..], [note] if note.contains(text)), "{notes:?}");
    }

    fn problems(&self) -> String {
        Vec::from_iter(self.follower.problems().into_values().map(|problem| problem.cause)).join("\n")
    }
}

/// Runs a case while following, and again with a restart wherever it calls the function that it is given.
fn running_and_stopped(glob: &str, case: impl Fn(&mut Logs, fn(&mut Logs))) {
    for stop in [(|_| ()) as fn(&mut Logs), Logs::restart] {
        let mut logs = Logs::new(glob);
        case(&mut logs, stop);
        logs.assert_settled();
    }
}

#[test]
fn a_line_is_its_bytes_without_its_end_and_waits_for_that() {
    running_and_stopped("*.log", |logs, stop| {
        logs.write("a.log", b"\xef\xbb\xbfone\r\n\n\xff\0\r2\nhal");
        assert_eq!(logs.lines(), ["one", "", r"\xff\x00\r2"]);
        stop(logs);
        logs.wait(3600);
        logs.write("a.log", "f\r");
        assert_eq!(logs.lines(), NOTHING);
        logs.write("a.log", "\n");
        assert_eq!(logs.lines(), ["half"]);
        assert_eq!(Vec::from_iter(logs.places.iter().map(|(_, offset)| *offset)), [3, 8, 9, 14]);
    });
}

#[test]
fn a_renamed_file_is_finished_before_its_successor_and_followed_while_it_is_written() {
    for rotated in ["a.log.1", "b.log", "unrelated.txt", "old/a.log.1"] {
        running_and_stopped("*.log", |logs, stop| {
            fs::create_dir(logs.path("old")).unwrap();
            let mut writer = logs.open("a.log");
            writer.write_all(b"1\n").unwrap();
            assert_eq!(logs.lines(), ["1"]);
            stop(logs);
            logs.rename("a.log", rotated);
            logs.write("a.log", "3\n");
            writer.write_all(b"2\n").unwrap();
            assert_eq!(logs.lines(), ["2", "3"], "{rotated}");
            logs.wait(3600);
            assert_eq!(logs.lines(), NOTHING);
            stop(logs);
            writer.write_all(b"late\n").unwrap();
            assert_eq!(logs.lines(), ["late"]);
        });
    }
}

#[test]
fn files_that_were_written_and_rotated_between_two_looks_are_read_in_order_but_not_older_ones() {
    running_and_stopped("a.log", |logs, stop| {
        logs.write("a.log.1", "before the source\n");
        logs.open("a.log.1").set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1)).unwrap();
        logs.write("a.log.bak", "unrelated\n");
        logs.write("a.log", "1\n");
        assert_eq!(logs.lines(), ["1"]);
        stop(logs);
        logs.rename("a.log.1", "a.log.4");
        for (line, rotated) in [("2\n", "a.log.3"), ("3\n", "a.log.2"), ("4\n", "a.log.1")] {
            logs.write("a.log", line);
            logs.rename("a.log", rotated);
        }
        logs.gzip("a.log.3");
        logs.gzip("a.log.2");
        logs.write("a.log", "5\n");
        assert_eq!(logs.lines(), ["2", "3", "4", "5"]);
    });
}

#[test]
fn the_last_line_of_a_rotated_or_deleted_file_is_given_up_on_after_a_rest() {
    for leave in [|logs: &Logs| logs.rename("a.log", "a.log.1"), |logs: &Logs| logs.delete("a.log")] {
        let mut logs = Logs::new("*.log");
        let mut writer = logs.open("a.log");
        writer.write_all(b"1\nsec").unwrap();
        assert_eq!(logs.lines(), ["1"]);
        leave(&logs);
        assert_eq!(logs.lines(), NOTHING);
        logs.wait(4);
        writer.write_all(b"ond\nthi").unwrap();
        assert_eq!(logs.lines(), ["second"]);
        logs.wait(4);
        assert_eq!(logs.lines(), NOTHING);
        logs.wait(1);
        assert_eq!(logs.lines(), ["thi…"]);
        logs.assert_settled();
    }
}

#[test]
fn the_rest_of_a_truncated_file_is_read_from_its_copy_even_if_it_has_outgrown_its_offset() {
    for (glob, copy, is_compressed) in
        [("*.log", "a.log.1", false), ("*", "a.log.1", false), ("*.log", "saved", false), ("*", "a.log.1", true)]
    {
        running_and_stopped(glob, |logs, stop| {
            logs.write("a.log", "header\n1\n");
            assert_eq!(logs.lines(), ["header", "1"]);
            stop(logs);
            logs.write("a.log", "2\n");
            logs.copy("a.log", copy);
            logs.truncate("a.log");
            if is_compressed {
                logs.gzip(copy);
            }
            logs.write("a.log", "header\n3\n4\n5\n");
            assert_eq!(logs.lines(), ["2", "header", "3", "4", "5"], "{glob} {copy}");
        });
    }
}

#[test]
fn a_copy_that_is_seen_before_the_truncation_is_not_read_again() {
    running_and_stopped("a.log*", |logs, stop| {
        logs.write("a.log", "1\n2\n");
        assert_eq!(logs.lines(), ["1", "2"]);
        for part in ["", "1\n", "2\n"] {
            logs.write("a.log.1", part);
            assert_eq!(logs.lines(), NOTHING);
        }
        logs.write("a.log", "between copy and truncation\n");
        assert_eq!(logs.lines(), ["between copy and truncation"]);
        stop(logs);
        logs.truncate("a.log");
        logs.write("a.log", "3\n");
        assert_eq!(logs.lines(), ["3"]);
        logs.assert_note("was written to after it was copied");
    });
}

#[test]
fn a_copy_that_is_opened_just_before_gzip_replaces_it_is_not_read_again() {
    let mut logs = Logs::new("*.log");
    logs.write("app.log", "1\n");
    assert_eq!(logs.lines(), ["1"]);
    logs.copy("app.log", "app.log.1");
    logs.follower.scan(logs.now_ns);
    logs.truncate("app.log");
    logs.gzip("app.log.1");
    logs.write("app.log", "2\n");
    assert_eq!(logs.lines(), ["2"]);
    assert_eq!(logs.follower.take_notes(), NOTHING);
}

#[test]
fn a_truncation_between_a_look_and_its_read_gives_no_torn_line() {
    let mut logs = Logs::new("*.log");
    logs.write("a.log", "1\n");
    assert_eq!(logs.lines(), ["1"]);
    logs.write("a.log", "2\n");
    logs.follower.look(logs.now_ns);
    logs.copy("a.log", "a.log.1");
    logs.truncate("a.log");
    logs.write("a.log", "three\n");
    assert_eq!(logs.step(), NOTHING);
    assert_eq!(logs.lines(), ["2", "three"]);
}

#[test]
fn the_zeros_that_a_writer_without_append_leaves_after_a_truncation_are_no_line() {
    running_and_stopped("*.log", |logs, stop| {
        logs.write("a.log", "1\n");
        assert_eq!(logs.lines(), ["1"]);
        for (round, place) in [(1, 2_000_000), (2, 2_000_002)] {
            stop(logs);
            logs.copy("a.log", &format!("a.log.{round}"));
            File::create(logs.path("a.log")).unwrap().write_all_at(b"2\n", place).unwrap();
            assert_eq!(logs.lines(), ["2"]);
            assert_eq!(logs.places.last().unwrap().1, place);
        }
    });
}

#[test]
fn lines_that_may_be_lost_are_noted_and_a_finished_file_goes_quietly() {
    let mut logs = Logs::new("*.log");
    logs.write("a.log", "1\nhalf");
    assert_eq!(logs.lines(), ["1"]);
    logs.truncate("a.log");
    logs.write("a.log", "2\n");
    assert_eq!(logs.lines(), ["2"]);
    logs.assert_note("no copy of it was found. At least 4 bytes after its byte 2 are lost");

    logs.restart();
    logs.delete("a.log");
    logs.write("a.log", "3\n");
    assert_eq!(logs.lines(), ["3"]);
    logs.assert_note("The lines after its byte 2, if any, are lost");

    logs.rename("a.log", "a.log.1");
    logs.assert_settled();
    logs.delete("a.log.1");
    logs.assert_settled();
    assert_eq!(logs.follower.files.len(), 0);
}

#[test]
fn files_that_begin_alike_or_are_equal_are_all_read() {
    let mut logs = Logs::new("*.log");
    let banner = "banner ".repeat(500);
    logs.write("a.log", format!("{banner}\na\n"));
    logs.write("b.log", format!("{banner}\nb\n"));
    assert_eq!(logs.lines(), [&banner, "a", &banner, "b"]);
    logs.write("c.log", format!("{banner}\na\n"));
    assert_eq!(logs.lines(), NOTHING);
    logs.wait(6);
    assert_eq!(logs.lines(), [&banner, "a"]);
    logs.assert_settled();
}

#[test]
fn a_used_inode_is_another_file_also_without_birth_times() {
    let mut logs = Logs::new("*.log");
    logs.write("a.log", "same\nold\n");
    assert_eq!(logs.lines(), ["same", "old"]);
    logs.stored.values_mut().for_each(|cursor| cursor.born_ns = None);
    logs.restart();
    logs.rename("a.log", "b.log");
    fs::write(logs.path("b.log"), "same\nnew\nand longer\n").unwrap();
    assert_eq!(logs.lines(), ["same", "new", "and longer"]);
    logs.assert_note("a.log was truncated or overwritten");
}

#[test]
fn a_file_with_a_new_inode_goes_on_only_if_enough_of_it_is_the_same() {
    for (first, expected, note) in [("1".repeat(2000), 1, "taken for the same"), ("1".to_owned(), 2, "may be repeated")]
    {
        let mut logs = Logs::new("*.log");
        logs.write("a.log", format!("{first}\n"));
        assert_eq!(logs.lines().len(), 1);
        logs.restart();
        logs.write("restored", format!("{first}\n2\n"));
        logs.rename("restored", "a.log");
        assert_eq!(logs.lines().len(), expected);
        logs.assert_note(note);
    }
}

#[test]
fn links_are_one_file_which_is_followed_where_it_really_is() {
    running_and_stopped("containers/*.log", |logs, stop| {
        logs.write("pods/0.log", "1\n");
        fs::create_dir(logs.path("containers")).unwrap();
        symlink(logs.path("pods/0.log"), logs.path("containers/app.log")).unwrap();
        symlink("../pods/0.log", logs.path("containers/same.log")).unwrap();
        symlink("nowhere", logs.path("containers/broken.log")).unwrap();
        assert_eq!(logs.lines(), ["1"]);
        stop(logs);
        for (line, rotated) in [("2\n", "pods/0.log.20240229-100000"), ("3\n", "pods/0.log.20240229-110000")] {
            logs.write("pods/0.log", line);
            logs.rename("pods/0.log", rotated);
        }
        logs.write("pods/0.log", "4\n");
        fs::hard_link(logs.path("pods/0.log"), logs.path("containers/hard.log")).unwrap();
        assert_eq!(logs.lines(), ["2", "3", "4"]);
        assert!(logs.places.iter().all(|(name, _)| name == "app.log"));
    });
}

#[test]
fn what_cannot_be_read_is_named_and_stops_nothing_else() {
    let mut logs = Logs::new("*.log");
    rustix::fs::mkfifoat(rustix::fs::CWD, logs.path("pipe.log"), rustix::fs::Mode::RWXU).unwrap();
    fs::create_dir(logs.path("folder.log")).unwrap();
    symlink("circle.log", logs.path("circle.log")).unwrap();
    logs.write("zstd.log", b"\x28\xb5\x2f\xfd\n");
    logs.write("utf16.log", b"\xff\xfea\0\n\0");
    logs.write("damaged.log", b"\x1f\x8b\x08\0\0\0\0\0\0\0\xff\xff\xff\n");
    logs.write("good.log", "1\n");
    assert_eq!(logs.lines(), ["1"]);
    let problems = logs.follower.problems();
    let names = Vec::from_iter(problems.keys().map(|path| crate::pattern::split(path).1));
    assert_eq!(names, ["circle.log", "damaged.log", "pipe.log", "utf16.log", "zstd.log"]);
}

#[test]
fn the_nodes_own_files_are_not_read_by_any_name() {
    let mut logs = Logs::new("**/*");
    for name in ["logweir.yaml", "logweir.yaml.bak", "bucket/commits/1", "bucket.log"] {
        logs.write(name, format!("{name}\n"));
    }
    logs.write("tls", "-----BEGIN PRIVATE KEY-----\n");
    symlink(logs.path("bucket/commits/1"), logs.path("soft")).unwrap();
    fs::hard_link(logs.path("logweir.yaml"), logs.path("hard")).unwrap();
    logs.settings.guard = Guard::of_node(&[logs.path("logweir.yaml"), logs.path("bucket")]);
    logs.restart();
    assert_eq!(logs.lines(), ["bucket.log"]);
    assert_eq!(logs.follower.problems().len(), 6, "{}", logs.problems());
}

#[test]
fn a_line_past_the_limit_holds_its_file_until_it_is_skipped() {
    let mut logs = Logs::new("*.log");
    let longest = "x".repeat(MAX_LINE_BYTES);
    logs.write("a.log", format!("{longest}\r\n{longest}y"));
    assert_eq!(logs.lines(), [longest.as_str()]);
    let place = logs.too_long.clone().unwrap();
    assert_eq!(place.offset, MAX_LINE_BYTES as u64 + 2);
    logs.restart();
    logs.skip.insert((place.number, place.offset));
    assert_eq!(logs.lines(), NOTHING);
    logs.skip.clear();
    logs.restart();
    logs.write("a.log", "its end\nnext\n");
    assert_eq!(logs.lines(), ["next"]);
}

#[test]
fn a_start_at_the_end_keeps_the_line_that_is_being_written() {
    let mut logs = Logs::new("*");
    logs.write("a.log", format!("old\n{}", "h".repeat(2000)));
    logs.write("b.log", "on");
    logs.write("c.log", "archived\n");
    logs.gzip("c.log");
    logs.follower.look(logs.now_ns);
    logs.follower.start_at_end();
    logs.store();
    logs.restart();
    logs.write("a.log", "\n");
    logs.write("b.log", "ly\n");
    assert_eq!(logs.lines(), ["h".repeat(2000), "only".to_owned()]);
    logs.assert_settled();
}

#[test]
fn a_file_that_leaves_the_glob_or_the_disk_and_returns_is_not_read_twice() {
    let mut logs = Logs::new("x/*.log");
    logs.write("x/a.log", "1\n");
    assert_eq!(logs.lines(), ["1"]);
    logs.follow("x/b.log");
    logs.write("x/a.log", "2\n");
    logs.assert_settled();
    logs.follow("x/*.log");
    assert_eq!(logs.lines(), ["2"]);

    logs.restart();
    logs.rename("x", "unmounted");
    assert_eq!(logs.lines(), NOTHING);
    logs.assert_note("moved out of its folder");
    logs.rename("unmounted", "x");
    logs.write("x/a.log", "3\n");
    assert_eq!(logs.lines(), ["3"]);
}

#[test]
fn many_files_take_few_descriptors_and_only_a_changed_one_is_stored() {
    let mut logs = Logs::new("*.log");
    (0..1001).for_each(|number| logs.write(&format!("{number:04}.log"), format!("header\n{number}\n")));
    assert_eq!(logs.lines().len(), 2000);
    assert!(logs.problems().contains("1000.log and any later files are not read"));
    assert_eq!(logs.follower.files.values().filter(|file| file.content.is_some()).count(), OPEN_FILES_MAX);
    logs.write("0007.log", "more\n");
    logs.follower.look(logs.now_ns);
    assert_eq!(logs.step(), ["more"]);
    assert_eq!(logs.store(), 1);
}

/// Writes numbered lines in pieces, and rotates them as logrotate would, a step at a time.
struct Rotator {
    seed: u64,
    random: StdRng,
    logs: Logs,
    read: Vec<String>,
    /// The lines that are read and not stored, which a kill takes back.
    unstored: usize,
    stored_progress: Progress,
    written: usize,
    rotated: Vec<bool>,
}

impl Rotator {
    /// The follower may get to run, and may be killed at any point.
    fn interleave(&mut self) {
        for _ in 0..self.random.random_range(0..3) {
            match self.random.random_range(0..8) {
                0 => self.kill(),
                1..=3 => self.logs.follower.look(self.logs.now_ns),
                _ => {
                    let lines = self.logs.step();
                    self.unstored += lines.len();
                    self.read.extend(lines);
                }
            }
            if self.random.random_bool(0.7) {
                self.logs.store();
                self.stored_progress = self.logs.follower.progress();
                self.unstored = 0;
            }
        }
    }

    /// An empty file has no bytes by which to know its archive.
    fn assert_no_gap(&mut self) {
        let notes = self.logs.follower.take_notes();
        assert!(notes.iter().all(|note| note.contains("It was empty")), "seed {}: {notes:?}", self.seed);
    }

    fn kill(&mut self) {
        self.assert_no_gap();
        self.read.truncate(self.read.len() - std::mem::take(&mut self.unstored));
        self.logs.follower.progress = self.stored_progress;
        self.logs.restart();
    }

    fn write(&mut self) {
        let line = format!("{} {}\n", self.written, "x".repeat(self.random.random_range(0..600)));
        let (first, rest) = line.split_at(self.random.random_range(0..line.len()));
        self.written += 1;
        self.logs.write("a.log", first);
        self.interleave();
        self.logs.write("a.log", rest);
    }

    fn rotate(&mut self) {
        for (index, is_compressed) in self.rotated.clone().into_iter().enumerate().rev() {
            let suffix = if is_compressed { ".gz" } else { "" };
            self.logs.rename(&format!("a.log.{}{suffix}", index + 1), &format!("a.log.{}{suffix}", index + 2));
            self.interleave();
        }
        if self.random.random_bool(0.5) {
            self.logs.rename("a.log", "a.log.1");
            self.interleave();
            self.logs.write("a.log", "");
        } else {
            self.logs.copy("a.log", "a.log.1");
            self.interleave();
            self.logs.truncate("a.log");
        }
        self.interleave();
        self.rotated.insert(0, self.random.random_bool(0.3));
        if self.rotated[0] {
            self.logs.gzip("a.log.1");
        }
    }
}

#[test]
fn any_mix_of_writes_rotations_and_kills_gives_each_line_once_and_in_order() {
    for seed in 0..200 {
        let mut logs = Logs::new(if seed % 2 == 0 { "*.log" } else { "a.log*" });
        logs.write("a.log", "");
        assert_eq!(logs.lines(), NOTHING);
        let (random, stored_progress) = (StdRng::seed_from_u64(seed), logs.follower.progress());
        let mut run = Rotator {
            seed,
            random,
            logs,
            read: Vec::new(),
            unstored: 0,
            stored_progress,
            written: 0,
            rotated: Vec::new(),
        };
        for _ in 0..25 {
            if run.random.random_bool(0.2) {
                run.rotate()
            } else {
                run.write()
            }
            run.interleave();
        }
        run.read.extend(run.logs.lines());
        let numbers = Vec::from_iter(run.read.iter().map(|line| line.split(' ').next().unwrap().parse::<usize>().ok()));
        assert_eq!(numbers, Vec::from_iter((0..run.written).map(Some)), "seed {seed}");
        run.assert_no_gap();
        run.logs.assert_settled();
    }
}
