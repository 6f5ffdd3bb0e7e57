//! `gpualloc metrics`.

use std::cell::RefCell;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::exit::say;
use crate::machine::metrics;
use crate::machine::metrics::{DEFAULT_PORT, parse_address};
use crate::machine::survey::Surveyor;
use crate::simulate;
use crate::track::job;

#[derive(clap::Args)]
pub struct Args {
    /// Serve over HTTP. A port alone is on loopback; 0.0.0.0:PORT is open to the network
    #[arg(long, value_name = "ADDR", value_parser = parse_address, num_args = 0..=1)]
    #[arg(default_missing_value = DEFAULT_PORT)]
    listen: Option<SocketAddr>,

    #[command(flatten)]
    simulate: simulate::Flag,
}

pub fn execute(args: Args) -> Result<ExitCode> {
    let machine = args.simulate.machine()?;
    let surveyor = RefCell::new(Surveyor::new(machine.as_ref(), false, job::categories_on)?);
    let scrape = move || surveyor.borrow_mut().survey(None).map(|survey| metrics::render(&survey));
    let Some(address) = args.listen else {
        io::stdout().write_all(scrape()?.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    };
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address} (see --listen)"))?;
    let kind = if machine.is_some() { "simulated GPUs" } else { "GPUs" };
    say(format_args!("serving this machine's {kind} at http://{}/metrics", listener.local_addr()?));
    match metrics::serve(listener, scrape)? {}
}
