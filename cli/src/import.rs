//! `import`: from running agents' cards to a router file.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use a2a_router::limits::CARD_BYTES;
use a2a_router::protocol::{Binding, CARD_PATHS};
use a2a_router::routing::Router;
use serde_json::{Map, Value as Json, json};
use ureq::ResponseExt;
use ureq::tls::{RootCerts, TlsConfig};
use url::{Position, Url};

use crate::deploy::Origin;
use crate::deploy::cluster::with_scheme;
use crate::document::to_yaml;
use crate::explain::parse_header;
use crate::report::{self, Failure};

const TIMEOUT: Duration = Duration::from_secs(15);

/// Read the cards of running agents, and print a router file for them
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  a2a-router import http://localhost:9001 http://localhost:9002 > router.yaml
  a2a-router import https://crm.internal/cards/crm.json --name crm -H \"Authorization: Bearer $TOKEN\"")]
pub struct Args {
    /// An agent's base URL, or the URL of its card
    #[arg(value_name = "URL", required = true)]
    urls: Vec<String>,

    /// The agent's name and path; once for each URL [default: from its card]
    #[arg(long = "name", value_name = "NAME")]
    names: Vec<String>,

    /// A header to fetch the cards with
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,
}

struct Card {
    url: Url,
    json: Json,
}

struct Interface<'a> {
    binding: Binding,
    url: &'a str,
    tenant: Option<&'a str>,
}

#[derive(Default)]
struct Draft {
    agents: Vec<Json>,
    clusters: Map<String, Json>,
    /// gRPC has no path, so a tenant there, or the lack of one, can lead to only one agent.
    grpc_tenants: BTreeSet<Option<String>>,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    if args.names.len() > args.urls.len() {
        return Err(Failure::new(
            "there are more names than URLs",
            "give --name once for each URL",
        ));
    }
    let mut draft = Draft::default();
    for (index, url) in args.urls.iter().enumerate() {
        draft.add(&find_card(url, &args.headers)?, args.names.get(index));
    }
    let mut file = json!({"agents": draft.agents});
    if let Err(problems) = Router::from_plugin_configuration(file.to_string().as_bytes()) {
        return Err(Failure::in_file("the imported file".as_ref(), problems));
    }
    file["deploy"] = json!({"clusters": draft.clusters});
    report::print(&to_yaml(&file))
}

impl Draft {
    fn add(&mut self, card: &Card, name: Option<&String>) {
        let name = name.cloned().unwrap_or_else(|| self.unused_name(card));
        let interfaces = card.interfaces();
        let of = |binding| {
            interfaces
                .iter()
                .filter(move |interface| interface.binding == binding)
        };
        let mut agent = json!({"name": name, "path": format!("/{name}")});
        let tenants: BTreeSet<_> = interfaces
            .iter()
            .filter_map(|interface| interface.tenant)
            .collect();
        if !tenants.is_empty() {
            agent["tenants"] = json!(tenants);
        }

        let http_url = |binding| card.url.join(of(binding).next()?.url).ok();
        let (jsonrpc, rest) = (http_url(Binding::JsonRpc), http_url(Binding::Rest));
        let origin = &card.url[..Position::AfterPort];
        let advertised = jsonrpc.as_ref().or(rest.as_ref());
        if let Some(url) = advertised.filter(|url| !is_same_server(url, &card.url)) {
            let other = url.origin().ascii_serialization();
            note(
                &name,
                &format!(
                    "its card advertises {other}; the cluster uses {origin}, which served the card"
                ),
            );
        }
        let upstream = upstream(card.url.path(), jsonrpc.as_ref(), rest.as_ref());
        if !upstream.is_empty() {
            agent["upstream"] = upstream.into();
        }
        self.clusters.insert(name.clone(), origin.into());

        if let Some(grpc) = of(Binding::Grpc).next() {
            let mut keys: BTreeSet<_> = tenants
                .iter()
                .map(|tenant| Some(tenant.to_string()))
                .collect();
            keys.extend(tenants.is_empty().then_some(None));
            match grpc_url(grpc.url, &card.url, advertised) {
                Some(url) if self.grpc_tenants.is_disjoint(&keys) => {
                    self.grpc_tenants.extend(keys);
                    agent["grpc_cluster"] = format!("{name}-grpc").into();
                    self.clusters.insert(format!("{name}-grpc"), url.into());
                }
                Some(url) => note(
                    &name,
                    &format!(
                        "gRPC at {url} is left out, as an earlier agent takes the same calls; to add it, give this one `tenants` or `hosts`, and a `grpc_cluster`"
                    ),
                ),
                None => note(
                    &name,
                    "gRPC is left out, as its address in the card is not `host:port`",
                ),
            }
        }
        if card.json["signatures"]
            .as_array()
            .is_some_and(|all| !all.is_empty())
        {
            note(
                &name,
                "its card is signed, and keeps the signature only if it already names the router's URL",
            );
        }
        self.agents.push(agent);
    }

