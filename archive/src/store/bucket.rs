//! A directory, or a bucket of S3, Google Cloud Storage or Azure, through `object_store`.

use std::{path::PathBuf, str::FromStr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, future::BoxFuture, stream};
use object_store::{
    GetOptions, GetRange, ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    local::LocalFileSystem,
    path::Path,
};
use tds_config::Options;
use url::Url;

use super::{Chunk, Redactor, Store};
use crate::{Error, Result, Shelf};

/// Clones share the client.
#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    store: Arc<dyn ObjectStore>,
    root: Path,
    is_local: bool,
    redactor: Arc<Redactor>,
}

impl Bucket {
    pub(super) fn open(uri: &str, options: &Options) -> Result<Self> {
        let redactor = Redactor::new(uri, options);
        let url = Url::parse(uri).map_err(|error| redactor.setup(&error))?;
        if url.fragment().is_some() {
            return Err(Error::setup(uri, "write a # in its path as %23"));
        }
        let root = Path::from_url_path(url.path()).map_err(|error| redactor.setup(&error))?;
        let store = connect(&url, options).map_err(|error| redactor.setup(&error))?;
        Ok(Self { store, root, is_local: url.scheme() == "file", redactor: Arc::new(redactor) })
    }

    pub(crate) fn root(&self) -> Path {
        self.root.clone()
    }

    /// The URI of an object, for a person.
    pub(crate) fn name(&self, path: &Path) -> String {
        let below = path.as_ref().strip_prefix(self.root.as_ref()).unwrap_or(path.as_ref());
        format!("{}/{}", self.redactor.uri.trim_end_matches('/'), below.trim_start_matches('/'))
    }

    /// Where a path is on this machine, in a file store.
    pub(crate) fn on_disk(&self, path: &Path) -> Option<PathBuf> {
        self.is_local.then(|| PathBuf::from("/").join(path.as_ref()))
    }

    pub(crate) fn failure(&self, error: impl std::error::Error) -> Error {
        self.redactor.failure(&error)
    }

    pub(crate) async fn put(&self, path: &Path, content: Vec<u8>) -> Result<()> {
        self.store.put(path, content.into()).await.map(drop).map_err(|error| self.failure(error))
    }

    /// `None` if the object is gone.
    pub(crate) async fn get(&self, path: &Path, range: Option<GetRange>) -> Result<Option<Bytes>> {
        let options = GetOptions::new().with_range(range);
        match async { self.store.get_opts(path, options).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(|error| self.failure(error)),
        }
    }

    /// An object that is gone already is no failure.
    pub(crate) async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut deletions = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(deletion) = deletions.next().await {
            match deletion {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failure(error)),
            }
        }
        Ok(())
    }

    /// The objects and folders directly in a folder.
    pub(crate) async fn list(&self, folder: &Path) -> Result<ListResult> {
        self.store.list_with_delimiter(Some(folder)).await.map_err(|error| self.failure(error))
    }

    /// The objects at any depth below a folder.
    pub(crate) fn walk(&self, folder: &Path) -> impl Stream<Item = Result<ObjectMeta>> + use<'_> {
        self.store.list(Some(folder)).map_err(|error| self.failure(error))
    }
}

impl Store for Bucket {
    fn write<'a>(&'a self, chunk: &'a Chunk) -> BoxFuture<'a, Result<()>> {
        async move { Shelf::new(self, chunk.kind, &chunk.domain).add(chunk.lines.clone()).await }
            .boxed()
    }

    fn bucket(&self) -> Option<&Bucket> {
        Some(self)
    }
}

/// Whether a store of this scheme would refuse the option. Kafka's are left to librdkafka.
pub(super) fn refuses_option(scheme: &str, key: &str) -> bool {
    let key = key.to_lowercase();
    match scheme {
        "s3" => key.parse::<AmazonS3ConfigKey>().is_err(),
        "gs" => key.parse::<GoogleConfigKey>().is_err(),
        "az" => key.parse::<AzureConfigKey>().is_err(),
        other => other == "file",
    }
}

/// The options beat the provider's usual environment variables.
fn connect(url: &Url, options: &Options) -> object_store::Result<Arc<dyn ObjectStore>> {
    // It fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring is the one provider that the workspace builds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // The default retries for minutes, during which nobody would learn that the store is down.
    let retry =
        RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(5), ..Default::default() };
    let url_text = url.as_str();
    Ok(match url.scheme() {
        "s3" => {
            let builder = AmazonS3Builder::from_env().with_url(url_text).with_retry(retry);
            Arc::new(configure(builder, options, AmazonS3Builder::with_config)?.build()?)
        }
        "gs" => {
            let builder =
                GoogleCloudStorageBuilder::from_env().with_url(url_text).with_retry(retry);
            Arc::new(configure(builder, options, GoogleCloudStorageBuilder::with_config)?.build()?)
        }
        "az" => {
            let builder = MicrosoftAzureBuilder::from_env().with_url(url_text).with_retry(retry);
            Arc::new(configure(builder, options, MicrosoftAzureBuilder::with_config)?.build()?)
        }
        "file" => match options.keys().next().cloned() {
            Some(key) => {
                return Err(object_store::Error::UnknownConfigurationKey { store: "file", key });
            }
            None => Arc::new(LocalFileSystem::new().with_fsync(true)),
        },
        other => return Err(object_store::Error::NotSupported { source: other.into() }),
    })
}

fn configure<Builder, Key: FromStr<Err = object_store::Error>>(
    mut builder: Builder,
    options: &Options,
    set: fn(Builder, Key, String) -> Builder,
) -> object_store::Result<Builder> {
    // Whoever writes such an endpoint has already chosen plain HTTP.
    if options.iter().any(|(key, value)| key.contains("endpoint") && value.starts_with("http://")) {
        builder = set(builder, "allow_http".parse()?, "true".into());
    }
    for (key, value) in options.iter() {
        builder = set(builder, key.to_lowercase().parse()?, value.clone());
    }
    Ok(builder)
}
