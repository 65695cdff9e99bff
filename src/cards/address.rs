//! Compares URLs, and takes the backend's own address out of a card's other fields.

use std::collections::BTreeSet;

use super::CardView;

/// The addresses that a backend's interfaces named. Icons, documentation and token endpoints
/// often name them too.
pub struct PrivateAddresses {
    authorities: BTreeSet<String>,
    public_authority: String,
    public_base: String,
    base_path: String,
}

impl PrivateAddresses {
    pub fn new(view: &CardView) -> Self {
        Self {
            authorities: BTreeSet::new(),
            public_authority: authority_key(Address::parse(&view.origin).authority),
            public_base: format!("{}{}", view.origin, view.path),
            base_path: view.base_path.clone(),
        }
    }

    pub fn note(&mut self, interface_url: &str) {
        let authority = authority_key(Address::parse(interface_url).authority);
        if !authority.is_empty() && authority != self.public_authority {
            self.authorities.insert(authority);
        }
    }

    pub fn appear_in(&self, bytes: &[u8]) -> bool {
        self.hide_in(&String::from_utf8_lossy(bytes)).is_some()
    }

    /// The text with each URL on a private address moved under the agent's public URL, or `None`
    /// if it has no such URL.
    pub fn hide_in(&self, text: &str) -> Option<String> {
        let mut hidden = String::new();
        let mut copied = 0;
        for (at, separator) in text.match_indices("://") {
            let rest = text.get(at + separator.len()..)?;
            let is_authority = |c: char| c.is_ascii_alphanumeric() || "-._:@[]".contains(c);
            let authority = rest.split(|c| !is_authority(c)).next()?;
            // Punctuation after a URL in prose is not part of it.
            let mut authority = authority.trim_end_matches(['.', ':']);
            if !authority.contains('[') {
                authority = authority.split(']').next()?;
            }
            if let Some(before) = text.get(copied..at)
                && self.authorities.contains(&authority_key(authority))
            {
                hidden += before.trim_end_matches(|c: char| c.is_ascii_alphabetic());
                hidden += &self.public_base;
                let path = self.without_base_path(rest.get(authority.len()..)?);
                copied = text.len() - path.len();
            }
        }
        (copied > 0).then(|| hidden + text.get(copied..).unwrap_or_default())
    }

    fn without_base_path<'a>(&self, path: &'a str) -> &'a str {
        let ends_segment = |rest: &&str| rest.is_empty() || rest.starts_with(['/', '?', '#', ' ']);
        let rest = path.strip_prefix(&self.base_path);
        rest.filter(ends_segment).unwrap_or(path)
    }
}

/// An absolute URL, a relative one, or gRPC's `host:port`. Missing parts are empty.
pub struct Address<'a> {
    scheme: &'a str,
    authority: &'a str,
    path: &'a str,
}

impl<'a> Address<'a> {
    pub fn parse(url: &'a str) -> Self {
        let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        Self {
            scheme,
            authority,
            path: path.strip_suffix('/').unwrap_or(path),
        }
    }

    pub fn is_same_url(&self, other: &Self) -> bool {
        !self.scheme.is_empty() && self.path == other.path && self.is_on(other)
    }

    /// Whether this is `other`'s host and port, with or without its scheme, and nothing more.
    pub fn is_origin_of(&self, other: &Self) -> bool {
        self.path.is_empty() && self.is_on(other)
    }

    pub fn host_and_port(&self) -> String {
        let has_port = self.authority.contains(':') && !self.authority.ends_with(']');
        let port = match self.scheme.to_ascii_lowercase().as_str() {
            "https" if !has_port => ":443",
            "http" if !has_port => ":80",
            _ => "",
        };
        self.authority.to_ascii_lowercase() + port
    }

    fn is_on(&self, other: &Self) -> bool {
        (self.scheme.is_empty() || self.scheme.eq_ignore_ascii_case(other.scheme))
            && self.host_and_port() == other.host_and_port()
    }
}

/// One spelling for an authority, whatever its scheme, user name and letter case.
fn authority_key(authority: &str) -> String {
    let host = authority.rsplit('@').next().unwrap_or_default();
    let without_port = host.strip_suffix(":80").or(host.strip_suffix(":443"));
    without_port.unwrap_or(host).to_ascii_lowercase()
}
