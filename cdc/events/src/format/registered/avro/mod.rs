//! Avro, as Confluent's `AvroConverter` writes it.

mod encoder;
mod schema;

pub(super) use self::encoder::Layout;
pub(super) use self::schema::text;
