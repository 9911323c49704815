//! Signing a request as the Standard Webhooks specification says.

use std::{
    io::ErrorKind,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use ring::hmac;
use tds_config::{SigningSecret, SigningSecrets};
use tds_wire::{DomainName, secret};
use tds_worker::{Context, Failure};

const ID: HeaderName = HeaderName::from_static("webhook-id");
const TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
const SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");

/// Signs the requests of one attempt.
pub(super) struct Signer {
    id: String,
    secrets: Vec<SigningSecret>,
}

impl Signer {
    /// `headers` are the task's own, which may choose the message's id.
    pub(super) async fn new(
        secrets: &SigningSecrets,
        task: &Context,
        headers: &HeaderMap,
    ) -> Result<Self, Failure> {
        let id = match headers.get(ID).map(HeaderValue::to_str) {
            None => format!("msg_{}", task.uid()),
            // A dot in the id would let one signature stand for another id, time and body.
            Some(Ok(id)) if !id.trim().is_empty() && !id.contains('.') => id.trim().to_owned(),
            Some(_) => return Err(Failure::permanent("webhook-id must be ASCII with no dot")),
        };
        let domain = DomainName::new(task.domain()).map_err(Failure::permanent)?;
        let secrets = match secrets {
            SigningSecrets::Listed(listed) => listed.get(&domain).cloned().unwrap_or_default(),
            SigningSecrets::Directory(path) => read(path, &domain).await?,
        };
        if secrets.is_empty() {
            return Err(Failure::permanent(
                "the pool signs its requests, and signing_secrets has no secret for this domain",
            ));
        }
        Ok(Self { id, secrets })
    }

    pub(super) fn headers(&self, body: &[u8]) -> HeaderMap {
        self.headers_at(SystemTime::now(), body)
    }

    fn headers_at(&self, time: SystemTime, body: &[u8]) -> HeaderMap {
        let seconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let sign = |secret: &SigningSecret| {
            let key = hmac::Key::new(hmac::HMAC_SHA256, secret.expose());
            let mut signing = hmac::Context::with_key(&key);
            signing.update(format!("{}.{seconds}.", self.id).as_bytes());
            signing.update(body);
            format!("v1,{}", BASE64_STANDARD.encode(signing.sign()))
        };
        let signatures = self.secrets.iter().map(sign).collect::<Vec<_>>().join(" ");
        [(ID, self.id.clone()), (TIMESTAMP, seconds.to_string()), (SIGNATURE, signatures)]
            .into_iter()
            .map(|(name, text)| (name, text.try_into().expect("all three are visible ASCII")))
            .collect()
    }
}

/// A file that is wrong may be half written, and a directory not yet mounted. So the task is retried.
async fn read(directory: &Path, domain: &DomainName) -> Result<Vec<SigningSecret>, Failure> {
    let unusable = |cause: String| Failure::retry(format!("the domain's file of secrets {cause}"));
    let bytes = match tokio::fs::read(directory.join(&*domain.key_word())).await {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == ErrorKind::NotFound && directory.is_dir() => {
            return Ok(Vec::new());
        }
        Err(error) => return Err(unusable(format!("cannot be read: {error}"))),
    };
    let secrets = SigningSecret::parse_lines(secret::text_of(&bytes).map_err(unusable)?);
    let secrets = secrets.map_err(|cause| unusable(format!("is wrong: each line {cause}")))?;
    let most = SigningSecrets::MOST_PER_DOMAIN;
    if !(1..=most).contains(&secrets.len()) {
        return Err(unusable(format!("must have from 1 to {most} of them")));
    }
    Ok(secrets)
}
