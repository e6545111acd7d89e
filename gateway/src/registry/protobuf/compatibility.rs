//! Confluent's rules for changing a Protobuf schema. Fields are matched by number, and messages by name.

use std::collections::HashSet;

use prost_reflect::{Cardinality, FieldDescriptor, Kind, MessageDescriptor, OneofDescriptor};

use super::Schema;
use super::print::type_name;

const STEPS_MAX: usize = 5_000_000;

/// The error says where and why not.
type Verdict = Result<(), String>;

struct Comparison<'a> {
    reader: &'a Schema,
    writer: &'a Schema,
    /// The reader's message and the writer's.
    waiting: Vec<(MessageDescriptor, MessageDescriptor)>,
    seen: HashSet<(String, String)>,
}

pub fn check(reader: &Schema, writer: &Schema) -> Verdict {
    let [wanted, written] = [reader, writer].map(|schema| schema.file.package_name());
    if wanted != written {
        return Err(format!("the package `{written}` has become `{wanted}`"));
    }
    let mut comparison = Comparison { reader, writer, waiting: Vec::new(), seen: HashSet::new() };
    comparison.messages(wanted, writer.file.messages())?;
    let mut steps = 0;
    while let Some((wanted, written)) = comparison.waiting.pop() {
        steps += wanted.fields().len() + written.fields().len() + written.child_messages().len();
        if steps > STEPS_MAX {
            return Err(format!("comparing them takes more than {STEPS_MAX} steps"));
        }
        comparison.fields(&wanted, &written).map_err(|why| format!("in {}, {why}", written.full_name()))?;
        comparison.messages(wanted.full_name(), written.child_messages())?;
    }
    Ok(())
}

impl Comparison<'_> {
    fn pair(&mut self, wanted: MessageDescriptor, written: MessageDescriptor) {
        if self.seen.insert((wanted.full_name().to_owned(), written.full_name().to_owned())) {
            self.waiting.push((wanted, written));
        }
    }

    /// `scope` is the reader's package or message that should have them.
    fn messages(&mut self, scope: &str, written: impl Iterator<Item = MessageDescriptor>) -> Verdict {
        for written in written.filter(|message| !message.is_map_entry()) {
            let name = format!("{scope}.{}", written.name());
            let wanted = self.reader.file.parent_pool().get_message_by_name(name.trim_start_matches('.'));
            // A record names its message by an index into the schema's own file.
            let is_own =
                |message: &MessageDescriptor, schema: &Schema| message.parent_file().name() == schema.file.name();
            match wanted.filter(|wanted| is_own(wanted, self.reader) || !is_own(&written, self.writer)) {
                Some(wanted) => self.pair(wanted, written),
                None => return Err(format!("the message {} is removed", written.full_name())),
            }
        }
        Ok(())
    }

    fn fields(&mut self, wanted: &MessageDescriptor, written: &MessageDescriptor) -> Verdict {
        wanted.oneofs().filter(|it| !it.is_synthetic()).try_for_each(|oneof| check_moves(&oneof, written))?;
        let oneofs: HashSet<_> =
            wanted.oneofs().filter(|it| !it.is_synthetic()).map(|it| it.name().to_owned()).collect();
        for old in written.fields() {
            let new = wanted.get_field(old.number());
            let described = || format!("the field {} (`{}`)", old.number(), old.name());
            match (oneof_of(&old), new.as_ref().and_then(oneof_of), new) {
                (from, to, Some(new)) if from == to => {
                    self.field(&new, &old).map_err(|why| format!("{} {why}", described()))?
                }
                (Some(from), ..) if oneofs.contains(&from) => {
                    return Err(format!("{} is removed from the oneof `{from}`", described()));
                }
                (.., None) if old.is_required() => return Err(format!("{} is required, and is removed", described())),
                _ => {}
            }
        }
        let is_new =
            |field: &FieldDescriptor| written.get_field(field.number()).is_none_or(|old| oneof_of(&old).is_some());
        match wanted.fields().find(|field| field.is_required() && is_new(field)) {
            Some(field) => {
                Err(format!("the field {} (`{}`) is required, and is not written", field.number(), field.name()))
            }
            None => Ok(()),
        }
    }

    fn field(&mut self, wanted: &FieldDescriptor, written: &FieldDescriptor) -> Verdict {
        let [new_type, old_type] = [wanted, written].map(|field| type_name(field.field_descriptor_proto()));
        let mismatch = || format!("was {old_type}, which cannot be read as {new_type}");
        match (wanted.kind(), written.kind()) {
            (Kind::Message(new), Kind::Message(old)) => {
                let are_maps = new.is_map_entry() && old.is_map_entry();
                let is_same = new.is_map_entry() == old.is_map_entry() && local_name(&new) == local_name(&old);
                (are_maps || is_same).then(|| self.pair(new, old)).ok_or_else(mismatch)
            }
            (new, old) if family(&new) != family(&old) => Err(mismatch()),
            (Kind::String | Kind::Bytes, _) => Ok(()),
            _ => match (label(self.reader, wanted), label(self.writer, written)) {
                (Some(new), Some(old)) if new != old => {
                    Err(format!("is a number whose label has changed from {old} to {new}"))
                }
                _ => Ok(()),
            },
        }
    }
}

/// A record may have several of the fields that were in no `oneof`, and a reader would keep only one of them.
fn check_moves(oneof: &OneofDescriptor, written: &MessageDescriptor) -> Verdict {
    let known: Vec<_> = oneof.fields().filter_map(|field| written.get_field(field.number())).collect();
    match known.iter().find(|field| oneof_of(field).is_none()) {
        Some(moved) if known.len() > 1 => Err(format!(
            "the field {} (`{}`) has moved into the oneof `{}` with others that are written",
            moved.number(),
            moved.name(),
            oneof.name()
        )),
        _ => Ok(()),
    }
}

fn oneof_of(field: &FieldDescriptor) -> Option<String> {
    field.containing_oneof().filter(|oneof| !oneof.is_synthetic()).map(|oneof| oneof.name().to_owned())
}

fn local_name(message: &MessageDescriptor) -> &str {
    message.full_name().strip_prefix(message.package_name()).unwrap_or_default().trim_start_matches('.')
}

/// The word before its type.
fn label(schema: &Schema, field: &FieldDescriptor) -> Option<&'static str> {
    match field.cardinality() {
        Cardinality::Repeated => Some("repeated"),
        Cardinality::Required => Some("required"),
        Cardinality::Optional => (!schema.is_implicit(field) && oneof_of(field).is_none()).then_some("optional"),
    }
}

/// The types of one family have one encoding.
fn family(kind: &Kind) -> &'static str {
    match kind {
        Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => "varint",
        Kind::Sint32 | Kind::Sint64 => "zigzag",
        Kind::Fixed32 | Kind::Sfixed32 => "fixed32",
        Kind::Fixed64 | Kind::Sfixed64 => "fixed64",
        Kind::Float => "float",
        Kind::Double => "double",
        Kind::String | Kind::Bytes => "bytes",
        Kind::Message(_) => "message",
    }
}
