//! Prints a descriptor as a `.proto` file.
//!
//! As in Confluent's registry, a message's fields come before its `oneof`s, and a map is a list of a nested message.
//! `map<K, V>` would move that message, and with it the indexes of the others.

use std::collections::HashMap;
use std::ops::Range;

use events::format::protobuf_json_name;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{FieldDescriptorProto, FileDescriptorProto};
use prost_reflect::{
    DynamicMessage, EnumDescriptor, ExtensionDescriptor, FieldDescriptor, FileDescriptor, MessageDescriptor,
    ServiceDescriptor,
};

use super::options::{self, quoted};

const FIELD_NUMBER_MAX: u32 = (1 << 29) - 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Given,
    /// Imports by name, and fields, enum values and what is reserved by number.
    Normal,
}

pub struct Printer {
    pub is_proto3: bool,
    pub order: Order,
}

impl Printer {
    pub fn file(&self, file: &FileDescriptor, heading: &FileDescriptorProto) -> String {
        let mut text = format!("syntax = \"proto{}\";\n", if self.is_proto3 { 3 } else { 2 });
        if !file.package_name().is_empty() {
            text += &format!("package {};\n", file.package_name());
        }
        let imports =
            (0..).zip(&heading.dependency).map(|(index, name)| (heading.public_dependency.contains(&index), name));
        let mut imports = self.sorted(imports, |import| *import);
        imports.sort_by_key(|(is_public, _)| *is_public);
        let import = |(is_public, name): (bool, &String)| {
            format!("import {}{};\n", if is_public { "public " } else { "" }, quoted(name))
        };
        let extensions: Vec<_> = file.extensions().collect();
        let sections = [
            text,
            imports.into_iter().map(import).collect(),
            statements(&file.options()),
            self.types(file.messages(), file.enums(), &groups(extensions.iter().map(|it| it.field_descriptor_proto()))),
            self.extensions(&extensions),
            file.services().map(|it| service(&it)).collect(),
        ];
        joined(sections)
    }

    fn sorted<T, K: Ord>(&self, items: impl IntoIterator<Item = T>, key: impl FnMut(&T) -> K) -> Vec<T> {
        let mut items: Vec<_> = items.into_iter().collect();
        if self.order == Order::Normal {
            items.sort_by_key(key);
        }
        items
    }

    /// `groups` has, by a group's message, what is printed in its place.
    fn types(
        &self,
        messages: impl Iterator<Item = MessageDescriptor>,
        enums: impl Iterator<Item = EnumDescriptor>,
        groups: &HashMap<String, String>,
    ) -> String {
        let print = |message: MessageDescriptor| {
            let plain = || block(&format!("message {}", message.name()), &self.body(&message));
            groups.get(message.full_name()).cloned().unwrap_or_else(plain)
        };
        messages.map(print).chain(enums.map(|it| self.enumeration(&it))).collect()
    }

    fn body(&self, message: &MessageDescriptor) -> String {
        let proto = message.descriptor_proto();
        let declared = proto.field.iter().filter_map(|field| message.get_field(field.number().cast_unsigned()));
        let is_plain = |field: &FieldDescriptor| {
            field.containing_oneof().is_none() || field.field_descriptor_proto().proto3_optional()
        };
        let oneofs = message.oneofs().filter(|oneof| oneof.fields().any(|field| !is_plain(&field)));
        let oneofs = self.sorted(oneofs, |oneof| oneof.fields().map(|field| field.number()).min()).into_iter();
        let ranges = |word, ranges: Vec<Range<u32>>| {
            let inclusive = ranges.into_iter().map(|range| (range.start.into(), i64::from(range.end) - 1));
            self.ranges(word, inclusive, FIELD_NUMBER_MAX.into())
        };
        let extensions: Vec<_> = message.child_extensions().collect();
        // A group's field declares its message too, so it goes among the messages.
        let mut groups = groups(proto.field.iter().chain(&proto.extension));
        let (grouped, plain): (Vec<_>, Vec<_>) = declared.filter(is_plain).partition(FieldDescriptor::is_group);
        for field in grouped {
            let name = field.field_descriptor_proto().type_name().trim_start_matches('.').to_owned();
            groups.entry(name).or_default().push_str(&self.fields([field].into_iter(), message));
        }
        joined([
            ranges("reserved", message.reserved_ranges().collect()) + &self.reserved_names(&proto.reserved_name),
            statements(&message.options()),
            self.fields(plain.into_iter(), message),
            oneofs
                .map(|it| {
                    block(
                        &format!("oneof {}", it.name()),
                        &(statements(&it.options()) + &self.fields(it.fields(), message)),
                    )
                })
                .collect(),
            ranges("extensions", message.extension_ranges().collect()),
            self.types(message.child_messages(), message.child_enums(), &groups),
            self.extensions(&extensions),
        ])
    }

    fn fields(&self, fields: impl Iterator<Item = FieldDescriptor>, owner: &MessageDescriptor) -> String {
        let print = |field: &FieldDescriptor| {
            let kind = field.kind();
            let group = kind.as_message().filter(|group| group.parent_message().as_ref() == Some(owner));
            self.field(field.field_descriptor_proto(), &field.options(), group)
        };
        self.sorted(fields, FieldDescriptor::number).iter().map(print).collect()
    }

