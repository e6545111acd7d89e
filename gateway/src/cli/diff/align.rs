//! Walks each key's entries in the order of the log, and pairs them.
//!
//! A change pairs with the other side's at its place. A read has no such partner, since each side took its snapshot at
//! another time: it is compared with the last that the other side had said of the row by then.

use std::collections::HashSet;
use std::io;

use super::columns::{Basis, Columns};
use super::digest::Digest;
use super::entry::{Entry, Kind, NEW, OLD};
use super::leftovers::Leftovers;
use super::report::{Findings, Reason, Subject};
use super::shapes::Shapes;
use super::sorter::Sorter;
use super::topics::Pair;
use super::unplaced::Unplaced;
use crate::cli::progress;

/// How many entries of one key wait in memory for a verdict.
pub(super) const WAITING_MAX: usize = 10_000;

struct Aligner<'a> {
    topics: &'a [Pair],
    topics_with_reads: [HashSet<u32>; 2],
    columns: Columns<'a>,
    findings: Findings,
    leftovers: Leftovers<'a>,
    key: Option<(u32, u64)>,
    /// The key's entries at one place, and of one kind.
    group: [Vec<Entry>; 2],
    sides: [KeyState; 2],
    unplaced: Unplaced,
}

#[derive(Default)]
struct KeyState {
    last: Option<Entry>,
    /// A read, and what the other side had then. A change that sorts after it may yet turn out to precede it.
    read: Option<(Entry, Entry, Basis)>,
    /// Changes without a partner, which the other side's compaction may explain.
    unpaired: Vec<Entry>,
}

pub(super) fn run(digests: [Digest; 2], topics: &[Pair], shapes: &Shapes) -> io::Result<Findings> {
    let [old, new] = digests;
    let mut aligner = Aligner {
        topics,
        topics_with_reads: [old.topics_with_reads, new.topics_with_reads],
        columns: Columns::new(shapes),
        findings: Findings::new(topics.len()),
        leftovers: Leftovers::new(topics, [old.firsts, new.firsts]),
        key: None,
        group: Default::default(),
        sides: Default::default(),
        unplaced: Unplaced::default(),
    };
    let bar = progress::bar("comparing", topics.iter().map(Pair::offset_count).sum());
    let mut count = 0_u64;
    Sorter::merge([old.entries, new.entries], |bytes| {
        count += 1;
        if count.is_multiple_of(4096) {
            bar.set_position(count);
        }
        aligner.add(Entry::read(bytes))
    })?;
    aligner.end_key()?;
    let Aligner { mut columns, mut findings, leftovers, .. } = aligner;
    leftovers.judge(&mut columns, &mut findings)?;
    Ok(findings)
}

