use std::env::VarError;
use std::time::Duration;

use capture::SnapshotMode;
use clap::Parser;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Args, Config, Document};

const AWKWARD: &str = "p@ss:/?#%41 '\"\n- x: ${OTHER} é";
const SOURCE: &str = "sources:\n  shop:\n    url: mysql://cdc:hunter2@db/app\n";

fn environment(name: &str) -> Result<String, VarError> {
    let known = [("AWKWARD", AWKWARD), ("N", "3"), ("EMPTY", ""), ("URL", "mysql://u:a%40b@h/d"), ("PW", "hunter2")];
    known.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()).ok_or(VarError::NotPresent)
}

fn parse(text: &str) -> Config {
    Config::parse(text, &environment).unwrap()
}

fn error(text: &str) -> String {
    Config::parse(text, &environment).unwrap_err().to_string()
}

fn load(flags: &[&str]) -> anyhow::Result<Config> {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: Args,
    }
    Command::try_parse_from(["logweir"].iter().chain(flags))?.args.load_in(&environment)
}

#[test]
fn a_file_without_sources_is_valid_and_listens_on_loopback() {
    for text in ["", "# nothing\n", "---\nsources:\n", "sources: {}\n---\n"] {
        let config = parse(text);
        assert_eq!((config.listeners[0].listen.to_string(), config.admin.port()), ("127.0.0.1:9092".into(), 9644));
        assert!(config.admin.ip().is_loopback() && config.sources.is_empty());
    }
}

#[test]
fn a_bare_url_names_its_source_after_the_database() {
    for (url, name) in [("mysql://u@h/shop", "shop"), ("mysql://u@h/my%20app", "my_app"), ("mysql://u@h", "mysql")] {
        assert_eq!(load(&[url]).unwrap().sources[0].options.name, name);
    }
}

#[test]
fn flags_override_a_file_saved_on_windows() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = "\u{feff}listen: 1\r\nadmin: localhost:2\r\nstorage: {url: a, parquet_after: 3s, cache: {dir: /c}}\r\n";
    std::fs::write(&file, format!("{text}{SOURCE}")).unwrap();
    let path = file.path().to_str().unwrap();
    let config = load(&["--config", path, "--listen", "[::1]:7", "--advertise", "gw:8", "--storage", "b"]).unwrap();
    assert_eq!(
        (config.listeners[0].listen.to_string(), config.admin.to_string()),
        ("[::1]:7".into(), "127.0.0.1:2".into())
    );
    assert_eq!((config.listeners[0].advertise.clone(), config.storage.url.as_str()), (Some(("gw".into(), 8)), "b"));
    assert_eq!(config.storage.journal_options().parquet_after, Duration::from_secs(3));
    assert!(config.sources[0].options.spill_dir.starts_with(config.storage.bucket_options().cache_dir.unwrap()));
}

#[test]
fn a_variable_stays_text_whatever_it_holds() {
    let config = parse(
        "sources:  # ${UNSET}\n  a:\n    url: mysql://${AWKWARD}:${AWKWARD}@${UNSET:-h}:${N}/d\n    partitions: ${N}\n  \
         b:\n    url: mysql://u@h\n    password: ${AWKWARD}\n    snapshot: ${EMPTY:-never}\n  \
         c:\n    url: ${URL}\n    heartbeat: 1s\n    heartbeat_query: $${N}$N\n  d: {url: 'mysql://u@h', password: 007}",
    );
    let [a, b, c, d] = [0, 1, 2, 3].map(|index| config.sources[index].options.downcast::<mysql::MySql>().unwrap());
    assert_eq!((a.url.user.as_str(), a.url.password.reveal(), a.url.hosts[0].port), (AWKWARD, AWKWARD, 3));
    assert_eq!(config.sources[0].topic("any").partitions, 3);
    assert_eq!((b.url.password.reveal(), b.source.reading.snapshot), (AWKWARD, SnapshotMode::Never));
    assert_eq!((c.url.password.reveal(), c.source.reading.heartbeat_query.as_deref()), ("a@b", Some("${N}$N")));
    assert_eq!(d.url.password.reveal(), "007");
}

