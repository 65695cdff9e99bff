//! The payload that jwt_authn leaves in Envoy's dynamic metadata.
//!
//! Envoy hands a single claim over without its type, so that a string can pass for a list or a
//! number, and it cannot hand over a null at all. The metadata as a whole comes as protobuf,
//! which has neither fault and takes one host call.

use serde_json::Value;

use super::Claims;
use crate::protobuf::next_field;

const JWT_AUTHN: &str = "envoy.filters.http.jwt_authn";

/// Deeper values read as null, which no rule matches.
const MAX_DEPTH: usize = 32;

// The fields of `google.protobuf.Value`.
const NUMBER: u32 = 2;
const STRING: u32 = 3;
const BOOL: u32 = 4;
const STRUCT: u32 = 5;
const LIST: u32 = 6;

/// Finds the payload stored under `key` in a serialized `envoy.config.core.v3.Metadata`.
pub fn payload_in_metadata(metadata: &[u8], key: &str) -> Option<Claims> {
    let find = |map, key: &str| {
        entries(map)
            .find(|(name, _)| *name == key.as_bytes())
            .map(|(_, value)| value)
    };
    let payload = decode(find(find(metadata, JWT_AUTHN)?, key)?, 0)?;
    payload.is_object().then_some(Claims(payload))
}

fn decode(mut value: &[u8], depth: usize) -> Option<Value> {
    let kind = next_field(&mut value).filter(|_| depth < MAX_DEPTH)?;
    let child = |value| decode(value, depth + 1).unwrap_or_default();
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).ok();
    Some(match kind.number {
        NUMBER => f64::from_le_bytes(kind.value.try_into().ok()?).into(),
        STRING => text(kind.value)?.into(),
        BOOL => (kind.value == [1]).into(),
        STRUCT => {
            let mut members = serde_json::Map::new();
            for (name, value) in entries(kind.value) {
                members.insert(text(name)?, child(value));
            }
            members.into()
        }
        LIST => repeated(kind.value, 1).map(child).collect(),
        _ => Value::Null,
    })
}

/// The entries of the map in field 1, where both `Metadata` and `Struct` have theirs.
fn entries(message: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    repeated(message, 1).map(|entry| {
        let part = |number| repeated(entry, number).next().unwrap_or_default();
        (part(1), part(2))
    })
}

fn repeated(mut message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> {
    let fields = std::iter::from_fn(move || next_field(&mut message));
    fields
        .filter(move |field| field.number == number)
        .map(|field| field.value)
}
