//! `google.protobuf.Struct`, in which Envoy keeps JSON.

use serde_json::Value;

use super::next_field;
use crate::config::MAX_EXACT_NUMBER;

/// Deeper values read as null.
const MAX_DEPTH: usize = 32;

// The fields of `google.protobuf.Value`.
const NULL: u32 = 1;
const NUMBER: u32 = 2;
const STRING: u32 = 3;
const BOOL: u32 = 4;
const STRUCT: u32 = 5;
const LIST: u32 = 6;

/// Decodes a `Struct`, or gives `None` if the bytes are not one.
pub fn decode_struct(message: &[u8]) -> Option<Value> {
    object(message, 0)
}

/// Decodes a `Value`.
pub fn decode_value(message: &[u8]) -> Option<Value> {
    value(message, 0)
}

/// The value for a key, in a message whose field 1 is a map.
pub fn map_get<'a>(message: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let mut entries = items(message).map_while(|item| entry(item?));
    entries
        .find(|(name, _)| *name == key.as_bytes())
        .map(|(_, value)| value)
}

fn value(mut message: &[u8], depth: usize) -> Option<Value> {
    if message.is_empty() || depth > MAX_DEPTH {
        return Some(Value::Null);
    }
    let kind = next_field(&mut message)?;
    Some(match kind.number {
        NULL => Value::Null,
        NUMBER => match f64::from_le_bytes(kind.value.try_into().ok()?) {
            whole if whole.fract() == 0.0 && whole.abs() < MAX_EXACT_NUMBER => {
                (whole as i64).into()
            }
            number => number.into(),
        },
        STRING => str::from_utf8(kind.value).ok()?.into(),
        BOOL => (kind.value == [1]).into(),
        STRUCT => object(kind.value, depth)?,
        LIST => Value::Array(
            items(kind.value)
                .map(|item| value(item?, depth + 1))
                .collect::<Option<_>>()?,
        ),
        _ => return None,
    })
}

fn object(message: &[u8], depth: usize) -> Option<Value> {
    let mut members = serde_json::Map::new();
    for item in items(message) {
        let (name, member) = entry(item?)?;
        members.insert(str::from_utf8(name).ok()?.into(), value(member, depth + 1)?);
    }
    Some(members.into())
}

fn entry(mut message: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut parts = [&[][..]; 2];
    while !message.is_empty() {
        let field = next_field(&mut message)?;
        *parts.get_mut(field.number as usize - 1)? = field.value;
    }
    Some(parts.into())
}

/// The repeats of field 1. `None` stands for any other field or a broken one: stop there.
fn items(mut message: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        (!message.is_empty()).then(|| {
            next_field(&mut message)
                .filter(|field| field.number == 1)
                .map(|field| field.value)
        })
    })
}