#[test]
fn an_error_gives_its_line_its_key_and_a_remedy() {
    for (more, expected) in [
        ("    snapshott: never", "line 4: sources.shop.snapshott: unknown key; did you mean `snapshot`?"),
        ("    snapshot: nevr", "line 4: sources.shop.snapshot: `nevr` is not a choice; did you mean `never`?"),
        ("    format:\n      decimal: double", "line 5: sources.shop.format.decimal: unknown key; did you mean"),
        ("    format: JSON", "line 4: sources.shop.format: `JSON` is not a choice; did you mean `json`?"),
        ("    partitions: 0", "line 4: sources.shop.partitions: must be from 1 to 10000"),
        ("    partitions: -1", "line 4: sources.shop.partitions: the number must not be negative"),
        ("    heartbeat: 10", "line 4: sources.shop.heartbeat: expected a duration with its unit"),
        ("    tables:\n      include:\n        - a\n        - (", "line 7: sources.shop.tables.include[1]: `(` is not"),
        ("    start: ${NOPE}", "line 4: sources.shop.start: the environment variable NOPE is not set"),
        ("    start: 3e11fa47:1-5", "line 4: sources.shop.start: expected a GTID set"),
        ("    url: again", "line 4: sources.shop.url: this key is given twice"),
        ("    password: other", "line 4: sources.shop.password: the URL has a password too"),
        ("    topics:\n      a: {start_offsets: [1, 2]}", "line 5: sources.shop.topics.a.start_offsets: there are 2"),
        ("    routes:\n      - rename: {from: a, to: $1}", "line 4: sources.shop.routes: "),
        ("views: {v: {from: v}}", "line 4: views.v.from: this view is made from itself"),
        ("  pg: {url: 'postgres://u@h/d', server_id: 7}", "line 4: sources.pg.server_id: this key is only for a MySQL"),
        ("  ../x: {url: 'mysql://u@h'}", "line 4: sources.../x: a source's name has 1 to 128"),
        ("  SHOP: {url: 'mysql://u@h'}", "line 4: sources.SHOP: there is already a source named `shop`"),
        ("  shop.app: {url: 'mysql://u@h'}", "line 4: sources.shop.app: this source and `shop` could share topics"),
        ("  other: {}", "line 4: sources.other: the key `url` is missing"),
        ("storage: {cache: {rendered_max_bytes: 1MiB}}", "line 4: storage.cache.rendered_max_bytes: must be from 4"),
        ("storage: {lease: 1ms}", "line 4: storage.lease: must be from 100ms to 10m"),
        ("listen: localhost:99999", "line 4: listen: the port must be from 0 to 65535"),
        ("advertise: 0.0.0.0:9092", "line 4: advertise: clients cannot connect to this"),
        ("---\nlisten: 1", "line 5: a second document starts here"),
    ] {
        let message = error(&format!("{SOURCE}{more}\n"));
        assert!(message.starts_with(expected), "{more}: {message}");
    }
}

#[test]
fn a_misplaced_secret_is_never_shown() {
    for text in [
        "sources: {shop: 'mysql://u:hunter2@h'}",
        "sources:\n  mysql://u:hunter2@h: {}",
        "sources:\n  shop: {password:hunter2}",
        "sources:\n  shop: {password: a,hunter2}",
        "sources:\n  shop:\n    snapshot: never\n      password hunter2",
        "sources:\n  shop:\n    snapshot: ${PW}",
        "sources:\n  shop:\n    password: *hunter2",
        "sources:\n  shop:\n    password: !hunter2",
        "sources:\n  shop:\n    password: {hunter2}",
        "sources:\n  shop:\n    password: ${hunter2",
        "sources:\n  shop:\n    tables: {include: ['(${PW}']}",
        "storage: {url: 's3://key:hunter2@bucket'}",
        "listen: mysql://u:hunter2@h:1",
        "mysql://u:hunter2@h",
    ] {
        assert!(!error(text).contains("hunter2"), "{}", error(text));
    }
    assert!(!format!("{:?}", parse(&format!("{SOURCE}storage: {{options: {{key: hunter2}}}}"))).contains("hunter2"));
}

#[test]
fn a_damaged_file_never_panics_or_shows_the_password() {
    let text = format!("{SOURCE}    format: {{type: json}}\n    tables:\n      include: [a, b]\nnode_id: ${{N}}\n");
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..2_000 {
        let mut bytes = text.clone().into_bytes();
        let (at, marks) = (random.random_range(0..bytes.len()), b" \n\t:-[]{}'\"#&*!|>$,?");
        match random.random() {
            true => bytes.insert(at, marks[random.random_range(0..marks.len())]),
            false => drop(bytes.remove(at)),
        }
        let damaged = String::from_utf8(bytes).unwrap();
        if let Err(error) = Config::parse(&damaged, &environment) {
            assert!(!error.to_string().contains("hunter2"), "{damaged}\n{error}");
        }
    }
}

