//! The tokens of work that takes many calls. Each says where the next call goes on, and any node takes it.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use warren_core::browse::Cursor;
use warren_core::{Error, ErrorKind};
use warren_format::{Convert, token};

/// A call answers after this long, so that its caller can show progress.
pub(super) const CALL_TIME: Duration = Duration::from_secs(1);

pub(super) fn token_of(place: impl Convert) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(token::encode(&place.to_form()))
}

/// Reads the place in a token. An empty token is the start.
pub(super) fn place_of<T: Convert>(field: &str, token: &str) -> Result<Option<T>, Error> {
    let place = BASE64_URL_SAFE_NO_PAD.decode(token).ok().and_then(|bytes| T::from_bytes(&bytes).ok());
    match place {
        None if !token.is_empty() => Err(ErrorKind::Invalid.because(format!("{field}: is not from an earlier call"))),
        place => Ok(place),
    }
}

/// The token from which a browse reads a stream at this offset.
pub fn page_token_at(offset: u64) -> String {
    page_token_of(Cursor::at(offset.into()))
}

/// One without a channel is a bare place, as in the first release.
pub(super) fn page_token_of(Cursor { channel, place }: Cursor) -> String {
    if channel == 0 { token_of(place) } else { token_of((channel, place)) }
}

pub(super) fn cursor_of(page_token: &str) -> Result<Cursor, Error> {
    // The bare place is tried first, since its bytes would also read as a pair.
    if let Ok(place) = place_of("page_token", page_token) {
        return Ok(Cursor::at(place.unwrap_or(0)));
    }
    let (channel, place) = place_of("page_token", page_token)?.unwrap_or_default();
    Ok(Cursor { channel, place })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_token_gives_back_its_cursor_and_any_other_text_is_refused() {
        for cursor in [Cursor::at(7), Cursor::at(u128::MAX), Cursor { channel: 1 << 64 | 3, place: 9 }] {
            assert_eq!(cursor_of(&page_token_of(cursor)), Ok(cursor));
        }
        assert_eq!(cursor_of(""), Ok(Cursor::default()));
        assert_eq!(cursor_of(&token_of(7_u128)), Ok(Cursor::at(7)));
        assert_eq!(cursor_of("?").unwrap_err().to_string(), "page_token: is not from an earlier call");
    }
}
