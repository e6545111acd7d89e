//! Works out which columns a Relation message has, and which of them are the key, from the table's structure before
//! and after the row.
//!
//! Under the event trigger the two are the same, and this only looks names up. Without it, DDL may lie anywhere
//! between them, and what they do not settle is reported as unknown.

use super::pgoutput::{Relation, RelationColumn};
use super::structure::{Attribute, Key, Structure};

#[derive(Clone, Copy)]
pub(super) struct Evidence<'a> {
    /// `None` if the table had not been seen.
    pub earlier: Option<&'a Structure>,
    /// `None` if the table is gone.
    pub later: Option<&'a Structure>,
    /// The row's transaction.
    pub xid: u32,
    /// Whether the row was committed while this connection was reading.
    pub is_live: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Number {
    Known(u32),
    /// Columns were both dropped and added. These are the other names that this one may have had.
    Unknown(Vec<String>),
}

impl Number {
    pub fn known(&self) -> Option<u32> {
        if let Self::Known(number) = self { Some(*number) } else { None }
    }
}

/// A number that one of the message's columns can have.
struct Candidate {
    number: u32,
    /// The columns before it, and after it, that the message must have if it has this one.
    needs_before: usize,
    needs_after: usize,
}

impl<'a> Evidence<'a> {
    pub fn exactly(structure: &'a Structure) -> Self {
        Self { earlier: Some(structure), later: Some(structure), xid: 0, is_live: false }
    }

    /// The newer first.
    pub fn structures(&self) -> impl Iterator<Item = &'a Structure> {
        self.later.into_iter().chain(self.earlier)
    }

    pub fn attributes(&self, number: u32) -> impl Iterator<Item = &'a Attribute> {
        self.structures().filter_map(move |structure| structure.column(number))
    }

    fn began_after(&self, xid: Option<u32>) -> bool {
        xid.is_none_or(|xid| self.xid.wrapping_sub(xid).cast_signed() > 0)
    }

    pub fn numbers(&self, relation: &Relation) -> Vec<Number> {
        if let Some((earlier, later)) = self.earlier.zip(self.later)
            && earlier.version == later.version
            && let Some(numbers) = later.numbers_of(relation)
        {
            return numbers.into_iter().map(Number::Known).collect();
        }
        let candidates = self.candidates(relation.columns.len());
        let count = relation.columns.len();
        let number = |(place, column): (usize, &RelationColumn)| {
            let after = count - 1 - place;
            let reach = candidates.get(place..candidates.len().saturating_sub(after)).unwrap_or_default();
            let fitting = reach.iter().filter(|other| other.needs_before <= place && other.needs_after <= after);
            match fitting.map(|other| other.number).collect::<Vec<_>>()[..] {
                [] => self.by_name(relation, column, &candidates.iter().map(|other| other.number).collect::<Vec<_>>()),
                [only] if self.later.is_some() => Number::Known(only),
                ref several => self.by_name(relation, column, several),
            }
        };
        relation.columns.iter().enumerate().map(number).collect()
    }

    /// Columns are sent in the order of their numbers, which rise and are never used again. So one that is still there
    /// was there with every higher one.
    fn candidates(&self, count: usize) -> Vec<Candidate> {
        let old = self.earlier.map_or(0, |earlier| earlier.last_number);
        let last = self.later.map_or(old + count as u32, |later| later.last_number);
        let was_dropped = |number: u32| number <= old && self.earlier.and_then(|e| e.column(number)).is_none();
        let is_sent = |number: u32| {
            self.later.is_some_and(|later| later.column(number).is_some())
                && !self.structures().any(|structure| structure.may_withhold(number))
        };
        let mut needs_before = 0;
        let mut needs_after = (1..=old).filter(|number| is_sent(*number)).count();
        let candidate = |number: u32| {
            needs_after -= usize::from(number <= old && is_sent(number));
            let candidate = Candidate { number, needs_before, needs_after };
            needs_before += usize::from(is_sent(number));
            candidate
        };
        (1..=last).filter(|number| !was_dropped(*number)).map(candidate).collect()
    }

    fn by_name(&self, relation: &Relation, column: &RelationColumn, numbers: &[u32]) -> Number {
        let is_named = |number: &u32| self.attributes(*number).any(|other| other.name == column.name);
        let is_typed = |number: &u32| self.attributes(*number).any(|other| other.type_oid == column.type_oid);
        let mut named: Vec<_> = numbers.iter().copied().filter(is_named).collect();
        if named.len() > 1 && named.iter().any(is_typed) {
            named.retain(is_typed);
        }
        let newest = self.later.filter(|later| self.began_after(later.columns_xid));
        match (&named[..], newest.and_then(|later| later.columns.iter().find(|other| other.name == column.name))) {
            ([only], _) => Number::Known(*only),
            ([_, ..], Some(newest)) => Number::Known(newest.number),
            _ => {
                let names = numbers.iter().flat_map(|number| self.attributes(*number)).map(|other| other.name.clone());
                let mut names: Vec<_> = names.filter(|name| relation.columns.iter().all(|c| c.name != *name)).collect();
                names.sort();
                names.dedup();
                Number::Unknown(names)
            }
        }
    }

    /// The replica identity, so that every delete finds its row. Without one, or with whole old rows, the table's key.
    /// `last` is the key of the last row that had this message. `None` if it cannot be known.
    pub fn key(&self, relation: &Relation, numbers: &[Number], last: Option<&[usize]>) -> Option<Vec<usize>> {
        let identity = relation.identity();
        let under = |structure: Option<&Structure>| structure?.key_for(relation, numbers);
        let earlier = under(self.earlier);
        let later = under(self.later);
        let changed_by = self.later.and_then(|later| later.keys_xid);
        // Ids are given out in the order in which transactions begin, and not that in which they commit. That is only
        // trusted of a row that was read at once, since the catalog would not have shown a change that came after it.
        let follows_change =
            self.is_live && self.began_after(changed_by) && changed_by > None && changed_by != self.earlier_keys_xid();
        // A unique index is only a convenience for a table without a replica identity, and not worth a stop.
        let is_optional = identity.is_empty() && !relation.full_identity;
        match (earlier, later) {
            (Some(earlier), Some(later)) if earlier == later || follows_change => Some(later),
            (Some(earlier), Some(_)) => is_optional.then_some(earlier),
            (Some(earlier), None) => Some(earlier),
            (None, Some(later)) if !identity.is_empty() || self.began_after(changed_by) || last == Some(&later) => {
                Some(later)
            }
            (None, Some(_)) => is_optional.then(Vec::new),
            (None, None) => last.map(<[_]>::to_vec).or((!relation.full_identity).then_some(identity)),
        }
    }

    fn earlier_keys_xid(&self) -> Option<u32> {
        self.earlier?.keys_xid
    }
}

