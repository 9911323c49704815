//! The `tds` command.

mod cli;
mod rotation;
mod serve;

use std::process::ExitCode;

/// glibc's keeps the memory of a peak for good, and is slow to free what another thread allocated.
#[cfg(feature = "jemalloc")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> ExitCode {
    cli::main()
}
