//! The files that commands read and write.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// What stands for standard input or output in place of a file's name.
pub const STANDARD_STREAM: &str = "-";

/// Opens a file, or standard input.
pub fn open(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    Ok(if path == Path::new(STANDARD_STREAM) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// A file that appears only once it is whole, and that only its owner may read: it may hold messages or password hashes.
pub struct NewFile<'a> {
    path: &'a Path,
    file: NamedTempFile,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

impl<'a> NewFile<'a> {
    pub fn create(path: &'a Path) -> Result<Self> {
        // The rename would put a file in the place of a pipe or a device.
        let is_special = path.metadata().is_ok_and(|found| !found.is_file());
        anyhow::ensure!(!is_special, "{}: it is no regular file. For standard output, give -", cannot_write(path));
        let file = std::path::absolute(path).and_then(|path| NamedTempFile::new_in(path.with_file_name("")));
        Ok(Self { path, file: file.with_context(|| cannot_write(path))? })
    }

    pub fn writer(&self) -> &File {
        self.file.as_file()
    }

    /// Gives the file its name, and waits until both are on the disk.
    pub fn finish(self) -> Result<()> {
        let Self { path, file } = self;
        let persist = || {
            file.as_file().sync_all()?;
            file.persist(path)?;
            File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all()
        };
        persist().with_context(|| cannot_write(path))
    }
}
