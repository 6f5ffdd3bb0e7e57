//! Judges saved reports again, with no simulator. To make a wrong verdict a test, put its report in `saved/`.

use std::path::Path;

use gpualloc_report::{Cause, GrowthVerdict, Open, Report, judge_job, judge_process, read};

/// Each file, and what is true of its program.
const SAVED: [(&str, GrowthVerdict, Option<Cause>); 5] = [
    ("kept-outputs", GrowthVerdict::Growing, Some(Cause::Growth)),
    ("decoder", GrowthVerdict::Steady, None),
    ("three-steps", GrowthVerdict::Unsure, None),
    ("retry-in-handler", GrowthVerdict::Steady, Some(Cause::EarlierFailure)),
    ("large-batch", GrowthVerdict::Steady, Some(Cause::Size)),
];

fn measurements(mut report: Report) -> Report {
    report.warnings.clear();
    for process in &mut report.processes {
        (process.growth, process.possible_growth, process.growth_verdict) = Default::default();
        for usage in &mut process.devices {
            (usage.growth, usage.possible_growth, usage.growth_verdict) = Default::default();
            usage.waste.clear();
            for failure in &mut usage.failures {
                (failure.growth, failure.possible_growth, failure.earlier_failure) = Default::default();
                (failure.cause, failure.own_job_bytes, failure.waste) = Default::default();
            }
        }
    }
    report
}

#[test]
fn the_measurements_alone_give_the_true_verdicts_and_stay_as_they_were() {
    for (name, growth, cause) in SAVED {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/saved/{name}.json"));
        let measured = measurements(read(&path).unwrap());
        let mut judged = measured.clone();
        judged.processes.iter_mut().for_each(judge_process);
        judge_job(&mut judged);

        let usage = &judged.processes[0].devices[0];
        assert_eq!(usage.growth_verdict, Some(growth.into()), "{name}");
        let found = usage.failures.last().and_then(|failure| failure.cause.clone());
        assert_eq!(found, cause.map(Open::from), "{name}");
        assert!(measurements(judged) == measured, "judging {name} changed a measured figure");
    }
}
