//! Importing definitions at start-up. Every node does, and a repeat changes nothing.

use warren_core::ErrorKind;
use warren_core::spec::OnConflict;
use warren_raft::Stop;

use crate::{Broker, CLIENT_WAIT};

impl Broker {
    /// Returns only if they cannot be imported.
    pub(crate) async fn import_definitions(&self) -> Stop {
        let Some((origin, definitions)) = &self.config.definitions else { return std::future::pending().await };
        let definitions = match definitions.clone().prepare(self).await {
            Ok(definitions) => definitions,
            Err(error) => return Stop::Failed(format!("{origin}: {error}")),
        };
        let needed_version = definitions.needs();
        let mut handles = self.host.published.epoch.subscribe();
        loop {
            let handle = handles.borrow_and_update().clone();
            let Some(handle) = handle else {
                handles.changed().await.ok();
                continue;
            };
            // The other nodes are upgraded only once this one is ready, so it cannot wait for them.
            if let Err(refusal) = self.switch_to(needed_version).await {
                if !self.prepared.send_replace(true) {
                    tracing::warn!("serving without {origin} for now: {refusal}");
                }
                tokio::time::sleep(CLIENT_WAIT).await;
                continue;
            }
            // A queue that was changed in place must not keep a node from starting.
            match self.import_in(&handle, definitions.clone(), OnConflict::Keep).await {
                Ok(kept) => {
                    for conflict in kept {
                        tracing::warn!(conflict = conflict.to_string(), "kept what differs from {origin}");
                    }
                    self.prepared.send_replace(true);
                    drop(definitions);
                    return std::future::pending().await;
                }
                Err(error) if error.kind() != ErrorKind::Unavailable => {
                    return Stop::Failed(format!("{origin}: {error}"));
                }
                _ => drop(handles.changed().await),
            }
        }
    }
}
