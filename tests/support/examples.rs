//! The files that docs/ prints.

use std::process::Command;

use super::{Process, System, tools};

impl System {
    /// Copies them into [`Self::directory`].
    pub(crate) async fn copy_doc_examples(&self) {
        let mut copy = Command::new(tools::repository("tools/scripts/doc-examples"));
        Process::spawn(copy.arg(self.directory())).wait().await.success();
    }

    /// A Python that runs in [`Self::directory`], with `TDS_BROKER` set.
    pub(crate) fn python(&self, arguments: &[&str]) -> Command {
        let mut python = tools::python();
        python.args(arguments).current_dir(self.directory());
        python.env("TDS_BROKER", self.url()).env("PYTHONDONTWRITEBYTECODE", "1");
        python
    }
}
