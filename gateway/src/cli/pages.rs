//! A topic's records over HTTP, page after page.

use serde_json::Value;

use super::admin::Admin;

const PAGE_OPTIONS: [(&str, &str); 2] = [("limit", "5000"), ("wait_ms", "5000")];

pub(super) struct Pages<'a> {
    admin: &'a Admin,
    topic: &'a str,
    options: Vec<(&'a str, &'a str)>,
    /// As the route takes them.
    offsets: String,
}

impl<'a> Pages<'a> {
    /// `start` is a query of the route for offsets, and `options` are more of that for records.
    pub async fn start(
        admin: &'a Admin,
        topic: &'a str,
        start: (&str, &str),
        options: Vec<(&'a str, &'a str)>,
    ) -> anyhow::Result<Self> {
        let found = admin.get(&["v1", "topics", topic, "offsets"], &[start]).await?;
        Ok(Self { admin, topic, options, offsets: format_offsets(&found["offsets"]) })
    }

    /// Waits a while for records, and may have none. After an error, it goes on from the same place.
    pub async fn next(&mut self) -> anyhow::Result<Value> {
        let query = [&self.options[..], &PAGE_OPTIONS, &[("offsets", &self.offsets)]].concat();
        let page = self.admin.get(&["v1", "topics", self.topic, "records"], &query).await?;
        self.offsets = format_offsets(&page["next"]);
        Ok(page)
    }
}

fn format_offsets(offsets: &Value) -> String {
    let pairs = offsets.as_object().into_iter().flatten().map(|(partition, offset)| format!("{partition}:{offset}"));
    pairs.collect::<Vec<_>>().join(",")
}
