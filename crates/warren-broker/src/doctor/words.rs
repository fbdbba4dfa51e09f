//! How findings put names, figures and commands. Names come from clients, and findings go to terminals.

use warren_core::spec::DEFAULT_VHOST;

use super::Subject;

/// The text with its control characters written out.
pub(super) fn printable(text: &str) -> String {
    let mut written = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            written.extend(character.escape_default());
        } else {
            written.push(character);
        }
    }
    written
}

pub(super) fn quoted(name: &str) -> String {
    format!("'{}'", printable(name))
}

/// The text as one word for a shell.
pub(super) fn argument(text: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_./:@".contains(character);
    match !text.is_empty() && text.chars().all(is_plain) {
        true => text.into(),
        false => format!("'{}'", printable(text).chars().map(within_quotes).collect::<String>()),
    }
}

/// fish reads a backslash within single quotes as an escape, so that too goes outside them.
fn within_quotes(character: char) -> String {
    if matches!(character, '\'' | '\\') { format!(r"'\{character}'") } else { character.into() }
}

/// Such as `` `warren queue pause orders --vhost shop` ``. The `rest` follows the queue's name.
pub(super) fn queue_command(verb: &str, subject: &Subject, rest: &str) -> String {
    let name = subject.queue.as_deref().unwrap_or_default();
    let queue = argument(name);
    let vhost = vhost_option(subject);
    let rest = if rest.is_empty() { String::new() } else { format!(" {rest}") };
    // A name that looks like an option must follow `--`, and every option must then go before that.
    match (name.starts_with('-'), rest.starts_with(" -")) {
        (false, _) => format!("`warren queue {verb} {queue}{rest}{vhost}`"),
        (true, true) => format!("`warren queue {verb}{rest}{vhost} -- {queue}`"),
        (true, false) => format!("`warren queue {verb}{vhost} -- {queue}{rest}`"),
    }
}

pub(super) fn vhost_option(subject: &Subject) -> String {
    let named = subject.vhost.as_deref().filter(|vhost| *vhost != DEFAULT_VHOST);
    named.map(|vhost| format!(" --vhost {}", argument(vhost))).unwrap_or_default()
}

/// `None` if the subject has no connection.
pub(super) fn close_command(subject: &Subject) -> Option<String> {
    Some(format!("`warren connection close {}`", argument(subject.connection.as_ref()?)))
}

/// Such as `'billing' (user 'app', connection 10.0.0.5:40312 -> 10.0.0.1:5672)`.
pub(super) fn client(subject: &Subject) -> String {
    let user = quoted(subject.user.as_deref().unwrap_or_default());
    match (&subject.client_name, &subject.connection) {
        (Some(name), Some(connection)) => format!("{} (user {user}, connection {connection})", quoted(name)),
        (Some(name), None) => format!("{} (user {user})", quoted(name)),
        (None, Some(connection)) => format!("{connection} (user {user})"),
        (None, None) => format!("of user {user}"),
    }
}

/// Such as `12,500`.
pub(super) fn number(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

/// Such as `1 message` or `300 messages`.
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// In the largest unit of which it has two.
pub(super) fn duration(ms: u64) -> String {
    let units = [("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000)];
    let (unit, unit_ms) = units.into_iter().find(|(_, unit_ms)| ms >= 2 * unit_ms).unwrap_or(("second", 1000));
    counted(ms / unit_ms, unit)
}

pub(super) fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", number(bytes >> 20))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_no_option_and_escapes_no_quote() {
        assert_eq!(argument(r"\';x"), r"''\\''\'';x'");
        let subject = Subject { queue: Some("--all".into()), ..Subject::default() };
        assert_eq!(queue_command("browse", &subject, "--unacked"), "`warren queue browse --unacked -- --all`");
        assert_eq!(queue_command("take-back", &subject, "7"), "`warren queue take-back -- --all 7`");
    }

    #[test]
    fn a_name_stays_text_in_a_sentence_and_one_word_in_a_command() {
        assert_eq!(quoted("a\x1b[2J\nb"), r"'a\u{1b}[2J\nb'");
        let subject = Subject { vhost: Some("my shop".into()), queue: Some("it's $HOME".into()), ..Subject::default() };
        assert_eq!(
            queue_command("browse", &subject, "--unacked"),
            r"`warren queue browse 'it'\''s $HOME' --unacked --vhost 'my shop'`"
        );
    }

    #[test]
    fn figures_read_as_people_write_them() {
        assert_eq!([0, 999, 1000, 12_003_040].map(number), ["0", "999", "1,000", "12,003,040"]);
        assert_eq!(
            [1000, 119_999, 120_000, 3 * 86_400_000].map(duration),
            ["1 second", "119 seconds", "2 minutes", "3 days"]
        );
    }
}
