//! The client.

fn main() -> std::process::ExitCode {
    koel_cli::exit(koel_cli::client::main())
}
