//! A router file that has passed every check.

use std::path::{Path, PathBuf};

use a2a_router::config::{Field, Node, Problems, Value};
use serde_json::Value as Json;

use crate::deploy::Deploy;
use crate::document;
use crate::report::Failure;

pub struct RouterFile {
    pub path: PathBuf,
    pub deploy: Deploy,
    /// The file without `deploy`.
    plugin: Node,
}

impl RouterFile {
    pub fn load(path: &Path) -> Result<Self, Failure> {
        Self::parse(path, &document::read_text(path)?)
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self, Failure> {
        let mut plugin = document::parse(path, text)?;
        let problems = Problems::default();
        let deploy = take_deploy(&mut plugin, path, &problems);
        if problems.count() > 0 {
            return Err(Failure::in_file(path, problems.into_vec()));
        }
        Ok(Self {
            path: path.into(),
            deploy,
            plugin,
        })
    }

    /// The filter's plugin configuration.
    pub fn plugin_config(&self) -> Json {
        document::to_json(&self.plugin)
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
