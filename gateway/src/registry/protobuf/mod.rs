//! Reads a Protobuf schema, from its text or from its `FileDescriptorProto` in base64.
//!
//! Both become a descriptor, which is printed with full names and in one order. The digest is of that text, so the two
//! spellings have one id. Messages keep their places, since records name their message by its index.

mod built_in;
mod compatibility;
mod limits;
mod options;
mod print;

use std::collections::{BTreeSet, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, FileDescriptor, ReflectMessage};

pub use self::compatibility::check;
use self::print::{Order, Printer};

/// What Confluent's registry calls the file of a schema.
const ROOT: &str = "default";

type Result<T> = std::result::Result<T, String>;

pub struct Schema {
    pub file: FileDescriptor,
    /// By file, the syntax and the imports as they were given. See [`Compiler::add`] for those in the pool.
    headings: HashMap<String, FileDescriptorProto>,
    pub printed: String,
}

struct Compiler<'a> {
    texts: HashMap<&'a str, &'a str>,
    pool: DescriptorPool,
    headings: HashMap<String, FileDescriptorProto>,
    /// By file, all that it imports, directly or not.
    reach: HashMap<String, BTreeSet<String>>,
    budget: limits::Budget,
}

/// Also gives the text to store. `referred` has the name and the text of each file that it may import.
pub fn parse(given: &str, referred: &[(&str, &str)], normalizes: bool) -> Result<(Schema, String)> {
    limits::check_size(given, referred)?;
    let given = given.trim_start_matches('\u{feff}');
    if given.trim().is_empty() {
        return Err("it is empty".to_owned());
    }
    // `limits` refuses what is known to make the descriptor crate panic. This is for what is not known.
    let parsed = catch_unwind(AssertUnwindSafe(|| {
        let descriptor = STANDARD.decode(given.trim()).ok();
        let is_text = descriptor.is_none();
        let schema = compile(descriptor.map_or_else(|| encode(ROOT, given), Ok)?, referred)?;
        if is_text && !normalizes {
            return Ok((schema, given.to_owned()));
        }
        let text = if normalizes { schema.print(Order::Normal) } else { schema.printed.clone() };
        // What is stored must parse again.
        limits::check_size(&text, referred)?;
        let stored = compile(encode(ROOT, &text)?, referred)?;
        match schema.fields_by_place() == stored.fields_by_place() {
            true => Ok((stored, text)),
            false => Err("printing it would move a message or a field: send its text, without `normalize`".to_owned()),
        }
    }));
    parsed.unwrap_or_else(|_| Err("its descriptor is malformed: check it with `protoc`".to_owned()))
}

fn encode(name: &str, text: &str) -> Result<Vec<u8>> {
    let file = protox::file::File::from_source(name, text).map_err(located)?;
    Ok(FileDescriptorProto { source_code_info: None, ..file.into() }.encode_to_vec())
}

fn compile(descriptor: Vec<u8>, referred: &[(&str, &str)]) -> Result<Schema> {
    let mut compiler = Compiler {
        texts: referred.iter().copied().collect(),
        pool: DescriptorPool::new(),
        headings: HashMap::new(),
        reach: HashMap::new(),
        budget: limits::Budget::default(),
    };
    compiler.add(ROOT, &descriptor, 0)?;
    let file = compiler.pool.get_file_by_name(ROOT).ok_or("it has no file")?;
    let mut schema = Schema { file, headings: compiler.headings, printed: String::new() };
    schema.printed = schema.print(Order::Given);
    Ok(schema)
}

