//! The glob in a source's URL, and the walk that finds what it matches.
//!
//! The `glob` crate matches the names. The walk is ours, because it must be bounded and say what it could not list.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::{fs, io};

use capture::Problem;
use glob::{MatchOptions, Pattern};
use percent_encoding::percent_decode_str;

/// How deep `**` goes.
const DEPTH_MAX: usize = 32;
/// The most folder entries that one walk looks at.
const ENTRIES_MAX: usize = 1_000_000;

pub(crate) const EXCLUDE_REMEDY: &str = "add its name to `exclude`";

/// As in a shell.
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

#[derive(Clone, Debug, PartialEq)]
pub struct FilePattern {
    whole: Pattern,
    parts: Vec<Part>,
    exclude: Vec<Pattern>,
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Name(String),
    Wildcard(Pattern),
    AnyFolders,
}

#[derive(Default)]
pub(crate) struct Walk {
    /// Sorted. They need not exist, or be files.
    pub paths: Vec<String>,
    /// Why paths may be missing, by what each is about.
    pub problems: BTreeMap<String, Problem>,
    entries: usize,
}

impl FilePattern {
    pub fn from_url(url: &str) -> Result<Self, String> {
        let rest = url.split_once(':').and_then(|(_, rest)| rest.strip_prefix("//"));
        let path = rest.map(|rest| rest.strip_prefix("localhost").unwrap_or(rest)).filter(|path| path.starts_with('/'));
        let path = path.ok_or("give an absolute path after `file://`, as in file:///var/log/app/*.log")?;
        Self::new(&percent_decode_str(path).decode_utf8().map_err(|_| "the path is not UTF-8")?)
    }

    pub(crate) fn new(path: &str) -> Result<Self, String> {
        if path.ends_with('/') {
            return Err("this names a folder; add the names of its files, as in `*.log`".to_owned());
        }
        if path.contains('\0') {
            return Err("a path cannot hold a zero byte".to_owned());
        }
        let mut names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        names.dedup_by(|one, other| *one == "**" && *other == "**");
        if names.last() == Some(&"**") {
            names.push("*");
        }
        let part = |name: &&str| match *name {
            "**" => Ok(Part::AnyFolders),
            _ if name.contains(['*', '?', '[']) => compile(name).map(Part::Wildcard),
            _ => Ok(Part::Name((*name).to_owned())),
        };
        let parts = names.iter().map(part).collect::<Result<_, _>>()?;
        Ok(Self { whole: compile(&format!("/{}", names.join("/")))?, parts, exclude: Vec::new() })
    }

    /// Leaves out what `glob` matches: a whole path if it starts with `/`, and else a file's name.
    pub fn exclude(&mut self, glob: &str) -> Result<(), String> {
        if glob.contains('/') && !glob.starts_with('/') {
            return Err("give a pattern of a file's name, as `*.gz`, or of its whole path, as `/**/old/*`".to_owned());
        }
        self.exclude.push(compile(glob)?);
        Ok(())
    }

    pub fn as_str(&self) -> &str {
        self.whole.as_str()
    }

    /// The folder above the first wildcard.
    pub(crate) fn root(&self) -> String {
        let folders = self.parts.split_last().map_or(&[][..], |(_, folders)| folders);
        let names = folders.iter().map_while(|part| if let Part::Name(name) = part { Some(&**name) } else { None });
        format!("/{}", Vec::from_iter(names).join("/"))
    }

    pub(crate) fn has_wildcard(&self) -> bool {
        self.parts.iter().any(|part| !matches!(part, Part::Name(_)))
    }

    pub(crate) fn matches(&self, path: &str) -> bool {
        self.whole.matches_with(path, MATCHING) && !self.excludes(path)
    }

    pub(crate) fn excludes(&self, path: &str) -> bool {
        let options = MatchOptions { require_literal_leading_dot: false, ..MATCHING };
        let subject = |glob: &Pattern| if glob.as_str().starts_with('/') { path } else { split(path).1 };
        self.exclude.iter().any(|glob| glob.matches_with(subject(glob), options))
    }

    pub(crate) fn walk(&self) -> Walk {
        let mut walk = Walk::default();
        walk.descend("", &self.parts, 0);
        walk.paths.retain(|path| !self.excludes(path));
        walk.paths.sort_unstable();
        walk
    }
}

fn compile(glob: &str) -> Result<Pattern, String> {
    Pattern::new(glob).map_err(|error| format!("this is not a glob: {}. Write `[*]` for a literal `*`", error.msg))
}

/// A path's folder, which is empty for the root, and its name.
pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Whether the error says that nothing is at a path, as against that it cannot be told.
pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

