//! The folder that holds a node's database, first keys and temporary bodies.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use tempfile::NamedTempFile;

pub const DATABASE: &str = "atmost.db";

pub struct DataFolder {
    pub path: PathBuf,
    /// The system releases it when the process ends, however it ends.
    _lock: File,
}

impl DataFolder {
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = || format!("cannot use the data folder {}; choose another with --data", path.display());
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(unusable)?;
        let lock = private_file(&path.join("lock")).with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!(
                "the data folder {} is in use by another atmost process; stop that one, or choose another with --data",
                path.display()
            ),
            Err(TryLockError::Error(error)) => Err(error).with_context(unusable),
        }
    }

    pub fn database(&self) -> Result<PathBuf> {
        let path = self.path.join(DATABASE);
        // SQLite would let everyone read it, and gives its other files the mode of this one.
        private_file(&path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(path)
    }

    /// Writes a file that only its owner can read, whole or not at all.
    pub fn write_secret(&self, name: &str, secret: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        let write = || -> std::io::Result<()> {
            let mut file = NamedTempFile::new_in(&self.path)?;
            writeln!(file, "{secret}")?;
            file.persist(&path)?.sync_all()?;
            File::open(&self.path)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

fn private_file(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}
