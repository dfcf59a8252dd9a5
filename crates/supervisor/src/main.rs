//! The `supervisor` program.

fn main() -> std::process::ExitCode {
    argosy_supervisor::main()
}
