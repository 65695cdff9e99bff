//! Notices a host that cannot hold headers.
//!
//! Without `allow_on_headers_stop_iteration`, Envoy never hands over the body of a held request,
//! and a module cannot read the setting. So until one body has arrived, held requests are
//! watched: if Envoy counts body bytes that the router was not given, the setting is missing.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use proxy_wasm::hostcalls;

use super::abi;
use super::stream::edit_request_headers;
use crate::exchange::{Exchange, Host};
use crate::headers::Headers;

const TICK: Duration = Duration::from_millis(500);

/// An earlier filter may keep bytes back for a moment.
const TICKS_WITH_UNSEEN_BYTES: u32 = 3;

/// An empty body has no bytes to count, so it looks like a slow client until this long has passed.
const TICKS_WITH_NO_BYTES: u32 = 60;

#[derive(Default)]
pub(super) struct Watchdog {
    is_proven: Cell<bool>,
    /// Whether a request has shown that the setting is missing.
    has_warned: Cell<bool>,
    waiting: RefCell<Vec<Waiting>>,
}

struct Waiting {
    context: u32,
    exchange: Weak<RefCell<Exchange>>,
    header_bytes: u64,
    ticks: u32,
    ticks_with_bytes: u32,
}

impl Watchdog {
    pub fn watch(&self, context: u32, exchange: &Rc<RefCell<Exchange>>, headers: Headers) {
        if self.is_proven.get() {
            return;
        }
        let mut waiting = self.waiting.borrow_mut();
        if waiting.is_empty() {
            set_tick(TICK);
        }
        let header_bytes = headers
            .0
            .iter()
            .map(|(name, value)| (name.len() + value.len()) as u64)
            .sum();
        waiting.push(Waiting {
            context,
            exchange: Rc::downgrade(exchange),
            header_bytes,
            ticks: 0,
            ticks_with_bytes: 0,
        });
    }

    /// A held request got its body, so the host can hold headers.
    pub fn stand_down(&self) {
        if !self.is_proven.replace(true) {
            self.waiting.take();
        }
    }

    pub fn on_tick(&self, host: &dyn Host) {
        let mut waiting = self.waiting.borrow_mut();
        waiting.retain_mut(|request| {
            let Some(exchange) = request.exchange.upgrade() else { return false };
            if hostcalls::set_effective_context(request.context).is_err() {
                return false;
            }
            if !request.has_stalled(self.has_warned.get()) {
                return true;
            }
            if !self.has_warned.replace(true) {
                log::error!(
                    "a2a-router: Envoy did not hand over the body of a held request. Set \
                     `allow_on_headers_stop_iteration: true` in the Wasm plugin's config (Envoy 1.35 or later)"
                );
            }
            let reply = exchange.borrow_mut().on_stall(host);
            edit_request_headers(&exchange.borrow());
            abi::send_reply(&reply);
            false
        });
        if waiting.is_empty() {
            set_tick(Duration::ZERO);
        }
    }
}

impl Waiting {
    fn has_stalled(&mut self, is_known_fault: bool) -> bool {
        let total = abi::property("request\0total_size")
            .and_then(|bytes| bytes.try_into().ok())
            .map(u64::from_le_bytes);
        self.ticks += 1;
        self.ticks_with_bytes +=
            u32::from(is_known_fault || total.is_some_and(|total| total > self.header_bytes));
        self.ticks_with_bytes >= TICKS_WITH_UNSEEN_BYTES || self.ticks >= TICKS_WITH_NO_BYTES
    }
}

fn set_tick(period: Duration) {
    hostcalls::set_tick_period(period).ok();
}
