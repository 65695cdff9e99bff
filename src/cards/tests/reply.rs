use super::*;
use crate::cards::{CardReply, answer, private_cache_control};

const CARD: &[u8] = br#"{"url":"http://backend"}"#;

fn header(reply: &CardReply, name: &str) -> String {
    let (_, value) = reply.headers.iter().find(|(key, _)| key == name).unwrap();
    String::from_utf8(value.clone()).unwrap()
}

#[test]
fn only_the_same_rewritten_card_is_not_modified() {
    let etag = |view| header(&answer(&view, None, 200, &[], CARD).unwrap(), "etag");
    let own = etag(for_tenant("acme"));
    for (if_none_match, status) in [
        (own.clone(), 304),
        (format!("\"other\", W/{own}"), 304),
        (etag(for_tenant("globex")), 200),
        ("\"backends\"".into(), 200),
        ("*".into(), 200),
        (String::new(), 200),
    ] {
        let headers: [(&[u8], &[u8]); 1] = [(b"etag", b"\"backends\"")];
        let condition = Some(if_none_match.as_bytes());
        let reply = answer(&for_tenant("acme"), condition, 200, &headers, CARD).unwrap();
        assert_eq!(reply.status, status, "{if_none_match}");
        assert_eq!(reply.body.is_empty(), status == 304);
        assert_eq!(header(&reply, "etag"), own);
    }
}

#[test]
fn a_private_card_is_kept_from_shared_caches() {
    for (backends, expected) in [
        ("", "private"),
        ("Public, max-age=60, s-maxage=600", "private, max-age=60"),
        ("no-store", "private, no-store"),
        ("private=\"a, b\", no-cache=\"c, d\"", "private"),
    ] {
        assert_eq!(private_cache_control(backends), expected);
    }
}
