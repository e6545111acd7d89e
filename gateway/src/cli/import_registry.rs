//! `logweir import-registry`: copies another schema registry's subjects, with their ids and versions.

use anyhow::{Context, ensure};
use events::format::SchemaKind;
use serde_json::{Value, json};

use super::admin::{Admin, TransientError};
use super::remote_registry::RemoteRegistry;
use super::{complain, say};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The registry to copy, as http[s]://[user:password@]host:port
    #[arg(value_name = "URL", env = "LOGWEIR_IMPORT_REGISTRY_URL", hide_env_values = true)]
    url: String,
    #[command(flatten)]
    admin: Admin,
}

#[derive(Default)]
struct Contents {
    versions: Vec<Version>,
    /// By subject, or `None` for the whole registry.
    configs: Vec<(Option<String>, Value)>,
}

struct Version {
    subject: String,
    number: String,
    is_deleted: bool,
    body: Value,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let contents = RemoteRegistry::new(&args.url)?.contents().await.context("cannot read the registry")?;

    let admin = &args.admin;
    let mode = admin.get(&["mode"], &[]).await?;
    // An import that was interrupted has left its mode behind.
    let mode = if mode["mode"] == "IMPORT" { json!({ "mode": "READWRITE" }) } else { mode };
    let set_mode = async |mode: &Value| {
        admin.send(&["mode"], |client, url| client.put(url).query(&[("force", "true")]).json(mode)).await
    };
    set_mode(&json!({ "mode": "IMPORT" })).await?;
    let outcome = write(&contents, admin).await;
    outcome.and(set_mode(&mode).await)?;
    say(&format!("imported {} versions", contents.versions.len()))
}

async fn write(contents: &Contents, admin: &Admin) -> anyhow::Result<()> {
    let mut copied = Vec::new();
    for version @ Version { subject, number, body, .. } in &contents.versions {
        let posted = admin.post(&["subjects", subject, "versions"], body).await;
        match posted.with_context(|| format!("cannot import version {number} of {subject}")) {
            Ok(_) => copied.push(version),
            // Confluent's parser of Protobuf accepts more than ours. One such schema should not hold up the others.
            Err(error) if body["schemaType"] == SchemaKind::Protobuf.name() && !error.is::<TransientError>() => {
                complain(&format!("{error:#}"))
            }
            Err(error) => return Err(error),
        }
    }
    // Last first, since a version cannot be deleted before those that refer to it.
    for Version { subject, number, .. } in copied.iter().rev().filter(|version| version.is_deleted) {
        admin.send(&["subjects", subject, "versions", number], |client, url| client.delete(url)).await?;
    }
    for (subject, config) in &contents.configs {
        let path: Vec<_> = ["config"].into_iter().chain(subject.as_deref()).collect();
        admin.send(&path, |client, url| client.put(url).json(config)).await?;
    }
    let left_out = contents.versions.len() - copied.len();
    ensure!(left_out == 0, "imported all but the {left_out} versions named above: their records cannot be read here");
    Ok(())
}

impl RemoteRegistry {
    async fn contents(&self) -> anyhow::Result<Contents> {
        let subjects: Vec<String> = self.get(&["subjects"], true).await?.context("it has no /subjects")?;
        let mut contents = Contents::default();
        for subject in &subjects {
            contents.versions.extend(self.versions(subject).await?);
        }
        // A schema refers only to those that were registered before it.
        contents.versions.sort_by_key(|version| version.body["id"].as_i64());
        for subject in subjects.into_iter().map(Some).chain([None]) {
            let path: Vec<_> = ["config"].into_iter().chain(subject.as_deref()).collect();
            let config = self.get::<Value>(&path, false).await?.unwrap_or_default();
            let kept = [&config["compatibilityLevel"], &config["normalize"]];
            if kept.iter().any(|setting| !setting.is_null()) {
                contents.configs.push((subject, json!({ "compatibility": kept[0], "normalize": kept[1] })));
            }
        }
        Ok(contents)
    }

    async fn versions(&self, subject: &str) -> anyhow::Result<Vec<Version>> {
        let path = ["subjects", subject, "versions"];
        let live: Vec<i32> = self.get(&path, false).await?.unwrap_or_default();
        let mut versions = Vec::new();
        for number in self.get::<Vec<i32>>(&path, true).await?.unwrap_or_default() {
            let (is_deleted, number) = (!live.contains(&number), number.to_string());
            let Some(body) = self.get::<Value>(&["subjects", subject, "versions", &number], true).await? else {
                continue;
            };
            match body["schemaType"].as_str().filter(|kind| SchemaKind::named(kind).is_none()) {
                None => versions.push(Version { subject: subject.to_owned(), number, is_deleted, body }),
                Some(kind) => complain(&format!("left out: version {number} of {subject} has the unknown type {kind}")),
            }
        }
        Ok(versions)
    }
}
