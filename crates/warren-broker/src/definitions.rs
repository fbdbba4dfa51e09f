//! Importing definitions at start-up. Every node does, and a repeat changes nothing.

use warren_core::ErrorKind;
use warren_core::command::Administration;
use warren_core::definitions::OnConflict;
use warren_core::effect::Change;
use warren_raft::Stop;

use crate::{Broker, PATIENCE};

impl Broker {
    /// Returns only if they cannot be imported.
    pub(crate) async fn import_definitions(&self) -> Stop {
        let mut tenures = self.host.tenure.subscribe();
        while let Some((origin, definitions)) = self.config.definitions.as_ref().filter(|_| !*self.prepared.borrow()) {
            let tenure = tenures.borrow_and_update().clone();
            if let Some(tenure) = tenure {
                // A queue that was changed in place must not keep a node from starting.
                match self.administer_in(&tenure, Administration::Import(definitions.clone(), OnConflict::Keep)).await {
                    Ok(Change::Imported { kept }) => {
                        kept.iter().for_each(|conflict| tracing::warn!(conflict, "kept what differs from {origin}"));
                        self.prepared.send_replace(true);
                    }
                    Err(error) if error.kind != ErrorKind::Unavailable => {
                        return Stop::Failed(format!("{origin}: {error}"));
                    }
                    _ => {}
                }
            }
            // A switch to the version that they need may also fail while the tenure lasts.
            tokio::time::timeout(PATIENCE, tenures.changed()).await.ok();
        }
        std::future::pending().await
    }
}
