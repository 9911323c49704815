use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Result, command, wait::PATIENCE};

/// Whom a private broker's TLS listener lets in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tls {
    /// Any client.
    AnyClient,
    /// Only a client with a certificate from the broker's CA.
    CertifiedClient,
}

/// PEM files for connecting to a private broker's TLS listener.
#[derive(Clone, Debug)]
pub struct Certificates {
    /// The private CA. The broker's certificate names `localhost` and `127.0.0.1`.
    pub ca: PathBuf,
    /// A client's certificate from that CA, with the common name `guest`.
    pub client_certificate: PathBuf,
    /// Its PKCS #8 key.
    pub client_key: PathBuf,
}

impl Tls {
    /// Lines of `rabbitmq.conf` for certificates that were generated into `directory`.
    pub(crate) fn config(self, directory: &Path) -> String {
        let directory = directory.display();
        format!(
            "ssl_options.cacertfile = {directory}/ca.pem\n\
             ssl_options.certfile = {directory}/server.pem\n\
             ssl_options.keyfile = {directory}/server.key\n\
             auth_mechanisms.1 = PLAIN\n\
             auth_mechanisms.2 = EXTERNAL\n\
             ssl_cert_login_from = common_name\n\
             ssl_options.verify = verify_peer\n\
             ssl_options.fail_if_no_peer_cert = {}\n",
            self == Self::CertifiedClient
        )
    }
}

impl Certificates {
    pub(crate) async fn generate(directory: &Path) -> Result<Self> {
        const NEW: &str = "req -x509 -days 30 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        const LEAF: &str = "-CA ca.pem -CAkey ca.key -addext basicConstraints=critical,CA:FALSE \
                            -addext subjectAltName=DNS:localhost,IP:127.0.0.1";
        for (file, name, extra) in
            [("ca", "tds-dev-ca", ""), ("server", "localhost", LEAF), ("client", "guest", LEAF)]
        {
            let arguments =
                format!("{NEW} -subj /CN={name} -keyout {file}.key -out {file}.pem {extra}");
            let mut openssl = Command::new("openssl");
            openssl.args(arguments.split_whitespace()).current_dir(directory);
            command::run(openssl, PATIENCE).await?;
        }
        Ok(Self {
            ca: directory.join("ca.pem"),
            client_certificate: directory.join("client.pem"),
            client_key: directory.join("client.key"),
        })
    }
}
