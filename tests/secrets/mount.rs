//! A secret's file, laid out and replaced as Kubernetes does it.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::support::System;

/// The file is a link into `..data`, which is a link to a folder with the present version.
pub(crate) struct Mount {
    folder: PathBuf,
    file: PathBuf,
}

impl Mount {
    pub(crate) fn new(system: &System, name: &str, content: &str) -> Self {
        let folder = system.directory().join(format!("{name}-mount"));
        fs::create_dir(&folder).unwrap();
        let mount = Self { file: folder.join(name), folder };
        symlink("..data/secret", &mount.file).unwrap();
        mount.rotate(content);
        mount
    }

    pub(crate) fn path(&self) -> &Path {
        &self.file
    }

    /// How the configuration refers to it.
    pub(crate) fn reference(&self) -> String {
        format!("{{ from_file = '{}' }}", self.file.display())
    }

    pub(crate) fn rotate(&self, content: &str) {
        let version = tempfile::tempdir_in(&self.folder).unwrap().keep();
        fs::write(version.join("secret"), content).unwrap();
        symlink(version, self.folder.join("..data_tmp")).unwrap();
        fs::rename(self.folder.join("..data_tmp"), self.folder.join("..data")).unwrap();
    }

    pub(crate) fn remove(&self) {
        fs::remove_file(self.folder.join("..data")).unwrap();
    }
}
