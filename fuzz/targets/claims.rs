//! A payload gives the same claims from a token as from Envoy's metadata, and junk gives no panic.
#![no_main]

use a2a_router::credentials::{Claims, decode_payload, payload_in_metadata};
use base64::Engine;
use base64::engine::general_purpose::{URL_SAFE, URL_SAFE_NO_PAD};
use prost::Message;
use prost::encoding::bytes;
use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    decode_payload(input);
    payload_in_metadata(input, "payload");
    payload_in_metadata(&metadata(input), "payload");

    let claims = Claims::from_json(input);
    for engine in [URL_SAFE, URL_SAFE_NO_PAD] {
        let token = format!("e30.{}.c2ln", engine.encode(input));
        assert_eq!(decode_payload(token.as_bytes()), claims);
    }

    // The decoder reads very deep values as null.
    let is_shallow = input.iter().filter(|byte| b"{[".contains(byte)).count() < 30;
    if let Ok(mut payload) = serde_json::from_slice::<Value>(input)
        && is_shallow
    {
        let stored = metadata(&as_protobuf(&mut payload).encode_to_vec());
        let expected = Claims::from_json(payload.to_string().as_bytes());
        assert_eq!(payload_in_metadata(&stored, "payload"), expected);
    }
});

/// Envoy's `Metadata`, with an encoded `google.protobuf.Value` where jwt_authn puts the payload.
fn metadata(payload: &[u8]) -> Vec<u8> {
    let field = |number, value: &[u8]| {
        let mut encoded = Vec::new();
        bytes::encode(number, &value.to_vec(), &mut encoded);
        encoded
    };
    let map = |key: &[u8], value: &[u8]| field(1, &[field(1, key), field(2, value)].concat());
    map(b"envoy.filters.http.jwt_authn", &map(b"payload", payload))
}

/// Protobuf has only doubles, so this also turns the numbers in `value` into doubles.
fn as_protobuf(value: &mut Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(*flag),
        Value::String(text) => Kind::StringValue(text.clone()),
        Value::Number(number) => {
            let double = number.as_f64().unwrap();
            *value = double.into();
            Kind::NumberValue(double)
        }
        Value::Array(items) => Kind::ListValue(ListValue {
            values: items.iter_mut().map(as_protobuf).collect(),
        }),
        Value::Object(members) => Kind::StructValue(Struct {
            fields: members
                .iter_mut()
                .map(|(key, value)| (key.clone(), as_protobuf(value)))
                .collect(),
        }),
    };
    kind.into()
}
