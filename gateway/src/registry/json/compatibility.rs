//! Confluent's rules for changing a JSON Schema: whether a reader accepts all that a writer does.
//!
//! They compare keyword with keyword, so they refuse some changes that accept more, and overlook some that accept less.

use std::collections::HashMap;
use std::fmt;

use fancy_regex::Regex;

use super::Schema;
use super::part::{Bound, Combination, Part, PartId};

const DEPTH_MAX: usize = 256;
const STEPS_MAX: usize = 2_000_000;

/// Most are met while looking for a branch that fits, and are never shown. So it borrows, and is spelt at the end.
#[derive(Clone)]
pub struct Conflict<'a> {
    /// The innermost first.
    path: Vec<&'a str>,
    words: [&'a str; 3],
}

pub type Verdict<'a> = Result<(), Conflict<'a>>;

pub struct Comparison<'a> {
    pub readers: &'a [Part],
    pub writers: &'a [Part],
    /// Inside a `not` the two change places.
    is_swapped: bool,
    /// The pairs that a `$ref` has led to. One that is still being compared counts as compatible, which ends recursion.
    pairs: HashMap<(PartId, PartId, bool), Verdict<'a>>,
    pub patterns: HashMap<&'a str, Option<Regex>>,
    steps: usize,
    depth: usize,
    is_exhausted: bool,
}

pub fn check(reader: &Schema, writer: &Schema) -> Result<(), String> {
    let mut comparison = Comparison {
        readers: &reader.parts,
        writers: &writer.parts,
        is_swapped: false,
        pairs: HashMap::new(),
        patterns: HashMap::new(),
        steps: 0,
        depth: 0,
        is_exhausted: false,
    };
    comparison.compare(0, 0).map_err(|conflict| match comparison.is_exhausted {
        true => format!("comparing them takes more than {DEPTH_MAX} levels or {STEPS_MAX} steps"),
        false => conflict.to_string(),
    })
}

pub fn require<'a>(holds: bool, words: [&'a str; 3]) -> Verdict<'a> {
    if holds { Ok(()) } else { Err(Conflict { path: Vec::new(), words }) }
}

impl<'a> Conflict<'a> {
    pub fn inside(mut self, path: &[&'a str]) -> Self {
        self.path.extend(path.iter().rev());
        self
    }
}

impl fmt::Display for Conflict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path: Vec<_> = self.path.iter().rev().copied().collect();
        write!(f, "at #/{}, {}", path.join("/"), self.words.concat())
    }
}

