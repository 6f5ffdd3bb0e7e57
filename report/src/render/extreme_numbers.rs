//! No number in a report, however it got there, makes an output overflow, panic or hang.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{diff, html, perfetto, summary};
use crate::diff::Diff;
use crate::format::Report;
use crate::merge::merge;
use crate::text::Style;

const SAMPLES: [&str; 2] =
    [include_str!("../../../tests/outputs/report-v1.json"), include_str!("../../tests/saved/retry-in-handler.json")];

/// Gives the numbers in `value` extremes of their types, wherever `choices` names one.
fn distort(key: &str, value: &mut Value, choices: &mut impl Iterator<Item = usize>) {
    match value {
        Value::Object(entries) => entries.iter_mut().for_each(|(key, value)| distort(key, value, choices)),
        Value::Array(items) => items.iter_mut().for_each(|item| distort(key, item, choices)),
        Value::Number(_) if key != "version" => {
            let extremes = match key {
                _ if key.ends_with("_s") => json!([0.0, -1.0, 5e-324, f64::MAX, f64::MIN]),
                "code" | "signal" => json!([0, 9, i32::MAX, i32::MIN]),
                "site" => json!([0, 1, usize::MAX]),
                "pid" | "ppid" | "tid" | "rank" | "line" | "ordinal" | "nvml_index" => json!([0, 1, u32::MAX]),
                _ => json!([0, 1, u64::MAX / 2, u64::MAX - 1, u64::MAX]),
            };
            if let Some(extreme) = choices.next().and_then(|choice| extremes.get(choice)) {
                *value = extreme.clone();
            }
        }
        _ => {}
    }
}

/// The first sample is older than these keys.
fn add_contents(report: &mut Value) {
    for process in report["processes"].as_array_mut().unwrap() {
        process["steps"] = json!(2);
        for usage in process["devices"].as_array_mut().unwrap() {
            let layer = usage["breakdowns"][0]["layer"].as_str().unwrap_or("driver").to_owned();
            let names = ["activations", "temporaries"];
            let row =
                |name| json!({ "layer": layer, "name": name, "live_bytes": 1, "at_peak_bytes": 2, "exact": true });
            usage["categories"] = names.map(row).into();
            let module = |path| json!({ "path": path, "class": "A", "at_peak_bytes": { "activations": 1 } });
            usage["modules"] = ["", "a.0", "a.1"].map(module).into();
            for (site, name) in usage["sites"].as_array_mut().unwrap().iter_mut().zip(names.iter().cycle()) {
                site["category"] = json!(name);
                site["largest"] = json!({ "bytes": 512, "shape": [2, 3], "dtype": "int8" });
            }
        }
    }
}

fn distorted() -> impl Strategy<Value = Report> {
    let frameworks = prop::sample::select(&["\"torch\"", "\"jax\"", "\"tensorflow\""][..]);
    (0..SAMPLES.len(), frameworks, prop::collection::vec(0..7usize, 1..50)).prop_map(|(sample, framework, choices)| {
        let mut value: Value = serde_json::from_str(&SAMPLES[sample].replace("\"torch\"", framework)).unwrap();
        add_contents(&mut value);
        distort("", &mut value, &mut choices.into_iter().cycle());
        serde_json::from_value(value).unwrap()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_output_survives_extreme_numbers(old in distorted(), mut new in distorted()) {
        new.processes.iter_mut().for_each(|process| process.id.push('+'));
        let style = Style { colour: false, width: Some(40) };
        prop_assert!(diff::render(&old, &new, &Diff::between(&old, &new), style).starts_with("old: "));
        for report in [merge(vec![old.clone(), new]), old] {
            prop_assert!(summary::render(&report, style).len() < 20_000);
            for by in summary::By::NAMES {
                prop_assert!(summary::render_by(&report, by.parse().unwrap(), 2, style).starts_with("gpualloc: "));
            }
            prop_assert!(html::render(&report).ends_with("</html>\n"));
            prop_assert!(serde_json::from_slice::<Value>(&perfetto::render(&report)).is_ok());
        }
    }
}
