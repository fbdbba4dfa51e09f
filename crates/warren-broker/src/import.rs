//! Sending an import to the machine, in parts that each fit in an entry's budget.

use std::sync::Arc;

use warren_core::command::{Administration, Command};
use warren_core::effect::Change;
use warren_core::spec::{Definitions, OnConflict};
use warren_core::{Error, Version};

use crate::Broker;
use crate::epoch_handle::{EpochHandle, Mailbox};

/// The connection on which an import is staged. Its end drops the parts, unless the import has been committed.
struct Upload {
    mailbox: Mailbox,
    version: Version,
}

impl Upload {
    /// Returns the conflicts that are kept.
    async fn send(&mut self, administration: Administration) -> Result<Vec<Error>, Error> {
        match self.mailbox.administer(administration, self.version).await? {
            Change::Imported { kept } => Ok(kept),
            _ => Ok(Vec::new()),
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.mailbox.submit(Command::Close, self.version);
    }
}

impl Broker {
    /// Imports definitions, all or nothing. Returns the conflicts that are kept. The caller checks who may.
    pub(crate) async fn import(&self, definitions: Definitions, on_conflict: OnConflict) -> Result<Vec<Error>, Error> {
        let handle = self.epoch_handle()?;
        if self.version() < self.host.newest {
            self.switch_to(definitions.needs()).await?;
        }
        self.import_in(&handle, definitions, on_conflict).await
    }

    pub(crate) async fn import_in(
        &self,
        handle: &Arc<EpochHandle>,
        definitions: Definitions,
        on_conflict: OnConflict,
    ) -> Result<Vec<Error>, Error> {
        // Every node keeps the names of each import that is under way in memory.
        let _one_at_a_time = self.importing.lock().await;
        let mut upload = Upload { mailbox: handle.open_mailbox(), version: self.version() };
        if upload.version < Administration::StageImport(Definitions::default(), on_conflict).needs() {
            return upload.send(Administration::Import(definitions, on_conflict)).await;
        }
        let mut kept = Vec::new();
        for part in definitions.into_parts() {
            kept.extend(upload.send(Administration::StageImport(part, on_conflict)).await?);
        }
        upload.send(Administration::Import(Definitions::default(), on_conflict)).await?;
        Ok(kept)
    }
}
