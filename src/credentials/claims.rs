//! A token's payload, and the values that a rule sees in it.

use serde_json::Value;

use crate::config::{ClaimRule, ClaimValue, MAX_EXACT_NUMBER};

/// The payload of a token: always a JSON object.
#[derive(Clone, Debug, PartialEq)]
pub struct Claims(pub(super) Value);

impl Claims {
    pub fn from_json(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json)
            .ok()
            .filter(Value::is_object)
            .map(Self)
    }

    /// Whether the claim that `rule` names has a value that passes `test`: the claim itself,
    /// an item of a list, or one of several scopes.
    pub fn any_value(&self, rule: &ClaimRule, mut test: impl FnMut(ClaimValue) -> bool) -> bool {
        let items = match rule
            .path
            .iter()
            .try_fold(&self.0, |value, key| child(value, key))
        {
            Some(Value::Array(items)) => items,
            Some(claim) => std::slice::from_ref(claim),
            None => &[],
        };
        items.iter().any(|item| match item {
            Value::String(text) if rule.is_space_separated() => text
                .split(' ')
                .any(|scope| test(ClaimValue::Text(scope.into()))),
            Value::String(text) => test(ClaimValue::Text(text.into())),
            Value::Bool(flag) => test(ClaimValue::Bool(*flag)),
            Value::Number(number) => {
                let exact = number
                    .as_f64()
                    .filter(|number| number.abs() < MAX_EXACT_NUMBER);
                exact.is_some_and(|number| test(ClaimValue::number(number)))
            }
            Value::Null | Value::Array(_) | Value::Object(_) => false,
        })
    }
}

fn child<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    match value {
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        _ => value.get(key),
    }
}
