//! The `.proto` file of a message, byte for byte as the converter registers it.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::message::{Field, Label, Message, Purpose, Root, Type, WRAPPERS, wrapper_index};
use crate::error::{Error, Result};
use crate::format::names::protobuf_json_name;

const SYNTAX: &str = "syntax = \"proto3\";\n";
const WRAPPERS_HEADING: &str = r#"package google.protobuf;

option java_package = "com.google.protobuf";
option java_outer_classname = "WrappersProto";
option java_multiple_files = true;
option go_package = "google.golang.org/protobuf/types/known/wrapperspb";
option cc_enable_arenas = true;
option objc_class_prefix = "GPB";
option csharp_namespace = "Google.Protobuf.WellKnownTypes";
"#;

pub fn text(root: &Root) -> Result<String> {
    let Root::Message(message) = root else {
        let messages = WRAPPERS
            .map(|(name, scalar)| format!("message {name} {{\n  {scalar} value = 1 [json_name = \"value\"];\n}}\n"));
        return Ok(format!("{SYNTAX}{WRAPPERS_HEADING}\n{}", messages.concat()));
    };
    let mut printer = Printer::default();
    let mut package: Vec<_> = printer.name_of(message).split('.').map(legal).collect();
    let name = package.pop().unwrap_or_default();
    printer.shadows_imports = package.iter().any(|part| part == "google" || part == "confluent");
    let body = printer.message(message, &name)?;
    let package = if package.is_empty() { String::new() } else { format!("package {};\n", package.join(".")) };
    let imports: String = printer.imports.iter().map(|file| format!("import \"{file}.proto\";\n")).collect();
    Ok(format!("{SYNTAX}{package}{}{imports}\n{body}", if imports.is_empty() { "" } else { "\n" }))
}

#[derive(Default)]
struct Printer {
    imports: IndexSet<&'static str>,
    unnamed: usize,
    /// A name such as `google.type.Date` would be looked for in the package.
    shadows_imports: bool,
}

/// The names inside one message.
struct Scope<'a> {
    own_name: &'a str,
    fields: IndexSet<String>,
    nested: Vec<(String, &'a Message)>,
    nested_text: String,
}

impl Printer {
    fn name_of(&mut self, message: &Message) -> String {
        message.name.clone().unwrap_or_else(|| {
            self.unnamed += 1;
            format!("ConnectDefault{}", self.unnamed)
        })
    }

    fn message(&mut self, message: &Message, name: &str) -> Result<String> {
        let mut scope =
            Scope { own_name: name, fields: IndexSet::new(), nested: Vec::new(), nested_text: String::new() };
        if let Some(twice) =
            message.fields.iter().map(|field| legal(&field.name)).find(|it| !scope.fields.insert(it.clone()))
        {
            return Err(Error::Options(format!(
                "the Protobuf message {name} would have two fields named `{twice}`: set the format's `field_names` to \
                 `avro-unicode`, or exclude a column"
            )));
        }
        let mut json_names = HashSet::new();
        let mut inside = String::new();
        for ((number, field), name) in (1..).zip(&message.fields).zip(scope.fields.clone()) {
            let label = match field.label {
                Label::Implicit => "",
                Label::Optional => "optional ",
                Label::Repeated => "repeated ",
            };
            let kind = self.type_name(&field.kind, &name, &mut scope)?;
            // Compilers refuse `a_1` beside `a1`, since both are `a1` in JSON.
            let json_name =
                (!json_names.insert(protobuf_json_name(&name))).then(|| format!("json_name = \"{name}_{number}\""));
            let deprecated = (field.label == Label::Optional).then(|| "deprecated = false".to_owned());
            let options = match &deprecated.into_iter().chain(meta(field)).chain(json_name).collect::<Vec<_>>()[..] {
                [] => String::new(),
                [only] => format!(" [{only}]"),
                several => format!(" [\n{}]", indented(&several.join(",\n"))),
            };
            inside += &format!("{label}{kind} {name} = {number}{options};\n");
        }
        let gap = if scope.nested.is_empty() { "" } else { "\n" };
        let opening = if inside.is_empty() { "" } else { "\n" };
        Ok(format!("message {name} {{{opening}{}{gap}{}}}\n", indented(&inside), indented(&scope.nested_text)))
    }