impl Compiler<'_> {
    /// Confluent's parser accepts more than `protoc` does, and its converter relies on that. So in the pool a file
    /// imports all that it reaches, and `confluent/meta.proto` if it may need that. It is also proto2, which allows
    /// `__op` beside `op`.
    fn add(&mut self, name: &str, descriptor: &[u8], depth: usize) -> Result<()> {
        let file = FileDescriptorProto::decode(descriptor).map_err(unreadable)?;
        self.budget.check(&file, descriptor)?;
        let mut reach = BTreeSet::new();
        for import in &file.dependency {
            self.import(import, &mut reach, depth)?;
        }
        if built_in::may_use_meta(&file, descriptor) {
            self.import(built_in::META, &mut reach, depth)?;
        }
        let pooled = FileDescriptorProto {
            name: Some(name.to_owned()),
            dependency: reach.iter().cloned().collect(),
            ..Default::default()
        };
        let descriptor = with_heading(descriptor, &pooled)?;
        self.pool.decode_file_descriptor_proto(&descriptor[..]).map_err(located)?;
        let FileDescriptorProto { syntax, dependency, public_dependency, .. } = file;
        let heading =
            FileDescriptorProto { name: pooled.name, syntax, dependency, public_dependency, ..Default::default() };
        self.headings.insert(name.to_owned(), heading);
        self.reach.insert(name.to_owned(), reach);
        Ok(())
    }

    fn import(&mut self, name: &str, reach: &mut BTreeSet<String>, depth: usize) -> Result<()> {
        if reach.contains(name) {
            return Ok(());
        }
        if !self.reach.contains_key(name) {
            limits::check_import(name, depth, self.reach.len())?;
            let descriptor = match self.texts.get(name).copied().filter(|_| name != ROOT) {
                Some(text) => encode(name, text)?,
                None => match (built_in::text(name), DescriptorPool::global().get_file_by_name(name)) {
                    (Some(text), _) => encode(name, &text)?,
                    (None, Some(well_known)) => well_known.encode_to_vec(),
                    (None, None) => {
                        return Err(format!(
                            "it imports \"{name}\": register that, and add a reference with this name"
                        ));
                    }
                },
            };
            self.add(name, &descriptor, depth + 1)?;
        }
        reach.extend(self.reach.get(name).into_iter().flatten().cloned().chain([name.to_owned()]));
        Ok(())
    }
}

/// The descriptor with another name, syntax and imports. A [`FileDescriptorProto`] would lose its custom options.
fn with_heading(descriptor: &[u8], heading: &FileDescriptorProto) -> Result<Vec<u8>> {
    let mut file = DynamicMessage::decode(heading.descriptor(), descriptor).map_err(unreadable)?;
    for name in ["name", "syntax", "dependency", "public_dependency", "weak_dependency", "source_code_info"] {
        file.clear_field_by_name(name);
    }
    built_in::anchor_meta(&mut file);
    file.transcode_from(heading).map_err(unreadable)?;
    Ok(file.encode_to_vec())
}

/// These errors' debug form begins with the file, and with the line and the column where it has them.
fn located(error: impl std::fmt::Debug) -> String {
    let text = format!("{error:?}");
    match text.strip_prefix(ROOT).and_then(|rest| rest.strip_prefix(':')) {
        Some(rest) => rest.strip_prefix(' ').map_or_else(|| format!("at {rest}"), str::to_owned),
        None => text,
    }
}

fn unreadable(error: prost_reflect::prost::DecodeError) -> String {
    format!("it is neither the text of a .proto file nor a FileDescriptorProto in base64: {error}")
}

impl Schema {
    pub fn serialized(&self) -> Result<String> {
        let heading = self.headings.get(ROOT).ok_or("it has no file")?;
        Ok(STANDARD.encode(with_heading(&self.file.encode_to_vec(), heading)?))
    }

    /// Whether the field has no label, so that a record without it means zero.
    pub fn is_implicit(&self, field: &FieldDescriptor) -> bool {
        self.is_proto3(field.parent_file().name())
            && !field.is_list()
            && !field.is_map()
            && field.containing_oneof().is_none()
    }

    /// Each message, in the order of their indexes, with the numbers of its fields.
    fn fields_by_place(&self) -> Vec<(String, Vec<u32>)> {
        let mut waiting: Vec<_> = self.file.messages().collect();
        let next = || waiting.pop().inspect(|message| waiting.extend(message.child_messages()));
        std::iter::from_fn(next)
            .map(|it| (it.full_name().to_owned(), it.fields().map(|field| field.number()).collect()))
            .collect()
    }

    fn is_proto3(&self, file: &str) -> bool {
        self.headings.get(file).is_some_and(|heading| heading.syntax() == "proto3")
    }

    fn print(&self, order: Order) -> String {
        let heading = self.headings.get(ROOT).cloned().unwrap_or_default();
        Printer { is_proto3: self.is_proto3(ROOT), order }.file(&self.file, &heading)
    }
}