impl Structure {
    /// The numbers of the message's columns, if the table had them all under these names and types.
    pub fn numbers_of(&self, relation: &Relation) -> Option<Vec<u32>> {
        let mut columns = self.columns.iter();
        let mut find = |sent: &RelationColumn| {
            columns.find(|own| own.name == sent.name && own.type_oid == sent.type_oid).map(|own| own.number)
        };
        relation.columns.iter().map(&mut find).collect()
    }

    fn may_withhold(&self, number: u32) -> bool {
        self.has_column_list || self.column(number).is_some_and(|column| column.generated)
    }

    /// `None` if the table cannot have had these keys when the message was made.
    fn key_for(&self, relation: &Relation, numbers: &[Number]) -> Option<Vec<usize>> {
        let place = |number: &u32| numbers.iter().position(|own| own.known() == Some(*number));
        let places = |key: &Key| key.columns.iter().map(place).collect::<Option<Vec<_>>>();
        let is_possible = |key: &&Key| key.columns.iter().all(|n| place(n).is_some() || self.may_withhold(*n));
        let identity = relation.identity();
        if identity.is_empty() {
            let mut keys = self.keys.iter().filter(|key| relation.full_identity || !key.is_identity).peekable();
            return keys.peek().is_none_or(is_possible).then(|| keys.find_map(places).unwrap_or_default());
        }
        // The message does not say in which order the key has its columns.
        let is_identity = |key: &&Key| {
            let sent: Vec<_> = key.columns.iter().filter_map(place).collect();
            sent.len() == identity.len() && sent.iter().all(|place| identity.contains(place))
        };
        let matching: Vec<_> = self.keys.iter().filter(is_possible).filter(is_identity).collect();
        // A key of which only a part is published does not tell rows apart.
        (!matching.is_empty()).then(|| matching.into_iter().find_map(places).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use change::TableName;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn migrate(table: &mut Structure, random: &mut StdRng, may_drop: bool) {
        for _ in 0..random.random_range(0..4) {
            table.version += 1;
            let (name, place) = (format!("c{}", table.version), random.random_range(0..table.columns.len().max(1)));
            match random.random_range(0..3) {
                0 if may_drop && table.columns.len() > 1 => drop(table.columns.remove(place)),
                1 if !table.columns.is_empty() => table.columns[place].name = name,
                _ => {
                    table.last_number += 1;
                    table.columns.push(Attribute { number: table.last_number, name, ..Attribute::default() });
                }
            }
        }
    }

    #[test]
    fn a_column_gets_its_own_number_or_none_and_then_keeps_its_earlier_name() {
        let mut random = StdRng::seed_from_u64(14);
        for round in 0..20_000 {
            let may_drop = round % 2 == 0;
            let mut table = Structure::default();
            let [earlier, then, later] = [true, may_drop, may_drop].map(|may_drop| {
                migrate(&mut table, &mut random, may_drop);
                table.clone()
            });
            let sent = |own: &Attribute| RelationColumn {
                name: own.name.clone(),
                type_oid: 0,
                modifier: 0,
                in_identity: false,
            };
            let columns = then.columns.iter().map(sent).collect();
            let relation = Relation { oid: 1, name: TableName::default(), full_identity: false, columns };
            let later = Some(&later).filter(|_| round % 10 != 0);
            let evidence = Evidence { earlier: Some(&earlier), later, xid: 0, is_live: false };
            for (number, column) in evidence.numbers(&relation).into_iter().zip(&then.columns) {
                match number {
                    Number::Known(number) => assert_eq!(number, column.number),
                    Number::Unknown(names) => {
                        assert!(may_drop);
                        assert!(earlier.column(column.number).is_none_or(|old| names.contains(&old.name)));
                    }
                }
            }
        }
    }
}
