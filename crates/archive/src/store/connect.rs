//! Sets up the client of an object store, from its options and the environment.

use std::{str::FromStr, sync::Arc, time::Duration};

use object_store::{
    Error, ObjectStore, Result, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    gcp::{GoogleCloudStorageBuilder, GoogleConfigKey},
    local::LocalFileSystem,
};
use tds_config::Options;
use url::Url;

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

pub(super) fn connect(url: &Url, options: &Options) -> Result<Arc<dyn ObjectStore>> {
    // It fails only if a provider is installed already.
    #[allow(deprecated, reason = "ring is the one provider that the workspace builds")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // The default retries for minutes, during which nobody would learn that the store is down.
    let retry =
        RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(5), ..Default::default() };
    let (url_text, all) = (url.as_str(), settings(url.scheme(), options));
    Ok(match url.scheme() {
        "s3" => {
            let builder = AmazonS3Builder::new().with_url(url_text).with_retry(retry);
            let builder = configure(builder, &all, AmazonS3Builder::with_config)?;
            check_role(&builder, options)?;
            Arc::new(builder.build()?)
        }
        "gs" => {
            let builder = GoogleCloudStorageBuilder::new().with_url(url_text).with_retry(retry);
            Arc::new(configure(builder, &all, GoogleCloudStorageBuilder::with_config)?.build()?)
        }
        "az" => {
            let builder = MicrosoftAzureBuilder::new().with_url(url_text).with_retry(retry);
            Arc::new(configure(builder, &all, MicrosoftAzureBuilder::with_config)?.build()?)
        }
        "file" => match options.keys().next().cloned() {
            Some(key) => return Err(Error::UnknownConfigurationKey { store: "file", key }),
            None => Arc::new(LocalFileSystem::new().with_fsync(true)),
        },
        other => return Err(Error::NotSupported { source: other.into() }),
    })
}

/// The options, over the provider's variables that are not empty.
fn settings(scheme: &str, options: &Options) -> Options {
    let prefixes: &[&str] = match scheme {
        "s3" => &["AWS_"],
        "gs" => &["GOOGLE_", "SERVICE_ACCOUNT"],
        "az" => &["AZURE_", "IDENTITY_ENDPOINT"],
        _ => &[],
    };
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)))
        .filter(|(name, value)| !value.trim().is_empty() && !refuses_option(scheme, name));
    let mut inherited = Options(variables.collect());
    // Whoever writes such an endpoint has already chosen plain HTTP.
    if options.has_plain_http_endpoint() {
        inherited = Options([("allow_http".into(), "true".into())].into()).over(inherited);
    }
    options.over(inherited)
}

fn configure<Builder, Key: FromStr<Err = Error>>(
    builder: Builder,
    settings: &Options,
    set: fn(Builder, Key, String) -> Builder,
) -> Result<Builder> {
    settings.iter().try_fold(builder, |builder, (key, value)| {
        Ok(set(builder, key.to_lowercase().parse()?, value.clone()))
    })
}

/// With only one of the two, the library would use the machine's own role, and not say so.
fn check_role(builder: &AmazonS3Builder, options: &Options) -> Result<()> {
    use AmazonS3ConfigKey::{AccessKeyId, RoleArn, WebIdentityTokenFile};
    let mut keys = options.keys().filter_map(|key| key.to_lowercase().parse().ok());
    let has = |key| builder.get_config_value(&key).is_some();
    let is_complete = has(AccessKeyId) || (has(RoleArn) && has(WebIdentityTokenFile));
    if !is_complete && keys.any(|key| matches!(key, RoleArn | WebIdentityTokenFile)) {
        let source = "the options need both role_arn and web_identity_token_file".into();
        return Err(Error::Generic { store: "S3", source });
    }
    Ok(())
}
