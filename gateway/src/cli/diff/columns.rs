//! Names the fields in which two entries differ, and tells the documented differences from the others.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use indexmap::IndexMap;

use super::entry::{Cell, Entry, Kind};
use super::report::{Findings, Reason, Subject};
use super::shapes::Shapes;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Basis {
    /// The two are of one change.
    Change,
    /// They only tell of the same row, perhaps with DDL between them.
    Row,
    /// The same, where logweir has read the row once more.
    Repair,
}

/// Each name of two layouts, with its place in either.
type Alignment = Rc<[(Rc<str>, [Option<usize>; 2])]>;
/// Each path at which two schemas differ, with what they say there.
type SchemaDifferences = Rc<[(Rc<str>, [Option<Rc<str>>; 2])]>;

pub(super) struct Columns<'a> {
    shapes: &'a Shapes,
    alignments: HashMap<[u32; 2], Alignment>,
    schema_differences: HashMap<[u32; 2], SchemaDifferences>,
}

impl<'a> Columns<'a> {
    pub fn new(shapes: &'a Shapes) -> Self {
        Self { shapes, alignments: HashMap::new(), schema_differences: HashMap::new() }
    }

    pub fn compare(&mut self, old: &Entry, new: &Entry, basis: Basis, findings: &mut Findings) {
        findings.count_pair(old.topic, basis == Basis::Change);
        let mut note = |subject, reason| findings.note(old.topic, subject, reason, [Some(old.at), Some(new.at)]);
        if old.at.partition != new.at.partition {
            note(Subject::Partition, (!new.has_key).then_some(Reason::NoKey));
        }
        if old.layout != new.layout || old.cells != new.cells {
            let alignment = self.alignment([old.layout, new.layout]);
            let lacks_old_row = alignment.iter().any(|(name, places)| &**name == "before" && places[1].is_none());
            for (name, [in_old, in_new]) in alignment.iter() {
                let cells = [in_old.map(|place| old.cells[place]), in_new.map(|place| new.cells[place])];
                let is_of_row = name.starts_with("after.") || old.kind == Kind::Unplaced;
                if cells[0] == cells[1]
                    || (basis != Basis::Change && !is_of_row)
                    || (lacks_old_row && name.starts_with("before."))
                {
                    continue;
                }
                let reason = match cells {
                    [Some(Cell::NULL), None] if lacks_old_row && &**name == "before" => Some(Reason::OldRows),
                    [Some(a), Some(b)] if a.has_value_of(b) && a.has(Cell::IS_SPACED) == b.has(Cell::IS_SPACED) => {
                        continue;
                    }
                    [Some(a), Some(b)] => reason_for(name, old, a, b),
                    _ => (basis == Basis::Row && old.kind != Kind::Unplaced).then_some(Reason::Ddl),
                };
                note(Subject::Field(name.clone()), reason.or((basis == Basis::Repair).then_some(Reason::Repair)));
            }
        }
        for (slot, whose) in
            ["key", "value"].into_iter().enumerate().filter(|(slot, _)| old.schemas[*slot] != new.schemas[*slot])
        {
            for (path, texts) in self.schema_differences([old.schemas[slot], new.schemas[slot]]).iter() {
                let is_of_ddl = texts.contains(&None) || matches!(&**path, "before" | "after");
                let reason = (basis == Basis::Repair || (basis == Basis::Row && is_of_ddl)).then_some(Reason::Ddl);
                note(Subject::Schema { whose, path: path.clone(), texts: texts.clone() }, reason);
            }
        }
    }

    fn alignment(&mut self, layouts: [u32; 2]) -> Alignment {
        let align = || {
            // A header may be there twice.
            let mut places = IndexMap::<(&str, usize), [Option<usize>; 2]>::new();
            for (side, layout) in layouts.into_iter().enumerate() {
                let mut seen = HashMap::<&str, usize>::new();
                for (place, name) in self.shapes.names(layout).enumerate() {
                    places.entry((name, *seen.entry(name).and_modify(|count| *count += 1).or_default())).or_default()
                        [side] = Some(place);
                }
            }
            places.into_iter().map(|((name, _), places)| (name.into(), places)).collect()
        };
        self.alignments.entry(layouts).or_insert_with(align).clone()
    }

    fn schema_differences(&mut self, numbers: [u32; 2]) -> SchemaDifferences {
        let differences = || {
            let schemas = numbers.map(|number| self.shapes.schema(number));
            let paths: BTreeSet<_> = match schemas {
                [Some(old), Some(new)] => old.parts.keys().chain(new.parts.keys()).map(String::as_str).collect(),
                _ => [""].into(),
            };
            let texts = |path: &str| schemas.map(|schema| schema?.parts.get(path).map(|text| Rc::from(text.as_str())));
            paths.into_iter().map(|path| (path.into(), texts(path))).filter(|(_, [old, new])| old != new).collect()
        };
        self.schema_differences.entry(numbers).or_insert_with(differences).clone()
    }
}

fn reason_for(name: &str, entry: &Entry, old: Cell, new: Cell) -> Option<Reason> {
    let is_made_up = old == Cell::NULL || old.has(Cell::IS_DEFAULT | Cell::IS_ZERO);
    if old.has_value_of(new) {
        Some(Reason::JsonSpacing)
    } else if old == Cell::PLACEHOLDER {
        Some(Reason::FilledValue)
    } else if old.has(Cell::IS_DEFAULT) && new == Cell::NULL {
        Some(Reason::Null)
    } else if name.starts_with("before.") && entry.has_partial_old_row && entry.is_deleted() && is_made_up {
        Some(Reason::OldRows)
    } else {
        (name == "transaction" && old != Cell::NULL && new != Cell::NULL).then_some(Reason::Transaction)
    }
}
