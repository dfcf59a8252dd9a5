//! The `executor` program, which also answers as `argoexec`.

fn main() -> std::process::ExitCode {
    argosy_executor::main()
}
