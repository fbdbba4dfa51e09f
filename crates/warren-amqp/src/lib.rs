//! The AMQP 0-9-1 gateway: the codec, the connection and channel machines, and the listener.
//!
//! It must not know about Raft or RocksDB. Only `socket` and `handshake` do any I/O. The machines reach the
//! broker through `backend`, so they run without one.

mod backend;
mod channel;
pub mod codec;
mod connection;
mod fault;
mod handshake;
mod input;
mod limits;
mod listener;
mod output;
mod socket;
#[cfg(test)]
mod tests;

pub use listener::listen;
pub use socket::serve;
