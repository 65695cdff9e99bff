//! A token's payload, and the values that a rule sees in it.

use crate::config::{ClaimRule, ClaimValue, MAX_EXACT_NUMBER};
use crate::json::{Encoded, Shape};

const JWT_AUTHN: &str = "envoy.filters.http.jwt_authn";

/// The payload of a token: always a JSON object.
#[derive(Clone, Debug, PartialEq)]
pub struct Claims(Payload);

#[derive(Clone, Debug, PartialEq)]
enum Payload {
    Text(String),
    /// A `google.protobuf.Value`.
    Protobuf(Vec<u8>),
}

impl Claims {
    pub fn from_json(json: &[u8]) -> Option<Self> {
        match Encoded::parse(str::from_utf8(json).ok()?).ok()? {
            Encoded::Text(text) if text.starts_with('{') => Some(Self(Payload::Text(text.into()))),
            _ => None,
        }
    }

    /// Finds what jwt_authn stored under `key` in a serialized `envoy.config.core.v3.Metadata`.
    ///
    /// Envoy hands a single claim over without its type, so that a string can pass for a list or
    /// a number, and it cannot hand over a null at all. The whole metadata has neither fault.
    pub fn from_metadata(metadata: &[u8], key: &str) -> Option<Self> {
        // Each filter's metadata is a bare `Struct`, not a `Value`.
        let Encoded::Value(stored) = Encoded::Struct(metadata).child(JWT_AUTHN)? else {
            return None;
        };
        let payload @ Encoded::Value(bytes) = Encoded::Struct(stored).child(key)? else {
            return None;
        };
        matches!(payload.open()?, Shape::Object(_)).then(|| Self(Payload::Protobuf(bytes.into())))
    }

    /// Whether the claim that `rule` names has a value that passes `test`: the claim itself,
    /// an item of a list, or one of several scopes.
    pub fn any_value(&self, rule: &ClaimRule, test: &mut dyn FnMut(ClaimValue) -> bool) -> bool {
        let payload = match &self.0 {
            Payload::Text(text) => Encoded::Text(text),
            Payload::Protobuf(bytes) => Encoded::Value(bytes),
        };
        let mut passes = |value| match value {
            Shape::Text(text) if rule.is_space_separated() => text
                .split(' ')
                .any(|scope| test(ClaimValue::Text(scope.into()))),
            Shape::Text(text) => test(ClaimValue::Text(text)),
            Shape::Bool(flag) => test(ClaimValue::Bool(flag)),
            Shape::Number(number) => {
                number.abs() < MAX_EXACT_NUMBER && test(ClaimValue::number(number))
            }
            Shape::Null | Shape::List(_) | Shape::Object(_) => false,
        };
        match rule
            .path
            .iter()
            .try_fold(payload, |value, key| value.child(key))
            .and_then(Encoded::open)
        {
            Some(Shape::List(items)) => items.into_iter().filter_map(Encoded::open).any(passes),
            claim => claim.is_some_and(&mut passes),
        }
    }
}
