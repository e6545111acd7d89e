use change::layout;

use super::*;
use crate::filter::Filter;

/// The indexes of the texts that pass, as the column `s`.
fn passing(filter: &str, texts: &[String]) -> Vec<usize> {
    let mut builder = ChangeBuilder::new(&table(), true).unwrap();
    for text in texts {
        push(&mut builder.after, &(0, None, text.clone()));
        builder.insert(&Origin::default());
    }
    let batch = routed(builder);
    Filter::parse(filter).unwrap().bind(batch.schema_ref()).unwrap().matches(&batch).unwrap().set_indices().collect()
}

/// Where `^` marks the place that the error should name.
fn assert_refused(marked: &str, table: &TableSchema, message: &str) {
    let (before, after) = marked.split_once('^').unwrap();
    let bound = Filter::parse(&[before, after].concat()).and_then(|it| it.bind(&layout::batch_schema(table).unwrap()));
    let error = bound.expect_err(marked);
    assert!(error.to_string().contains(message), "{marked}: {error}");
    assert_eq!(error.place(), before.chars().count(), "{marked}: {error}");
}

#[test]
fn an_error_is_reported_at_its_character() {
    for (marked, message) in [
        ("s = 'é' AND ^", "expected a column or a value (at character 13, the end)"),
        ("s = ^'open", "never closed"),
        ("(k = 1 ^", "expected `)`"),
        ("k = 1^)", "closes none"),
        ("k IN (^)", "expected a column or a value"),
        ("k BETWEEN 1 ^OR 2", "expected `AND`"),
        ("k NOT ^= 1", "after NOT"),
        ("k ^% 2 = 0", "no arithmetic"),
        ("k ^+ 1 > 2", "no arithmetic"),
        ("k = 1^; DROP TABLE t", "no meaning"),
        ("k = ^12abc", "compare `k` with a number"),
        ("k = ^x'4g'", "digits"),
        ("k > ^now()", "LOWER and UPPER"),
        ("^lower(k) = 'a'", "not text"),
        ("^k LIKE '1%'", "column of text"),
        (r"s LIKE ^'a\'", "escape character"),
        ("s = ^k", "cannot be compared"),
        ("^s", "not true or false"),
        ("^WHERE k = 1", "expected a column"),
        ("k = 1 OR\n^kk = 2", "no column `kk` among those that the base shows of app.t: id, k, s"),
    ] {
        assert_refused(marked, &table(), message);
    }
}

#[test]
fn a_day_or_a_time_that_the_column_cannot_have_is_refused() {
    let columns = vec![column("day", ColumnType::Date), column("at", ColumnType::DateTime { digits: 6 })];
    let table = TableSchema { columns, ..table() };
    for literal in ["2023-02-29", "24-01-01", "2024-01-01 10", "2024-01-01 10:61", "2024-01-01 10:00+01", "soon"] {
        assert_refused(&format!("day = ^'{literal}'"), &table, "a date such as");
        assert_refused(&format!("at = ^'{literal}'"), &table, "without a zone");
    }
}

#[test]
fn a_long_filter_is_taken_up_to_the_limit_and_a_deep_one_refused_before_the_stack_ends() {
    let texts = ["7".to_owned(), "x".to_owned()];
    let list: Vec<_> = (0..10_000).map(|number| format!("'{number}'")).collect();
    assert_eq!(passing(&format!("s IN ({})", list.join(", ")), &texts), [0]);
    assert_eq!(passing(&format!("s = {}", list[..5000].join(" OR s = ")), &texts), [0]);
    assert_eq!(passing(&format!("{}s = 'x'{}", "NOT (".repeat(32), ")".repeat(32)), &texts), [1]);
    for (start, opening) in [("", "("), ("", "NOT "), ("", "lower("), ("k = ", "(")] {
        assert!(
            Filter::parse(&[start, &opening.repeat(20_000)].concat())
                .unwrap_err()
                .to_string()
                .contains("at most 64 deep")
        );
    }
    assert!(Filter::parse(&"k = 1 OR ".repeat(20_000)).unwrap_err().to_string().contains("at most 128 KiB"));
}

#[test]
fn the_forms_that_only_one_database_has_mean_what_they_do_there() {
    let texts = ["Ada", "ada", "50%"].map(str::to_owned);
    for (filter, expected) in [
        ("s ILIKE 'AD_'", vec![0, 1]),
        ("LOWER(`S`) = 'ada' /* any case */ AND \"id\" = 0 -- all", vec![0, 1]),
        ("upper(s) LIKE 'a%'", vec![]),
        (r"s LIKE '%\%'", vec![2]),
        ("k <=> NULL AND s IS DISTINCT FROM 'ada'", vec![0, 2]),
        ("1 = 1.0 AND __op = 'C' AND NOT id", vec![0, 1, 2]),
    ] {
        assert_eq!(passing(filter, &texts), expected, "{filter}");
    }
}

#[test]
fn like_agrees_with_a_search_that_backtracks() {
    fn backtracking(pattern: &[char], text: &[char]) -> bool {
        match (pattern, text) {
            (['%', rest @ ..], _) => (0..=text.len()).any(|taken| backtracking(rest, &text[taken..])),
            ([wanted, rest @ ..], [c, after @ ..]) => (wanted == c || *wanted == '_') && backtracking(rest, after),
            _ => pattern.is_empty() && text.is_empty(),
        }
    }
    for mut rng in seeded(300) {
        let pattern = word(&mut rng, &['a', 'é', '%', '_'], 6);
        let texts: Vec<_> = (0..30).map(|_| word(&mut rng, &['a', 'é'], 6)).collect();
        let chars = |text: &str| text.chars().collect::<Vec<_>>();
        let expected = (0..texts.len()).filter(|index| backtracking(&chars(&pattern), &chars(&texts[*index])));
        assert_eq!(passing(&format!("s LIKE '{pattern}'"), &texts), expected.collect::<Vec<_>>(), "{pattern}");
    }
}

#[test]
fn no_text_makes_a_filter_panic() {
    let pieces =
        "k s op ( ) ' \" ` , - . < = 0x x' b' 1e 9999999999999999999 é NOT IN IS LIKE ESCAPE NULL /* : + 00 -01";
    let pieces: Vec<_> = pieces.split(' ').chain([" ", " days"]).collect();
    let kinds = [ColumnType::Timestamp { digits: 6 }, ColumnType::Interval, ColumnType::ZonedTime, ColumnType::UInt64];
    let tables = kinds.map(|kind| TableSchema { columns: vec![column("k", kind)], ..table() });
    let schemas = tables.map(|table| layout::batch_schema(&table).unwrap());
    let (batch, mut parsed) = (history(&mut SmallRng::seed_from_u64(0), 5), 0);
    for mut rng in seeded(3000) {
        let text: String = (0..rng.random_range(1..7)).map(|_| pieces[rng.random_range(0..pieces.len())]).collect();
        let in_literals = [format!("k < '{text}'"), format!("k = '2024-01-01 1:{text}'"), text];
        for filter in in_literals.iter().filter_map(|text| Filter::parse(text).ok()) {
            parsed += schemas.iter().filter(|schema| filter.bind(schema).is_ok()).count();
            filter.bind(batch.schema_ref()).map(|bound| bound.matches(&batch).unwrap()).ok();
        }
    }
    assert!(parsed > 100, "only {parsed} filters got as far as binding");
}
