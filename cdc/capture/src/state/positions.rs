//! Maps positions to sequence numbers, which is how storage finds them.
//!
//! Positions need have no order of their own: servers interleave, and a hole may be filled late. So each transaction
//! gets a sequence that rises in the order read. A position is a stream, such as a server or a file, and a number.
//! While the number rises within one stream, the sequence is the number plus a constant. Only these runs are stored,
//! and a source with one primary has one.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use change::state::{State, StateChanges, entries};
use serde::{Deserialize, Serialize};

use crate::{SourceError, decode, put};

const RUN_PREFIX: &str = "positions/run/";
const LAST_KEY: &str = "positions/last";
/// The oldest runs past this many are forgotten.
const RUNS_MAX: usize = 65_536;
/// A larger step starts a new run, so that a number chosen by hand cannot use up the sequences.
const STEP_MAX: u64 = 1 << 36;

/// Of the position at which a source began. It has that transaction at most in its snapshot.
const BEGINNING: u64 = 1;
/// Of the streams that have had nothing since a frontier, how many it names.
const QUIET_STREAMS_MAX: usize = 64;

/// A place in a log, in terms that hold for a replica too, whose order may differ: each stream's lowest number from there on.
pub type Frontier = BTreeMap<String, u64>;

/// Whether a source has read a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Read(u64),
    NotYet,
    /// It has read later ones.
    Never,
}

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

    /// Each run with its sequences, oldest first. Fences are left out.
    fn spans(&self) -> impl DoubleEndedIterator<Item = (&Run, Range<u64>)> {
        let end_of = |place: usize| self.runs.get(place + 1).map_or(self.last + 1, |next| next.first_sequence);
        let spans = self.runs.iter().enumerate().map(move |(place, run)| (run, run.first_sequence..end_of(place)));
        spans.filter(|(run, _)| !run.stream.is_empty())
    }

    pub fn reading_of(&self, position: &str) -> Reading {
        let (stream, number) = self.split(position);
        let mut reading = Reading::NotYet;
        // An earlier run may only have stepped over it.
        for (run, sequences) in self.spans().rev().filter(|(run, _)| run.stream == stream) {
            match number.checked_sub(run.first_number).map(|step| run.first_sequence.saturating_add(step)) {
                Some(BEGINNING) => reading = Reading::Never,
                Some(sequence) if sequences.contains(&sequence) => return Reading::Read(sequence),
                Some(_) => {}
                None => reading = Reading::Never,
            }
        }
        reading
    }

    pub fn frontier_at(&self, sequence: u64) -> Frontier {
        let mut frontier = Frontier::new();
        let mut quiet = Frontier::new();
        for (run, sequences) in self.spans().rev() {
            let number =
                run.first_number.saturating_add(sequence.clamp(sequences.start, sequences.end) - sequences.start);
            if sequence < sequences.end {
                frontier.entry(run.stream.clone()).and_modify(|least| *least = number.min(*least)).or_insert(number);
            } else if let Some(next) = quiet.get_mut(&run.stream) {
                *next = number.max(*next);
            } else if quiet.len() < QUIET_STREAMS_MAX {
                quiet.insert(run.stream.clone(), number);
            }
        }

        for (stream, next) in quiet {
            frontier.entry(stream).or_insert(next);
        }
        frontier
    }

    /// The lowest sequence that may hold something from the frontier on. Where this source has not read the frontier itself,
    /// that includes the snapshot that stands for it, and so it is 0 for a frontier from before its beginning.
    pub fn first_from(&self, frontier: &Frontier) -> u64 {
        let mut ends = BTreeMap::new();
        let mut first = self.last + 1;
        for (run, sequences) in self.spans() {
            let Some(number) = frontier.get(&run.stream) else { continue };
            let earlier_end = ends.insert(&run.stream, sequences.end).unwrap_or(0);
            let found =
                number.checked_sub(run.first_number).map_or(earlier_end, |step| sequences.start.saturating_add(step));
            if found < sequences.end {
                first = first.min(found);
            }
        }
        if first == BEGINNING { 0 } else { first }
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

    fn having_read(positions: &[&str]) -> PositionIndex {
        let mut index = PositionIndex::restore(&State::new(), SYNTAX).unwrap();
        index.start_run("beginning");
        positions.iter().for_each(|position| _ = index.advance(position));
        index
    }

    #[test]
    fn a_frontier_passes_over_nothing_in_a_replica_of_any_order() {
        let orders = [
            ["a:1", "a:2", "a:3", "b:1", "a:4"],
            ["a:1", "a:3", "a:2", "a:4", "b:1"],
            ["b:1", "a:1", "a:4", "a:2", "a:3"],
        ];
        for (there, here) in orders.iter().flat_map(|there| orders.iter().map(move |here| (there, here))) {
            let (origin, replica) = (having_read(there), having_read(here));
            for (place, position) in there.iter().enumerate() {
                let first = replica.first_from(&origin.frontier_at(origin.sequence_of(position).unwrap()));
                let sequences =
                    |positions: &[&str]| Vec::from_iter(positions.iter().map(|it| replica.sequence_of(it).unwrap()));
                let first_given = sequences(here).into_iter().filter(|sequence| *sequence >= first).min();
                let first_unread = sequences(&there[place..]).into_iter().min();
                let is_exact = first_given == first_unread || *there != orders[0];
                assert!(
                    first_given.is_some() && first_given <= first_unread && is_exact,
                    "from {position} of {there:?} in {here:?}"
                );
            }
        }
    }

    #[test]
    fn a_frontier_that_was_not_read_includes_the_snapshot_that_stands_for_it() {
        let mut index = having_read(&["a:10", "a:11"]);
        let after_the_gap = index.fence();
        index.advance("a:50");
        let first_from = |number| index.first_from(&Frontier::from([("a".to_owned(), number)]));
        assert_eq!([5, 10, 30, 50, 51].map(first_from), [0, 2, after_the_gap, after_the_gap + 1, after_the_gap + 2]);
        let readings = ["a:5", "a:11", "a:30", "a:51", "b:1"].map(|position| index.reading_of(position));
        assert_eq!(readings, [Reading::Never, Reading::Read(3), Reading::Never, Reading::NotYet, Reading::NotYet]);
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
