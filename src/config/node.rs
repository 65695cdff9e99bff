//! The router file as a tree that remembers lines, repeated keys and scalars as typed.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Problem;
use crate::protobuf::decode_struct;

/// Twice the depth of any valid file.
const MAX_DEPTH: usize = 16;

/// Past this, a double no longer holds every integer.
pub(crate) const MAX_EXACT_NUMBER: f64 = (1u64 << 53) as f64;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub value: Value,
    /// Counted from 1; 0 where the source has no lines worth naming.
    pub line: u32,
}

/// Scalars keep their text, so that the tenant `007` does not become `7`.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(String),
    Number(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub line: u32,
    pub node: Node,
}

impl Node {
    /// Reads the filter's plugin configuration. Envoy hands over a `StringValue` as its text and
    /// a `Struct` as protobuf, and does not say which.
    pub fn from_plugin_configuration(bytes: &[u8]) -> Result<Self, Problem> {
        Self::from_json(bytes).or_else(|not_json| {
            let file = decode_struct(bytes)
                .filter(|_| !bytes.is_empty())
                .ok_or(not_json)?;
            Self::from_json(file.to_string().as_bytes())
        })
    }

    pub fn from_json(json: &[u8]) -> Result<Self, Problem> {
        let root = serde_json::from_slice(json).and_then(|raw| Self::from_raw(raw, 0));
        root.map_err(|error| Problem {
            line: 0,
            message: format!("the configuration is not JSON: {error}"),
            fix: "give the router file as JSON in a StringValue, or as a Struct".into(),
        })
    }

    fn from_raw(raw: &RawValue, depth: usize) -> serde_json::Result<Self> {
        if depth > MAX_DEPTH {
            return Err(serde::de::Error::custom("it is nested too deeply"));
        }
        let json = raw.get();
        let child = |raw| Self::from_raw(raw, depth + 1);
        let value = match json.as_bytes().first() {
            Some(b'"') => Value::Text(serde_json::from_str(json)?),
            Some(b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(json)?;
                Value::List(items.into_iter().map(child).collect::<Result<_, _>>()?)
            }
            Some(b'{') => {
                let members = serde_json::Deserializer::from_str(json).deserialize_map(Members)?;
                let entry = |(key, raw)| child(raw).map(|node| Entry { key, line: 0, node });
                Value::Map(members.into_iter().map(entry).collect::<Result<_, _>>()?)
            }
            _ => Value::unquoted(json),
        };
        Ok(Self { value, line: 0 })
    }
}

impl Value {
    /// Types a scalar that was written without quotes. It is a number only if a double
    /// would print it back the same, so `007`, `1.10` and 20-digit ids stay text.
    pub fn unquoted(text: &str) -> Self {
        let is_exact = |number: f64| number.abs() < MAX_EXACT_NUMBER && number.to_string() == text;
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "true" | "True" | "TRUE" | "false" | "False" | "FALSE" => Self::Bool(text.into()),
            _ if text.parse().is_ok_and(is_exact) => Self::Number(text.into()),
            _ => Self::Text(text.into()),
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Bool(text) | Self::Number(text) | Self::Text(text) => Some(text),
            Self::Null | Self::List(_) | Self::Map(_) => None,
        }
    }
}

/// Collects an object's members in order, repeats included.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
