//! Blanks out each request's `:authority`, before `h2` reads it.
//!
//! gRPC's libraries send their whole target as the authority, such as `10.0.0.1:50051%2C10.0.0.2:50051` for an `ipv4:`
//! list, or a socket's path. `h2` resets a call whose authority is not one host and port, and has no setting for that.
//! Nothing here uses the authority, so its bytes are overwritten where they are, and every length stays as it was.
//!
//! This follows only the boundaries of frames (RFC 9113) and of header fields (RFC 7541). It keeps no header table, and
//! leaves all checks to `h2`. That one's table stays usable, since a blank is no longer than what it stands for, and so
//! pushes out no entry that the client still has.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;

/// The three ways to write the field's name: by its place in the static table, plainly, and in Huffman's code.
const NAME_INDEX: usize = 1;
const NAME: &[u8] = b":authority";
const HUFFMAN_NAME: &[u8] = &[0xb8, 0x3b, 0x53, 0x39, 0xec, 0x32, 0x7d, 0x7f];

/// A server's socket, from which every authority reads as a valid one.
pub(super) struct AnyAuthority<S> {
    socket: S,
    frames: Frames,
}

impl<S> AnyAuthority<S> {
    pub fn new(socket: S) -> Self {
        Self { socket, frames: Frames::new() }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for AnyAuthority<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        self.frames.rewrite(&mut buffer.filled_mut()[start..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for AnyAuthority<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

/// How far a connection's input has come in its present frame.
#[derive(Default)]
struct Frames {
    head: Vec<u8>,
    /// The next byte says how much padding there is.
    is_at_pad_length: bool,
    /// What is left of the frame: so many bytes to pass over, then those of header fields, and then the padding.
    other_bytes: usize,
    field_bytes: usize,
    pad_bytes: usize,
    /// A field may go on in the next frame.
    place: Place,
}

impl Frames {
    fn new() -> Self {
        Self { other_bytes: PREFACE_BYTES, ..Self::default() }
    }

    /// Takes the next bytes of the connection, however they are cut.
    fn rewrite(&mut self, mut bytes: &mut [u8]) {
        while let Some(&first) = bytes.first() {
            let available = bytes.len();
            let take = |left: &mut usize| {
                let taken = available.min(*left);
                *left -= taken;
                taken
            };
            let taken = if self.is_at_pad_length {
                self.is_at_pad_length = false;
                self.pad_bytes = self.field_bytes.min(first.into());
                self.field_bytes -= self.pad_bytes;
                1
            } else if self.other_bytes > 0 {
                take(&mut self.other_bytes)
            } else if self.field_bytes > 0 {
                let taken = take(&mut self.field_bytes);
                for byte in &mut bytes[..taken] {
                    self.place = self.place.after(byte);
                }
                taken
            } else if self.pad_bytes > 0 {
                take(&mut self.pad_bytes)
            } else {
                self.add_to_head(first);
                1
            };
            bytes = &mut bytes[taken..];
        }
    }

    fn add_to_head(&mut self, byte: u8) {
        self.head.push(byte);
        let Some(&[high, middle, low, kind, flags, ..]) = self.head.first_chunk::<FRAME_HEAD_BYTES>() else { return };
        self.head.clear();
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        match kind {
            HEADERS => {
                self.is_at_pad_length = flags & PADDED != 0 && length > 0;
                let rest = length - usize::from(self.is_at_pad_length);
                self.other_bytes = if flags & PRIORITY == 0 { 0 } else { rest.min(PRIORITY_BYTES) };
                self.field_bytes = rest - self.other_bytes;
            }
            CONTINUATION => self.field_bytes = length,
            _ => self.other_bytes = length,
        }
    }
}

/// A place in a block of header fields.
#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    BetweenFields,
    BeforeText(Text),
    /// In a number that did not fit its first byte.
    InNumber {
        meaning: Number,
        sum: usize,
        shift: u32,
    },
    InText {
        text: Text,
        is_huffman: bool,
        length: usize,
        at: usize,
    },
}

/// What a number says.
#[derive(Clone, Copy)]
enum Number {
    /// A field by its index, or a new size of the table. No text follows.
    Alone,
    /// Zero if the name follows as a text.
    NameIndex,
    Length {
        text: Text,
        is_huffman: bool,
    },
}

/// What a text is.
#[derive(Clone, Copy, PartialEq)]
enum Text {
    /// A name that is `:authority` so far.
    AuthorityName,
    OtherName,
    Authority,
    OtherValue,
}

impl Place {
    /// Passes one byte, and overwrites it if it is of an authority.
    fn after(self, byte: &mut u8) -> Self {
        match self {
            Self::BetweenFields => match *byte {
                0x80.. => Number::Alone.begin(*byte, 0x7f),
                0x40..0x80 => Number::NameIndex.begin(*byte, 0x3f),
                0x20..0x40 => Number::Alone.begin(*byte, 0x1f),
                ..0x20 => Number::NameIndex.begin(*byte, 0x0f),
            },
            Self::BeforeText(text) => Number::Length { text, is_huffman: *byte >= 0x80 }.begin(*byte, 0x7f),
            Self::InNumber { meaning, sum, shift } => {
                let sum = sum.saturating_add(usize::from(*byte & 0x7f).unbounded_shl(shift));
                let shift = shift.saturating_add(7);
                if *byte < 0x80 { meaning.end(sum) } else { Self::InNumber { meaning, sum, shift } }
            }
            Self::InText { mut text, is_huffman, length, at } => {
                let name = if is_huffman { HUFFMAN_NAME } else { NAME };
                match text {
                    Text::AuthorityName if length != name.len() || *byte != name[at] => text = Text::OtherName,
                    Text::Authority => *byte = if is_huffman { huffman_blank(length, at) } else { b'~' },
                    _ => {}
                }
                if at + 1 == length { text.end() } else { Self::InText { text, is_huffman, length, at: at + 1 } }
            }
        }
    }
}

impl Number {
    /// `mask` has the bits of the first byte that belong to the number.
    fn begin(self, byte: u8, mask: u8) -> Place {
        let sum = usize::from(byte & mask);
        if byte & mask == mask { Place::InNumber { meaning: self, sum, shift: 0 } } else { self.end(sum) }
    }

    fn end(self, value: usize) -> Place {
        match (self, value) {
            (Self::Alone, _) => Place::BetweenFields,
            (Self::NameIndex, 0) => Place::BeforeText(Text::AuthorityName),
            (Self::NameIndex, NAME_INDEX) => Place::BeforeText(Text::Authority),
            (Self::NameIndex, _) => Place::BeforeText(Text::OtherValue),
            (Self::Length { text: Text::AuthorityName, .. }, 0) => Text::OtherName.end(),
            (Self::Length { text, .. }, 0) => text.end(),
            (Self::Length { text, is_huffman }, length) => Place::InText { text, is_huffman, length, at: 0 },
        }
    }
}

impl Text {
    fn end(self) -> Place {
        match self {
            Self::AuthorityName => Place::BeforeText(Self::Authority),
            Self::OtherName => Place::BeforeText(Self::OtherValue),
            Self::Authority | Self::OtherValue => Place::BetweenFields,
        }
    }
}

/// One byte of a blank that takes `length` bytes in Huffman's code.
///
/// It is as many `~` as fit, since no character of an authority has a longer code. A `*` follows if a whole byte is
/// left, and then ones, which are the code's padding.
fn huffman_blank(length: usize, at: usize) -> u8 {
    const TILDE: (u16, usize) = (0x1ffd, 13);
    const STAR: (u16, usize) = (0xf9, 8);
    let bit_of = |(code, bits): (u16, usize), index: usize| (code >> (bits - 1 - index)) as u8 & 1;
    let bits = length.saturating_mul(8);
    let left = bits % TILDE.1;
    let bit = |index: usize| match index.checked_sub(bits - left) {
        None => bit_of(TILDE, index % TILDE.1),
        Some(index) if left >= STAR.1 && index < STAR.1 => bit_of(STAR, index),
        Some(_) => 1,
    };
    (8 * at..8 * at + 8).fold(0, |byte, index| (byte << 1) | bit(index))
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    const SETTINGS: u8 = 4;
    const END_HEADERS: u8 = 4;

    fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
    }

    fn text(flag: u8, bytes: &[u8]) -> Vec<u8> {
        let length = match u8::try_from(bytes.len()).unwrap() {
            short @ ..127 => vec![flag | short],
            long => vec![flag | 127, long - 127],
        };
        [&length, bytes].concat()
    }

    /// A connection with the authority written in each way, among bytes that only look like one.
    fn conversation(authority: &[u8]) -> Vec<u8> {
        let value = text(0, authority);
        let decoy = b"\x41\x03a,b";
        let block = [
            &b"\x3f\xe1\x1f\x83\xff\x01"[..],
            &[0x41],
            &value,
            &[0x40],
            &text(0, NAME),
            &value,
            &[0x10],
            &text(0x80, HUFFMAN_NAME),
            &value,
            &[0x00],
            &text(0, b":authoritx"),
            &text(0, decoy),
            &[0x0f, 0x01],
            &text(0, decoy),
            &[0x00, 0x00],
            &text(0, decoy),
        ]
        .concat();
        let (start, rest) = block.split_at(11);
        let padded = [&[5], &decoy[..], start, decoy].concat();
        let frames =
            [frame(HEADERS, PADDED | PRIORITY, 1, &padded), frame(CONTINUATION, END_HEADERS, 1, rest)].concat();
        [PREFACE, &frame(0, 0, 1, decoy), &frames, &frames].concat()
    }

    #[test]
    fn only_authorities_change_however_the_input_is_cut() {
        for length in [9, 126, 127, 200] {
            for piece in [1, 2, 7, usize::MAX] {
                let mut bytes = conversation(&vec![b','; length]);
                let mut frames = Frames::new();
                bytes.chunks_mut(piece).for_each(|piece| frames.rewrite(piece));
                assert_eq!(bytes, conversation(&vec![b'~'; length]), "{length} in pieces of {piece}");
            }
        }
    }

    #[test]
    fn an_endless_number_and_frames_too_short_for_their_flags_pass_unchanged() {
        let short = (0..7).flat_map(|length| frame(HEADERS, PADDED | PRIORITY, 1, &vec![200; length]));
        let endless = frame(HEADERS, 0, 1, &[&[0x44][..], &[0xff; 100], &[0x7f; 100]].concat());
        let sent = [PREFACE, &Vec::from_iter(short), &endless].concat();
        let mut bytes = sent.clone();
        Frames::new().rewrite(&mut bytes);
        assert_eq!(bytes, sent);
    }

    #[tokio::test]
    async fn h2_takes_the_blank_of_any_length_in_huffmans_code() {
        let (mut near, far) = tokio::io::duplex(64 << 10);
        near.write_all(&[PREFACE, &frame(SETTINGS, 0, 0, &[])].concat()).await.unwrap();
        let mut server = h2::server::handshake(AnyAuthority::new(far)).await.unwrap();
        for length in 1..=40u8 {
            // POST, http and `/`, and an authority of colons and commas.
            let authority = Vec::from_iter([0xb9, 0xfa].into_iter().cycle().take(length.into()));
            let block = [&[0x83, 0x86, 0x84, 0x40][..], &text(0x80, HUFFMAN_NAME), &text(0x80, &authority)].concat();
            near.write_all(&frame(HEADERS, END_HEADERS | 1, 2 * length - 1, &block)).await.unwrap();
            let (request, mut respond) = server.accept().await.unwrap().unwrap();
            let blank = request.uri().authority().unwrap().as_str();
            assert_eq!(blank.trim_end_matches('*'), "~".repeat(usize::from(length) * 8 / 13));
            respond.send_response(Default::default(), true).unwrap();
        }
    }
}
