//! `warren config check`.

use anyhow::Result;
use bytesize::ByteSize;
use clap::Subcommand;
use serde_json::{Map, Value, json};
use warren_broker::resources::disk_space;

use super::Local;
use super::output::{Report, printable};
use crate::settings::{HIDDEN, Setting, Settings, Sources, key_in};

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Check the settings and the files that they name, and print those in force, without secrets.
    ///
    /// It opens no port and leaves the data alone, so it can run beside the node.
    Check(Local),
}

impl ConfigCommand {
    pub fn run(self) -> Result<Report> {
        let Self::Check(local) = self;
        let sources = Sources::open(local.config.as_deref())?;
        let settings = Settings::load(&sources)?;
        crate::serve::check_files(&settings)?;
        let (mut whole, derived) = (settings.show(), on_this_machine(&settings)?);
        let mut lines = vec!["# On this machine, these settings come to:".to_owned()];
        lines.extend(derived.iter().map(|(key, value)| format!("#   {key} = {value}")));
        write_section(&mut lines, "", &whole, &sources);
        whole["on_this_machine"] = derived.into();
        Ok(Report::Text { lines: lines.iter().map(|line| printable(line)).collect(), whole })
    }
}

/// The settings that depend on the cores, the memory or the disk.
fn on_this_machine(settings: &Settings) -> Result<Map<String, Value>> {
    let data_dir = std::path::absolute(&settings.node.data_dir)?;
    let existing = data_dir.ancestors().find(|dir| dir.exists()).unwrap_or(&data_dir);
    let disk_bytes = disk_space(existing)?.total_bytes;
    let size = |bytes| json!(ByteSize(bytes).to_string());
    let derived = [
        ("node.threads", json!(settings.threads())),
        ("limits.memory", size(settings.memory_limit())),
        ("limits.free_disk", size(settings.free_disk_limit(disk_bytes))),
        ("storage.log_retention", size(settings.log_retention(disk_bytes))),
    ];
    Ok(derived.into_iter().map(|(key, value)| (key.into(), value)).collect())
}

/// Writes TOML that a node would read the same, but for the secrets. A comment says where each value was set.
fn write_section(lines: &mut Vec<String>, section: &str, shown: &Value, sources: &Sources) {
    let (tables, values): (Vec<_>, Vec<_>) =
        shown.as_object().into_iter().flatten().partition(|(_, value)| value.is_object());
    for (name, value) in values {
        let origin = sources.origin(&key_in(section, name)).map(|origin| format!("  # {origin}")).unwrap_or_default();
        let is_bare = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let name = if is_bare { name.clone() } else { json!(name).to_string() };
        // A JSON text, number or list is TOML too.
        lines.push(match value {
            Value::Null => format!("# {name} is not set"),
            Value::String(text) if text == HIDDEN => format!("# {name} is set, and not shown{origin}"),
            _ => format!("{name} = {value}{origin}"),
        });
    }
    for (name, table) in tables {
        lines.extend([String::new(), format!("[{}]", key_in(section, name))]);
        write_section(lines, &key_in(section, name), table, sources);
    }
}
