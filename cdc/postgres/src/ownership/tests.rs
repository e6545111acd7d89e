use capture::{Connector, SnapshotMode, SourceOptions};
use change::state::State;
use serde_json::json;

use super::{OwnedObjects, SlotOrigin};
use crate::{Lsn, Options, Postgres, PostgresOptions, PublicationMode};

/// What format 1 calls the slot of the source `shop` on the database `app1`.
const DEFAULT: &str = "logweir_shop_acd9dc21";

fn options() -> Options {
    let bucket = Some("1234abcd-0000-4000-8000-000000000000".to_owned());
    Options {
        source: SourceOptions { bucket, ..SourceOptions::new("shop".to_owned()) },
        url: Postgres::parse_url("postgres://cdc@db/app1", None).unwrap(),
        records: PostgresOptions::default(),
        reading: crate::PostgresReadOptions::default(),
    }
}

fn of_format_1(options: &Options, publications: &[(&str, u32)]) -> OwnedObjects {
    let checkpoint = json!({
        "system": "7", "timeline": 1, "next": "0/30", "served": "0/20", "position": "0/10", "committed_at_us": 1,
        "open": { "commit": "0/40", "changes": 1, "events": capture::TransactionMetadata::default() },
        "publications": publications,
    });
    let state = State::from([("checkpoint".to_owned(), checkpoint.to_string().into())]);
    OwnedObjects::restore(&state, options).unwrap().unwrap()
}

fn created(owned: &OwnedObjects) -> Vec<bool> {
    owned.own.iter().map(|own| own.is_created).collect()
}

#[test]
fn a_source_of_format_1_keeps_its_default_names_and_owns_what_has_them() {
    let owned = of_format_1(&options(), &[(DEFAULT, 100), (&format!("{DEFAULT}_inserts"), 105)]);
    assert_eq!([owned.slot.actual.as_str(), &owned.publication.actual], [DEFAULT; 2]);
    assert_eq!((owned.origin, owned.reached, created(&owned)), (SlotOrigin::Created, Lsn(0x30), vec![true; 2]));
}

#[test]
fn what_format_1_may_have_adopted_does_not_count_as_created() {
    let mut options = options();
    (options.records.slot.name, options.records.publication.name) = (Some("dbz".into()), Some("p".into()));
    let owned = of_format_1(&options, &[("p", 100), ("p_inserts", 101)]);
    assert_eq!((owned.origin, created(&owned)), (SlotOrigin::Created, vec![true, true]));
    assert_eq!(created(&of_format_1(&options, &[("p", 100), ("p_inserts", 200)])), [false, true]);

    options.source.reading.snapshot = SnapshotMode::Never;
    let owned = of_format_1(&options, &[("p", 100)]);
    assert_eq!((owned.origin, created(&owned)), (SlotOrigin::Adopted, vec![false]));
    for mode in [PublicationMode::AllTables, PublicationMode::Existing] {
        options.records.publication.mode = mode;
        assert!(of_format_1(&options, &[("p", 100)]).own.is_empty());
    }
}

#[test]
fn the_longest_source_name_gives_valid_names_that_a_copy_of_the_bucket_would_not_take() {
    let mut options = options();
    options.source.name = "Shop.eu-".repeat(16);
    let [one, other] = [(); 2].map(|()| OwnedObjects::new(&options));
    assert!(one.slot.actual.contains("_1234abcd_") && one.slot.actual != other.slot.actual);
    assert_eq!(PostgresOptions::check_slot_name(&one.slot.actual), Ok(()));
    assert_eq!(PostgresOptions::check_publication_name(&one.publication.actual), Ok(()));
}
