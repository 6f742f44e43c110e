//! The worker daemon.

fn main() -> std::process::ExitCode {
    koel_cli::exit(koel_cli::worker::main())
}