    fn extensions(&self, extensions: &[ExtensionDescriptor]) -> String {
        let print = |it: &ExtensionDescriptor| {
            let kind = it.kind();
            let group = kind.as_message().filter(|group| group.parent_message() == it.parent_message());
            let field = self.field(it.field_descriptor_proto(), &it.options(), group);
            block(&format!("extend .{}", it.containing_message().full_name()), &field)
        };
        extensions.iter().map(print).collect()
    }

    /// `beside` is the field's message, if that is declared where the field is, as a group's is.
    fn field(
        &self,
        field: &FieldDescriptorProto,
        options: &DynamicMessage,
        beside: Option<&MessageDescriptor>,
    ) -> String {
        let label = match field.label() {
            Label::Repeated => "repeated ",
            Label::Required => "required ",
            Label::Optional if field.proto3_optional() || !self.is_proto3 && field.oneof_index.is_none() => "optional ",
            Label::Optional => "",
        };
        let mut all = options::list(options);
        all.extend(field.default_value.as_deref().map(|value| match field.r#type() {
            Type::String => format!("default = {}", quoted(value)),
            Type::Bytes => format!("default = \"{value}\""),
            _ => format!("default = {value}"),
        }));
        let json_name = field
            .json_name
            .as_deref()
            .filter(|name| field.extendee.is_none() && *name != protobuf_json_name(field.name()));
        all.extend(json_name.map(|name| format!("json_name = {}", quoted(name))));
        let ending = format!("= {}{}", field.number(), bracketed(&all));
        match (field.r#type(), beside) {
            (Type::Group, Some(group)) if group.name().to_lowercase() == field.name() => {
                block(&format!("{label}group {} {ending}", group.name()), &self.body(group))
            }
            _ => format!("{label}{} {} {ending};\n", type_name(field), field.name()),
        }
    }

    fn enumeration(&self, it: &EnumDescriptor) -> String {
        let proto = it.enum_descriptor_proto();
        // The first value is the default, so it stays the first.
        let declared = proto.value.iter().filter_map(|value| it.get_value_by_name(value.name())).enumerate();
        let values = self.sorted(declared, |(index, value)| (*index > 0, value.number()));
        let values = values
            .iter()
            .map(|(_, it)| format!("{} = {}{};\n", it.name(), it.number(), bracketed(&options::list(&it.options()))));
        let ranges = it.reserved_ranges().map(|range| ((*range.start()).into(), (*range.end()).into()));
        let reserved = self.ranges("reserved", ranges, i32::MAX.into()) + &self.reserved_names(&proto.reserved_name);
        block(&format!("enum {}", it.name()), &joined([reserved, statements(&it.options()), values.collect()]))
    }

    /// Each includes its end.
    fn ranges(&self, word: &str, ranges: impl Iterator<Item = (i64, i64)>, max: i64) -> String {
        let print = |(first, last): (i64, i64)| match last {
            _ if last == first => format!("{word} {first};\n"),
            _ if last >= max => format!("{word} {first} to max;\n"),
            _ => format!("{word} {first} to {last};\n"),
        };
        self.sorted(ranges, |range| *range).into_iter().map(print).collect()
    }

    fn reserved_names(&self, names: &[String]) -> String {
        self.sorted(names, |name| *name).into_iter().map(|name| format!("reserved {};\n", quoted(name))).collect()
    }
}

/// The messages of the groups among these, each with no text.
fn groups<'a>(fields: impl Iterator<Item = &'a FieldDescriptorProto>) -> HashMap<String, String> {
    let groups = fields.filter(|field| field.r#type() == Type::Group);
    groups.map(|field| (field.type_name().trim_start_matches('.').to_owned(), String::new())).collect()
}

/// A scalar's name, or a full name with its leading dot.
pub fn type_name(field: &FieldDescriptorProto) -> String {
    match field.type_name() {
        "" => field.r#type().as_str_name().trim_start_matches("TYPE_").to_lowercase(),
        name => name.to_owned(),
    }
}

fn service(service: &ServiceDescriptor) -> String {
    let side = |streams, message: MessageDescriptor| {
        format!("({}.{})", if streams { "stream " } else { "" }, message.full_name())
    };
    let methods = service.methods().map(|it| {
        let input = side(it.is_client_streaming(), it.input());
        let opening = format!("rpc {} {input} returns {}", it.name(), side(it.is_server_streaming(), it.output()));
        match statements(&it.options()) {
            options if options.is_empty() => opening + ";\n",
            options => block(&opening, &options),
        }
    });
    block(&format!("service {}", service.name()), &joined([statements(&service.options()), methods.collect()]))
}

fn statements(options: &DynamicMessage) -> String {
    options::list(options).iter().map(|option| format!("option {option};\n")).collect()
}

fn bracketed(options: &[String]) -> String {
    if options.is_empty() { String::new() } else { format!(" [{}]", options.join(", ")) }
}

fn block(opening: &str, body: &str) -> String {
    let lines: String = body.lines().flat_map(|line| [if line.is_empty() { "" } else { "  " }, line, "\n"]).collect();
    format!("{opening} {{{}{lines}}}\n", if body.is_empty() { "" } else { "\n" })
}

/// With an empty line between those that are not empty.
fn joined<const N: usize>(sections: [String; N]) -> String {
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}
