//! As much of an AMQP 0-9-1 client as a benchmark needs: one connection with one channel.

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use warren_amqp::codec::{Frame, FrameKind, LongBytes, Method, PROTOCOL_HEADER, write_content, write_method};
use warren_core::message::{Properties, Table, Value};

use crate::cli::bench::socket::{REPLY_READ_BYTES, Socket};

const FRAME_BYTES: u32 = 131_072;
const CHANNEL: u16 = 1;
/// The class, the weight and the body's size, which a content header has before the properties.
const BEFORE_PROPERTIES_BYTES: usize = 12;

/// A minimal AMQP connection with one channel.
pub struct Wire {
    socket: Socket,
}

/// A method or a message body that the broker has sent.
pub enum Received {
    Method(Method),
    Body(Bytes),
}

impl Wire {
    pub async fn open(address: &str, user: &str, password: &str, vhost: &str) -> Result<Self> {
        let mut wire = Self { socket: Socket::connect(address).await? };
        wire.socket.output.extend_from_slice(PROTOCOL_HEADER);
        wire.reply().await?;
        let capabilities = Table::from_iter([("authentication_failure_close", Value::Bool(true))]);
        let properties =
            Table::from_iter([("product", "warren bench".into()), ("capabilities", Value::Table(capabilities))]);
        let response = LongBytes(format!("\0{user}\0{password}").into());
        wire.call(&Method::ConnectionStartOk {
            properties,
            mechanism: "PLAIN".into(),
            response,
            locale: "en_US".into(),
        })
        .await?;
        wire.send(&Method::ConnectionTuneOk { channel_max: CHANNEL, frame_max: FRAME_BYTES, heartbeat: 0 });
        wire.call(&Method::ConnectionOpen { vhost: vhost.into(), reserved: "".into(), reserved_flag: false }).await?;
        wire.open_channel().await.map(|()| wire)
    }

    pub async fn open_channel(&mut self) -> Result<()> {
        self.call(&Method::ChannelOpen { reserved: "".into() }).await
    }

    pub async fn close_channel(&mut self) -> Result<()> {
        self.call(&Method::ChannelClose { code: 200, text: Default::default(), class: 0, method: 0 }).await
    }

    pub async fn close(mut self) -> Result<()> {
        self.call(&Method::ConnectionClose { code: 200, text: Default::default(), class: 0, method: 0 }).await
    }

    pub fn send(&mut self, method: &Method) {
        write_method(&mut self.socket.output, if method.id().0 == 10 { 0 } else { CHANNEL }, method);
    }

    pub fn send_content(&mut self, properties: &[u8], body: &[u8]) {
        write_content(&mut self.socket.output, CHANNEL, properties, body, FRAME_BYTES);
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.socket.flush().await
    }

    /// Reads more from the socket. Dropping the future loses nothing.
    pub async fn read(&mut self, room: usize) -> Result<()> {
        self.socket.read(room).await
    }

    /// Takes the next method or body from what has been read.
    pub fn take(&mut self) -> Result<Option<Received>> {
        while let Some(Frame { kind, payload, .. }) = Frame::take(&mut self.socket.input, FRAME_BYTES)? {
            match kind {
                FrameKind::Body => return Ok(Some(Received::Body(payload))),
                FrameKind::Method => return Ok(Some(Received::Method(decode_unless_close(payload)?))),
                FrameKind::Header | FrameKind::Heartbeat => {}
            }
        }
        Ok(None)
    }

    /// Waits for the next method or body.
    pub async fn next(&mut self) -> Result<Received> {
        loop {
            if let Some(received) = self.take()? {
                return Ok(received);
            }
            self.read(REPLY_READ_BYTES).await?;
        }
    }

    /// Waits for a message whose body is one frame, and returns its properties.
    pub async fn next_message(&mut self) -> Result<Properties> {
        let mut properties = Bytes::new();
        loop {
            while let Some(Frame { kind, payload, .. }) = Frame::take(&mut self.socket.input, FRAME_BYTES)? {
                match kind {
                    FrameKind::Method => drop(decode_unless_close(payload)?),
                    FrameKind::Header => properties = payload.slice(BEFORE_PROPERTIES_BYTES.min(payload.len())..),
                    FrameKind::Body => return Properties::decode(properties).map_err(|error| anyhow!("{error}")),
                    FrameKind::Heartbeat => {}
                }
            }
            self.read(REPLY_READ_BYTES).await?;
        }
    }

    /// Flushes, and waits for the next method. A consumer's cancellation answers nothing, and is skipped.
    pub async fn reply(&mut self) -> Result<Method> {
        self.flush().await?;
        loop {
            match self.next().await? {
                Received::Method(Method::BasicCancel { .. }) | Received::Body(_) => {}
                Received::Method(method) => return Ok(method),
            }
        }
    }

    pub async fn call(&mut self, method: &Method) -> Result<()> {
        self.send(method);
        self.reply().await.map(drop)
    }

    /// Sends methods that ask for no reply, and waits until all are done.
    pub async fn send_all(&mut self, methods: impl Iterator<Item = Method>) -> Result<()> {
        methods.for_each(|method| self.send(&method));
        self.call(&Method::BasicQos { prefetch_size: 0, prefetch_count: 0, global: false }).await
    }
}

/// Decodes a method. One by which the broker closes the channel or the connection is an error.
fn decode_unless_close(payload: Bytes) -> Result<Method> {
    match Method::decode(payload).map_err(|error| anyhow!("{error:?}"))? {
        Method::ConnectionClose { text, .. } | Method::ChannelClose { text, .. } => {
            bail!("the broker said: {}", String::from_utf8_lossy(&text.0))
        }
        method => Ok(method),
    }
}
