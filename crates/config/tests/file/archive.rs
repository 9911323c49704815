use tds_config::{
    ArchiveFeed,
    ArchiveKind::{History, Visibility},
    ArchiveState,
};

use crate::{EVERY_KEY, assert_refused, config, pool};

fn feed(queue: &str, payloads: bool) -> ArchiveFeed {
    ArchiveFeed { queue: queue.into(), payloads }
}

#[test]
fn a_domain_with_an_archive_table_has_queues_of_its_own() {
    let pool = pool(EVERY_KEY);
    assert_eq!(
        pool.domain("anyone").archive,
        [feed("tds.archive.history", true), feed("tds.archive.visibility", false)]
    );
    assert_eq!(
        pool.domain("globex").archive,
        [feed("tds.archive.history.globex", false), feed("tds.archive.visibility.globex", false)]
    );
}

#[test]
fn a_domain_can_opt_in_or_out() {
    let opted_in = pool("archive.uri = 'file:///a'\ndomains.a.archive.history.state = 'enabled'");
    assert_eq!(opted_in.domain("a").archive, [feed("tds.archive.history.a", false)]);
    assert_eq!(opted_in.domain("b").archive, []);

    let opted_out = pool(&format!("{EVERY_KEY}[domains.a.archive]\nstate = 'disabled'"));
    assert_eq!(opted_out.domain("a").archive, []);
}

#[test]
fn each_kind_inherits_what_it_does_not_set() {
    let archive = config(EVERY_KEY).archive;
    let visibility = archive.target(Visibility, "globex");
    assert_eq!((visibility.state, visibility.read), (ArchiveState::Paused, false));
    assert_eq!(visibility.uri.as_deref(), Some("s3://tasks/live"));
    assert_eq!(visibility.options["region"], "eu-west-1");
    assert_eq!(archive.targets().count(), 4);
}

#[test]
fn options_do_not_pass_to_another_kind_of_store() {
    let archive = config(&format!("{EVERY_KEY}[domains.a.archive]\nuri = 's3://other'")).archive;
    assert_eq!(archive.target(History, "a").options["region"], "eu-west-1");
    assert!(archive.target(History, "globex").options.is_empty());
}

#[test]
fn an_archive_that_could_not_be_written_is_refused() {
    assert_refused(&[
        ("archive.state = 'enabled'", "archive.uri: is missing"),
        ("domains.a.archive.visibility.state = 'enabled'", "domains.a.archive.uri: is missing"),
        ("archive.uri = 'ftp://h'", "one of file://, s3://, gs://, az://, kafka://"),
        ("archive.uri = '/var/lib/tds'", "must start with"),
        ("archive.uri = 'file://archive'", "an absolute path"),
        ("archive.uri = 's3://'", "a bucket"),
        ("archive.state = 'on'", "one of \"enabled\", \"paused\", \"disabled\""),
        ("archive.visibility.payloads = true", "only history records"),
    ]);
}

#[test]
fn a_domains_own_credentials_are_not_mixed_with_the_general_ones() {
    let text = "archive = { uri = 's3://all', options = { region = 'r', session_token = 't' } }
                domains.a.archive.options = { access_key_id = 'i', secret_access_key = 's' }";
    let archive = config(text).archive;
    let keys: Vec<_> = archive.target(History, "a").options.keys().collect();
    assert_eq!(keys, ["access_key_id", "region", "secret_access_key"]);
}
