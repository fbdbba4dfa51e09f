//! `cluster.peers`: the number and the address of every node.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use config::{Value, ValueKind};
use serde_json::Value as Json;
use tonic::codegen::http::uri::Authority;
use warren_core::NodeId;

use super::mistake::Mistake;
use super::values::{Setting, unexpected};

/// A list of `NUMBER=HOST:PORT`, or one text with commas between them. If none has a number, they count from 1.
#[derive(Default)]
pub struct PeerList(pub BTreeMap<NodeId, String>);

fn node_and_address(number: &str, address: &str) -> Option<(NodeId, String)> {
    let authority = address.trim().parse::<Authority>().ok()?;
    authority.port().filter(|_| !authority.host().is_empty())?;
    Some((NodeId(number.trim().parse::<NonZeroU64>().ok()?.get()), authority.to_string()))
}

impl Setting for PeerList {
    fn read(key: &str, value: Value) -> Result<Self, Mistake> {
        let texts: Result<Vec<String>, _> = match value.kind {
            ValueKind::Array(_) => value.clone().try_deserialize(),
            _ => value.clone().into_string().map(|list| list.split(',').map(String::from).collect()),
        };
        let expected = "a list such as [\"1=warren-1:25672\", \"2=warren-2:25672\"]";
        let texts = texts.map_err(|_| unexpected(key, &value, expected))?;
        let has_numbers = texts.iter().any(|peer| peer.contains('='));
        let mut peers = BTreeMap::new();
        for (peer, place) in texts.iter().map(|peer| peer.trim()).filter(|peer| !peer.is_empty()).zip(1_u64..) {
            let parsed = match peer.split_once('=') {
                Some((number, address)) => node_and_address(number, address),
                None => node_and_address(&place.to_string(), peer).filter(|_| !has_numbers),
            };
            let Some((node, address)) = parsed else {
                return Err(Mistake::new(key, format!("has '{peer}', which is not of the form NUMBER=HOST:PORT")));
            };
            if peers.values().any(|other| *other == address) {
                return Err(Mistake::new(key, format!("is wrong: {address} is listed twice")));
            }
            if peers.insert(node, address).is_some() {
                return Err(Mistake::new(key, format!("is wrong: node {node} is listed twice")));
            }
        }
        Ok(Self(peers))
    }

    fn show(&self) -> Json {
        self.0.iter().map(|(node, address)| format!("{node}={address}")).collect()
    }
}
