//! Bounds what the descriptor crate is given. Its recursion has no bound, and some of its work is quadratic.

use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto};
use prost_reflect::{DynamicMessage, ReflectMessage, Value};

/// Of a schema with all that it refers to.
const TEXT_MAX_BYTES: usize = 2 << 20;
const FILES_MAX: usize = 500;
const IMPORTS_MAX_DEPTH: usize = 64;
/// Of a package, an option's name and an option's value.
const LEVELS_MAX: usize = 32;
const NAME_MAX_BYTES: usize = 2048;
/// A byte of a full name is a step, and so is comparing a field with something reserved.
const STEPS_MAX: usize = 20_000_000;

type Verdict = Result<(), String>;

#[derive(Default)]
pub struct Budget {
    steps: usize,
}

pub fn check_size(text: &str, referred: &[(&str, &str)]) -> Verdict {
    let size_bytes = referred.iter().map(|(_, text)| text.len()).sum::<usize>() + text.len();
    require(size_bytes <= TEXT_MAX_BYTES, || format!("with its references it has more than {TEXT_MAX_BYTES} bytes"))
}

pub fn check_import(name: &str, depth: usize, file_count: usize) -> Verdict {
    require(depth < IMPORTS_MAX_DEPTH, || {
        format!("its imports go round, or are more than {IMPORTS_MAX_DEPTH} deep, at \"{name}\"")
    })?;
    require(file_count < FILES_MAX, || format!("it imports more than {FILES_MAX} files"))?;
    require(name.len() <= NAME_MAX_BYTES / 4, || format!("an import's name has more than {} bytes", NAME_MAX_BYTES / 4))
}

fn require(holds: bool, cause: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(cause()) }
}

impl Budget {
    /// Decoding has bounded its depth.
    pub fn check(&mut self, file: &FileDescriptorProto, descriptor: &[u8]) -> Verdict {
        require(matches!(file.syntax(), "" | "proto2" | "proto3"), || "its syntax is not proto2 or proto3".to_owned())?;
        require(file.package().split('.').count() <= LEVELS_MAX, || {
            format!("its package has more than {LEVELS_MAX} parts")
        })?;
        require(file.dependency.len().max(file.public_dependency.len()) <= FILES_MAX, || {
            format!("it imports more than {FILES_MAX} files")
        })?;
        let mut whole = DynamicMessage::decode(file.descriptor(), descriptor).map_err(|error| error.to_string())?;
        whole.clear_field_by_name("source_code_info");
        whole.clear_field_by_name("name");
        self.names_and_options(&whole, file.package().len())?;
        file.message_type.iter().try_for_each(|message| self.message(message, file.extension.len()))?;
        file.enum_type.iter().try_for_each(|it| self.enumeration(it))
    }

    fn spend(&mut self, steps: usize) -> Verdict {
        self.steps = self.steps.saturating_add(steps);
        require(self.steps <= STEPS_MAX, || {
            format!("checking it takes more than {STEPS_MAX} steps: split it, or shorten its names")
        })
    }

    fn names_and_options(&mut self, part: &DynamicMessage, scope_bytes: usize) -> Verdict {
        let text = |name| part.get_field_by_name(name).and_then(|it| it.as_str().map(str::len)).unwrap_or(0);
        let name_bytes = scope_bytes + text("name") + text("name_part");
        require(name_bytes.max(text("type_name")) <= NAME_MAX_BYTES, || {
            format!("a full name has more than {NAME_MAX_BYTES} bytes")
        })?;
        self.spend(name_bytes + 1)?;
        for (field, value) in part.fields() {
            let levels = match (field.full_name(), value) {
                ("google.protobuf.UninterpretedOption.name", Value::List(parts)) => parts.len(),
                ("google.protobuf.UninterpretedOption.aggregate_value", Value::String(text)) => nesting(text),
                _ => 0,
            };
            require(levels <= LEVELS_MAX, || format!("an option is more than {LEVELS_MAX} levels deep"))?;
            let mut inner = value.as_list().unwrap_or(std::slice::from_ref(value)).iter().filter_map(Value::as_message);
            inner.try_for_each(|inner| self.names_and_options(inner, name_bytes))?;
        }
        Ok(())
    }

    fn message(&mut self, message: &DescriptorProto, extension_count: usize) -> Verdict {
        let reserved = message.reserved_range.iter().map(|range| (range.start(), range.end()));
        let extended = message.extension_range.iter().map(|range| (range.start(), range.end()));
        let ranges = reserved.chain(extended).map(|(start, end)| (start.into(), end.into())).collect();
        self.ranges(message.name(), ranges, message.reserved_name.len(), message.field.len() + extension_count)?;
        let is_entry = message.options.as_ref().is_some_and(|options| {
            let mut names = options.uninterpreted_option.iter().flat_map(|option| &option.name);
            options.map_entry() || names.any(|name| name.name_part == "map_entry" && !name.is_extension)
        });
        let has_pair = [1, 2].iter().all(|number| message.field.iter().any(|field| field.number() == *number));
        require(!is_entry || has_pair, || format!("the map entry {} lacks its key or its value", message.name()))?;
        message.nested_type.iter().try_for_each(|nested| self.message(nested, extension_count))?;
        message.enum_type.iter().try_for_each(|it| self.enumeration(it))
    }

    fn enumeration(&mut self, it: &EnumDescriptorProto) -> Verdict {
        require(!it.value.is_empty(), || format!("the enum {} has no values", it.name()))?;
        let ranges = it.reserved_range.iter().map(|range| (range.start().into(), i64::from(range.end()) + 1)).collect();
        self.ranges(it.name(), ranges, it.reserved_name.len(), it.value.len())
    }

    /// A range leaves out its end.
    fn ranges(&mut self, owner: &str, mut ranges: Vec<(i64, i64)>, name_count: usize, member_count: usize) -> Verdict {
        self.spend((ranges.len() + name_count).saturating_mul(member_count))?;
        ranges.sort_unstable();
        let are_apart =
            ranges.iter().all(|range| range.0 < range.1) && ranges.windows(2).all(|two| two[0].1 <= two[1].0);
        require(are_apart, || format!("{owner} has reserved or extension ranges that are empty or overlap"))
    }
}

/// How deep the brackets go in Protobuf's text format.
fn nesting(text: &str) -> usize {
    let mut bytes = text.bytes();
    let mut depth = 0_usize;
    let mut deepest = 0;
    while let Some(byte) = bytes.next() {
        match byte {
            b'{' | b'<' | b'[' => depth += 1,
            b'}' | b'>' | b']' => depth = depth.saturating_sub(1),
            b'#' => _ = bytes.find(|byte| *byte == b'\n'),
            b'"' | b'\'' => {
                while let Some(inside) = bytes.next().filter(|inside| *inside != byte) {
                    if inside == b'\\' {
                        bytes.next();
                    }
                }
            }
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
