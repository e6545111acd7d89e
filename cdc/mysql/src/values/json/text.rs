//! Arrays and objects as text.

use super::binary::Value;
use super::diff::Node;
use super::{MAX_DEPTH, TOO_DEEP, scalar};
use crate::values::Malformed;

/// No value's text is this many times longer than its binary form. Offsets that share bytes could make it so, and
/// would turn a small document into an endless one.
pub const MAX_GROWTH: usize = 16;

pub struct Printer<'o> {
    out: &'o mut Vec<u8>,
    max_len: usize,
}

impl<'o> Printer<'o> {
    pub fn new(out: &'o mut Vec<u8>, input_bytes: usize) -> Self {
        let max_len = out.len().saturating_add(input_bytes.saturating_mul(MAX_GROWTH));
        Self { out, max_len }
    }

    pub fn node(&mut self, node: &Node, depth: usize) -> Result<(), Malformed> {
        match node {
            Node::Binary(value) => self.value(*value, depth),
            Node::Open { is_object, members } => {
                self.container(*is_object, members.iter().map(|(key, node)| Ok((&**key, node))), depth, Self::node)
            }
        }
    }

    fn value(&mut self, value: Value, depth: usize) -> Result<(), Malformed> {
        match value.container()? {
            Some(container) => self.container(container.is_object, container, depth, Self::value),
            None => scalar::write(value, self.out),
        }
    }

    fn container<'k, T>(
        &mut self,
        is_object: bool,
        members: impl Iterator<Item = Result<(&'k [u8], T), Malformed>>,
        depth: usize,
        write: impl Fn(&mut Self, T, usize) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        if depth >= MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        self.out.push(if is_object { b'{' } else { b'[' });
        for (index, member) in members.enumerate() {
            let (key, value) = member?;
            if self.out.len() > self.max_len {
                return Err(Malformed("JSON whose values overlap"));
            }
            if index > 0 {
                self.out.extend_from_slice(b", ");
            }
            if is_object {
                scalar::write_string(key, self.out);
                self.out.extend_from_slice(b": ");
            }
            write(self, value, depth + 1)?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Ok(())
    }
}
