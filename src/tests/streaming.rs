use std::rc::Rc;

use serde_json::json;

use super::simulator::{Outcome, Request, router};
use crate::exchange::{Call, Event};
use crate::protocol::Operation;
use crate::routing::Router;

const START: &str = r#"{"method":"SendMessage","params":{"tenant":"a","text":""#;
const UNTENANTED: &str = r#"{"method":"SendMessage","params":{"text":""#;
const END: &str = r#""},"id":1}"#;

fn small_buffer() -> Rc<Router> {
    router(json!({"max_buffered_bytes": 100, "agents": [
        {"name": "a", "path": "/a", "tenants": ["a"]},
        {"name": "plain", "path": "/a"},
        {"name": "strict", "path": "/s", "tenants": ["a"]},
        {"name": "open", "path": "/o"},
    ]}))
}

fn chunked(path: &str, chunks: &[&str]) -> Request {
    let mut request = Request::new("POST", path);
    request.chunks = chunks.iter().map(|chunk| chunk.as_bytes().into()).collect();
    request.ends_apart = true;
    request
}

fn sent(outcome: &Outcome) -> Vec<&str> {
    outcome
        .sent
        .iter()
        .map(|bytes| str::from_utf8(bytes).unwrap())
        .collect()
}

#[test]
fn chunks_go_on_once_the_tenant_is_known_and_the_last_waits_for_the_end() {
    let outcome = chunked("/a", &[&START[..9], &START[9..], "x", END, "\n"]).send(&small_buffer());
    assert_eq!(
        sent(&outcome),
        ["", START, "x", "", "", &format!("{END}\n")]
    );
    assert_eq!(
        outcome.events,
        [Event::Routed(0, Call::Operation(Operation::SendMessage))]
    );
}

#[test]
fn the_last_chunk_does_not_wait_when_no_more_can_come_or_none_could_carry_it() {
    let request = chunked("/a", &[START, END]);
    let sized = request
        .clone()
        .with("content-length", &(START.len() + END.len()).to_string());
    let announced = request.clone().with("trailer", "x-sum");
    let mut http2 = request;
    http2.is_http2 = true;
    for request in [sized, announced, http2] {
        assert_eq!(sent(&request.send(&small_buffer())), [START, END, ""]);
    }
}

#[test]
fn a_whole_message_in_one_chunk_is_held_with_its_headers_until_the_trailers() {
    let mut request = chunked("/a", &[&[START, END].concat()]);
    (request.ends_apart, request.has_trailers) = (false, true);
    assert_eq!(
        sent(&request.send(&small_buffer())),
        ["", &[START, END].concat()]
    );
}

#[test]
fn a_chunk_that_contradicts_the_decision_never_goes_on() {
    let filler = "x".repeat(100);
    for (chunks, reason, forwarded) in [
        (
            [START, "x", r#"","tenant":"b"}}"#],
            "AMBIGUOUS_REQUEST",
            format!("{START}x"),
        ),
        ([START, END, "{}"], "MALFORMED_REQUEST", START.into()),
        ([START, END, &" ".repeat(101)], "TOO_LARGE", START.into()),
        (
            [UNTENANTED, &filler, r#"","tenant":"a"}}"#],
            "AMBIGUOUS_REQUEST",
            format!("{UNTENANTED}{filler}"),
        ),
    ] {
        let outcome = chunked("/a", &chunks).send(&small_buffer());
        assert_eq!(
            (outcome.summary().as_str(), sent(&outcome).concat()),
            (reason, forwarded)
        );
    }
}

#[test]
fn white_space_past_the_limit_does_not_release_a_whole_message() {
    let outcome =
        chunked("/a", &[&[START, END].concat(), &" ".repeat(60), "{}"]).send(&small_buffer());
    assert_eq!(
        (outcome.summary().as_str(), outcome.headers),
        ("MALFORMED_REQUEST", None)
    );
}

#[test]
fn past_the_limit_a_request_goes_on_without_a_tenant_only_where_an_agent_takes_it() {
    let chunks = [UNTENANTED, &"x".repeat(100), END];
    assert_eq!(
        chunked("/a", &chunks).send(&small_buffer()).summary(),
        "plain / - SendMessage"
    );
    assert_eq!(
        chunked("/s", &chunks).send(&small_buffer()).summary(),
        "TOO_LARGE"
    );
}

#[test]
fn every_split_delivers_the_same_bytes() {
    let (router, body) = (small_buffer(), [START, &"x".repeat(120), END, " "].concat());
    for first in 0..body.len() {
        for second in (first..body.len()).step_by(7) {
            let outcome = chunked(
                "/a",
                &[&body[..first], &body[first..second], &body[second..]],
            )
            .send(&router);
            assert_eq!(
                (outcome.summary().as_str(), sent(&outcome).concat()),
                ("a / a SendMessage", body.clone())
            );
        }
    }
}

#[test]
fn a_refusal_from_the_headers_waits_for_the_id() {
    let outcome = chunked("/a", &[&[START, END].concat()])
        .with("upgrade", "x")
        .send(&small_buffer());
    assert_eq!(
        (outcome.summary().as_str(), &outcome.reply_json()["id"]),
        ("AMBIGUOUS_REQUEST", &json!(1))
    );
}

#[test]
fn an_open_mount_holds_nothing_and_counts_the_method_in_passing() {
    let outcome = chunked("/o", &[&START[..9], &START[9..], "\0 not JSON"]).send(&small_buffer());
    assert_eq!(
        sent(&outcome),
        [&START[..9], &START[9..], "\0 not JSON", ""]
    );
    assert_eq!(
        outcome.events,
        [Event::Routed(3, Call::Operation(Operation::SendMessage))]
    );
}
