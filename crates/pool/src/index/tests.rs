use tds_config::PoolSettings;
use tds_scheduler::SECOND;
use tds_wire::{
    lookup::Which,
    record::{Task, Uid},
};

use super::*;

const NOW: u64 = 1_800_000_000 * SECOND;

fn writer() -> IndexWriter {
    let mut writer = IndexWriter::new(NOW);
    writer.configure(&PoolSettings::default());
    writer
}

fn task(domain: &str, id: &str, number: u64) -> Task {
    let (domain, given_id, uid) = (domain.into(), id.into(), Uid::from(u128::from(number)));
    Task { uid, domain, given_id, arrived_us: NOW + number, ..Task::default() }
}

/// Takes them as a stream that keeps up would.
fn chunks(writer: &mut IndexWriter) -> Vec<Chunk> {
    writer.close_chunk();
    let chunks = writer.take_chunks();
    writer.note_stored(chunks.iter().map(Chunk::size).sum());
    chunks
}

fn search(domain: &str, which: impl Into<Which>) -> Search {
    Search::new(0, domain.parse().unwrap(), which.into(), 0)
}

fn find(mut search: Search, chunks: &[Chunk]) -> Option<(u64, Whereabouts)> {
    chunks.iter().for_each(|chunk| search.read(chunk));
    search.into_found().map(|it| (it.task.uid.low, it.whereabouts.unwrap()))
}

#[test]
fn an_id_means_the_latest_record_of_its_domains_newest_task() {
    let mut writer = writer();
    let tasks =
        [("a", "x", 1), ("a", "x", 2), ("a", "x", 2), ("a", "x", 1), ("b", "x", 3), ("a", "", 4)];
    for (place, (domain, id, number)) in (0..).zip(tasks) {
        writer.note_in_lane(&task(domain, id, number), place, NOW);
    }
    let chunks = chunks(&mut writer);
    assert_eq!(find(search("a", "x"), &chunks), Some((2, Whereabouts::Lane(2))));
    let first = Which::from("x").with_uid(Uid::from(1));
    assert_eq!(find(search("a", first), &chunks), Some((1, Whereabouts::Lane(3))));
    assert_eq!(
        find(search("a", Uid::from(4).to_string()), &chunks),
        Some((4, Whereabouts::Lane(5)))
    );
    assert_eq!(find(search("c", "x"), &chunks), None);
}

#[test]
fn a_stored_filter_has_every_key_of_its_block_and_few_others() {
    let mut writer = writer();
    (0..20_000).for_each(|n| writer.note_in_lane(&task("a", &n.to_string(), n), 0, NOW));
    let summary = Summary::new([], 7, &chunks(&mut writer));
    let read = Summary::from_body(&summary.to_body()).unwrap();
    let filter = read.filter();
    let claimed =
        |domain| (0..20_000).filter(|n| search(domain, n.to_string()).wants(&filter)).count();
    assert_eq!(claimed("a"), 20_000);
    assert!(claimed("b") < 30, "{}", claimed("b"));
    assert!(matches!(read.blocks(99)[..], [Block { first: 7, end: 99, .. }]));
    assert!(!search("a", "1").wants(&Filter::default()));
}

#[test]
fn a_flood_leaves_room_for_the_expiring_records_of_other_domains() {
    let mut shares = shares::Shares::default();
    let renewed = |shares: &mut shares::Shares, domain, is_finished| {
        (0..).take_while(|_| shares.renew(domain, 1 << 16, is_finished)).count() << 16
    };
    shares.count_written("flood", LIVE_BYTES as usize / 2);
    assert_eq!(renewed(&mut shares, "flood", true), 0);
    let (flood, other) =
        (renewed(&mut shares, "flood", false), renewed(&mut shares, "other", false));
    assert!(flood < LIVE_BYTES as usize / 2 && other > 32 << 20, "{flood} and {other}");
    assert!(renewed(&mut shares, "third", true) > 0);
    shares.check();
}

#[test]
fn a_stream_that_confirms_nothing_costs_bounded_memory_and_is_known_to_lack_records() {
    let mut writer = writer();
    let large = Task { body: vec![0; 500_000].into(), ..task("a", "x", 1) };
    let long_id = task("a", &"x".repeat(255), 1);
    (0..100).for_each(|_| writer.note_in_tier(&large, 16 * SECOND, NOW));
    assert!(!writer.has_lost_since(NOW));
    (0..100_000).for_each(|_| writer.note_in_lane(&long_id, 0, NOW));
    assert!(writer.has_lost_since(NOW));
    assert!(writer.take_chunks().iter().map(Chunk::size).sum::<usize>() < 25 << 20);
}

#[test]
fn a_damaged_chunk_gives_the_records_before_the_damage() {
    let mut writer = writer();
    (1..=3).for_each(|n| writer.note_in_lane(&task("a", "x", n), 0, NOW));
    let mut chunk = chunks(&mut writer).remove(0);
    chunk.records.truncate(chunk.records.len() - 1);
    assert_eq!(find(search("a", "x"), &[chunk]), Some((2, Whereabouts::Lane(0))));
}
