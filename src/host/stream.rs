//! One request's callbacks.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action::{self as Flow, Continue, Pause};
use proxy_wasm::types::{BufferType, MapType};

use super::Plugin;
use super::abi::{self, HeaderMap};
use crate::exchange::{Action, Exchange, ResponseAction};
use crate::headers::Headers;
use crate::limits::CARD_BYTES;
use crate::refusal::Reply;

const CARD_TIMEOUT: Duration = Duration::from_secs(15);

thread_local! {
    static HAS_TAKEN_CHUNK: Cell<bool> = const { Cell::new(false) };
}

// These stand in for the SDK's exports (see linker/), whose `Pause` always means "buffer this".
// Once a filter has said so, Envoy fails any read that takes its buffer past the limit.

unsafe extern "C" {
    safe fn proxy_on_request_body(context: u32, size: usize, end: bool) -> Flow;
    safe fn proxy_on_response_body(context: u32, size: usize, end: bool) -> Flow;
}

#[unsafe(no_mangle)]
extern "C" fn a2a_on_request_body(context: u32, size: usize, end: bool) -> u32 {
    body_status(proxy_on_request_body(context, size, end))
}

#[unsafe(no_mangle)]
extern "C" fn a2a_on_response_body(context: u32, size: usize, end: bool) -> u32 {
    body_status(proxy_on_response_body(context, size, end))
}

fn body_status(flow: Flow) -> u32 {
    const STOP_ITERATION_NO_BUFFER: u32 = 3;
    if HAS_TAKEN_CHUNK.take() {
        STOP_ITERATION_NO_BUFFER
    } else {
        flow as u32
    }
}

pub(super) struct Stream {
    id: u32,
    plugin: Rc<Plugin>,
    /// Shared with the watchdog while the headers wait for a body.
    exchange: Rc<RefCell<Exchange>>,
    /// How much of the body is in Envoy's buffer, and has been read.
    held: usize,
    /// Once headers have gone on, the host refuses to change them.
    has_passed_headers: bool,
    /// The size of a card's body in Envoy's buffer.
    held_response: usize,
    /// Set once a card was swapped: later bytes are dropped, and these trailers are set.
    after_card: Option<Vec<(String, Vec<u8>)>>,
}

impl Stream {
    pub fn new(id: u32, plugin: Rc<Plugin>) -> Self {
        let exchange = Rc::new(RefCell::new(Exchange::new(Rc::clone(&plugin.router))));
        Self {
            id,
            plugin,
            exchange,
            held: 0,
            has_passed_headers: false,
            held_response: 0,
            after_card: None,
        }
    }

    /// `size` is that of the body in Envoy's buffer, the newest chunk included.
    fn perform(&mut self, action: Action, size: usize) -> Flow {
        match action {
            Action::Hold => self.held = size,
            Action::Keep if abi::replace_buffer(BufferType::HttpRequestBody, size, &[]) => {
                HAS_TAKEN_CHUNK.set(true)
            }
            Action::Restore(bytes)
                if abi::replace_buffer(BufferType::HttpRequestBody, size, &bytes) =>
            {
                self.held = bytes.len()
            }
            Action::Keep | Action::Restore(_) => self.fail_closed(),
            Action::Pass { headers, swap } => {
                let held = std::mem::take(&mut self.held);
                if (!headers || self.edit_headers())
                    && swap.is_none_or(|bytes| swap_chunk(held, size, bytes))
                {
                    self.has_passed_headers = true;
                    return Continue;
                }
                self.fail_closed();
            }
            Action::Reply(reply) => self.reply(&reply),
            Action::FetchCard => self.fetch_card(),
        }
        Pause
    }

    fn edit_headers(&self) -> bool {
        edit_request_headers(&self.exchange.borrow())
    }

    fn reply(&self, reply: &Reply) {
        if !self.has_passed_headers {
            self.edit_headers();
        }
        abi::send_reply(reply);
    }

    /// The host would not do as asked, so the request must not go on as it is.
    fn fail_closed(&self) {
        log::error!("a2a-router: the host refused to read or change a request");
        let reply = self.exchange.borrow_mut().on_stall(self.plugin.as_ref());
        abi::send_reply(&reply);
    }

    fn fetch_card(&self) {
        if !self.edit_headers() {
            return self.fail_closed();
        }
        let headers = HeaderMap::read(MapType::HttpRequestHeaders);
        let pairs = headers.pairs();
        let is_sent = self
            .exchange
            .borrow()
            .card_fetch(Headers(&pairs))
            .is_some_and(|fetch| {
                hostcalls::dispatch_http_call(
                    fetch.cluster,
                    fetch.headers,
                    None,
                    Vec::new(),
                    CARD_TIMEOUT,
                )
                .is_ok()
            });
        if !is_sent {
            abi::send_reply(&self.exchange.borrow_mut().on_card(
                Headers(&[]),
                &[],
                self.plugin.as_ref(),
            ));
        }
    }

