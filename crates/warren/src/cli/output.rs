//! What a command prints: a table for people, or the same as JSON for scripts.

use std::io::{ErrorKind, Write, stderr, stdout};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;
use tabwriter::TabWriter;

/// A command's output. Each value is a JSON object, whose keys are the columns.
pub enum Report {
    Nothing,
    One(Value),
    Rows(Vec<Value>),
    /// JSON shows the whole. People get a line, and a table of the rows.
    Headed {
        headline: String,
        whole: Value,
        rows: Vec<Value>,
    },
    /// JSON shows the whole. People get these lines, which must be printable.
    Text {
        lines: Vec<String>,
        whole: Value,
    },
    /// A report, and then a notice on standard error, where it does not disturb a script.
    Noted(Box<Report>, String),
}

/// Says something on standard error.
pub fn notice(text: &str) {
    writeln!(stderr(), "warren: {}", printable(text)).ok();
}

/// Points out a likely mistake that does not make the command fail.
pub fn warn(text: &str) {
    notice(&format!("warning: {text}"));
}

/// Makes text safe to print. A name may hold anything, and must not be able to steer the terminal or forge a row.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
        }
        Value::Number(number) => number.to_string(),
    };
    if text.is_empty() { "-".into() } else { printable(&text) }
}

fn table(rows: &[Value]) -> String {
    let objects = || rows.iter().filter_map(Value::as_object);
    let head = objects().take(1).map(|row| row.keys().map(|key| key.to_uppercase()).collect::<Vec<_>>());
    head.chain(objects().map(|row| row.values().map(cell).collect())).map(|cells| cells.join("\t") + "\n").collect()
}

/// The lines of a table, with its columns aligned.
pub fn aligned(rows: &[Value]) -> Vec<String> {
    let mut out = TabWriter::new(Vec::new());
    out.write_all(table(rows).as_bytes()).expect("a Vec takes any write");
    String::from_utf8_lossy(&out.into_inner().expect("a Vec takes any write")).lines().map(String::from).collect()
}

/// One object with the fields of all the parts, in their order. A null has none.
pub fn joined(parts: impl IntoIterator<Item = Value>) -> Value {
    let fields = |part| if let Value::Object(fields) = part { fields } else { serde_json::Map::new() };
    parts.into_iter().flat_map(fields).collect()
}

pub fn unless_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

pub fn time(time: Option<prost_types::Timestamp>) -> Option<String> {
    time.map(|time| time.to_string())
}

impl Report {
    /// Adds a notice that the list goes on. `more` says how many more there are, or may be, and how to see them.
    pub fn cut_short_if(self, is_cut: bool, more: &str) -> Self {
        if is_cut { Self::Noted(Box::new(self), format!("the list was cut short: {more}")) } else { self }
    }

    pub fn print(self, json: bool) -> Result<()> {
        let text = match (self, json) {
            (Self::Noted(report, text), _) => return report.print(json).map(|()| notice(&text)),
            (Self::Nothing, _) => String::new(),
            (Self::One(whole) | Self::Headed { whole, .. } | Self::Text { whole, .. }, true) => format!("{whole}\n"),
            (Self::Rows(rows), true) => format!("{}\n", Value::Array(rows)),
            (Self::Text { lines, .. }, false) => lines.into_iter().map(|line| line + "\n").collect(),
            (Self::One(row), false) => table(&[row]),
            (Self::Rows(rows), false) => table(&rows),
            (Self::Headed { headline, rows, .. }, false) => {
                format!("{}\n{}", printable(&headline), table(&rows))
            }
        };
        let mut out = TabWriter::new(stdout().lock());
        match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
            // As with `| head`.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}

/// Makes a progress bar, which is shown on standard error, and only if that is a terminal.
pub fn progress(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{spinner}} {template} in {{elapsed}}"))
        .expect("the templates are valid");
    ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear)
}