impl Aligner<'_> {
    fn add(&mut self, entry: Entry) -> io::Result<()> {
        self.findings.count_record(&entry);
        if self.key != Some((entry.topic, entry.key)) {
            self.end_key()?;
            self.key = Some((entry.topic, entry.key));
        }
        if entry.kind == Kind::Unplaced {
            self.unplaced.add(entry);
            return Ok(());
        }
        if self
            .group
            .iter()
            .flatten()
            .next()
            .is_some_and(|first| (first.place, first.kind) != (entry.place, entry.kind))
        {
            self.end_group()?;
        }
        let group = &mut self.group[entry.side];
        if group.len() < WAITING_MAX && group.last().is_none_or(|last| last.at != entry.at) {
            group.push(entry);
        }
        Ok(())
    }

    fn end_group(&mut self) -> io::Result<()> {
        let [mut old, mut new] = std::mem::take(&mut self.group);
        if old.iter().chain(&new).any(|entry| entry.kind == Kind::Read) {
            old.drain(..).chain(new.drain(..)).for_each(|read| self.add_read(read));
        }
        for (old, new) in old.iter().zip(&new) {
            self.columns.compare(old, new, Basis::Change, &mut self.findings);
            self.leftovers.add_pair(old, new)?;
        }
        let paired = old.len().min(new.len());
        for (side, entries) in [&mut old, &mut new].into_iter().enumerate() {
            for (number, entry) in entries.drain(..).enumerate() {
                if number < paired.max(1) {
                    self.add_change(entry, number < paired)?;
                } else if side == OLD {
                    self.findings.count_repeat(entry.topic);
                } else if paired > 0 && !entry.is_late {
                    self.findings.note_alone(&entry, Subject::RecordOnlyOn, None);
                } else {
                    self.add_change(entry, false)?;
                }
            }
        }
        self.group = [old, new];
        Ok(())
    }

    fn add_change(&mut self, entry: Entry, is_paired: bool) -> io::Result<()> {
        let side = entry.side;
        self.sides[side]
            .read
            .take_if(|(read, ..)| read.at.partition == entry.at.partition && read.at.offset > entry.at.offset);
        self.end_read(side);
        self.sides[1 - side].unpaired.retain(|earlier| earlier.place >= entry.place);
        if !is_paired && self.topics[entry.topic as usize].sides[1 - side].is_compacted {
            let unpaired = &mut self.sides[side].unpaired;
            // The newest decides, since they are all explained or none is.
            unpaired.truncate(WAITING_MAX - 1);
            unpaired.push(entry.clone());
        } else if !is_paired {
            self.leftovers.add(&entry)?;
        }
        self.sides[side].last = Some(entry);
        Ok(())
    }

    fn add_read(&mut self, read: Entry) {
        let side = read.side;
        self.end_read(side);
        self.sides[1 - side].unpaired.clear();
        let own = self.sides[side].last.as_ref();
        if own.is_some_and(|own| own.at.partition == read.at.partition && own.at.offset > read.at.offset) {
            return;
        }
        let basis = if side == NEW && own.is_some() { Basis::Repair } else { Basis::Row };
        let other = self.sides[1 - side].last.clone().filter(|_| !read.is_late);
        self.sides[side].read = other.map(|other| (read.clone(), other, basis));
        self.sides[side].last = Some(read);
    }

    fn end_read(&mut self, side: usize) {
        let Some((read, other, basis)) = self.sides[side].read.take() else { return };
        let (old, new) = if side == OLD { (&read, &other) } else { (&other, &read) };
        match (old.is_deleted(), new.is_deleted()) {
            (false, false) => self.columns.compare(old, new, basis, &mut self.findings),
            (true, true) => {}
            (_, is_gone) => {
                let reason = (basis == Basis::Repair).then_some(Reason::Repair);
                self.findings.note_alone(if is_gone { old } else { new }, Subject::RowOnlyOn, reason);
            }
        }
    }

    fn end_key(&mut self) -> io::Result<()> {
        self.end_group()?;
        let Some((number, _)) = self.key else { return Ok(()) };
        let topic = &self.topics[number as usize];
        let is_placed = self.sides.iter().any(|side| side.last.is_some());
        for side in [OLD, NEW] {
            self.end_read(side);
            let is_unknown_there = self.sides[1 - side].last.is_none() && !self.unplaced.has(1 - side);
            let is_gone_there =
                self.unplaced.has(1 - side) || self.sides[1 - side].last.as_ref().is_none_or(Entry::is_deleted);
            let KeyState { last, unpaired, .. } = &mut self.sides[side];
            let Some(last) = last.as_ref() else { continue };
            unpaired
                .drain(..)
                .filter(|_| !last.is_deleted() || !is_gone_there)
                .try_for_each(|entry| self.leftovers.add(&entry))?;
            let is_whole_there =
                self.topics_with_reads[1 - side].contains(&number) && !topic.sides[1 - side].is_trimmed();
            let is_row = last.has_key && !last.is_deleted() && !last.is_late && !self.unplaced.has(side);
            if is_row
                && is_unknown_there
                && is_whole_there
                && (last.kind == Kind::Read || self.leftovers.precedes_other(last))
            {
                self.findings.note_alone(last, Subject::RowOnlyOn, None);
            }
        }
        if !is_placed {
            let alone = self.unplaced.pair(topic, |old, new| {
                self.columns.compare(old, new, Basis::Change, &mut self.findings);
                self.leftovers.note_pair(old, new);
            });
            alone.collect::<Vec<_>>().into_iter().try_for_each(|entry| self.leftovers.add(entry))?;
        }
        self.unplaced.clear();
        self.sides.iter_mut().for_each(|side| side.last = None);
        Ok(())
    }
}
