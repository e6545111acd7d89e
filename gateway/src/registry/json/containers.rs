//! The rules for objects and arrays, which go by the content model: open, closed, or partly open.

use fancy_regex::RegexBuilder;

use super::compatibility::{Comparison, Conflict, Verdict, require, weight};
use super::part::{Others, Part, PartId, Properties, Tuple};

/// What compiling a pattern, and matching one, count as.
const COMPILE_STEPS: usize = 5000;
const MATCH_STEPS: usize = 100;
const PATTERN_MAX_BYTES: usize = 4096;
const PROGRAM_MAX_BYTES: usize = 1 << 20;
const BACKTRACKS_MAX: usize = 10_000;

const ADDED_TO_OPEN: [&str; 3] = ["it is added to an open content model, in which it could have any value", "", ""];
const REMOVED_FROM_CLOSED: [&str; 3] = ["it is removed from a closed content model", "", ""];

impl<'a> Comparison<'a> {
    pub(super) fn properties(&mut self, wanted: &'a Properties, written: &'a Properties) -> Verdict<'a> {
        let only_wanted = wanted.named.keys().filter(|name| !written.named.contains_key(*name));
        for name in written.named.keys().chain(only_wanted) {
            self.property(name, wanted, written).map_err(|conflict| conflict.inside(&["properties", name]))?;
        }
        for (name, needed) in &wanted.needed_names {
            self.spend(needed.iter().chain([name]).map(weight).sum())?;
            let was_needed = written.needed_names.get(name).is_some_and(|before| needed.is_subset(before));
            require(was_needed, ["more is required beside `", name, "`"])?;
        }
        for (name, schema) in &wanted.needed_schemas {
            self.spend(weight(name))?;
            let added = || require(false, ["a dependent schema is added", "", ""]);
            let verdict = written.needed_schemas.get(name).map_or_else(added, |before| self.compare(*schema, *before));
            verdict.map_err(|conflict| conflict.inside(&["dependencies", name]))?;
        }
        self.others("additionalProperties", wanted.others, written.others)
    }

    fn property(&mut self, name: &'a str, wanted: &'a Properties, written: &'a Properties) -> Verdict<'a> {
        self.spend(weight(name))?;
        let is_demanded = |has_default: bool| wanted.required.contains(name) && !has_default;
        let demand = ["it has become required, and has no default", "", ""];
        match (wanted.named.get(name).copied(), written.named.get(name).copied()) {
            (Some((new, has_default)), Some((old, _))) => {
                require(!is_demanded(has_default) || written.required.contains(name), demand)?;
                self.compare(new, old)
            }
            (Some((new, has_default)), None) => {
                let others = self.model_for(name, written)?;
                self.added(new, others)?;
                require(others == Others::Allowed || !is_demanded(has_default), demand)
            }
            (None, Some((old, _))) => self.model_for(name, wanted).and_then(|others| self.removed(old, others)),
            (None, None) => Ok(()),
        }
    }

    /// What an object makes of a property that it does not list. With patterns, Confluent counts it as closed to
    /// what nothing covers.
    fn model_for(&mut self, name: &str, object: &'a Properties) -> Result<Others, Conflict<'a>> {
        for (pattern, schema) in &object.patterned {
            self.spend(
                MATCH_STEPS * weight(name)
                    + if self.patterns.contains_key(&**pattern) { weight(pattern) } else { COMPILE_STEPS },
            )?;
            let compiled = self.patterns.entry(pattern).or_insert_with(|| {
                let mut builder = RegexBuilder::new(Some(pattern).filter(|it| it.len() <= PATTERN_MAX_BYTES)?);
                builder.backtrack_limit(BACKTRACKS_MAX).delegate_size_limit(PROGRAM_MAX_BYTES).build().ok()
            });
            match compiled.as_ref().and_then(|regex| regex.is_match(name).ok()) {
                Some(true) => return Ok(Others::Like(*schema)),
                Some(false) => {}
                None => require(false, ["the pattern `", pattern, "` is invalid, or too costly to match"])?,
            }
        }
        Ok(if object.others == Others::Allowed && !object.patterned.is_empty() {
            Others::Forbidden
        } else {
            object.others
        })
    }

    pub(super) fn items(&mut self, wanted: &'a Tuple, written: &'a Tuple) -> Verdict<'a> {
        let each = match (wanted.each, written.each) {
            (Some(new), Some(old)) => self.compare(new, old),
            (new, _) => require(new.is_none(), ["a schema is added, where there was none", "", ""]),
        };
        each.map_err(|conflict| conflict.inside(&["items"]))?;
        for index in 0..wanted.first.len().max(written.first.len()) {
            self.spend(1)?;
            let verdict = match (wanted.first.get(index), written.first.get(index)) {
                (Some(new), Some(old)) => self.compare(*new, *old),
                (Some(new), None) => self.added(*new, written.others),
                (None, old) => old.map_or(Ok(()), |old| self.removed(*old, wanted.others)),
            };
            verdict.map_err(|conflict| conflict.inside(&["items"]))?;
        }
        require(!wanted.is_unique || written.is_unique, ["`uniqueItems` is added", "", ""])?;
        self.others("additionalItems", wanted.others, written.others)
    }

    /// Of what only the reader lists. `others` is the writer's.
    fn added(&mut self, new: PartId, others: Others) -> Verdict<'a> {
        match others {
            Others::Allowed => require(matches!(self.readers[new], Part::Anything), ADDED_TO_OPEN),
            Others::Forbidden => Ok(()),
            Others::Like(old) => self.compare(new, old),
        }
    }

    /// Of what only the writer lists. `others` is the reader's.
    fn removed(&mut self, old: PartId, others: Others) -> Verdict<'a> {
        match others {
            Others::Allowed => Ok(()),
            Others::Forbidden => require(matches!(self.writers[old], Part::Nothing), REMOVED_FROM_CLOSED),
            Others::Like(new) => self.compare(new, old),
        }
    }

    fn others(&mut self, keyword: &'static str, wanted: Others, written: Others) -> Verdict<'a> {
        match (wanted, written) {
            (Others::Allowed, _) | (_, Others::Forbidden) => Ok(()),
            (Others::Like(new), Others::Like(old)) => {
                self.compare(new, old).map_err(|conflict| conflict.inside(&[keyword]))
            }
            _ => require(false, ["`", keyword, "` allows less"]),
        }
    }
}
