//! The flags of the gates, which `run` and `report` share, and the status that a broken gate gives.

use std::io;
use std::process::ExitCode;

use gpualloc_report::gates::{Limit, check_budget, check_growth, check_leak};
use gpualloc_report::text::Size;
use gpualloc_report::{Layer, Report};

use crate::exit::{self, Status};

#[derive(clap::Args, Default)]
pub struct Gates {
    /// Fail if the peak on any device is above SIZE; repeatable
    #[arg(long, value_name = "[LAYER=]SIZE", value_parser = Limit::on_peak, long_help = budget_help())]
    budget: Vec<Limit>,
    /// Fail if a process ends with more than SIZE not freed on a device; repeatable
    ///
    /// A framework's cache does not count. Without a layer, driver, managed and the frameworks' layers are added up.
    #[arg(long, value_name = "[LAYER=]SIZE", value_parser = Limit::on_leak)]
    max_leak: Vec<Limit>,
    /// Fail if what a process's lines kept gaining on a device adds up to more than SIZE
    ///
    /// Unlike --max-leak, it catches memory that grows all through the run and is freed at the end.
    #[arg(long, value_name = "SIZE")]
    max_growth: Option<Size>,
}

fn budget_help() -> String {
    let others: Vec<String> = Layer::all().filter(|layer| *layer != Layer::DRIVER).map(|one| one.to_string()).collect();
    format!(
        "Fail if the peak on any device is above SIZE; repeatable\n\n\
         The default layer is driver, for the whole job. The others are per process: {}.",
        others.join(", ")
    )
}

impl Gates {
    /// A message for each gate that is broken or cannot be checked.
    pub fn check(&self, report: &Report) -> Vec<String> {
        let budgets = self.budget.iter().filter_map(|limit| check_budget(report, limit));
        let leaks = self.max_leak.iter().filter_map(|limit| check_leak(report, limit));
        budgets.chain(leaks).chain(self.max_growth.and_then(|limit| check_growth(report, limit))).collect()
    }
}

/// Prints the messages of gates and gives the status. A broken gate comes before a closed pipe, or `| head` would
/// pass any gate.
pub fn conclude(messages: &[String], printed: io::Result<()>) -> anyhow::Result<ExitCode> {
    messages.iter().for_each(exit::say);
    if !messages.is_empty() {
        return Ok(Status::GateBroken.into());
    }
    printed?;
    Ok(ExitCode::SUCCESS)
}
