//! The benchmark's floor: the host calls that the router makes for a request, and no parsing.
//!
//! It cannot decide anything, so its configuration is a script, one instruction on each line:
//!
//! - `set NAME VALUE`: a request header to set.
//! - `property NAME`: a property to read.
//! - `hold none|first|all`: how many of the body's chunks the headers wait for.
//!
//! `make bench ONLY=calls` shows whether the calls are still the router's.
#![cfg(target_os = "wasi")]

use std::ptr::null_mut;
use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType, MapType, MetricType};

/// How much of a body the router reads on an open mount.
const WATCHED_BYTES: usize = 4096;

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|_| Box::new(Root::default()));
}}

#[derive(Default)]
struct Root(Rc<Script>);

#[derive(Default)]
struct Script {
    headers: Vec<(String, String)>,
    properties: Vec<String>,
    hold: Hold,
    counter: u32,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Hold {
    #[default]
    None,
    First,
    All,
}

struct Stream {
    script: Rc<Script>,
    held: usize,
    is_counted: bool,
}

impl Context for Root {}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        let text = self.get_plugin_configuration().unwrap_or_default();
        let script = Script::parse(&String::from_utf8_lossy(&text));
        script.map(|script| self.0 = Rc::new(script)).is_some()
    }

    fn create_http_context(&self, _: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Stream {
            script: Rc::clone(&self.0),
            held: 0,
            is_counted: false,
        }))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}

impl Script {
    fn parse(text: &str) -> Option<Self> {
        let mut script = Self {
            counter: hostcalls::define_metric(MetricType::Counter, "floor.requests").ok()?,
            ..Self::default()
        };
        for line in text.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["set", name, value] => script.headers.push((name.into(), value.into())),
                ["property", name] => script.properties.push(name.into()),
                ["hold", "none"] => script.hold = Hold::None,
                ["hold", "first"] => script.hold = Hold::First,
                ["hold", "all"] => script.hold = Hold::All,
                _ => return None,
            }
        }
        Some(script)
    }
}

impl Stream {
    fn route(&self) {
        for name in &self.script.properties {
            self.get_property(vec![name]);
        }
        for (name, value) in &self.script.headers {
            self.set_http_request_header(name, Some(value));
        }
    }

    fn count(&mut self) {
        self.is_counted = true;
        hostcalls::increment_metric(self.script.counter, 1).ok();
    }
}

impl Context for Stream {}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        fetch_headers();
        if self.script.hold != Hold::None {
            return Action::Pause;
        }
        self.route();
        Action::Continue
    }

    fn on_http_request_body(&mut self, size: usize, end: bool) -> Action {
        let hold = self.script.hold;
        let wanted = match hold {
            Hold::None if self.is_counted => 0,
            Hold::None => size.min(WATCHED_BYTES),
            Hold::First | Hold::All => size - self.held,
        };
        if wanted > 0 {
            self.get_http_request_body(self.held, wanted);
        }
        if hold == Hold::All && !end {
            self.held = size;
            return Action::Pause;
        }
        if !self.is_counted {
            if hold != Hold::None {
                self.route();
            }
            self.count();
        }
        Action::Continue
    }
}

/// The SDK's getter would also decode the map, and copy each header.
fn fetch_headers() {
    #[link(wasm_import_module = "env")]
    unsafe extern "C" {
        fn proxy_get_header_map_pairs(map: MapType, data: *mut *mut u8, size: *mut usize) -> u32;
    }
    let (mut data, mut size) = (null_mut(), 0);
    // SAFETY: the host writes only to the two pointers, and gets `size` bytes from our allocator.
    unsafe {
        proxy_get_header_map_pairs(MapType::HttpRequestHeaders, &raw mut data, &raw mut size);
        if !data.is_null() {
            drop(Vec::from_raw_parts(data, size, size));
        }
    }
}
