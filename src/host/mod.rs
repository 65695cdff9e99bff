//! The proxy-wasm glue. It moves bytes between Envoy and an `Exchange`, and decides nothing.

mod abi;
mod stream;
mod telemetry;
mod watchdog;

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{BufferType, ContextType, LogLevel};

use crate::credentials::{Claims, Verifier};
use crate::exchange::{Event, Host};
use crate::routing::Router;
use stream::Stream;
use telemetry::Telemetry;
use watchdog::Watchdog;

/// A file with thousands of errors should not flood the log.
const LOGGED_PROBLEMS: usize = 20;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Info);
    proxy_wasm::set_root_context(|_| Box::new(Root::default()));
}}

#[derive(Default)]
struct Root {
    plugin: Option<Rc<Plugin>>,
}

/// What the requests of one configuration share. They keep it alive across a config update.
struct Plugin {
    router: Rc<Router>,
    telemetry: Telemetry,
    watchdog: Watchdog,
}

impl Context for Root {}

impl RootContext for Root {
    fn on_configure(&mut self, size: usize) -> bool {
        match Router::from_plugin_configuration(&abi::read_buffer(
            BufferType::PluginConfiguration,
            0,
            size,
        )) {
            Ok(router) => {
                let telemetry = Telemetry::default();
                self.plugin = Some(Rc::new(Plugin {
                    router: Rc::new(router),
                    telemetry,
                    watchdog: Watchdog::default(),
                }));
                true
            }
            Err(problems) => {
                for problem in problems.iter().take(LOGGED_PROBLEMS) {
                    log::error!("a2a-router: invalid router file: {problem}");
                }
                if problems.len() > LOGGED_PROBLEMS {
                    log::error!(
                        "a2a-router: there are more errors; `a2a-router check` lists them all"
                    );
                }
                false
            }
        }
    }

    fn on_tick(&mut self) {
        if let Some(plugin) = &self.plugin {
            plugin.watchdog.on_tick(plugin.as_ref());
        }
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        // Envoy sends no request to a root context whose configuration was rejected.
        Some(Box::new(Stream::new(id, Rc::clone(self.plugin.as_ref()?))))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}

impl Verifier for Plugin {
    fn verified_claims(&self, key: &str) -> Option<Claims> {
        Claims::from_metadata(&abi::property("metadata")?, key)
    }
}

impl Host for Plugin {
    fn has_unannounced_trailers(&self) -> bool {
        !abi::property("request\0protocol").is_some_and(|protocol| protocol.starts_with(b"HTTP/1"))
    }

    fn report(&self, event: Event) {
        self.telemetry.report(&self.router, event);
    }
}