    fn unused_name(&self, card: &Card) -> String {
        let title = card.json["name"]
            .as_str()
            .unwrap_or_default()
            .to_lowercase();
        let words = title.split(|letter: char| !letter.is_alphanumeric());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).take(6).collect();
        let stem = if words.is_empty() {
            "agent".into()
        } else {
            words.join("-")
        };
        let is_taken = |name: &String| {
            self.clusters.contains_key(name) || self.clusters.contains_key(&format!("{name}-grpc"))
        };
        let mut names = [stem.clone()]
            .into_iter()
            .chain((2..).map(|number| format!("{stem}-{number}")));
        names.find(|name| !is_taken(name)).unwrap_or_default()
    }
}

impl Card {
    /// A2A 1.0's interfaces first, then 0.3's.
    fn interfaces(&self) -> Vec<Interface<'_>> {
        let list = |key: &str| self.json[key].as_array().into_iter().flatten();
        let current =
            list("supportedInterfaces").map(|entry| (entry, entry["protocolBinding"].as_str()));
        let preferred = self.json["preferredTransport"]
            .as_str()
            .or(Some(Binding::JsonRpc.name()));
        let additional =
            list("additionalInterfaces").map(|entry| (entry, entry["transport"].as_str()));
        let entries = current.chain([(&self.json, preferred)]).chain(additional);
        let interfaces = entries.filter_map(|(entry, binding)| {
            let binding = binding?;
            Some(Interface {
                binding: Binding::ALL
                    .into_iter()
                    .find(|known| known.name().eq_ignore_ascii_case(binding))?,
                url: entry["url"].as_str()?,
                tenant: entry["tenant"].as_str().filter(|tenant| !tenant.is_empty()),
            })
        });
        interfaces.collect()
    }
}

fn is_same_server(one: &Url, other: &Url) -> bool {
    let local_port = |url| {
        Origin::of(url)
            .ok()
            .filter(Origin::is_loopback)
            .map(|at| at.port)
    };
    one.origin() == other.origin()
        || (local_port(one).is_some() && local_port(one) == local_port(other))
}

/// The paths that differ from the defaults.
fn upstream(card_path: &str, jsonrpc: Option<&Url>, rest: Option<&Url>) -> Map<String, Json> {
    let base = CARD_PATHS
        .iter()
        .find_map(|path| card_path.strip_suffix(path))
        .unwrap_or("");
    let paths = [
        ("base_path", Some(base), String::new()),
        (
            "card_path",
            Some(card_path),
            format!("{base}{}", CARD_PATHS[0]),
        ),
        ("jsonrpc_path", jsonrpc.map(Url::path), format!("{base}/")),
        (
            "rest_path",
            rest.map(|url| url.path().trim_end_matches('/')),
            base.into(),
        ),
    ];
    let stated = |(key, path, default): (&str, Option<&str>, String)| {
        Some((key.into(), path.filter(|path| *path != default)?.into()))
    };
    paths.into_iter().filter_map(stated).collect()
}

