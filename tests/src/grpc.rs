//! gRPC framing, and just enough protobuf to write messages by hand.

use hyper::HeaderMap;
use hyper::header::HeaderValue;
use prost::encoding::{WireType, encode_key, encode_varint};

/// A string, bytes or message field. A message is its fields, concatenated.
pub fn field(number: u32, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut bytes);
    encode_varint(value.as_ref().len() as u64, &mut bytes);
    bytes.extend_from_slice(value.as_ref());
    bytes
}

/// An uncompressed message behind its five-byte prefix.
pub fn frame(message: impl AsRef<[u8]>) -> Vec<u8> {
    let length = u32::try_from(message.as_ref().len()).unwrap();
    [&[0][..], &length.to_be_bytes(), message.as_ref()].concat()
}

/// The messages in a body, without their prefixes.
pub fn messages(mut body: &[u8]) -> Vec<&[u8]> {
    let mut messages = Vec::new();
    while let Some(([_, length @ ..], rest)) = body.split_first_chunk::<5>() {
        let message;
        (message, body) = rest.split_at(u32::from_be_bytes(*length) as usize);
        messages.push(message);
    }
    messages
}

/// The trailers of a call that succeeded.
pub fn ok_trailers() -> HeaderMap {
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static("0"));
    trailers
}
