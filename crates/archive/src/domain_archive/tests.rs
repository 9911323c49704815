use std::{cell::Cell, fs, path::PathBuf};

use tempfile::TempDir;

use super::{listing::DayListing, *};
use crate::{
    Query, Time, Visibility,
    record::{RecordWriter, tests::finished},
    store::Chunks,
    time::{DAY_US, HOUR_US, SECOND_US},
};

const KIND: ArchiveKind = ArchiveKind::History;

/// So many hours into a day that is long over.
fn hour(hours: f64) -> Time {
    "2020-02-02".parse::<Time>().unwrap().plus((hours * HOUR_US as f64) as i64)
}

fn day() -> Date {
    hour(0.0).civil().date()
}

struct Fixture {
    directory: TempDir,
    archive: DomainArchive,
}

impl Fixture {
    fn new() -> Self {
        let directory = tempfile::Builder::new().prefix("an archive é").tempdir().unwrap();
        let archive = Self::archive_in(&directory, "eu:Acme");
        Self { directory, archive }
    }

    fn archive_in(directory: &TempDir, domain: &str) -> DomainArchive {
        let uri = format!("file://{}", directory.path().display());
        DomainArchive::open(&uri, &Options::default(), KIND, &domain.parse().unwrap()).unwrap()
    }

    /// One batch of tasks, each with its uid as its id.
    async fn write(&self, tasks: impl IntoIterator<Item = (u64, Time)>) {
        let (mut writer, mut chunks) = (RecordWriter::new(KIND), Chunks::default());
        for (uid, closed) in tasks {
            let line = writer.line(&finished(uid.into(), &uid.to_string(), closed));
            chunks.push("eu:Acme", line).unwrap();
        }
        for chunk in chunks.finish(KIND) {
            self.archive.add(chunk.lines).await.unwrap();
        }
    }

    async fn search(&self, query: &str) -> (Vec<Visibility>, Search) {
        let mut search = self.archive.search(query.parse::<Query>().unwrap()).await.unwrap();
        let mut found = Vec::new();
        while let Some(json) = search.next().await.unwrap() {
            found.push(Visibility::parse(&json).unwrap());
        }
        (found, search)
    }

    async fn ids(&self, query: &str) -> Vec<u64> {
        let (found, search) = self.search(query).await;
        assert!(search.unreadable().is_empty(), "{:?}", search.unreadable());
        found.iter().map(|task| task.id.parse().unwrap()).collect()
    }

    async fn files(&self) -> Vec<PathBuf> {
        let objects = self.archive.objects(day()).await.unwrap();
        objects.iter().map(|object| self.archive.bucket.on_disk(&object.path).unwrap()).collect()
    }

    /// Whatever any marker says.
    async fn stored_records(&self) -> usize {
        let json = |file| codec::decode(&fs::read(file).unwrap(), None).unwrap();
        self.files().await.into_iter().map(|file| codec::lines(&json(file)).count()).sum()
    }
}

#[tokio::test]
async fn a_repeated_task_shows_once_across_objects_hours_and_days() {
    let fixture = Fixture::new();
    fixture.write([(1, hour(1.0)), (2, hour(1.5)), (3, hour(2.0))]).await;
    fixture.write([(1, hour(1.0)), (2, hour(1.6)), (3, hour(30.0)), (4, hour(0.5))]).await;
    let (found, _) = fixture.search("").await;
    let found: Vec<_> = found.iter().map(|task| (task.id.as_str(), task.close_time)).collect();
    assert_eq!(found, [("3", hour(30.0)), ("2", hour(1.6)), ("1", hour(1.0)), ("4", hour(0.5))]);
    assert_eq!(fixture.ids("id = '3'").await, [3]);
}

