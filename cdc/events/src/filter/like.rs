//! The patterns of `LIKE`, matched without backtracking over `%`.

/// The runs between one `%` and the next. In a run, `None` is `_`.
#[derive(Debug)]
pub(super) struct Like(Vec<Run>);

#[derive(Debug, Default)]
struct Run {
    /// The characters before the first `_`.
    opening: String,
    rest: Vec<Option<char>>,
}

impl Like {
    /// `None` if the pattern ends in its escape character. `fold` is what the texts will have gone through.
    pub fn new(pattern: &str, escape: Option<char>, fold: impl Fn(char) -> char) -> Option<Self> {
        let mut runs = Vec::new();
        let mut run = Run::default();
        let mut chars = pattern.chars();
        while let Some(c) = chars.next() {
            match c {
                _ if Some(c) == escape => run.push(fold(chars.next()?)),
                '%' => runs.push(std::mem::take(&mut run)),
                '_' => run.rest.push(None),
                _ => run.push(fold(c)),
            }
        }
        runs.push(run);
        Some(Self(runs))
    }

    /// What every match starts with.
    pub fn prefix(&self) -> &str {
        self.0.first().map_or("", |run| &run.opening)
    }

    pub fn matches(&self, text: &str) -> bool {
        match self.0.as_slice() {
            [first, middle @ .., last] => {
                // The earliest place of a run leaves the most for those after it.
                let rest = first.strip(text).and_then(|rest| middle.iter().try_fold(rest, |rest, run| run.find(rest)));
                rest.is_some_and(|rest| last.ends(rest))
            }
            only => only.iter().all(|run| run.strip(text) == Some("")),
        }
    }
}

impl Run {
    fn push(&mut self, c: char) {
        if self.rest.is_empty() { self.opening.push(c) } else { self.rest.push(Some(c)) }
    }

    /// The text after the run, if it starts with it.
    fn strip<'a>(&self, text: &'a str) -> Option<&'a str> {
        let mut chars = text.strip_prefix(&self.opening)?.chars();
        let agrees = |wanted: &Option<char>| chars.next().is_some_and(|c| wanted.is_none_or(|wanted| wanted == c));
        self.rest.iter().all(agrees).then_some(chars.as_str())
    }

    /// The text after the first place of the run.
    fn find<'a>(&self, mut text: &'a str) -> Option<&'a str> {
        loop {
            text = text.get(text.find(&self.opening)?..)?;
            if let Some(rest) = self.strip(text) {
                return Some(rest);
            }
            text = text.get(text.chars().next()?.len_utf8()..)?;
        }
    }

    fn ends(&self, text: &str) -> bool {
        let mut chars = text.chars();
        let agrees = |wanted: &Option<char>| chars.next_back().is_some_and(|c| wanted.is_none_or(|wanted| wanted == c));
        self.rest.iter().rev().all(agrees) && chars.as_str().ends_with(&self.opening)
    }
}
