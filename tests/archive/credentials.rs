//! What an object store takes from its options, and what from the environment.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, Uri};
use tokio::net::TcpListener;

use super::*;
use crate::support::Process;

/// Refuses every request, and notes its URI and headers.
struct Mock {
    url: String,
    seen: Arc<Mutex<String>>,
}

impl Mock {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let seen = Arc::<Mutex<String>>::default();
        let log = seen.clone();
        let refuse = async move |uri: Uri, headers: HeaderMap| {
            log.lock().unwrap().push_str(&format!("{uri} {headers:?}\n"));
            StatusCode::FORBIDDEN
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(refuse)).into_future());
        Self { url, seen }
    }

    fn take(&self) -> String {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

#[tokio::test]
async fn options_shut_out_the_environments_credentials_and_endpoint() {
    let (system, own, ambient) = tokio::join!(System::new(), Mock::start(), Mock::start());
    let list = async |uri: &str, options: &str| {
        let options = format!("options = {{ endpoint = '{}', {options} }}", own.url);
        system.write("tds.toml", config("enabled", uri, &options));
        let mut list =
            system.command(&["archive", "list", "--domain", "a", "--config", "tds.toml"]);
        list.env_clear().env("TDS_BROKER", system.url());
        for name in ["AWS_ENDPOINT_URL_S3", "AWS_METADATA_ENDPOINT", "AZURE_MSI_ENDPOINT"] {
            list.env(name, &ambient.url);
        }
        for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"] {
            list.env(name, "ambient");
        }
        list.env("AZURE_STORAGE_ACCOUNT_KEY", "YW1iaWVudA==").env("AWS_REGION", "");
        Process::spawn(&mut list).wait().await.failure(1).to_owned()
    };

    list("s3://b", "access_key_id = 'own', secret_access_key = 's'").await;
    let seen = own.take();
    assert!(seen.contains("Credential=own/") && !seen.contains("ambient"), "{seen}");
    assert!(seen.contains("/us-east-1/s3/"), "{seen}");

    list("s3://b", "region = 'r'").await;
    assert!(own.take().contains("Credential=ambient/"));

    list("az://b", "account_name = 'n', sas_token = 'sig=own'").await;
    let seen = own.take();
    assert!(seen.contains("sig=own") && !seen.contains("SharedKey"), "{seen}");

    assert!(list("s3://b", "role_arn = 'r'").await.contains("web_identity_token_file"));
    assert_eq!(ambient.take(), "");
}
