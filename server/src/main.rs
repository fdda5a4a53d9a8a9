fn main() -> std::process::ExitCode {
    loraloom::run()
}
