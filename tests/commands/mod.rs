//! What all commands have in common.

use crate::support::{Dispatcher, Process, System, tools};

#[tokio::test]
async fn an_empty_variable_counts_as_unset() {
    let system = System::new().await;
    let empty = ["TDS_CONFIG", "TDS_LISTEN", "TDS_LOG_FORMAT", "RUST_LOG", "TOKIO_WORKER_THREADS"];
    let mut serve = system.command(&["serve"]);
    serve.envs(empty[1..].iter().map(|name| (name, "")));
    let mut dispatcher = Dispatcher::spawn(serve, "[pools.render]");
    dispatcher.ready().await;
    dispatcher.wait_for_log("INFO").await;

    let file = format!("broker = '{}'\nlisten = '{}'", system.url(), dispatcher.address());
    system.write("both.toml", file);
    for (call, broker) in [
        ("status", system.url()),
        ("status --config both.toml", ""),
        ("health --config both.toml", " "),
    ] {
        let mut command = system.command(&call.split(' ').collect::<Vec<_>>());
        command.envs(empty.map(|name| (name, ""))).env("TDS_BROKER", broker);
        Process::spawn(&mut command).wait().await.success();
    }
    dispatcher.terminate().await.success();
}

#[tokio::test]
async fn a_command_that_destroys_asks_on_a_terminal_and_else_needs_yes() {
    let system = System::new().await;
    let archive = format!("uri = 'file://{}'", system.directory().display());
    let dispatcher = system.serve(&format!("[pools.jobs]\n[archive]\n{archive}")).await;
    dispatcher.takes("jobs").await;
    let (script, config) =
        (tools::repository("tests/commands/answer.py"), dispatcher.config_path());

    for call in ["purge jobs", "dead drop jobs", "archive erase --domain acme"] {
        let call: Vec<_> = call.split(' ').chain(["--config", config.to_str().unwrap()]).collect();
        assert!(system.run_with_stdin(&call, "yes\n").await.failure(2).contains("add --yes"));
        system.run(&[&call[..], &["--yes"]].concat()).await.success();
        let answer = async |word| {
            let arguments = [script.to_str().unwrap(), word, env!("CARGO_BIN_EXE_tds")];
            Process::spawn(system.python(&arguments).args(&call)).wait().await
        };
        assert!(answer("n").await.failure(1).contains("[y/N] tds: nothing was"));
        answer("y").await.success();
    }
}
