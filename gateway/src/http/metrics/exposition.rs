//! Prometheus's text format.

use std::fmt::Write;

/// The most series of a metric whose labels are the names of topics or groups, which clients can make up.
pub(super) const SERIES_MAX: usize = 10_000;

#[derive(Default)]
pub(super) struct Exposition {
    text: String,
    /// For each metric that is bounded, how many series were left out.
    omitted: Vec<(&'static str, usize)>,
}

/// The values of a metric's labels, and its own.
pub(super) type Series<'a, const LABELS: usize> = ([&'a str; LABELS], f64);

impl Exposition {
    /// A counter if `name` ends in `_total`, and else a gauge.
    pub fn metric<'a, const N: usize>(
        &mut self,
        (name, labels): (&str, [&str; N]),
        help: &str,
        series: impl IntoIterator<Item = Series<'a, N>>,
    ) {
        self.declare(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        for (values, value) in series {
            self.sample(name, labels.into_iter().zip(values), value);
        }
    }

    pub fn single(&mut self, name: &str, help: &str, value: u64) {
        self.metric((name, []), help, [([], value as f64)]);
    }

    /// As [`Self::metric`], but past [`SERIES_MAX`] only the series with the greatest values are kept.
    pub fn bounded<'a, const N: usize>(
        &mut self,
        (name, labels): (&'static str, [&str; N]),
        help: &str,
        series: impl IntoIterator<Item = Series<'a, N>>,
    ) {
        let mut series: Vec<_> = series.into_iter().collect();
        if series.len() > SERIES_MAX {
            series.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        }
        self.omitted.push((name, series.len().saturating_sub(SERIES_MAX)));
        self.metric((name, labels), help, series.into_iter().take(SERIES_MAX));
    }

    pub fn declare(&mut self, name: &str, kind: &str, help: &str) {
        // Writing to memory cannot fail.
        let _ = writeln!(self.text, "# HELP logweir_{name} {help}.\n# TYPE logweir_{name} {kind}");
    }

    pub fn sample<'a, 'b>(&mut self, name: &str, labels: impl IntoIterator<Item = (&'a str, &'b str)>, value: f64) {
        let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> =
            labels.into_iter().map(|(label, value)| format!("{label}=\"{}\"", escape(value))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(self.text, "logweir_{name}{labels} {value}");
    }

    pub fn finish(mut self) -> String {
        let omitted: Vec<_> = self.omitted.iter().map(|(name, count)| (format!("logweir_{name}"), *count)).collect();
        let series = omitted.iter().map(|(name, count)| ([name.as_str()], *count as f64));
        self.metric(("series_omitted", ["metric"]), "Series that are left out, since the metric has too many", series);
        self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_the_greatest_series_are_kept_and_the_rest_are_counted() {
        let names: Vec<_> = (0..SERIES_MAX + 3).map(|number| number.to_string()).collect();
        let mut out = Exposition::default();
        out.bounded(("lag", ["group"]), "Lag", names.iter().zip(0..).map(|(name, lag)| ([&**name], f64::from(lag))));
        let text = out.finish();
        assert_eq!(text.lines().filter(|line| line.starts_with("logweir_lag{")).count(), SERIES_MAX);
        assert!(text.contains("logweir_lag{group=\"3\"} 3\n") && !text.contains("group=\"2\""));
        assert!(text.ends_with("logweir_series_omitted{metric=\"logweir_lag\"} 3\n"));
    }
}
