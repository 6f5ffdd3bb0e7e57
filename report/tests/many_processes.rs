//! The work for a job grows in proportion to its processes. It is measured in bytes allocated, which the machine's load
//! does not change: whatever goes through all processes again for each of them collects them again too.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gpualloc_report::render::{html, summary};
use gpualloc_report::text::Style;
use gpualloc_report::{Report, judge_job};

struct Counting(AtomicUsize);

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` had the block from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATED: Counting = Counting(AtomicUsize::new(0));

fn job_of(count: u32) -> Report {
    let mut report: Report = serde_json::from_str(include_str!("../../tests/outputs/report-v1.json")).unwrap();
    let mut first = report.processes.swap_remove(0);
    for usage in &mut first.devices {
        usage.sites.truncate(1);
        usage.failures.clear();
    }
    report.processes = vec![first; count as usize];
    for (rank, process) in (0..).zip(&mut report.processes) {
        (process.id, process.pid, process.rank) = (rank.to_string(), rank, Some(rank));
    }
    report
}

#[test]
fn four_times_the_processes_take_no_more_than_five_times_the_work() {
    let [few, many] = [250, 1000].map(|count| {
        let (mut report, before) = (job_of(count), ALLOCATED.0.load(Relaxed));
        judge_job(&mut report);
        summary::render(&report, Style { colour: false, width: None });
        html::render(&report);
        ALLOCATED.0.load(Relaxed) - before
    });
    assert!(many < 5 * few, "{few} bytes became {many}");
}
