//! Maps positions to sequence numbers, which is how storage finds them.
//!
//! Positions need have no order of their own: servers interleave, and a hole may be filled late. So each transaction
//! gets a sequence that rises in the order read. A position is a stream, such as a server or a file, and a number.
//! While the number rises within one stream, the sequence is the number plus a constant. Only these runs are stored,
//! and a source with one primary has one.

use std::collections::VecDeque;

use change::state::{State, StateChanges, entries};
use serde::{Deserialize, Serialize};

use crate::{SourceError, decode, put};

const RUN_PREFIX: &str = "positions/run/";
const LAST_KEY: &str = "positions/last";
/// The oldest runs past this many are forgotten.
const RUNS_MAX: usize = 65_536;
/// A larger step starts a new run, so that a number chosen by hand cannot use up the sequences.
const STEP_MAX: u64 = 1 << 36;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Run {
    stream: String,
    first_number: u64,
    first_sequence: u64,
    /// The highest number in the stream's earlier runs. Below it this run steps over none, since they may have it.
    #[serde(default)]
    highest_before: u64,
}

impl Run {
    fn key(&self) -> String {
        format!("{RUN_PREFIX}{:020}", self.first_sequence)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the source has read nothing from that server, domain or file, or no longer has it in its index")]
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct PositionIndex {
    /// `None` until the source's connector is known.
    syntax: Option<PositionSyntax>,
    runs: VecDeque<Run>,
    last: u64,
    stored_last: u64,
    changes: StateChanges,
}

/// How a connector writes its positions.
#[derive(Clone, Copy, Debug)]
pub struct PositionSyntax {
    /// Gives a position's stream and its number in that.
    pub split: fn(&str) -> Option<(&str, u64)>,
    /// Whether the stream that a user asks for, the first, means a stored one. Of several it means the last read.
    pub names_stream: fn(&str, &str) -> bool,
    /// What a user is told whose text is no position.
    pub expected: &'static str,
}

impl PositionIndex {
    pub(crate) fn restore(state: &State, syntax: PositionSyntax) -> Result<Self, SourceError> {
        let runs = entries(state, RUN_PREFIX).map(|(key, value)| decode(key, value)).collect::<Result<_, _>>()?;
        let last = state.get(LAST_KEY).map_or(Ok(0), |value| decode(LAST_KEY, value))?;
        Ok(Self { syntax: Some(syntax), runs, last, stored_last: last, changes: Vec::new() })
    }

    /// Text that is no position is a stream of its own.
    fn split<'p>(&self, position: &'p str) -> (&'p str, u64) {
        self.syntax.and_then(|syntax| (syntax.split)(position)).unwrap_or((position, 0))
    }

    /// The sequence of the next transaction. The last one again keeps its sequence, as when it is resumed.
    pub fn advance(&mut self, position: &str) -> u64 {
        let (stream, number) = self.split(position);
        let same_run = self.runs.back().filter(|run| run.stream == stream).and_then(|run| {
            let sequence = run.first_sequence.checked_add(number.checked_sub(run.first_number)?)?;
            let step = sequence.checked_sub(self.last)?;
            (step <= 1 || step <= STEP_MAX && number.saturating_sub(step) >= run.highest_before).then_some(sequence)
        });
        match same_run {
            Some(sequence) => self.last = sequence,
            None => self.start_run(position),
        }
        self.last
    }

    /// Gives `position` a sequence above all others, even if it has one already.
    pub(crate) fn start_run(&mut self, position: &str) {
        let (stream, first_number) = self.split(position);
        self.last += 1;
        let ends = [self.last].into_iter().chain(self.runs.iter().rev().map(|run| run.first_sequence));
        let highest_before =
            self.runs.iter().rev().zip(ends).find(|(run, _)| run.stream == stream).map_or(0, |(run, end)| {
                run.highest_before.max(run.first_number.saturating_add(end.saturating_sub(run.first_sequence + 1)))
            });
        let run = Run { stream: stream.to_owned(), first_number, first_sequence: self.last, highest_before };
        put(&mut self.changes, run.key(), &run);
        self.runs.push_back(run);
        if self.runs.len() > RUNS_MAX
            && let Some(oldest) = self.runs.pop_front()
        {
            self.changes.push((oldest.key(), None));
        }
    }

    /// Gives the records that are made from here on a sequence above all earlier ones, and returns it.
    pub(crate) fn fence(&mut self) -> u64 {
        self.start_run("");
        self.last
    }

    pub fn last(&self) -> u64 {
        self.last
    }

    pub(crate) fn take_changes(&mut self, into: &mut StateChanges) {
        into.append(&mut self.changes);
        if self.last != self.stored_last {
            put(into, LAST_KEY, &self.last);
            self.stored_last = self.last;
        }
    }

    /// The lowest sequence that is at or after `position`.
    pub fn sequence_of(&self, position: &str) -> Result<u64, LookupError> {
        let syntax = self.syntax.ok_or(LookupError::Unknown)?;
        let (asked, number) = (syntax.split)(position.trim()).ok_or(LookupError::Malformed(syntax.expected))?;
        let mut streams = self.runs.iter().rev().map(|run| &run.stream);
        let stream = streams.find(|stream| (syntax.names_stream)(asked, stream)).ok_or(LookupError::Unknown)?;
        let ends = self.runs.iter().skip(1).map(|run| run.first_sequence).chain([self.last + 1]);
        let runs: Vec<_> = self.runs.iter().zip(ends).filter(|(run, _)| run.stream == *stream).collect();
        // A run that starts at the position read it for certain. Others may have stepped over it.
        let start = runs.iter().find(|(run, _)| run.first_number == number).map(|(run, _)| run.first_sequence);
        let inside = runs.iter().rev().find_map(|(run, end)| {
            run.first_sequence.checked_add(number.checked_sub(run.first_number)?).filter(|sequence| sequence < end)
        });
        let forgotten = self.runs.len() == RUNS_MAX && runs.first().is_some_and(|(run, _)| number < run.first_number);
        let later = runs.iter().find(|(run, _)| run.first_number > number).map(|(run, _)| run.first_sequence);
        let between = later.or(runs.last().map(|(_, end)| *end)).filter(|_| !forgotten);
        start.or(inside).or(between).ok_or(LookupError::Unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYNTAX: PositionSyntax = PositionSyntax { split, names_stream: str::eq_ignore_ascii_case, expected: "a:1" };

    fn split(position: &str) -> Option<(&str, u64)> {
        let (stream, number) = position.split_once(':')?;
        Some((stream, number.parse().ok()?))
    }

    #[test]
    fn filling_holes_does_not_claim_the_positions_between_them() {
        let read = ["a:1", "a:3", "a:7", "a:2", "a:6", "a:4", "a:9"];
        let mut index = PositionIndex::restore(&State::new(), SYNTAX).unwrap();
        let sequences = read.map(|position| index.advance(position));
        assert_eq!(read.map(|position| index.sequence_of(position).unwrap()), sequences);
    }

    #[test]
    fn positions_map_to_the_order_read_across_holes_servers_and_a_restart() {
        let read = ["a:5", "a:6", "a:8", "b:1", "a:7", "0:9", "0:10", "a:9"];
        let mut index = PositionIndex::restore(&State::new(), SYNTAX).unwrap();
        let sequences: Vec<_> = read.iter().map(|position| index.advance(position)).collect();
        assert!(sequences.is_sorted_by(|a, b| a < b));

        let mut changes = Vec::new();
        index.take_changes(&mut changes);
        let state = changes.into_iter().map(|(key, value)| (key, value.unwrap())).collect();
        let index = PositionIndex::restore(&state, SYNTAX).unwrap();
        assert_eq!(read.map(|position| index.sequence_of(position).unwrap()).to_vec(), sequences);
        assert_eq!(index.sequence_of("A:1"), Ok(sequences[0]));
        assert_eq!(index.sequence_of("b:2"), Ok(sequences[4]));
        assert_eq!(index.sequence_of("a:99"), Ok(sequences[7] + 1));
        assert_eq!(index.sequence_of("c:1"), Err(LookupError::Unknown));
        assert_eq!(index.sequence_of("a:1-5"), Err(LookupError::Malformed("a:1")));
    }
}