    /// `chunk` is the size of the body at hand, or `None` at the trailers.
    fn advance_card(&mut self, chunk: Option<usize>, end: bool) -> Flow {
        let size = chunk.unwrap_or(self.held_response);
        let replace = |bytes: &[u8]| {
            // At the trailers there is a buffer only if Envoy holds something.
            if chunk.is_some() || size > 0 {
                abi::replace_buffer(BufferType::HttpResponseBody, size, bytes);
            }
        };
        let read = || abi::read_buffer(BufferType::HttpResponseBody, 0, size);
        let action =
            self.exchange
                .borrow_mut()
                .on_response_body(size, end, read, self.plugin.as_ref());
        match action {
            ResponseAction::Hold => self.held_response = size,
            ResponseAction::Keep => {
                replace(&[]);
                HAS_TAKEN_CHUNK.set(true);
            }
            ResponseAction::Restore(bytes) => {
                replace(&bytes);
                self.held_response = bytes.len();
            }
            ResponseAction::Swap { body, trailers } => {
                self.after_card = Some(trailers);
                replace(&body);
                return Continue;
            }
            ResponseAction::Reply(reply) => abi::send_reply(&reply),
        }
        Pause
    }
}

impl Context for Stream {
    fn on_http_call_response(&mut self, _: u32, _: usize, size: usize, _: usize) {
        let headers = HeaderMap::read(MapType::HttpCallResponseHeaders);
        let body = abi::read_buffer(
            BufferType::HttpCallResponseBody,
            0,
            size.min(CARD_BYTES + 1),
        );
        abi::send_reply(&self.exchange.borrow_mut().on_card(
            Headers(&headers.pairs()),
            &body,
            self.plugin.as_ref(),
        ));
    }
}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, count: usize, end: bool) -> Flow {
        let headers = HeaderMap::read(MapType::HttpRequestHeaders);
        let pairs = headers.pairs();
        if pairs.len() != count {
            self.fail_closed();
            return Pause;
        }
        let action = self.exchange.borrow_mut().on_request_headers(
            Headers(&pairs),
            end,
            self.plugin.as_ref(),
        );
        if action == Action::Hold {
            self.plugin
                .watchdog
                .watch(self.id, &self.exchange, Headers(&pairs));
        }
        self.perform(action, 0)
    }

    fn on_http_request_body(&mut self, size: usize, end: bool) -> Flow {
        if !self.has_passed_headers {
            self.plugin.watchdog.stand_down();
        }
        let wanted = size
            .saturating_sub(self.held)
            .min(self.exchange.borrow().wanted_bytes());
        let chunk = abi::read_buffer(BufferType::HttpRequestBody, self.held, wanted);
        if chunk.len() != wanted {
            self.fail_closed();
            return Pause;
        }
        let action = self
            .exchange
            .borrow_mut()
            .on_request_body(&chunk, end, self.plugin.as_ref());
        self.perform(action, size)
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Flow {
        if !self.has_passed_headers {
            self.plugin.watchdog.stand_down();
        }
        let action = self
            .exchange
            .borrow_mut()
            .on_request_trailers(self.plugin.as_ref());
        // Some servers merge trailers into the headers.
        let trailers = HeaderMap::read(MapType::HttpRequestTrailers);
        for name in self
            .exchange
            .borrow()
            .forged_trailers(Headers(&trailers.pairs()))
        {
            abi::edit_header(MapType::HttpRequestTrailers, &name, None);
        }
        self.perform(action, self.held)
    }

    fn on_http_response_headers(&mut self, _: usize, end: bool) -> Flow {
        let mut exchange = self.exchange.borrow_mut();
        exchange.on_response_start(self.plugin.as_ref());
        if !exchange.holds_response() {
            return Continue;
        }
        let headers = HeaderMap::read(MapType::HttpResponseHeaders);
        for (name, value) in exchange.on_response_headers(Headers(&headers.pairs()), end) {
            abi::edit_header(
                MapType::HttpResponseHeaders,
                name,
                value.as_ref().map(String::as_bytes),
            );
        }
        if exchange.holds_response_headers() {
            Pause
        } else {
            Continue
        }
    }

    fn on_http_response_body(&mut self, size: usize, end: bool) -> Flow {
        if self.after_card.is_some() {
            abi::replace_buffer(BufferType::HttpResponseBody, size, &[]);
        }
        if self.exchange.borrow().holds_response() {
            self.advance_card(Some(size), end)
        } else {
            Continue
        }
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Flow {
        let is_card = self.exchange.borrow().holds_response();
        let flow = if is_card {
            self.advance_card(None, true)
        } else {
            Continue
        };
        for (name, value) in self.after_card.iter().flatten() {
            abi::edit_header(MapType::HttpResponseTrailers, name, Some(value));
        }
        flow
    }
}

/// Says whether the host took every edit.
pub(super) fn edit_request_headers(exchange: &Exchange) -> bool {
    exchange.header_edits().all(|(name, value)| {
        abi::edit_header(
            MapType::HttpRequestHeaders,
            name,
            value.as_deref().map(str::as_bytes),
        )
    })
}

/// Envoy replaces only from the start of a buffer, so what was `held` is written again.
fn swap_chunk(held: usize, size: usize, chunk: Vec<u8>) -> bool {
    let body = match held {
        0 => chunk,
        _ => [
            abi::read_buffer(BufferType::HttpRequestBody, 0, held),
            chunk,
        ]
        .concat(),
    };
    body.len() >= held && abi::replace_buffer(BufferType::HttpRequestBody, size, &body)
}
