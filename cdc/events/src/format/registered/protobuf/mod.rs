//! Protobuf, as Confluent's `ProtobufConverter` writes it. The text and the bytes both follow from one [`Root`].

mod encoder;
mod logical;
mod message;
mod text;

pub(super) use self::message::Root;
pub(super) use self::text::text;
