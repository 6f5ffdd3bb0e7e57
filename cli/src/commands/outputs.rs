//! `--output` and `--html`, for the commands that run a program.

use std::io::{self, Write};
use std::sync::Arc;

use anyhow::Result;
use clap::builder::{OsStringValueParser, TypedValueParser};
use gpualloc_report::render::html;
use gpualloc_report::{Output, Report};

use super::overwrite;
use super::pattern::Pattern;
use crate::exit::Status;
use crate::system::Destination;

#[derive(clap::Args)]
#[group(skip)]
pub struct Outputs {
    /// Save the report as JSON, at the end and every 10 s. %h is the host, %p the pid, %j the Slurm job, %r the rank
    #[arg(short, long, value_name = "FILE", value_parser = OsStringValueParser::new().try_map(Pattern::parse))]
    output: Option<Pattern>,
    /// Write the report as one web page, with the same patterns
    #[arg(long, value_name = "FILE", value_parser = OsStringValueParser::new().try_map(Pattern::parse))]
    html: Option<Pattern>,
}

pub struct Files {
    pub json: Option<Arc<Destination>>,
    page: Option<Destination>,
}

impl Outputs {
    /// Checks them before the program runs.
    pub fn prepare(&self) -> Result<Files> {
        let prepare = |pattern: &Option<Pattern>, output| {
            pattern.as_ref().map(|pattern| overwrite::prepare(&pattern.0, output)).transpose()
        };
        let (json, page) = (prepare(&self.output, Output::Report)?.map(Arc::new), prepare(&self.html, Output::Page)?);
        if json.as_ref().zip(self.html.as_ref()).is_some_and(|(json, page)| json.replaces(&page.0)) {
            return Err(Status::Usage.because("--output and --html name the same file"));
        }
        Ok(Files { json, page })
    }
}

impl Files {
    pub fn use_stdout(&self) -> bool {
        self.json.as_deref().into_iter().chain(&self.page).any(Destination::is_stdout)
    }

    /// Writes either those that are streams or those that are not, and gives what went wrong.
    pub fn write(&self, report: &Report, streams: bool) -> Vec<anyhow::Error> {
        type Render = fn(&Report, &mut dyn Write) -> io::Result<()>;
        let outputs = [
            (self.json.as_deref(), gpualloc_report::write as Render),
            (self.page.as_ref(), |report, to| to.write_all(html::render(report).as_bytes())),
        ];
        let chosen =
            outputs.iter().filter_map(|(to, render)| Some((to.filter(|to| to.is_stream() == streams)?, render)));
        chosen.filter_map(|(to, render)| to.write_with(&|file| render(report, file)).err()).collect()
    }
}