#[tokio::test]
async fn an_answer_of_several_pages_is_whole_and_in_order() {
    let fixture = Fixture::new();
    // Objects overlap in time, and many tasks close in the same microsecond.
    for part in 0..3 {
        let closed = |uid: u64| hour(1.0).plus((uid / 100).cast_signed() * SECOND_US);
        fixture.write((part..4000).step_by(3).map(|uid| (uid, closed(uid)))).await;
    }
    let (found, search) = fixture.search("").await;
    assert!(search.objects_read() > 3, "it took only one page");
    assert!(found.iter().map(|task| task.id.parse::<u64>().unwrap()).eq((0..4000).rev()));
}

#[tokio::test]
async fn a_search_reads_only_the_objects_of_its_hour_or_its_id() {
    let fixture = Fixture::new();
    fixture.write((0..96).map(|uid| (uid, hour(uid as f64 / 2.0)))).await;
    let one_hour = "close_time >= '2020-02-02 05:00' AND close_time < '2020-02-02 06:00'";
    for (query, records) in [(one_hour, 2), ("id = '77' AND attempts = 1", 1)] {
        let (found, search) = fixture.search(query).await;
        assert_eq!((found.len(), search.objects_read()), (records, 1), "{query}");
    }
}

#[tokio::test]
async fn a_damaged_object_is_named_and_left_alone_and_the_others_are_read() {
    let fixture = Fixture::new();
    fixture.write([(1, hour(1.0))]).await;
    let damaged = fixture.files().await.remove(0);
    fs::write(&damaged, "not what was written").unwrap();
    fixture.write([(2, hour(1.1))]).await;
    fixture.write([(3, hour(1.2))]).await;
    assert_eq!(fixture.archive.merge_day(day(), Time::now()).await.unwrap().len(), 1);
    for (query, records) in [("", 2), ("id = '1'", 0)] {
        let (found, search) = fixture.search(query).await;
        let named: Vec<_> = search.unreadable().iter().map(|one| one.object.clone()).collect();
        assert_eq!((found.len(), named), (records, vec![format!("file://{}", damaged.display())]));
    }
}

#[tokio::test]
async fn an_object_under_another_name_is_searched_and_erased_too() {
    let fixture = Fixture::new();
    fixture.write([(1, hour(1.0)), (2, hour(1.5))]).await;
    let file = fixture.files().await.remove(0);
    fs::rename(&file, file.with_file_name("restored.jsonl.zst")).unwrap();
    assert_eq!(fixture.ids("id = '1'").await, [1]);
    fixture.archive.erase(hour(1.2)).await.unwrap();
    assert_eq!((fixture.ids("").await, fixture.stored_records().await), (vec![2], 1));
}

