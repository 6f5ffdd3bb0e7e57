//! The report as one web page that needs no network. This side decides what is shown; `page/` draws it.

mod colours;
mod failure;
mod flame;
mod frames;
mod holdings;
mod job;
mod keepers;
mod timeline;
mod tree;
mod view;

use frames::Frames;
use serde_json::Value;

use crate::format::Report;
use crate::render::summary;
use crate::text::{Style, printable};
use crate::{verdicts, wording};

const STYLES: &str = concat!(
    include_str!("vendor/uplot.min.css"),
    include_str!("page/page.css"),
    include_str!("page/tables.css"),
    include_str!("page/charts.css"),
    include_str!("page/print.css")
);
const CHART_LICENCE: &str = include_str!("vendor/LICENSE-uplot");
const CHART_LIBRARY: &str = include_str!("vendor/uplot.min.js");
const SCRIPTS: &str = concat!(
    include_str!("page/figures.js"),
    include_str!("page/elements.js"),
    include_str!("page/tables.js"),
    include_str!("page/marks.js"),
    include_str!("page/cursor.js"),
    include_str!("page/timeline.js"),
    include_str!("page/search.js"),
    include_str!("page/tree.js"),
    include_str!("page/flame.js"),
    include_str!("page/keepers.js"),
    include_str!("page/view.js"),
    include_str!("page/findings.js"),
    include_str!("page/ranks.js"),
    include_str!("page/print.js"),
    include_str!("page/job.js"),
);

pub fn render(report: &Report) -> String {
    let usages = report.usages_by_need();
    let growing = verdicts::growing(report);
    let mut frames = Frames::default();
    // Each view is a block of its own, parsed only when it is chosen.
    let mut data = String::new();
    for (place, joined) in usages.iter().enumerate() {
        data +=
            &block(&format!("view-{place}"), view::describe(*joined, &growing, view::Detail::at(place), &mut frames));
    }
    data += &block("frames", frames.into_json());
    data += &block("job", job::describe(report, &usages));
    let title = escape(&printable(&wording::short_command(&report.command)));
    let summary = escape(&summary::render(report, Style::default()));
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<title>{title} · gpualloc</title>
<style>{STYLES}</style>
</head>
<body>
<noscript><pre>{summary}</pre></noscript>
{data}<script>/* uPlot
{CHART_LICENCE}*/
{CHART_LIBRARY}</script>
<script>"use strict";
{SCRIPTS}</script>
</body>
</html>
"#
    )
}

/// JSON that cannot end its element, whatever a program called its threads.
fn block(id: &str, mut value: Value) -> String {
    make_printable(&mut value);
    format!("<script type=\"application/json\" id=\"{id}\">{}</script>\n", value.to_string().replace('<', "\\u003c"))
}

fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(entries) => entries.values_mut().for_each(make_printable),
        _ => {}
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
