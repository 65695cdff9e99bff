//! The payload that jwt_authn leaves in Envoy's dynamic metadata.
//!
//! Envoy hands a single claim over without its type, so that a string can pass for a list or a
//! number, and it cannot hand over a null at all. The metadata as a whole comes as protobuf,
//! which has neither fault and takes one host call.

use super::Claims;
use crate::protobuf::{decode_value, map_get};

const JWT_AUTHN: &str = "envoy.filters.http.jwt_authn";

/// Finds the payload stored under `key` in a serialized `envoy.config.core.v3.Metadata`.
pub fn payload_in_metadata(metadata: &[u8], key: &str) -> Option<Claims> {
    let payload = decode_value(map_get(map_get(metadata, JWT_AUTHN)?, key)?)?;
    payload.is_object().then_some(Claims(payload))
}