pub(crate) fn inaccessible(error: &io::Error) -> Problem {
    let is_denied = error.kind() == ErrorKind::PermissionDenied;
    Problem::new(
        error.to_string(),
        if is_denied { "let logweir's user read it" } else { "fix that; it is tried again" },
    )
}

/// Puts a path before what is wrong with it.
pub(crate) fn unread(path: &str, why: &Problem) -> Problem {
    Problem::new(format!("{path} is not read: {}", why.cause), &why.remedy)
}

impl Walk {
    fn descend(&mut self, path: &str, parts: &[Part], depth: usize) {
        let Some((part, rest)) = parts.split_first() else { return self.paths.push(path.to_owned()) };
        match part {
            Part::Name(name) => self.descend(&format!("{path}/{name}"), rest, depth),
            Part::Wildcard(glob) => {
                for name in self.list(path, |name, _| glob.matches_with(name, MATCHING)) {
                    self.descend(&format!("{path}/{name}"), rest, depth);
                }
            }
            Part::AnyFolders if depth > DEPTH_MAX => {
                let cause = format!("{path} is not read: `**` goes {DEPTH_MAX} folders deep");
                self.problems.insert(path.to_owned(), Problem::new(cause, "name more of the folders in `url`"));
            }
            Part::AnyFolders => {
                self.descend(path, rest, depth);
                // A link to a folder is not followed, since it can lead in a circle.
                let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
                for name in self.list(path, |name, entry| !name.starts_with('.') && is_folder(entry)) {
                    self.descend(&format!("{path}/{name}"), parts, depth + 1);
                }
            }
        }
    }

    /// The wanted names in a folder.
    pub fn list(&mut self, folder: &str, wanted: impl Fn(&str, &fs::DirEntry) -> bool) -> Vec<String> {
        let mut names = Vec::new();
        let listed = fs::read_dir(format!("{folder}/")).and_then(|entries| {
            for entry in entries {
                let entry = entry?;
                self.entries += 1;
                if self.entries > ENTRIES_MAX {
                    let cause = format!("files are missed: the folders have over {ENTRIES_MAX} entries");
                    self.problems.insert("entries".to_owned(), Problem::new(cause, "narrow `url`"));
                    break;
                }
                match entry.file_name().into_string() {
                    Ok(name) if wanted(&name, &entry) => names.push(name),
                    Err(name) if wanted(&name.to_string_lossy(), &entry) => {
                        let path = format!("{folder}/{}", name.display());
                        let problem = unread(&path, &Problem::new("its name is not UTF-8", "rename it"));
                        self.problems.insert(path, problem);
                    }
                    Ok(_) | Err(_) => {}
                }
            }
            Ok(())
        });
        if let Some(error) = listed.err().filter(|error| !is_absent(error)) {
            let path = format!("{folder}/");
            let problem = unread(&path, &inaccessible(&error));
            self.problems.insert(path, problem);
        }
        names
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_an_absolute_glob() {
        let parsed = |url| FilePattern::from_url(url).map(|pattern| pattern.as_str().to_owned()).ok();
        assert_eq!(parsed("file:///var//log/./a?p/*.log").as_deref(), Some("/var/log/a?p/*.log"));
        assert_eq!(parsed("file://localhost/my%20logs/%2A#1").as_deref(), Some("/my logs/*#1"));
        assert_eq!(parsed("file:///logs/**").as_deref(), Some("/logs/**/*"));
        for bad in ["file://var/log/*.log", "file:logs", "file://", "file:///logs/", "file:///a**b", "file:///[a"] {
            assert_eq!(parsed(bad), None, "{bad}");
        }
    }

    #[test]
    fn the_walk_finds_what_a_shell_would_and_ends_despite_a_circle_of_links() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_str().unwrap();
        for path in ["a.log", ".hidden.log", "a.txt", "x/b.log", "x/y/c.log", "x/y/debug.log", ".z/d.log"] {
            fs::create_dir_all(folder.path().join(path).parent().unwrap()).unwrap();
            fs::write(folder.path().join(path), "").unwrap();
        }
        std::os::unix::fs::symlink(root, folder.path().join("x/up")).unwrap();
        let mut pattern = FilePattern::new(&format!("{root}/**/*.log")).unwrap();
        pattern.exclude("debug*").unwrap();
        let paths = pattern.walk().paths;
        assert_eq!(paths, ["a.log", "x/b.log", "x/y/c.log"].map(|path| format!("{root}/{path}")));
        assert!(paths.iter().all(|path| pattern.matches(path)));
    }
}
