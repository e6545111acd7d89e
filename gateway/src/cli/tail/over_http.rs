//! Follows a topic through the route for records.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{Args, Interruption, Printer, Transport};
use crate::cli::admin::{Admin, TransientError};
use crate::cli::pages::Pages;
use crate::cli::table::items;
use crate::moment;

pub(super) struct Tail<'a> {
    args: &'a Args,
    admin: &'a Admin,
    /// `None` until the start is found.
    pages: Option<Pages<'a>>,
}

impl<'a> Tail<'a> {
    pub async fn start(admin: &'a Admin, args: &'a Args) -> anyhow::Result<Self> {
        let topics = admin.get(&["v1", "topics"], &[]).await?;
        let names = items(&topics["topics"]).iter().filter_map(|topic| topic["name"].as_str());
        if !names.clone().any(|name| name == args.topic) {
            return Err(args.no_such_topic(names));
        }
        Ok(Self { args, admin, pages: None })
    }

    async fn find_start(&self) -> anyhow::Result<Pages<'a>> {
        let Args { topic, filter, from_beginning, from_time, from_position, .. } = self.args;
        let start = match (from_time, from_position) {
            (Some(time), _) => ("time", moment::spell(*time)),
            (None, Some(position)) => ("position", position.clone()),
            (None, None) => ("at", if *from_beginning { "earliest" } else { "latest" }.to_owned()),
        };
        let options = [("raw", "true")].into_iter().chain(filter.as_deref().map(|filter| ("where", filter)));
        Pages::start(self.admin, topic, (start.0, &start.1), options.collect()).await
    }
}

impl Transport for Tail<'_> {
    async fn step(&mut self, printer: &mut Printer) -> Result<(), Interruption> {
        let Some(pages) = &mut self.pages else {
            self.pages = Some(self.find_start().await.map_err(interruption)?);
            self.args.announce_start();
            return Ok(());
        };
        let page = pages.next().await.map_err(interruption)?;
        printer.print(items(&page["records"]).iter().map(|record| ["key", "value"].map(|part| payload(&record[part]))))
    }
}

fn payload(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::String(text) => Some(text.clone().into_bytes()),
        other => BASE64_STANDARD.decode(other["base64"].as_str()?).ok(),
    }
}

fn interruption(error: anyhow::Error) -> Interruption {
    if error.is::<TransientError>() { Interruption::Retry(format!("{error:#}")) } else { Interruption::Fatal(error) }
}
