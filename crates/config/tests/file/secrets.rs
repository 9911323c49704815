use std::fs;

use tds_config::{ArchiveKind::History, Config, SecretsOf};

use crate::{assert_refused, config};

/// `FILE` stands for a file that holds `secret`.
fn load(text: &str, secret: &str) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let [file, secret_file] = ["tds.toml", "secret"].map(|name| folder.path().join(name));
    fs::write(&secret_file, secret).unwrap();
    fs::write(&file, text.replace("FILE", &format!("'{}'", secret_file.display()))).unwrap();
    Config::load_with_secrets(file, &SecretsOf::ALL).map_err(|error| error.to_string())
}

#[test]
fn what_the_first_release_read_as_an_option_is_still_that_option() {
    let text = "[archive.options]\n\
                sasl.oauthbearer.assertion = { file = '/jwt' }\n\
                a = '${HOME}'\nb = 'file:/etc/passwd'\nc = 'env:HOME'\nd = { env = 'HOME' }";
    let config = load(text, "").unwrap();
    let options = config.archive.target(History, "acme").options.iter();
    assert_eq!(
        Vec::from_iter(options.map(|(key, value)| format!("{key}={value}"))),
        [
            "a=${HOME}",
            "b=file:/etc/passwd",
            "c=env:HOME",
            "d.env=HOME",
            "sasl.oauthbearer.assertion.file=/jwt"
        ]
    );
}

#[test]
fn a_domain_inherits_an_option_from_a_file_or_a_variable() {
    let text = "archive.options.ssl.key.pem = { from_file = FILE }\n\
                domains.acme.archive.options.name = { from_env = 'CARGO_PKG_NAME' }";
    let config = load(text, "hunter2\nmore\n").unwrap();
    let options = &config.archive.target(History, "acme").options;
    assert_eq!([&options["ssl.key.pem"], &options["name"]], ["hunter2\nmore", "tds-config"]);
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn a_secret_of_the_wrong_form_is_refused_by_the_name_of_its_file() {
    let http = "[pools.p.builtin]\nkind = 'http'\nallow = ['example.com']";
    for key in ["proxy", "signing_secrets.acme"] {
        let error = load(&format!("{http}\n{key}.from_file = FILE"), "hunter2").unwrap_err();
        assert!(error.contains(&format!("{key}: the file /")), "{error}");
        assert!(error.contains("secret: must be") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_malformed_reference_is_refused_even_where_no_secret_is_read() {
    config("broker = [{ from_file = '/missing' }, { from_env = 'MISSING' }, 'amqp://mq']");
    assert_refused(&[
        ("broker = { file = 'a' }", "broker: must be a URL, or a list of them, or { from_file"),
        ("broker = { from_file = 'a', from_env = 'B' }", "with no other key"),
        ("broker = { from_file = '' }", "broker.from_file: must be the path of a file"),
        ("broker = { from_env = '$URL' }", "broker.from_env: must be the name of a variable"),
        ("archive.options = { from_file = 'a' }", "Each of its values can be a reference"),
        ("archive.options.token = { from_env = 1 }", "must be the name of a variable"),
        ("listen = { from_env = 'A' }", "listen: must be an IP address"),
    ]);
}