#[tokio::test]
async fn small_objects_merge_by_the_hour_and_a_quiet_day_as_a_whole() {
    let fixture = Fixture::new();
    for uid in [0, 1, 2, 3, 4, 5, 5] {
        fixture.write([(uid, hour(uid as f64 / 3.0 + 0.1))]).await;
    }
    for (now, objects) in [(hour(1.9), 2), (hour(23.0), 2), (hour(25.0), 1)] {
        fixture.archive.merge_day(day(), now).await.unwrap();
        assert_eq!((fixture.files().await.len(), fixture.stored_records().await), (objects, 6));
        assert_eq!(fixture.ids("").await, [5, 4, 3, 2, 1, 0]);
    }
    assert!(fixture.archive.days_to_merge().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_large_object_is_not_rewritten_for_a_few_more_records() {
    let fixture = Fixture::new();
    fixture.write((0..1000).map(|uid| (uid, hour(1.0)))).await;
    let large = fixture.files().await.remove(0);
    for uid in 1000..1003 {
        fixture.write([(uid, hour(1.1))]).await;
    }
    fixture.archive.merge_day(day(), hour(1.2)).await.unwrap();
    assert!(large.exists() && fixture.files().await.len() == 2);
    fixture.archive.merge_day(day(), hour(2.0)).await.unwrap();
    assert_eq!(fixture.files().await.len(), 1);
}

#[tokio::test]
async fn a_scan_finds_the_successor_of_objects_merged_under_it() {
    let fixture = Fixture::new();
    fixture.write([(1, hour(1.0)), (2, hour(2.0))]).await;
    let mut scan = DayListing::new(&fixture.archive, day());
    assert_eq!(scan.next().await.unwrap().unwrap().len(), 2);
    fixture.archive.merge_day(day(), Time::now()).await.unwrap();
    assert_eq!(scan.next().await.unwrap().unwrap()[0].content.unwrap().records, 2);
    assert!(scan.next().await.unwrap().is_none());
}

#[tokio::test]
async fn searches_beside_two_mergers_miss_nothing() {
    let fixture = Fixture::new();
    for round in 0..15 {
        for uid in 3 * round..3 * (round + 1) {
            fixture.write([(uid, hour(1.0))]).await;
        }
        let mergers_left = Cell::new(2);
        let merge = async || {
            fixture.archive.merge_day(day(), hour(1.5)).await.unwrap();
            mergers_left.update(|left| left - 1);
        };
        let search = async {
            while mergers_left.get() > 0 {
                assert_eq!(fixture.ids("").await.len() as u64, 3 * (round + 1));
            }
        };
        tokio::join!(merge(), merge(), search);
    }
    assert_eq!(fixture.ids("").await.len(), 45);
}

#[tokio::test]
async fn erasing_takes_exactly_the_records_before_the_time_and_of_the_domain() {
    let fixture = Fixture::new();
    fixture.write([(1, hour(0.5)), (2, hour(1.5).plus(-1)), (3, hour(1.5)), (4, hour(2.0))]).await;
    let namesake = Fixture::archive_in(&fixture.directory, "eu:acme");
    assert_eq!(namesake.erase(Time::MAX).await.unwrap().records, 0);
    assert_eq!(fixture.archive.erase(hour(1.5)).await.unwrap().records, 2);
    assert_eq!((fixture.ids("").await, fixture.stored_records().await), (vec![4, 3], 2));

    let half_written = fixture.files().await[0].with_extension("zst#1");
    fs::write(half_written, "personal").unwrap();
    assert_eq!(fixture.archive.erase(Time::MAX).await.unwrap().records, 2);
    assert_eq!(fs::read_dir(fixture.directory.path().join("history")).unwrap().count(), 0);
}

#[tokio::test]
async fn an_erased_record_that_is_written_later_stays_hidden_and_is_removed() {
    let fixture = Fixture::new();
    fixture.archive.erase(Time::MAX).await.unwrap();
    fixture.write([(1, hour(1.0)), (2, Time::now().plus(DAY_US))]).await;
    assert_eq!((fixture.ids("").await, fixture.stored_records().await), (vec![2], 1));
    assert_eq!(fixture.archive.days_to_merge().await.unwrap(), [day()]);
    fixture.archive.merge_day(day(), Time::now()).await.unwrap();
    assert_eq!(fixture.stored_records().await, 0);
}

#[tokio::test]
async fn a_merge_beside_an_erasure_neither_revives_nor_loses_a_record() {
    for head_start in 0..12 {
        let fixture = Fixture::new();
        for uid in 0..4 {
            fixture.write([(uid, hour(1.0 + uid as f64 / 8.0))]).await;
        }
        let erase = async {
            for _ in 0..head_start {
                fixture.archive.days().await.unwrap();
            }
            fixture.archive.erase(hour(1.25)).await.unwrap();
        };
        // An erasure takes half-written files too, which fails the merge until its next try.
        let merge = async { while fixture.archive.merge_day(day(), hour(3.0)).await.is_err() {} };
        tokio::join!(erase, merge);
        assert_eq!(fixture.ids("").await, [3, 2]);
        let objects = fixture.archive.objects(day()).await.unwrap();
        assert!(objects.iter().all(|object| object.first >= hour(1.25)), "{objects:?}");
    }
}
