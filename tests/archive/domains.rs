//! Any tenant id has a place of its own in the archive.

use tds_wire::DomainName;

use super::*;
use crate::support::Task;

#[tokio::test]
async fn any_domain_is_archived_found_and_erased_alone() {
    let system = System::new().await;
    let (long, longer) = ("É/".repeat(20), "É/".repeat(20) + "2");
    let domains = ["..", "../acme", "a%2Eb", "a.b", "A.b", "o'brien \"#*\"", &long, &longer];
    // The last has no room in a routing key, but its queues must not stop the dispatcher.
    let own = [&*longer, &"é".repeat(64)].map(|domain| format!("[domains.'{domain}'.archive]\n"));
    let dispatcher = system.serve(&config("enabled", &uri(&system, "store"), &own.concat())).await;
    let _worker = system.worker("echo", 1).await.echo();
    let client = system.client("web").await;
    for domain in domains {
        let key = format!("{}.echo.default", DomainName::new(domain).unwrap().key_word());
        client.submit(Task::new(&key, "").id(domain)).await;
    }
    metric_reaches(&dispatcher, "tds_archive_written_total", 2 * domains.len() as u32).await;
    metric_reaches(&dispatcher, "tds_archive_failing", 0).await;

    let folders = || std::fs::read_dir(directory(&system, "store/history")).unwrap().count();
    for (place, domain) in domains.into_iter().enumerate() {
        assert_eq!(folders(), domains.len() - place);
        let query = format!("domain = '{}'", domain.replace('\'', "''"));
        let list = ["list", "--domain", domain, "-q", &query, "--json"];
        assert_eq!(archive(&system, &dispatcher, &list).await.json()["id"], domain);
        assert_eq!(shown(&system, &dispatcher, [domain, domain], 1).await[0]["domain"], domain);
        let erased = archive(&system, &dispatcher, &["erase", "--domain", domain, "--yes"]).await;
        assert!(erased.success().contains("Erased 1 history record"), "{erased:?}");
    }
}
