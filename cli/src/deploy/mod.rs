//! The `deploy` section: what Envoy needs to know, and the filter does not.

mod cluster;
mod issuer;
mod rate_limit;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use a2a_router::config::Field;

pub use cluster::{CLUSTER_KEYS, Cluster, Origin};
pub use issuer::{ISSUER_KEYS, Issuer, Jwks};
pub use rate_limit::{PERIODS, RATE_LIMIT_KEYS, RateLimit};

pub const DEPLOY_KEYS: &[&str] = &[
    "listen",
    "admin",
    "metrics",
    "tls",
    "clusters",
    "issuers",
    "rate_limits",
];

pub const TLS_KEYS: &[&str] = &["certificate", "key"];

pub const DEFAULT_LISTEN: SocketAddr = loopback(10000);
pub const DEFAULT_ADMIN: SocketAddr = loopback(9901);

#[derive(Debug, Default)]
pub struct Deploy {
    /// 0 if the file has no such section.
    pub line: u32,
    pub listen: Option<SocketAddr>,
    pub admin: Option<SocketAddr>,
    /// Serves Prometheus, without the rest of the admin interface.
    pub metrics: Option<SocketAddr>,
    pub tls: Option<Tls>,
    pub clusters: BTreeMap<String, Cluster>,
    pub issuers: Vec<Issuer>,
    pub rate_limits: Vec<RateLimit>,
}

/// The listener's certificate chain and private key.
#[derive(Debug, PartialEq)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Deploy {
    /// Relative paths start at `folder`, which holds the router file.
    pub fn read(field: &Field, folder: &Path) -> Option<Self> {
        let fields = field.fields(DEPLOY_KEYS)?;
        Some(Self {
            line: field.node.line,
            listen: fields.read("listen", socket_address),
            admin: fields.read("admin", socket_address),
            metrics: fields.read("metrics", socket_address),
            tls: fields.read("tls", |field| Tls::read(field, folder)),
            clusters: fields
                .read("clusters", |field| Cluster::read_all(field, folder))
                .unwrap_or_default(),
            issuers: fields
                .get("issuers")
                .map(|list| Issuer::read_all(&list, folder))
                .unwrap_or_default(),
            rate_limits: fields
                .get("rate_limits")
                .map(|list| RateLimit::read_all(&list))
                .unwrap_or_default(),
        })
    }

    pub fn listen(&self) -> SocketAddr {
        self.listen.unwrap_or(DEFAULT_LISTEN)
    }
}

impl Tls {
    fn read(field: &Field, folder: &Path) -> Option<Self> {
        let fields = field.fields(TLS_KEYS)?;
        let file = |key, example| file_path(&fields.require(key, example)?, folder);
        let (certificate, key) = (file("certificate", "tls.crt"), file("key", "tls.key"));
        Some(Self {
            certificate: certificate?,
            key: key?,
        })
    }
}

/// `port`, `:port`, `localhost:port` or `ip:port`. Only an address that says so leaves loopback.
pub fn parse_socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost").unwrap_or(text);
    match port.strip_prefix(':').unwrap_or(port).parse() {
        Ok(port) => Ok(loopback(port)),
        Err(_) => text
            .parse()
            .map_err(|_| "write a port, or an IP address and a port, such as 0.0.0.0:8080"),
    }
}

pub const fn loopback(port: u16) -> SocketAddr {
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), port)
}

fn socket_address(field: &Field) -> Option<SocketAddr> {
    let text = field.text()?;
    parse_socket_address(text)
        .map_or_else(|fix| field.fail(&format!("cannot be {text:?}"), fix), Some)
}

fn file_path(field: &Field, folder: &Path) -> Option<PathBuf> {
    field.text().map(|path| folder.join(path))
}

fn texts(list: &Field) -> Option<Vec<String>> {
    if list.items().len() == 0 {
        return list.fail("is empty", "list at least one, or leave the key out");
    }
    let texts = list.items().filter_map(|item| item.text());
    Some(texts.map(String::from).collect())
}
