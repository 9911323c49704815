//! A RabbitMQ node that runs as a process on this machine.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    Error, Port, Result,
    cleanup::{ProcessGroup, TempDirectory, Workplace},
    command,
    home::Home,
    wait::{self, PATIENCE},
};

/// An installed RabbitMQ.
#[derive(Debug)]
pub(crate) struct Installation {
    scripts: PathBuf,
    /// A `PATH` that has its Erlang.
    path: OsString,
}

impl Installation {
    /// The one whose `rabbitmq-server` is in `bin`.
    pub(crate) fn in_directory(bin: &Path) -> Result<Self> {
        // Packages put wrappers on PATH that switch to the system's user and data directory.
        let scripts = ["../lib/rabbitmq/sbin", "../lib/rabbitmq/bin"]
            .map(|scripts| bin.join(scripts))
            .into_iter()
            .find(|scripts| scripts.join("rabbitmq-server").is_file())
            .unwrap_or_else(|| bin.to_owned());
        let mut path = std::path::absolute(bin)?.into_os_string();
        path.push(":");
        path.push(std::env::var_os("PATH").unwrap_or_default());
        Ok(Self { scripts: std::path::absolute(scripts)?, path })
    }

    pub(crate) async fn version(&self) -> Result<String> {
        let home = TempDirectory::new()?;
        let mut ctl = Command::new(self.scripts.join("rabbitmqctl"));
        self.isolate(ctl.arg("version"), home.path());
        command::run(ctl, PATIENCE).await
    }

    /// Keeps `command` away from the settings and data of any other RabbitMQ.
    fn isolate(&self, command: &mut Command, home: &Path) {
        command
            .env_clear()
            .current_dir(home)
            .env("PATH", &self.path)
            .env("HOME", home)
            .env("LANG", "C.UTF-8")
            // Erlang would start epmd as a daemon, which outlives everything.
            .env("ERL_AFLAGS", "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}")
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("RABBITMQ_NODENAME", "tds@localhost")
            .env("RABBITMQ_LOGS", "-")
            // By default each broker on a machine pins its threads to the same cores.
            .env("RABBITMQ_SCHEDULER_BIND_TYPE", "u");
        for (variable, file) in [
            ("RABBITMQ_ADVANCED_CONFIG_FILE", "advanced.config"),
            ("RABBITMQ_CONF_ENV_FILE", "rabbitmq-env.conf"),
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "enabled_plugins"),
            ("RABBITMQ_LOG_BASE", "log"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_PID_FILE", "pid"),
        ] {
            command.env(variable, home.join(file));
        }
    }
}

#[derive(Debug)]
pub(crate) struct NativeNode {
    installation: Installation,
    home: PathBuf,
    processes: Option<ProcessGroup>,
    epmd: Port,
    distribution: Port,
    ctl_distribution: Port,
}

impl NativeNode {
    /// A node that is not yet running, with its configuration and data in `home`.
    pub(crate) fn new(installation: Installation, home: &Home) -> Result<Self> {
        Ok(Self {
            installation,
            home: home.path().to_owned(),
            processes: None,
            epmd: Port::reserve()?,
            distribution: Port::reserve()?,
            ctl_distribution: Port::reserve()?,
        })
    }

    pub(crate) fn start(&mut self, home: &Home) -> Result<()> {
        // The script takes as many file descriptors as it may: each queue and client needs some.
        let script = r#"ulimit -n "$(ulimit -H -n)"; epmd & "$1""#;
        let server = self.installation.scripts.join("rabbitmq-server");
        // A queue that RabbitMQ is killed while making never works again. It needs 2 s at most.
        let before_kill = match home {
            Home::Kept(_) => {
                r#"read -r pid <pid; [ "$pid" ] && sleep 2 && kill "$pid" && sleep 60"#
            }
            Home::Temporary(_) => "",
        };
        let prepare = |shell: &mut Command| self.prepare(shell.arg(server));
        self.processes = Some(ProcessGroup::spawn(home, script, before_kill, prepare)?);
        Ok(())
    }

    /// Fails, with the end of the node's output, if it has exited.
    pub(crate) fn check_running(&self) -> Result<()> {
        match &self.processes {
            Some(processes) if processes.is_running() => Ok(()),
            Some(processes) => Err(Error::program("rabbitmq-server", processes.end_of_output())),
            None => Err(Error::program("rabbitmq-server", "it is not running")),
        }
    }

    pub(crate) async fn signal_and_wait(&mut self, signal: Signal) -> Result<()> {
        self.check_running()?;
        let pid = std::fs::read_to_string(self.home.join("pid"))?;
        let pid = pid.trim().parse().map_err(std::io::Error::other)?;
        kill(Pid::from_raw(pid), signal).map_err(std::io::Error::from)?;
        wait::until("RabbitMQ to exit", || async { Ok(self.check_running().is_err()) }).await?;
        self.processes = None;
        Ok(())
    }

    pub(crate) fn ctl(&self) -> Command {
        let mut ctl = Command::new(self.installation.scripts.join("rabbitmqctl"));
        self.prepare(&mut ctl);
        ctl
    }

    fn prepare(&self, command: &mut Command) {
        self.installation.isolate(command, &self.home);
        for (variable, port) in [
            ("ERL_EPMD_PORT", &self.epmd),
            ("RABBITMQ_DIST_PORT", &self.distribution),
            ("RABBITMQ_CTL_DIST_PORT_MIN", &self.ctl_distribution),
            ("RABBITMQ_CTL_DIST_PORT_MAX", &self.ctl_distribution),
        ] {
            command.env(variable, port.number().to_string());
        }
    }
}
