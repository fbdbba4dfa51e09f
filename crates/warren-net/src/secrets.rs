//! Secrets from the settings or from a file. They have no `Debug`, so that none can reach a log.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::watched::Watched;

/// A list of shared secrets. The first is the one in use. While it is being replaced, the others are accepted too.
#[derive(Clone)]
pub struct Secrets(Arc<Watched<Vec<String>>>);

impl Secrets {
    pub fn fixed(secrets: Vec<String>) -> Self {
        Self(Watched::new(Vec::new(), move |_| Ok(secrets.clone())).expect("there is no file to fail"))
    }

    /// Reads the secrets from a file, one on each line. A change to the file takes effect within a second.
    pub fn from_file(path: &Path) -> io::Result<Self> {
        let lines = |contents: &[Vec<u8>]| {
            let text = str::from_utf8(&contents[0]).map_err(|_| io::Error::other("a secret must be UTF-8"))?;
            let secrets: Vec<_> =
                text.lines().map(str::trim).filter(|line| !line.is_empty()).map(String::from).collect();
            if secrets.is_empty() { Err(io::Error::other("there is no secret")) } else { Ok(secrets) }
        };
        Watched::new(vec![path.into()], lines).map(Self)
    }

    pub fn all(&self) -> Arc<Vec<String>> {
        self.0.get()
    }
}
