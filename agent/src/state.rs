//! What the agent remembers across restarts: small JSON files beside the spool. Losing one costs
//! only what it remembered, so no failure here stops the agent.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Clone)]
pub struct State {
    dir: PathBuf,
    may_write: bool,
}

impl State {
    pub fn writing(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), may_write: true }
    }

    /// For commands that run beside the agent.
    pub fn reading(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), may_write: false }
    }

    pub fn writable(&self, name: &str) -> Option<PathBuf> {
        self.may_write.then(|| self.dir.join(name))
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.dir.join(name)).ok()?).ok()
    }

    pub fn try_save(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        // Root writes the pause for an agent that runs as another user, whatever its umask.
        self.write(name, value, 0o644)
    }

    /// For a secret, which outlasts a loss of power too.
    pub fn try_save_privately(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        self.write(name, value, 0o600)?;
        File::open(&self.dir)?.sync_all()
    }

    /// The file appears by rename, so a crash leaves the old one or the new.
    fn write(&self, name: &str, value: &impl Serialize, mode: u32) -> io::Result<()> {
        let Some(path) = self.writable(name) else { return Ok(()) };
        let partial = path.with_extension("partial");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(mode).open(&partial)?;
        file.set_permissions(fs::Permissions::from_mode(mode))?;
        file.write_all(&serde_json::to_vec(value)?)?;
        file.sync_data()?;
        fs::rename(partial, path)
    }
}

/// A value that is written whenever it differs from its file.
pub struct Kept<T> {
    pub value: T,
    saved: T,
    name: &'static str,
    state: State,
}

impl<T: Clone + Default + PartialEq + Serialize + DeserializeOwned> Kept<T> {
    pub fn load(state: &State, name: &'static str) -> Self {
        let saved: T = state.load(name).unwrap_or_default();
        Self { value: saved.clone(), saved, name, state: state.clone() }
    }

    /// After a failure the next call tries again. The spool, on the same disk, names the cause.
    pub fn save(&mut self) {
        if self.value != self.saved && self.state.try_save(self.name, &self.value).is_ok() {
            self.saved = self.value.clone();
        }
    }
}
