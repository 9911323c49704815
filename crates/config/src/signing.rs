//! The secrets with which an `http` pool signs its requests.

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use tds_wire::DomainName;

use crate::{SecretsOf, error::Result, reader::Field};

/// Where a domain's secrets are found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SigningSecrets {
    Listed(Arc<BTreeMap<DomainName, Vec<SigningSecret>>>),
    /// It has a file for each domain, with a secret on each line.
    Directory(PathBuf),
}

/// A symmetric secret of the Standard Webhooks specification. `Debug` leaves it out.
#[derive(Clone, PartialEq, Eq)]
pub struct SigningSecret(Vec<u8>);

/// It completes "a secret …", and never quotes one.
#[derive(Debug, thiserror::Error)]
#[error("must be \"whsec_\" and then 24 to 64 bytes in base64")]
pub struct InvalidSecret;

impl SigningSecrets {
    /// Each adds a signature to every request.
    pub const MOST_PER_DOMAIN: usize = 8;

    pub(crate) fn read(field: &Field) -> Result<Self> {
        match (field.as_str(), field.entries()) {
            (Some(path), _) if path.starts_with(['/', '.']) => Ok(Self::Directory(path.into())),
            (_, Some(entries)) if !field.is_reference() => {
                let listed = entries.into_iter().map(read_domain).collect::<Result<_>>()?;
                Ok(Self::Listed(Arc::new(listed)))
            }
            _ => Err(field.error(
                "must be a table of each domain's secrets, or a directory that starts with / or ./",
            )),
        }
    }
}

fn read_domain((name, field): (&str, Field)) -> Result<(DomainName, Vec<SigningSecret>)> {
    let domain = DomainName::new(name).map_err(|cause| field.error(cause))?;
    if field.entries().is_some() && !field.is_reference() {
        return Err(field.error("must be a secret or a list. A domain with a dot needs quotes"));
    }
    let items = field.items().unwrap_or_else(|| vec![field.clone()]);
    let mut secrets = Vec::new();
    for item in &items {
        let read = |it: &Field| {
            SigningSecret::parse_lines(it.as_str().unwrap_or_default()).map_err(|why| it.error(why))
        };
        secrets.extend(item.secret(SecretsOf::Builtins, read)?.unwrap_or_default());
    }
    let most = SigningSecrets::MOST_PER_DOMAIN;
    if !(1..=most).contains(&items.len().max(secrets.len())) {
        return Err(field.error(format!("must have from 1 to {most} secrets")));
    }
    Ok((domain, secrets))
}

impl SigningSecret {
    /// The text has at least one secret, and each is on a line of its own.
    pub fn parse_lines(text: &str) -> std::result::Result<Vec<Self>, InvalidSecret> {
        let secrets = text.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>()?;
        if secrets.is_empty() { Err(InvalidSecret) } else { Ok(secrets) }
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

impl FromStr for SigningSecret {
    type Err = InvalidSecret;

    fn from_str(text: &str) -> std::result::Result<Self, InvalidSecret> {
        let bytes = BASE64_STANDARD.decode(text.strip_prefix("whsec_").unwrap_or(text)).ok();
        bytes.filter(|bytes| (24..=64).contains(&bytes.len())).map(Self).ok_or(InvalidSecret)
    }
}

impl fmt::Debug for SigningSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

#[cfg(test)]
mod tests {
    use crate::Config;

    const SECRET: &str = "c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0";

    fn parse(secrets: &str) -> Result<Config, crate::Error> {
        let pool = "[pools.p.builtin]\nkind = 'http'\nallow = ['*']";
        Config::parse(&format!("{pool}\nsigning_secrets = {secrets}"))
    }

    #[test]
    fn no_error_or_description_shows_a_secret() {
        for (secrets, problem) in [
            (format!("'whsec_{SECRET}'"), "a table of each domain's secrets"),
            (format!("{{ acme = 'whsec_{SECRET}!' }}"), "acme: must be \"whsec_\""),
            (format!("{{ acme = ['{SECRET}', 'whsec_c2hvcnQ='] }}"), "acme[2]: must be"),
            (format!("{{ shop.example = '{SECRET}' }}"), "needs quotes"),
            ("{ acme = [] }".into(), "from 1 to 8 secrets"),
        ] {
            let error = parse(&secrets).unwrap_err().to_string();
            assert!(error.contains(problem) && !error.contains(SECRET), "{error}");
        }
        let config = parse(&format!("{{ acme = ['whsec_{SECRET}'] }}")).unwrap();
        let changes = config.changes(&Config::default());
        let shown = format!("{config:?} {:?} {changes:?}", config.builtins);
        assert!(shown.contains("acme") && !shown.contains(SECRET), "{shown}");
    }
}
