//! What only all keys together can tell: why a change has no partner, and whether the pairs are in the same order.

use std::collections::{HashMap, VecDeque};
use std::io;

use bytes::{Buf, BufMut};
use ids::Offset;

use super::align::WAITING_MAX;
use super::columns::{Basis, Columns};
use super::entry::{Entry, Kind, Location, NEW, OLD, Place, put_place};
use super::report::{Findings, Reason, Subject};
use super::sorter::Sorter;
use super::topics::Pair;

/// An item of `by_place` begins with a source and a place, and then says what it is.
const PLACE_BYTES: usize = 24;
const TRUNCATE: u8 = 0;
const PARENT: u8 = 1;
const LEFTOVER: u8 = 2;
/// A leftover's topic, kind and side, which come before its entry.
const LEFTOVER_ORDER_BYTES: usize = 6;

pub(super) struct Leftovers<'a> {
    topics: &'a [Pair],
    firsts: [HashMap<u32, [Option<Place>; 2]>; 2],
    /// By side, topic and partition.
    first_paired: HashMap<(usize, u32, u32), Offset>,
    by_place: Sorter,
    pairs: Sorter,
}

impl<'a> Leftovers<'a> {
    pub fn new(topics: &'a [Pair], firsts: [HashMap<u32, [Option<Place>; 2]>; 2]) -> Self {
        Self { topics, firsts, first_paired: HashMap::new(), by_place: Sorter::default(), pairs: Sorter::default() }
    }

    /// Whether it is from before the other side began: before its snapshot, or without one before its first change.
    pub fn precedes_other(&self, entry: &Entry) -> bool {
        let first = self.firsts[1 - entry.side].get(&entry.source).and_then(|[read, change]| read.or(*change));
        first.is_some_and(|first| entry.place < first)
    }

    pub fn note_pair(&mut self, old: &Entry, new: &Entry) {
        for entry in [old, new] {
            let first =
                self.first_paired.entry((entry.side, entry.topic, entry.at.partition)).or_insert(entry.at.offset);
            *first = entry.at.offset.min(*first);
        }
    }

    /// One with a place, whose order counts too.
    pub fn add_pair(&mut self, old: &Entry, new: &Entry) -> io::Result<()> {
        self.note_pair(old, new);
        // A log that has partial old rows has the rows of its cascades.
        match old.op {
            b't' => self.push(old, TRUNCATE)?,
            b'u' | b'd' if old.kind == Kind::Change && !old.has_partial_old_row => self.push(old, PARENT)?,
            _ => {}
        }
        if old.at.partition != new.at.partition {
            return Ok(());
        }
        self.pairs.push(|out| {
            [old.topic, old.at.partition].into_iter().for_each(|number| out.put_u32(number));
            [old, new].into_iter().for_each(|entry| out.put_i64(entry.at.offset.0));
        })
    }

    pub fn add(&mut self, entry: &Entry) -> io::Result<()> {
        if entry.op == b't' {
            self.push(entry, TRUNCATE)?;
        }
        if entry.is_late { Ok(()) } else { self.push(entry, LEFTOVER) }
    }

    fn push(&mut self, entry: &Entry, what: u8) -> io::Result<()> {
        self.by_place.push(|out| {
            out.put_u32(entry.source);
            put_place(out, entry.place);
            out.put_u8(what);
            out.put_u32(entry.topic);
            if what == LEFTOVER {
                out.put_slice(&[entry.kind as u8, entry.side as u8]);
                entry.write(out);
            } else {
                out.put_u64(entry.key);
            }
        })
    }

    pub fn judge(mut self, columns: &mut Columns<'_>, findings: &mut Findings) -> io::Result<()> {
        check_order(std::mem::take(&mut self.pairs), findings)?;
        let mut place = Vec::new();
        let mut cause = None;
        // They pair with logweir's of the same place, whose keys then differ.
        let mut waiting = VecDeque::<Entry>::new();
        let give_up = |entry: Entry, findings: &mut Findings| findings.note_alone(&entry, Subject::RecordOnlyOn, None);
        Sorter::merge([std::mem::take(&mut self.by_place)], |item| {
            let (own_place, mut rest) = item.split_at(PLACE_BYTES);
            if place != own_place {
                own_place.clone_into(&mut place);
                cause = None;
                waiting.drain(..).for_each(|entry| give_up(entry, findings));
            }
            let entry = match rest.get_u8() {
                LEFTOVER => Entry::read(&rest[LEFTOVER_ORDER_BYTES..]),
                what => {
                    let reason = if what == TRUNCATE { Reason::Truncate } else { Reason::Cascade };
                    cause.get_or_insert((reason, (rest.get_u32(), rest.get_u64())));
                    return Ok(());
                }
            };
            let is_stale = |old: &mut Entry| (old.topic, old.kind) != (entry.topic, entry.kind);
            while let Some(old) = waiting.pop_front_if(is_stale) {
                give_up(old, findings);
            }
            if self.is_outside_other(&entry) {
                return Ok(());
            }
            if entry.kind == Kind::Unplaced {
                give_up(entry, findings);
            } else if entry.side == OLD {
                waiting.push_back(entry);
                waiting.drain(..waiting.len().saturating_sub(WAITING_MAX)).for_each(|entry| give_up(entry, findings));
            } else if let Some(old) = waiting.pop_front() {
                columns.compare(&old, &entry, Basis::Change, findings);
            } else {
                let cause = cause.filter(|(_, row)| *row != (entry.topic, entry.key));
                findings.note_alone(&entry, Subject::RecordOnlyOn, cause.map(|(reason, _)| reason));
            }
            Ok(())
        })?;
        waiting.into_iter().for_each(|entry| give_up(entry, findings));
        Ok(())
    }

    /// Whether the other side had not begun by then, or has since dropped that time.
    fn is_outside_other(&self, entry: &Entry) -> bool {
        let first = self.first_paired.get(&(entry.side, entry.topic, entry.at.partition));
        let is_trimmed = self.topics[entry.topic as usize].sides[1 - entry.side].is_trimmed();
        first.is_none_or(|first| entry.at.offset < *first)
            && (is_trimmed || entry.kind == Kind::Unplaced || self.precedes_other(entry))
    }
}

fn check_order(pairs: Sorter, findings: &mut Findings) -> io::Result<()> {
    let mut last = None;
    Sorter::merge([pairs], |mut item| {
        let (topic, partition) = (item.get_u32(), item.get_u32());
        let at = [OLD, NEW].map(|_| Location { partition, offset: Offset(item.get_i64()) });
        if last
            .replace((topic, at[NEW]))
            .is_some_and(|last| (last.0, last.1.partition) == (topic, partition) && last.1.offset > at[NEW].offset)
        {
            findings.note(topic, Subject::Order, None, at.map(Some));
        }
        Ok(())
    })
}
