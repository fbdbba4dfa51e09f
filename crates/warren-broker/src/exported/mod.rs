//! The format of exported messages: JSON Lines, with all that is needed to publish each message again.
//!
//! `docs/message-files.md` describes it for users. Files outlive releases, so version 1 of it must always be read.

mod record;
#[cfg(test)]
mod tests;
mod values;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use warren_core::browse::Browsed;
use warren_core::message::Content;
use warren_core::{Error, ErrorKind};

use record::Record;

/// The version of the format, which each line states.
pub const VERSION: u64 = 1;
/// What a line may have beside its body. Parsed JSON takes many times the memory of its text.
pub(crate) const ENVELOPE_TEXT_BYTES: usize = 2 << 20;
/// An error may quote what it has found, which is cut to this.
const PROBLEM_CHARS: usize = 400;

/// A message that has been read from its line, with what a publish needs to know of its properties.
#[derive(Debug)]
pub(crate) struct Exported {
    pub content: Content,
    pub persistent: bool,
    pub priority: u8,
    pub expiration: Option<Bytes>,
    pub user_id: Option<Bytes>,
    pub due_at_ms: Option<u64>,
}

/// Appends a message as one line, with its line feed.
pub fn write_line(out: &mut Vec<u8>, message: &Browsed) {
    serde_json::to_writer(&mut *out, &Record::of(message))
        .expect("a record's keys are text, and a Vec takes any write");
    out.push(b'\n');
}

/// Names the line that an error is about.
pub(crate) fn on_line(line: u64, error: Error) -> Error {
    error.within(format_args!("line {line}"))
}

/// Reads up to `most` messages, each with the number of its line. Blank lines count, and are passed over.
pub(crate) fn read_lines(text: &[u8], first_line: u64, most: usize) -> Result<Vec<(u64, Exported)>, Error> {
    if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
        return Err(ErrorKind::Invalid.because("the file is in UTF-16: save it as UTF-8"));
    }
    let mut messages = Vec::new();
    for (index, line) in text.split(|byte| *byte == b'\n').enumerate() {
        // Files that have been joined may each have begun with a byte-order mark.
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        if line.is_empty() {
            continue;
        }
        if messages.len() == most {
            return Err(ErrorKind::Invalid.because(format!("one call loads at most {most} messages: split the file")));
        }
        let number = first_line.saturating_add(index as u64);
        let refusal =
            |problem: String| ErrorKind::Invalid.because(String::from_iter(problem.chars().take(PROBLEM_CHARS)));
        messages.push((number, read_line(line).map_err(|problem| on_line(number, refusal(problem)))?));
    }
    Ok(messages)
}

/// What is checked of a line before the rest is parsed.
#[derive(Deserialize)]
struct Outline<'a> {
    version: Option<u64>,
    #[serde(borrow)]
    body: Option<&'a RawValue>,
    #[serde(borrow)]
    body_base64: Option<&'a RawValue>,
}

fn read_line(line: &[u8]) -> Result<Exported, String> {
    if !line.starts_with(b"{") {
        return Err("it is not a JSON object: a file has one message on each line".into());
    }
    let Outline { version, body, body_base64 } = parse(line)?;
    match version {
        Some(VERSION) => {}
        Some(other) => return Err(format!("it is in version {other} of the format, and this node reads {VERSION}")),
        None => return Err(format!("it has no \"version\": {VERSION}, and so is no exported message")),
    }
    let body_bytes = body.or(body_base64).map_or(0, |body| body.get().len());
    if line.len() - body_bytes > ENVELOPE_TEXT_BYTES {
        return Err(format!("it has more than {ENVELOPE_TEXT_BYTES} bytes beside its body"));
    }
    parse::<Record>(line)?.into_message()
}

/// The error names the field, and the column in place of serde's line, which is always the first.
fn parse<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T, String> {
    let in_words = |error: &serde_json::Error| error.to_string().replace(" at line 1 column ", " at column ");
    let mut input = serde_json::Deserializer::from_slice(line);
    let parsed = serde_path_to_error::deserialize(&mut input).map_err(|error| match error.inner().is_data() {
        true if error.path().iter().next().is_some() => format!("{}: {}", error.path(), in_words(error.inner())),
        _ => in_words(error.inner()),
    })?;
    input.end().map_err(|error| in_words(&error))?;
    Ok(parsed)
}
