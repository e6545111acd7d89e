//! Avro's schema resolution: whether one schema can read all that another writes.

use std::collections::HashMap;

use super::{Body, Field, Named, Schema, Type};

/// Names let types nest deeper than their JSON does.
const DEPTH_MAX: usize = 256;
/// Two unions are compared branch by branch, so the work can be the square of their size.
const STEPS_MAX: usize = 5_000_000;

/// The error says where and why not.
type Verdict = Result<(), String>;

pub fn check(reader: &Schema, writer: &Schema) -> Verdict {
    let mut resolver = Resolver { readers: &reader.named, writers: &writer.named, pairs: HashMap::new(), steps: 0 };
    resolver.resolve(&reader.root, &writer.root, 0)
}

struct Resolver<'a> {
    readers: &'a [Named],
    writers: &'a [Named],
    /// A pair that is still being compared counts as compatible, which ends the recursion of recursive types.
    pairs: HashMap<(usize, usize), Verdict>,
    steps: usize,
}

impl Resolver<'_> {
    fn resolve(&mut self, reader: &Type, writer: &Type, depth: usize) -> Verdict {
        self.steps += 1;
        if depth > DEPTH_MAX || self.steps > STEPS_MAX {
            return Err(format!("comparing them takes more than {DEPTH_MAX} levels or {STEPS_MAX} steps"));
        }
        let readers = self.readers;
        let writers = self.writers;
        let mismatch = || format!("{} cannot be read as {}", writer.label(writers), reader.label(readers));
        match (reader, writer) {
            (_, Type::Union(branches)) => {
                branches.iter().try_for_each(|branch| self.resolve(reader, branch, depth + 1))
            }
            (Type::Union(branches), _) => {
                let mut verdict = Err(mismatch());
                self.steps += branches.len();
                for branch in branches.iter().filter(|branch| matches(branch, readers, writer, writers)) {
                    verdict = verdict.or_else(|_| self.resolve(branch, writer, depth + 1));
                }
                verdict
            }
            _ if !matches(reader, readers, writer, writers) => Err(mismatch()),
            (Type::Array(reader), Type::Array(writer)) | (Type::Map(reader), Type::Map(writer)) => {
                self.resolve(reader, writer, depth + 1)
            }
            (Type::Named(reader), Type::Named(writer)) => {
                if let Some(verdict) = self.pairs.get(&(*reader, *writer)) {
                    return verdict.clone();
                }
                self.pairs.insert((*reader, *writer), Ok(()));
                let verdict = self.bodies(&readers[*reader], &writers[*writer], depth);
                self.pairs.insert((*reader, *writer), verdict.clone());
                verdict
            }
            _ => Ok(()),
        }
    }

    fn bodies(&mut self, reader: &Named, writer: &Named, depth: usize) -> Verdict {
        match (&reader.body, &writer.body) {
            (Body::Record(wanted), Body::Record(written)) => self.fields(wanted, written, depth),
            (Body::Enum { symbols: known, has_default }, Body::Enum { symbols, .. }) => {
                self.steps += symbols.len();
                match symbols.difference(known).min() {
                    Some(symbol) if !has_default => Err(format!("the enum {} lacks `{symbol}`", reader.name)),
                    _ => Ok(()),
                }
            }
            (Body::Fixed(wanted), Body::Fixed(written)) if wanted == written => Ok(()),
            _ => Err(format!("{} has another kind or size", reader.name)),
        }
    }

    fn fields(&mut self, wanted: &[Field], written: &[Field], depth: usize) -> Verdict {
        self.steps += wanted.len() + written.len();
        let written: HashMap<_, _> = written.iter().map(|field| (&field.name, &field.kind)).collect();
        wanted.iter().try_for_each(|field| {
            let name = &field.name;
            match [name].into_iter().chain(&field.aliases).find_map(|name| written.get(name)) {
                Some(kind) => self.resolve(&field.kind, kind, depth + 1).map_err(|why| format!("in `{name}`, {why}")),
                None if field.has_default => Ok(()),
                None => Err(format!("the field `{name}` is not written and has no default")),
            }
        })
    }
}

/// Whether two types that are not unions go together, leaving aside what is inside them.
fn matches(reader: &Type, readers: &[Named], writer: &Type, writers: &[Named]) -> bool {
    match (reader, writer) {
        (Type::Primitive(reader), Type::Primitive(writer)) => {
            reader == writer
                || matches!(
                    (*writer, *reader),
                    ("int", "long")
                        | ("int" | "long", "float")
                        | ("int" | "long" | "float", "double")
                        | ("string", "bytes")
                        | ("bytes", "string")
                )
        }
        (Type::Array(_), Type::Array(_)) | (Type::Map(_), Type::Map(_)) => true,
        (Type::Named(reader), Type::Named(writer)) => {
            let reader = &readers[*reader];
            let written = &writers[*writer].name;
            reader.name.rsplit('.').next() == written.rsplit('.').next() || reader.aliases.contains(written)
        }
        _ => false,
    }
}