impl<'a> Comparison<'a> {
    pub fn spend(&mut self, steps: usize) -> Verdict<'a> {
        self.steps = self.steps.saturating_add(steps);
        self.is_exhausted |= self.steps > STEPS_MAX || self.depth > DEPTH_MAX;
        require(!self.is_exhausted, [""; 3])
    }

    fn deeper<T>(&mut self, compare: impl FnOnce(&mut Self) -> T) -> T {
        self.depth += 1;
        let outcome = compare(self);
        self.depth -= 1;
        outcome
    }

    pub fn compare(&mut self, reader: PartId, writer: PartId) -> Verdict<'a> {
        self.spend(1)?;
        let target = |parts: &[Part], id| if let Part::Reference(target) = parts[id] { Some(target) } else { None };
        let pair = match (target(self.readers, reader), target(self.writers, writer)) {
            (None, None) => return self.deeper(|this| this.parts(reader, writer)),
            (wanted, written) => (wanted.unwrap_or(reader), written.unwrap_or(writer), self.is_swapped),
        };
        if let Some(verdict) = self.pairs.get(&pair) {
            return verdict.clone();
        }
        self.pairs.insert(pair, Ok(()));
        let verdict = self.deeper(|this| this.compare(pair.0, pair.1));
        self.pairs.insert(pair, verdict.clone());
        verdict
    }

    fn parts(&mut self, reader: PartId, writer: PartId) -> Verdict<'a> {
        let wanted = &self.readers[reader];
        let written = &self.writers[writer];
        let mismatch = [written.label(), " cannot be read as ", wanted.label()];
        match (wanted, written) {
            (Part::Anything, _) | (_, Part::Nothing) => Ok(()),
            (Part::Combined(new, wanted), Part::Combined(old, written)) => {
                let is_wider = new == old
                    || *new == Combination::Any
                    || written.len() == 1 && (wanted.len() == 1 || *new == Combination::One)
                    || wanted.len() == 1 && *old == Combination::All;
                require(is_wider, mismatch)?;
                require(wanted.len() <= written.len() || *new != Combination::All, ["`allOf` demands more", "", ""])?;
                require(
                    wanted.len() >= written.len() || *old == Combination::All,
                    ["`", old.keyword(), "` has fewer branches"],
                )?;
                self.match_branches(wanted, written).map_err(|conflict| conflict.inside(&[old.keyword()]))
            }
            (Part::Combined(combination, branches), _) if branches.len() == 1 || *combination != Combination::All => {
                require(
                    branches.iter().any(|branch| self.compare(*branch, writer).is_ok() || self.is_exhausted),
                    mismatch,
                )?;
                self.spend(0)
            }
            (_, Part::Combined(combination, branches)) if branches.len() == 1 || *combination == Combination::All => {
                require(
                    branches.iter().any(|branch| self.compare(reader, *branch).is_ok() || self.is_exhausted),
                    mismatch,
                )?;
                self.spend(0)
            }
            (Part::Not(wanted), Part::Not(written)) => {
                self.swap();
                let verdict = self.compare(*written, *wanted);
                self.swap();
                require(verdict.is_ok(), ["`not` excludes more", "", ""])
            }
            (Part::Array(new_bounds, wanted), Part::Array(old_bounds, written)) => {
                self.items(wanted, written).and_then(|()| bounds(new_bounds, old_bounds))
            }
            (Part::Object(new_bounds, wanted), Part::Object(old_bounds, written)) => {
                self.properties(wanted, written).and_then(|()| bounds(new_bounds, old_bounds))
            }
            _ => self.scalars(wanted, written, mismatch),
        }
    }

    fn scalars(&mut self, wanted: &'a Part, written: &'a Part, mismatch: [&'a str; 3]) -> Verdict<'a> {
        match (wanted, written) {
            (Part::Null, Part::Null) | (Part::Boolean, Part::Boolean) | (Part::Conditional, Part::Conditional) => {
                Ok(())
            }
            (Part::Text { bounds: new_bounds, pattern: new }, Part::Text { bounds: old_bounds, pattern: old }) => {
                self.spend(new.as_ref().map_or(0, weight))?;
                require(new.is_none() || new == old, ["`pattern` is added or changed", "", ""])?;
                bounds(new_bounds, old_bounds)
            }
            (
                Part::Number { bounds: new_bounds, step: new, is_integer },
                Part::Number { bounds: old_bounds, step: old, is_integer: was_integer },
            ) => {
                let divides =
                    |step: f64| old.is_some_and(|old| (old / step - (old / step).round()).abs() < 1e-9 && old >= step);
                require(!is_integer || *was_integer, mismatch)?;
                require(
                    new.is_none_or(divides),
                    ["`multipleOf` is added, or does not divide the earlier one", "", ""],
                )?;
                bounds(new_bounds, old_bounds)
            }
            (Part::Enum(wanted), Part::Enum(written)) => {
                self.spend(written.iter().map(weight).sum())?;
                written.iter().try_for_each(|value| require(wanted.contains(value), ["`enum` lacks ", value, ""]))
            }
            (Part::Const(wanted), Part::Const(written)) => {
                self.spend(weight(written))?;
                require(wanted == written, ["`const` is no longer ", written, ""])
            }
            _ => require(false, mismatch),
        }
    }

    fn swap(&mut self) {
        std::mem::swap(&mut self.readers, &mut self.writers);
        self.is_swapped ^= true;
    }

    /// Each branch of the shorter list needs one of its own in the longer.
    fn match_branches(&mut self, wanted: &[PartId], written: &[PartId]) -> Verdict<'a> {
        self.spend(wanted.len())?;
        let mut matching =
            Matching { wanted, written, owners: vec![None; wanted.len()], tried_for: vec![None; wanted.len()] };
        let mut spare = written.len().saturating_sub(wanted.len());
        for (branch, part) in written.iter().copied().enumerate() {
            if self.place(&mut matching, branch, branch)? {
                continue;
            }
            if spare == 0 {
                // The branch in the same place is most often the one that was meant.
                wanted.get(branch).map_or(Ok(()), |wanted| self.compare(*wanted, part))?;
                return require(false, [self.writers[part].label(), " has no branch left that reads it", ""]);
            }
            spare -= 1;
        }
        Ok(())
    }

    /// Finds a written branch a place, and moves others if that makes one. `round` is the branch that began it.
    fn place(&mut self, matching: &mut Matching<'_>, branch: usize, round: usize) -> Result<bool, Conflict<'a>> {
        let count = matching.wanted.len();
        for place in (0..count).map(|step| (branch + step) % count) {
            self.spend(1)?;
            if matching.tried_for[place] == Some(round)
                || self.compare(matching.wanted[place], matching.written[branch]).is_err()
            {
                continue;
            }
            matching.tried_for[place] = Some(round);
            if matching.owners[place]
                .map_or(Ok(true), |owner| self.deeper(|this| this.place(matching, owner, round)))?
            {
                matching.owners[place] = Some(branch);
                return Ok(true);
            }
        }
        Ok(false)
    }
}

struct Matching<'a> {
    wanted: &'a [PartId],
    written: &'a [PartId],
    /// For each wanted branch, the written one that it reads.
    owners: Vec<Option<usize>>,
    tried_for: Vec<Option<usize>>,
}

/// The steps that comparing or hashing a text counts as.
pub fn weight(text: impl AsRef<str>) -> usize {
    1 + text.as_ref().len() / 64
}

fn bounds<'a>(wanted: &[Bound], written: &[Bound]) -> Verdict<'a> {
    wanted.iter().try_for_each(|(keyword, new)| {
        let is_upper = keyword.starts_with("max") || keyword.ends_with("Maximum");
        let is_wider = |(name, old): &Bound| name == keyword && if is_upper { new >= old } else { new <= old };
        require(written.iter().any(is_wider), ["`", keyword, "` is added or narrowed"])
    })
}
