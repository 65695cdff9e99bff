//! RS256 tokens, signed with the demo's published key.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use ring::rand::SystemRandom;
use ring::rsa::{KeyPair, PublicKeyComponents};
use ring::signature::RSA_PKCS1_SHA256;
use serde_json::{Value, json};

pub const ISSUER: &str = "https://issuer.example";

const YEAR_2100: u64 = 4_102_444_800;

static KEY: LazyLock<KeyPair> = LazyLock::new(|| {
    let pem = include_str!("../../envoy/demo/insecure-demo-key.pem");
    let encoded = pem.split("-----").nth(2).unwrap().replace('\n', "");
    KeyPair::from_pkcs8(&BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
});

/// A token that verifies. It gains `iss` and `exp` unless `claims` has them.
pub fn valid(mut claims: Value) -> String {
    let fields = claims.as_object_mut().unwrap();
    fields.entry("iss").or_insert(ISSUER.into());
    fields.entry("exp").or_insert(YEAR_2100.into());
    signed(claims.to_string())
}

/// A token with a good signature whose time has passed.
pub fn expired(mut claims: Value) -> String {
    claims["exp"] = 1_000_000_000.into();
    valid(claims)
}

/// A token that carries the signature of another.
pub fn forged(claims: Value) -> String {
    let (wanted, other) = (valid(claims), valid(json!({"jti": "another token"})));
    let content = wanted.rsplit_once('.').unwrap().0;
    format!("{content}.{}", other.rsplit_once('.').unwrap().1)
}

/// A token whose payload is exactly these bytes.
pub fn signed(payload: impl AsRef<[u8]>) -> String {
    let header = encode(r#"{"alg":"RS256","typ":"JWT"}"#);
    let content = format!("{header}.{}", encode(payload));
    let mut signature = vec![0; KEY.public().modulus_len()];
    let (padding, random) = (&RSA_PKCS1_SHA256, &SystemRandom::new());
    KEY.sign(padding, random, content.as_bytes(), &mut signature)
        .unwrap();
    format!("{content}.{}", encode(signature))
}

/// The key set that verifies these tokens.
pub fn jwks() -> Value {
    let key = PublicKeyComponents::<Vec<u8>>::from(KEY.public());
    json!({"keys": [{"kty": "RSA", "alg": "RS256", "n": encode(key.n), "e": encode(key.e)}]})
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}
