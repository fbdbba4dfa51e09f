//! Writing messages as JSON. A body is encoded a piece at a time, since its text can be six times its size.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::coop::consume_budget;

use super::answer::merged;
use super::held_buffer::HeldBuffer;
use super::json::encode;

/// A multiple of three, so that pieces of base64 join.
const PIECE_BYTES: usize = 3 << 12;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    /// Text where the body is UTF-8.
    #[default]
    #[serde(alias = "string")]
    Auto,
    Base64,
}

/// How a client wants bodies to be shown.
#[derive(Clone, Copy)]
pub struct Payloads {
    pub encoding: Encoding,
    pub truncate_bytes: Option<usize>,
}

impl Payloads {
    /// Writes an object with the fields of `head`, then those of the body, and then the count if there is one.
    pub async fn write(self, out: &mut HeldBuffer, head: Value, body: &[u8], message_count: Option<u64>) {
        let end = self.truncate_bytes.unwrap_or(usize::MAX).min(body.len());
        let text = if self.encoding == Encoding::Auto { str::from_utf8(body).ok() } else { None };
        let encoding = if text.is_some() { "string" } else { "base64" };
        let mut opening = encode(&merged(head, json!({ "payload_bytes": body.len(), "payload_encoding": encoding })));
        // In place of the closing brace.
        opening.pop();
        opening.extend_from_slice(b",\"payload\":\"");
        out.write(&opening).await;
        match text {
            Some(text) => write_escaped(out, &text[..text.floor_char_boundary(end)]).await,
            None => write_base64(out, &body[..end]).await,
        }
        let closing = match message_count {
            Some(count) => format!("\",\"message_count\":{count}}}"),
            None => "\"}".into(),
        };
        out.write(closing.as_bytes()).await;
    }
}

async fn write_escaped(out: &mut HeldBuffer, mut text: &str) {
    while !text.is_empty() {
        let (piece, rest) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
        let quoted = encode(&Value::from(piece));
        out.write(&quoted[1..quoted.len() - 1]).await;
        consume_budget().await;
        text = rest;
    }
}

async fn write_base64(out: &mut HeldBuffer, body: &[u8]) {
    for piece in body.chunks(PIECE_BYTES) {
        out.write(BASE64_STANDARD.encode(piece).as_bytes()).await;
        consume_budget().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::held_buffer::test_memory;

    async fn written(body: &[u8], truncate_bytes: Option<usize>, message_count: Option<u64>) -> Value {
        let mut out = HeldBuffer::new(&test_memory());
        let payloads = Payloads { encoding: Encoding::Auto, truncate_bytes };
        payloads.write(&mut out, json!({ "exchange": "logs" }), body, message_count).await;
        serde_json::from_slice(&out.into_bytes().await.unwrap()).unwrap()
    }

    #[tokio::test]
    async fn a_body_of_many_pieces_reads_back_whole() {
        let text = "€\"\n\0é".repeat(PIECE_BYTES) + "€€€€€".repeat(PIECE_BYTES).as_str();
        let message = written(text.as_bytes(), None, Some(7)).await;
        assert_eq!(message["payload"], text);
        assert_eq!(message["message_count"], 7);
        let binary = vec![0xff; 2 * PIECE_BYTES + 1];
        assert_eq!(written(&binary, None, None).await["payload"], BASE64_STANDARD.encode(&binary));
    }

    #[tokio::test]
    async fn text_is_truncated_between_characters() {
        let expected = json!({ "exchange": "logs", "payload_bytes": 4, "payload_encoding": "string", "payload": "a" });
        assert_eq!(written("a€".as_bytes(), Some(3), None).await, expected);
    }
}