/// A card often names the address that the agent binds, which only it can reach.
fn grpc_url(address: &str, card_url: &Url, advertised: Option<&Url>) -> Option<String> {
    let origin = Origin::parse(address).ok()?;
    let tls = origin.tls
        || (!address.contains("://") && (origin.port == 443 || card_url.scheme() == "https"));
    let host = a2a_router::protocol::host_name(&origin.authority);
    let is_same_machine = ["0.0.0.0", "[::]", "localhost", "127.0.0.1", "[::1]"].contains(&&*host)
        || advertised.and_then(Url::host_str) == Some(&host);
    let host = if is_same_machine {
        card_url.host_str()?
    } else {
        &host
    };
    Some(format!(
        "http{}://{host}:{}",
        if tls { "s" } else { "" },
        origin.port
    ))
}

fn find_card(text: &str, headers: &[(String, String)]) -> Result<Card, Failure> {
    let unusable = |fix: &str| Failure::new("the URL cannot be used", fix);
    let given = Url::parse(&with_scheme(text))
        .map_err(|_| unusable("write one such as http://localhost:9001"))?;
    Origin::of(&given).map_err(unusable)?;
    let at = |path: String| {
        let mut url = given.clone();
        url.set_path(&path);
        url
    };
    let under = |base: &str| CARD_PATHS.map(|path| at(format!("{base}{path}")));
    let base = given.path().trim_end_matches('/');
    // The URL may be the card's own, a base URL, or an endpoint of an agent whose card is at the root.
    let places = match base {
        "" => under("").into(),
        _ if base.ends_with(".json") => vec![given.clone()],
        _ => [&under(base)[..], std::slice::from_ref(&given), &under("")].concat(),
    };
    let client = client();
    let mut tried = Vec::new();
    for url in places {
        let shown = &url[..Position::AfterPath];
        match fetch(&client, &url, headers) {
            Ok(card) if !card.interfaces().is_empty() => return Ok(card),
            Ok(_) => tried.push(format!(
                "{shown}: not an Agent Card with a JSON-RPC, HTTP+JSON or gRPC interface"
            )),
            Err(ureq::Error::StatusCode(status)) => tried.push(format!("{shown}: HTTP {status}")),
            Err(error) => {
                let fix = "check that the agent is running there; SSL_CERT_FILE names a private certificate authority";
                return Err(Failure::new(format!("cannot fetch {shown}: {error}"), fix));
            }
        }
    }
    tried.push("give the card's own URL, with -H if it needs credentials".into());
    Err(Failure::new("found no Agent Card", tried.join("\n")))
}

fn fetch(
    client: &ureq::Agent,
    url: &Url,
    headers: &[(String, String)],
) -> Result<Card, ureq::Error> {
    let mut request = client
        .get(url.as_str())
        .header("accept", "application/json");
    if !headers.iter().any(|(name, _)| name == "a2a-version") {
        request = request.header("a2a-version", "1.0");
    }
    for (name, value) in headers {
        request = request.header(name, value);
    }
    if !headers.is_empty() {
        // They may hold a key, which must not follow a redirect to another server.
        request = request.config().max_redirects(0).build();
    }
    let mut response = request.call()?;
    if response.status().is_redirection() {
        return Err(ureq::Error::StatusCode(response.status().as_u16()));
    }
    let body = response
        .body_mut()
        .with_config()
        .limit(CARD_BYTES as u64)
        .read_to_string()?;
    Ok(Card {
        url: Url::parse(&response.get_uri().to_string()).unwrap_or(url.clone()),
        json: serde_json::from_str(body.trim_start_matches('\u{feff}')).unwrap_or_default(),
    })
}

// The provider that replaces ring takes minutes to build, and this fetches only a card.
#[allow(deprecated)]
fn client() -> ureq::Agent {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    // Envoy will reach the agent directly, so a proxy would show another view of it.
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .timeout_global(Some(TIMEOUT));
    config.tls_config(tls.build()).build().into()
}

fn note(agent: &str, text: &str) {
    report::to_stderr(&format!("note: agent {agent:?}: {text}\n"));
}
