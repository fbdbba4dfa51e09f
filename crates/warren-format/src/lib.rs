//! Everything that Warren stores or sends between nodes, and its encodings.
//!
//! The types here are plain data, called *forms*. The other crates work with types of their own, and [`Convert`] them
//! on the way to the disk or the network. So they can be reshaped freely, and a change to this crate is a change of
//! format. It must not know what any value means.
//!
//! Each field and variant has a tag that never changes, and says `since` which [`Version`] it exists. [`encode`]
//! refuses a value that the given version cannot hold, so nothing new reaches a node that could not read it.
//!
//! | Module | Holds |
//! | --- | --- |
//! | [`catalog`], [`message`] | What commands and the state have in common |
//! | [`command`] | The contents of log entries |
//! | [`state`] | The machine's stored values |
//! | [`log`] | Raft's votes, entries and memberships |
//! | [`peer`] | Calls between nodes, and their replies |
//! | [`group`] | The placement of data groups, and what they mirror of the catalog |
//! | [`feed`], [`read`] | What a replica of a data group tells a node that asks it |
//! | [`history`], [`doctor`] | The samples and the findings that nodes ask of each other |
//! | [`mod@file`] | The data directory's manifest, and a backup's header |
//! | [`token`] | What clients are given to hand back, perhaps to another node |

#[macro_use]
mod declare;

pub mod catalog;
pub mod command;
mod convert;
pub mod doctor;
mod encoding;
pub mod feed;
pub mod file;
pub mod group;
pub mod history;
pub mod log;
pub mod message;
pub mod peer;
pub mod read;
pub mod state;
pub mod token;
mod version;

#[cfg(test)]
mod tests;

pub use convert::Convert;
pub use encoding::{DecodeError, Form, TooNew, append, decode, encode, encode_into, take_first};
pub use version::Version;

/// Short text, which takes no allocation.
pub type Name = smol_str::SmolStr;
