//! A router file that has passed every check.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use a2a_router::config::{Config, Field, Node, Problems, Value};
use a2a_router::routing::Router;
use serde_json::Value as Json;

use crate::deploy::Deploy;
use crate::document;
use crate::report::{self, Failure};

pub struct RouterFile {
    pub path: PathBuf,
    pub router: Rc<Router>,
    pub deploy: Deploy,
    pub warning_count: usize,
    /// The file without `deploy`.
    plugin: Node,
}

impl RouterFile {
    /// Reads the file, and prints its warnings.
    pub fn load(path: &Path) -> Result<Self, Failure> {
        Self::read(path, false)
    }

    /// Also insists on all that a complete Envoy config needs.
    pub fn load_for_envoy(path: &Path) -> Result<Self, Failure> {
        Self::read(path, true)
    }

    fn read(path: &Path, is_for_envoy: bool) -> Result<Self, Failure> {
        let mut plugin = document::read(path)?;
        let problems = Problems::default();
        let deploy = take_deploy(&mut plugin, path, &problems);
        let router = Router::load(&plugin);
        match &router {
            Ok(router) => deploy.check(&router.config, is_for_envoy, &problems),
            // The agents that are sound can still be compared with `deploy`.
            Err(_) => {
                if let Some(config) = Config::read(&plugin, &Problems::default()) {
                    deploy.check_agents(&config, is_for_envoy, &problems);
                }
            }
        }
        let problems = problems.into_vec();
        let router = match router {
            Ok(router) if problems.is_empty() => router,
            Ok(_) => return Err(Failure::in_file(path, problems)),
            Err(others) => return Err(Failure::in_file(path, [others, problems].concat())),
        };
        let warnings = [router.warnings(), deploy.warnings(&router.config)].concat();
        let warning_count = warnings.len();
        report::warn(path, warnings);
        Ok(Self {
            path: path.into(),
            router: router.into(),
            deploy,
            warning_count,
            plugin,
        })
    }

    /// The filter's plugin configuration.
    pub fn plugin_config(&self) -> Json {
        let mut config = document::to_json(&self.plugin);
        if !self.deploy.issuers.is_empty() {
            // A token that fails is let through to the router, so its header is not to be trusted.
            config["claims_from"] = "jwt_authn".into();
        }
        config
    }
}

fn take_deploy(root: &mut Node, path: &Path, problems: &Problems) -> Deploy {
    let Value::Map(entries) = &mut root.value else {
        return Deploy::default();
    };
    let taken = entries.extract_if(.., |entry| entry.key == "deploy");
    let section = Node {
        value: Value::Map(taken.collect()),
        line: root.line,
    };
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let folder = path.parent().unwrap_or(&path);
    let section = Field::root(&section, problems);
    let deploy = section.any_fields().and_then(|fields| fields.get("deploy"));
    deploy
        .and_then(|field| Deploy::read(&field, folder))
        .unwrap_or_default()
}