    fn type_name<'a>(&mut self, kind: &'a Type, field: &str, scope: &mut Scope<'a>) -> Result<String> {
        let (file, name) = match kind {
            Type::Scalar(primitive) => return Ok(WRAPPERS[wrapper_index(*primitive)].1.to_owned()),
            Type::Message(message) => return self.nest(message, field, scope),
            Type::Wrapper(primitive) => ("google/protobuf/wrappers", WRAPPERS[wrapper_index(*primitive)].0),
            Type::Decimal { .. } => ("confluent/type/decimal", "Decimal"),
            Type::Date => ("google/type/date", "Date"),
            Type::Time => ("google/type/timeofday", "TimeOfDay"),
            Type::Timestamp => ("google/protobuf/timestamp", "Timestamp"),
        };
        self.imports.insert(file);
        let package = file.rsplit_once('/').unwrap_or_default().0.replace('/', ".");
        Ok(format!("{}{package}.{name}", if self.shadows_imports { "." } else { "" }))
    }

    /// Defines the message, unless an earlier field has it.
    fn nest<'a>(&mut self, message: &'a Message, field: &str, scope: &mut Scope<'a>) -> Result<String> {
        let mut wanted = legal(self.name_of(message).rsplit('.').next().unwrap_or_default());
        if message.purpose == Purpose::Entry {
            wanted += "Entry";
        } else if wanted == field {
            wanted += "Message";
        }
        // The converter fails where the name is that of something else.
        let mut name = wanted.clone();
        for number in 2.. {
            match scope.nested.iter().find(|(taken, _)| *taken == name) {
                Some((_, defined)) if *defined == message => return Ok(name),
                None if name != scope.own_name && !scope.fields.contains(&name) => break,
                _ => name = format!("{wanted}{number}"),
            }
        }
        scope.nested_text += &self.message(message, &name)?;
        scope.nested.push((name.clone(), message));
        Ok(name)
    }
}

fn meta(field: &Field) -> Option<String> {
    let entry = |(key, value): &(&str, String)| match *key {
        "precision" | "scale" => format!("{{\n  value: \"{value}\",\n  key: \"{key}\"\n}}"),
        _ => format!("{{\n  key: \"{key}\",\n  value: \"{value}\"\n}}"),
    };
    let entries: Vec<_> = field.parameters.iter().map(entry).collect();
    let list = (!entries.is_empty()).then(|| format!("params: [\n{}]", indented(&entries.join(",\n"))))?;
    Some(format!("(confluent.field_meta) = {{\n{}}}", indented(&list)))
}

fn indented(text: &str) -> String {
    text.lines().flat_map(|line| ["  ", line, "\n"]).collect()
}

/// A name that Protobuf forbids becomes what the converter makes of it under `scrub.invalid.names`.
fn legal(name: &str) -> String {
    let is_kept = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if name.bytes().all(is_kept) && name.starts_with(|first: char| !first.is_ascii_digit()) {
        return name.to_owned();
    }
    let spelt = name.bytes().map(|byte| match byte {
        b' ' | b'.' | b'-' | b'*' => "_".to_owned(),
        _ if is_kept(byte) => char::from(byte).to_string(),
        _ => format!("_{byte:02X}"),
    });
    let needs_letter = name.chars().next().is_none_or(|first| first.is_ascii_digit() || first == '_');
    needs_letter.then(|| "x".to_owned()).into_iter().chain(spelt).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::ProtobufNulls;
    use crate::format::schema::{Primitive, Schema};

    fn text_of(fields: Vec<(&str, Schema)>) -> Result<String> {
        text(&Root::of(&Schema::structure(fields).named("a-b.2t.Value"), ProtobufNulls::Exact))
    }

    #[test]
    fn names_that_a_compiler_would_refuse_are_made_legal_and_distinct() {
        let int = || Primitive::Int32.required();
        let point = |field| Schema::structure([(field, int())]).named("Point");
        let fields = vec![("größe", int()), ("a_1", int()), ("a1", int()), ("p", point("x")), ("q", point("y"))];
        let text = text_of(fields).unwrap();
        for line in ["package a_b.x2t;", "gr_C3_B6_C3_9Fe = 1;", "a1 = 3 [json_name = \"a1_3\"];", "Point2 q = 5;"] {
            assert!(text.contains(line), "{line} in {text}");
        }
        assert!(text_of(vec![("a b", int()), ("a-b", int())]).unwrap_err().to_string().contains("field_names"));
    }
}
