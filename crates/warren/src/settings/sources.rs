//! Where settings come from: a TOML file, and the environment over that.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use config::{Config, Environment, File, FileFormat, Source, Value};
use toml::de::DeTable;

use super::mistake::Mistake;

const PREFIX: &str = "WARREN";
const SEPARATOR: &str = "__";

/// The file, if there is one, and this process's environment.
pub struct Sources {
    path: PathBuf,
    /// Empty without a file.
    text: String,
}

impl Sources {
    pub fn open(file: Option<&Path>) -> Result<Self> {
        let read =
            |path: &Path| std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
        Ok(Self { text: file.map(read).transpose()?.unwrap_or_default(), path: file.unwrap_or(Path::new("")).into() })
    }

    /// All that they set, as a table of sections.
    pub(super) fn merged(&self) -> Result<Value> {
        // The parser's own text would quote the line, which may hold a secret.
        DeTable::parse(&self.text).map_err(|error| {
            let place = self.line_at(error.span().unwrap_or_default().start);
            anyhow!("bad setting: this is not TOML: {} ({place})", error.message())
        })?;
        let layers = Config::builder()
            .add_source(File::from_str(&self.text, FileFormat::Toml))
            .add_source(Environment::with_prefix(PREFIX).separator(SEPARATOR));
        let merged = layers.build().and_then(|all| all.collect());
        Ok(merged.context("bad setting: a value in the file or a variable cannot be read")?.into())
    }

    /// The variable or the line that sets a key. For a section it is the first that there is.
    pub fn origin(&self, key: &str) -> Option<String> {
        let variable = format!("{PREFIX}.{key}").replace('.', SEPARATOR).to_uppercase();
        let sets_it = |name: &String| {
            let name = name.to_uppercase();
            name.strip_prefix(&variable).is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATOR))
        };
        let mut variables = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        // A variable's key has no capitals.
        variables.find(sets_it).filter(|_| key == key.to_lowercase()).or_else(|| self.line_of(key))
    }

    fn line_of(&self, key: &str) -> Option<String> {
        let root = DeTable::parse(&self.text).ok()?;
        let (mut section, mut offset) = (Some(root.get_ref()), 0);
        for name in key.split('.') {
            let (found, value) = section?.get_key_value(name)?;
            (section, offset) = (value.get_ref().as_table(), found.span().start);
        }
        Some(self.line_at(offset))
    }

    fn line_at(&self, offset: usize) -> String {
        let line = 1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        format!("{}, line {line}", self.path.display())
    }

    pub(super) fn explain(&self, Mistake { key, problem }: Mistake) -> anyhow::Error {
        let origin = self.origin(&key).map(|origin| format!(" ({origin})")).unwrap_or_default();
        anyhow!("bad setting: {key} {problem}{origin}")
    }
}
