//! Typed tasks, as both SDKs see them.

use serde::{Serialize, de::DeserializeOwned};

/// The `content_type` of a typed task's input and output.
pub const JSON: &str = "application/json";

/// A kind of work. The value is the input; it and the output travel as JSON.
///
/// Define it in a crate that the producer and the worker share.
///
/// ```
/// # use tds_wire::Task;
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Resize {
///     url: String,
///     width: u32,
/// }
///
/// impl Task for Resize {
///     const POOL: &str = "images";
///     const TYPE: Option<&str> = Some("resize");
///     type Output = String;
/// }
/// ```
pub trait Task: Serialize + DeserializeOwned + Send + 'static {
    /// The pool whose workers run it.
    const POOL: &str;

    /// Picks the handler in a pool that has several kinds of task. It is stored with each task, so
    /// keep it when the Rust type is renamed.
    const TYPE: Option<&str> = None;

    /// What the handler returns.
    type Output: Serialize + DeserializeOwned + Send + 'static;
}

/// Reads an input or output. A plain program with nothing to say sends no bytes, which is `null`.
pub fn from_json<T: DeserializeOwned>(body: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(if body.is_empty() { b"null" } else { body })
}
