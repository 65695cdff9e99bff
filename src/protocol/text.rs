//! Percent-encoding, which keeps users' text as text in paths and headers.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// Everything but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Encodes text so that it is exactly one path segment, or one header value.
pub fn encode_segment(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, ESCAPED).into()
}

/// Decodes part of a path. Bad escapes and bad UTF-8 give `None`, since servers disagree on them.
pub fn decode(raw: &str) -> Option<Cow<'_, str>> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !raw.split('%').skip(1).all(is_escape) {
        return None;
    }
    percent_decode_str(raw).decode_utf8().ok()
}

/// Whether some server would find `.` or `..` in this path: after decoding, between
/// backslashes, or in front of `;parameters`.
pub fn has_dot_segment(raw: &[u8]) -> bool {
    let decoded = Cow::from(percent_encoding::percent_decode(raw));
    decoded
        .split(|byte| matches!(byte, b'/' | b'\\'))
        .any(|segment| {
            matches!(
                segment,
                [b'.'] | [b'.', b'.'] | [b'.', b';', ..] | [b'.', b'.', b';', ..]
            )
        })
}
