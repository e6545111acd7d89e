//! The files that a schema may import without a reference, but for `google/protobuf/`, which the descriptor crate has.
//!
//! Clients have their own copies, so these hold only what checking a schema and reading a record take.

use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DynamicMessage, Value};

pub const META: &str = "confluent/meta.proto";

/// The tag of the field 1088, which is each of the options in [`META`].
const META_TAG: [u8; 2] = [0x82, 0x44];

const META_BODY: &str = r#"import "google/protobuf/descriptor.proto";
    message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
    extend google.protobuf.FileOptions { Meta file_meta = 1088; }
    extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
    extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
    extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
    extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#;

const DATE_TIME: &str = r#"import "google/protobuf/duration.proto";
    message DateTime {
        int32 year = 1; int32 month = 2; int32 day = 3; int32 hours = 4; int32 minutes = 5; int32 seconds = 6;
        int32 nanos = 7; oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
    }
    message TimeZone { string id = 1; string version = 2; }"#;

const PHONE_NUMBER: &str = "message PhoneNumber {
        message ShortCode { string region_code = 1; string number = 2; }
        oneof kind { string e164_number = 1; ShortCode short_code = 2; }
        string extension = 3;
    }";

/// Each file has one message, whose fields are numbered from 1: its path, its import, its name and its fields.
const MESSAGES: [(&str, &str, &str, &str); 14] = [
    ("confluent/type/decimal", "", "Decimal", "bytes value, uint32 precision, int32 scale"),
    ("confluent/type/variant", "", "Variant", "bytes metadata, bytes value"),
    ("google/type/color", "wrappers", "Color", "float red, float green, float blue, google.protobuf.FloatValue alpha"),
    ("google/type/date", "", "Date", "int32 year, int32 month, int32 day"),
    ("google/type/decimal", "", "Decimal", "string value"),
    ("google/type/expr", "", "Expr", "string expression, string title, string description, string location"),
    ("google/type/fraction", "", "Fraction", "int64 numerator, int64 denominator"),
    (
        "google/type/interval",
        "timestamp",
        "Interval",
        "google.protobuf.Timestamp start_time, google.protobuf.Timestamp end_time",
    ),
    ("google/type/latlng", "", "LatLng", "double latitude, double longitude"),
    ("google/type/localized_text", "", "LocalizedText", "string text, string language_code"),
    ("google/type/money", "", "Money", "string currency_code, int64 units, int32 nanos"),
    (
        "google/type/postal_address",
        "",
        "PostalAddress",
        "int32 revision, string region_code, string language_code, string postal_code, string sorting_code, \
         string administrative_area, string locality, string sublocality, repeated string address_lines, \
         repeated string recipients, string organization",
    ),
    ("google/type/quaternion", "", "Quaternion", "double x, double y, double z, double w"),
    ("google/type/timeofday", "", "TimeOfDay", "int32 hours, int32 minutes, int32 seconds, int32 nanos"),
];

/// Each file has one enum, whose values are numbered from 0.
const ENUMS: [(&str, &str, &str); 3] = [
    (
        "google/type/calendar_period",
        "CalendarPeriod",
        "CALENDAR_PERIOD_UNSPECIFIED, DAY, WEEK, FORTNIGHT, MONTH, QUARTER, HALF, YEAR",
    ),
    (
        "google/type/dayofweek",
        "DayOfWeek",
        "DAY_OF_WEEK_UNSPECIFIED, MONDAY, TUESDAY, WEDNESDAY, THURSDAY, FRIDAY, SATURDAY, SUNDAY",
    ),
    (
        "google/type/month",
        "Month",
        "MONTH_UNSPECIFIED, JANUARY, FEBRUARY, MARCH, APRIL, MAY, JUNE, JULY, AUGUST, SEPTEMBER, OCTOBER, NOVEMBER, \
         DECEMBER",
    ),
];

pub fn text(name: &str) -> Option<String> {
    let path = name.strip_suffix(".proto")?;
    let numbered = |list: &str, first: usize| -> String {
        list.split(", ").zip(first..).map(|(item, number)| format!("{item} = {number};")).collect()
    };
    let body = match (path, MESSAGES.iter().find(|it| it.0 == path)) {
        ("confluent/meta", _) => META_BODY.to_owned(),
        ("google/type/datetime", _) => DATE_TIME.to_owned(),
        ("google/type/phone_number", _) => PHONE_NUMBER.to_owned(),
        (_, Some((_, "", name, fields))) => format!("message {name} {{ {} }}", numbered(fields, 1)),
        (_, Some((_, import, name, fields))) => {
            format!("import 'google/protobuf/{import}.proto'; message {name} {{ {} }}", numbered(fields, 1))
        }
        (_, None) => {
            let (_, name, values) = ENUMS.iter().find(|it| it.0 == path)?;
            format!("enum {name} {{ {} }}", numbered(values, 0))
        }
    };
    Some(format!("syntax = 'proto3'; package {}; {body}", path.rsplit_once('/')?.0.replace('/', ".")))
}

/// Whether it may have one of the options in [`META`], by name or by number. An import that it does not need is harmless.
pub fn may_use_meta(file: &FileDescriptorProto, descriptor: &[u8]) -> bool {
    let has = |part: &[u8]| descriptor.windows(part.len()).any(|window| window == part);
    !matches!(file.package(), "confluent" | "google.protobuf")
        && (has(&META_TAG) || has(b"confluent.") && has(b"_meta"))
}

/// Java's clients write `(confluent.field_meta)` also in a package such as `io.confluent.a`, where it needs a first dot.
pub fn anchor_meta(part: &mut DynamicMessage) {
    for (field, value) in part.fields_mut() {
        match value {
            Value::String(name)
                if field.name() == "name_part" && name.starts_with("confluent.") && name.ends_with("_meta") =>
            {
                name.insert(0, '.')
            }
            Value::Message(inner) => anchor_meta(inner),
            Value::List(items) => items.iter_mut().filter_map(Value::as_message_mut).for_each(anchor_meta),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_schema_can_import_them_all() {
        let others = ["confluent/meta", "google/type/datetime", "google/type/phone_number", "google/protobuf/api"];
        let paths = MESSAGES.map(|it| it.0).into_iter().chain(ENUMS.map(|it| it.0)).chain(others);
        let imports: String = paths.map(|path| format!("import '{path}.proto';")).collect();
        crate::registry::protobuf::parse(&imports, &[], false).unwrap();
    }
}
