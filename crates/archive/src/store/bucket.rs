//! A directory, or a bucket of S3, Google Cloud Storage or Azure, through `object_store`.

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use object_store::{
    GetOptions, GetRange, ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, path::Path,
};
use tds_config::Options;
use url::Url;

use super::{Redactor, connect::connect};
use crate::{Error, Result};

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
