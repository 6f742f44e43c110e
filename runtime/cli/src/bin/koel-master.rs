//! The master daemon.

fn main() -> std::process::ExitCode {
    koel_cli::exit(koel_cli::master::main())
}
