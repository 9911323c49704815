//! The `tds` command.

mod cli;
mod serve;

use std::process::ExitCode;

/// A task is a dozen small allocations, often freed on another thread, which the system's
/// allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    cli::main()
}