#[test]
fn aliases_share_settings_but_cannot_multiply_without_bound() {
    let config = parse("x-base: &b {url: 'mysql://u@h', partitions: 2}\nsources: {a: *b, b: {<<: *b, partitions: 5}}");
    assert_eq!([0, 1].map(|index| config.sources[index].topic("t").partitions), [2, 5]);
    let level = |n: usize| format!("x-{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    let laughs = format!("x-0: &a0 ha\n{}", (1..12).map(level).collect::<String>());
    assert!(error(&laughs).contains("with its aliases expanded"));
    assert!(error(&format!("listen: {}{}", "[".repeat(99), "]".repeat(99))).contains("nested more than 32 deep"));
}

#[test]
fn each_setting_of_a_topic_comes_from_its_name_then_the_patterns_then_the_source() {
    let config = parse(&format!(
        "{SOURCE}    partitions: 4\n    retention: {{max_age: 1d}}\n    topics:\n      \
         'shop\\.app\\..*': {{partitions: 2, retention: {{compact: true}}}}\n      \
         'shop\\..*': {{partitions: 3}}\n      shop.app.orders: {{start_offsets: [7, 9]}}\n"
    ));
    let [orders, other, rest] = ["shop.app.orders", "shop.x.y", "outbox"].map(|name| config.sources[0].topic(name));
    assert_eq!((orders.start_offsets, orders.retention.max_age), (vec![7, 9], None));
    assert!(orders.retention.compaction.is_some());
    assert_eq!((other.start_offsets, other.retention.max_age), (vec![0; 3], Some(Duration::from_secs(86_400))));
    assert_eq!(rest.partitions, 4);
}

fn stored(text: &str) -> (Config, Document) {
    let config = parse(text);
    let document = config.document(&|place, _| place.to_owned());
    (config, document)
}

#[test]
fn a_document_gives_back_the_same_configuration_and_holds_no_secret_however_it_was_written() {
    for keys in [
        "url: mysql://cdc:hunter2@db/app",
        "url: 'mysql://cdc:hunter2@:/%25%41${EMPTY}@db/app'",
        "url: 'mysql://cdc:@hunter2%25:$${x}@db/app'",
        "url: mysql://cdc:hunter2@db${N}/app",
        "url: mysql://cdc:${PW}@db/app",
        "url: mysql://cdc:${UNSET:-hunter2}@db/app",
        "url: ${UNSET:-mysql://cdc:hunter2@db/app}",
        "url: ${UNSET:-mysql}://cdc:hunter2@db/app",
        "url: mysql://cdc@db:3306/app\n    password: hunter2${N}",
        "url: ${URL}\n    columns: {hash: [{columns: a, salt: hunter2}]}",
        "url: ${URL}\n    heartbeat: 1s\n    heartbeat_query: \"a: \\\"\\\\ #\\n\\t\\x7f\\N\\L é😀 ${AWKWARD} $${x}\"",
        "url: ${URL}\n    format: avro\n    topics: {'a b|-': {retention: {}}, 'null': {partitions: '${N}'}}\n    routes: [{flatten: {}}]",
    ] {
        let (config, document) =
            stored(&format!("users: {{é.#: {{password: hunter2}}}}\nsources:\n  shop:\n    {keys}\n"));
        assert!(!document.text.contains("hunter2"), "{}", document.text);
        let back = config.resolve_in(&document.text, &document.withheld, &environment).unwrap().config;
        assert!(back.sources[0].reads_as(&config.sources[0]) && back.sources[0].keeps_as(&config.sources[0]), "{keys}");
        assert_eq!(back.users.0[0].password.as_deref(), Some("hunter2"));
        assert_eq!(back.document(&|place, _| place.to_owned()).text, document.text);
    }
}

#[test]
fn exactly_the_secrets_are_withheld_each_under_the_id_of_its_place() {
    let (_, document) = stored(&format!(
        "{SOURCE}    server_id: 7\n    publication: {{mode: managed}}\n    format: avro\n    heartbeat: 1s\n    \
         columns: {{hash: [{{columns: a, salt: one}}]}}\n    routes: [{{flatten: {{deletes: drop}}}}]\n  \
         crm: {{url: 'postgres://u@h/d', password: two, slot: {{catch_up_bytes: 0}}, snapshots: {{hold: 1s}}}}\n\
         views: {{v: {{from: t, flatten: true, masks: {{a: redact, b: {{hash: {{salt: three}}}}, c: {{first: 1}}}}}}}}\n\
         users: {{ann: {{password: four, acls: [{{allow: read, topics: t}}]}}}}"
    ));
    let expected = [
        ("sources.crm.password", "two"),
        ("sources.shop.columns.hash.0.salt", "one"),
        ("sources.shop.url.password", "hunter2"),
        ("users.ann.password", "four"),
        ("views.v.masks.b.hash.salt", "three"),
    ];
    assert_eq!(Vec::from_iter(document.withheld.iter().map(|(id, secret)| (id.as_str(), secret.reveal()))), expected);
}

#[test]
fn a_secret_that_a_node_lacks_costs_only_the_entries_that_need_it() {
    let (config, document) = stored(&format!("{SOURCE}  crm: {{url: '${{URL}}'}}\nusers: {{ann: {{password: x}}}}"));
    let resolved = config.resolve_in(&document.text, &Default::default(), &environment).unwrap();
    assert_eq!(Vec::from_iter(resolved.lacking.into_keys()), [("sources", "shop".into()), ("users", "ann".into())]);
    assert_eq!(Vec::from_iter(resolved.config.sources.iter().map(|source| &source.options.name)), ["crm"]);
    assert_eq!(Vec::from_iter(resolved.config.users.0.iter().map(|user| &user.password)), [&None]);
}
