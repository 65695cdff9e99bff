//! Paths, hosts and URLs in the router file, in the form that requests are compared with.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::Field;
use crate::protocol::{decode, has_dot_segment, host_name, is_authority};

/// What clients escape when they put a path on the wire.
const NOT_IN_PATHS: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

pub const TENANT_PLACEHOLDER: &str = "{tenant}";

/// An absolute path, with its trailing slash if it has one.
pub fn path(field: &Field) -> Option<String> {
    checked_path(field, field.text()?, "")
}

/// A path that others are appended to: no trailing slash, so the root is empty.
pub fn prefix(field: &Field) -> Option<String> {
    prefix_with(field, "")
}

/// A prefix in which `placeholder` may stand once.
pub fn prefix_with(field: &Field, placeholder: &str) -> Option<String> {
    if field.node.value.as_text() == Some("") {
        return Some(String::new());
    }
    Some(
        checked_path(field, field.text()?, placeholder)?
            .trim_end_matches('/')
            .into(),
    )
}

fn checked_path(field: &Field, text: &str, placeholder: &str) -> Option<String> {
    let fixed = text.replacen(placeholder, "", 1);
    let fix = if text.contains("://") {
        "give the path alone; the address belongs to the cluster".into()
    } else if !text.starts_with('/') {
        format!("start it with a slash: /{text}")
    } else if text.contains('*') {
        "remove the `*`; a path already covers everything under it".into()
    } else if fixed.contains(['{', '}']) {
        format!("only `upstream.rest_path` takes a placeholder, and only one {TENANT_PLACEHOLDER}")
    } else if text.contains(['?', '#', '\\']) {
        "remove the query, fragment or backslash".into()
    } else if text.contains("//") || has_dot_segment(text.as_bytes()) {
        "remove the empty, `.` or `..` segment".into()
    } else if text.ends_with(' ') {
        "remove the space at its end".into()
    } else if decode(text).is_none() {
        "write a percent sign as %25".into()
    } else {
        return Some(utf8_percent_encode(text, NOT_IN_PATHS).collect());
    };
    field.fail(&format!("cannot be {text:?}"), &fix)
}

/// An exact name or `*.example.com`, in lower case and without port or trailing dot.
pub fn host(field: &Field) -> Option<String> {
    let text = field.text()?;
    if !is_authority(text.strip_prefix("*.").unwrap_or(text)) {
        return field.fail(
            &format!("cannot be {text:?}"),
            "write an ASCII name such as api.example.com or \"*.example.com\", or leave `hosts` out for any host",
        );
    }
    Some(host_name(text).into_owned())
}

/// A host with an optional port.
pub fn authority(field: &Field) -> Option<String> {
    let text = field.text()?;
    if !is_authority(text) {
        return field.fail(
            &format!("cannot be {text:?}"),
            "write a host, with a port if it needs one",
        );
    }
    Some(text.into())
}

/// `scheme://host[:port][/prefix]`, without a trailing slash.
pub fn public_url(field: &Field) -> Option<String> {
    let text = field.text()?;
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    if !matches!(scheme.as_str(), "http" | "https") || !is_authority(authority) {
        return field.fail(
            "is not an http or https URL",
            "write an origin such as https://agents.example.com",
        );
    }
    let path = if path.is_empty() {
        String::new()
    } else {
        checked_path(field, path, "")?
    };
    Some(format!(
        "{scheme}://{authority}{}",
        path.trim_end_matches('/')
    ))
}
