//! How the options of an object store are laid over those that they inherit.
//!
//! A store's library merges key by key, and has its own order among keys that do one job. So an
//! inherited session token would join a domain's own keys, and an inherited endpoint under one name
//! would beat the domain's under another.

use crate::Options;

/// The library takes each key with or without its provider's prefix. A longer one must come first.
const PREFIXES: [&str; 4] = ["azure_storage_", "azure_", "aws_", "google_"];
const ENDPOINT: [&str; 6] = [
    "base_url",
    "endpoint",
    "endpoint_url",
    "endpoint_url_s3",
    "use_emulator",
    "use_fabric_endpoint",
];
const REGION: [&str; 2] = ["default_region", "region"];
const CREDENTIALS: &[&str] = &[
    "access_key",
    "access_key_id",
    "account_key",
    "application_credentials",
    "authority_id",
    "bearer_token",
    "client_id",
    "client_secret",
    "container_authorization_token_file",
    "container_credentials_full_uri",
    "container_credentials_relative_uri",
    "credential_type",
    "fabric_session_token",
    "federated_token_file",
    "master_key",
    "msi_resource_id",
    "object_id",
    "role_arn",
    "sas_key",
    "sas_token",
    "secret_access_key",
    "service_account",
    "service_account_key",
    "service_account_path",
    "session_token",
    "skip_signature",
    "tenant_id",
    "token",
    "use_azure_cli",
    "web_identity_token_file",
];

/// What an option sets. All the keys of one setting come from the same place.
#[derive(PartialEq)]
enum Setting {
    Credentials,
    Endpoint,
    Region,
    Other(String),
}

impl Setting {
    fn of(key: &str, value: &str) -> Self {
        let key = key.to_lowercase();
        match PREFIXES.iter().find_map(|prefix| key.strip_prefix(prefix)).unwrap_or(&key) {
            // A switch that is off chooses nothing.
            name if value == "false" => Self::Other(name.to_owned()),
            name if CREDENTIALS.contains(&name) => Self::Credentials,
            name if ENDPOINT.contains(&name) => Self::Endpoint,
            name if REGION.contains(&name) => Self::Region,
            name => Self::Other(name.to_owned()),
        }
    }
}

impl Options {
    /// These, and of `inherited` the settings that these do not touch.
    pub fn over(&self, mut inherited: Self) -> Self {
        let own: Vec<_> = self.iter().map(|(key, value)| Setting::of(key, value)).collect();
        inherited.0.retain(|key, value| {
            !own.contains(&Setting::of(key, value)) && !own.contains(&Setting::of(key, "false"))
        });
        inherited.0.extend(self.0.clone());
        inherited
    }

    pub fn has_plain_http_endpoint(&self) -> bool {
        self.iter().any(|(key, value)| {
            Setting::of(key, value) == Setting::Endpoint && value.starts_with("http://")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(pairs: &str) -> Options {
        let pairs = pairs.split_whitespace().filter_map(|pair| pair.split_once('='));
        Options(pairs.map(|(key, value)| (key.into(), value.into())).collect())
    }

    #[test]
    fn credentials_an_endpoint_and_a_region_are_each_replaced_whole() {
        for (own, inherited, kept) in [
            ("access_key_id=a", "aws_session_token=b aws_region=c", "aws_region=c"),
            ("endpoint=a", "aws_endpoint_url_s3=b aws_access_key_id=c", "aws_access_key_id=c"),
            ("DEFAULT_REGION=a", "aws_region=b", ""),
            ("sas_token=a", "azure_storage_account_key=b account_name=c", "account_name=c"),
            ("service_account_key=a", "google_service_account=b", ""),
            ("aws_timeout=a", "timeout=b sasl.password=c", "sasl.password=c"),
            ("skip_signature=false", "aws_skip_signature=true token=b", "token=b"),
        ] {
            let laid = options(own).over(options(inherited));
            assert_eq!(laid.0, options(&format!("{own} {kept}")).0);
        }
    }
}
