//! The real binary, for what only a process shows: its output, its environment, and kill -9.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;

use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{ADMIN_KEY, Client, Database, tiny, with_defaults};

/// A `loraloom serve` command line, which can be started again and again.
pub(crate) struct Serve(Command);

impl Serve {
    /// Nothing of the caller's environment reaches it, and it has `home` to itself.
    pub(crate) fn bare(home: &Path, flags: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_loraloom"));
        command.arg("serve").args(with_defaults(flags));
        command
            .env_clear()
            .env("HOME", home)
            .env("HF_HUB_OFFLINE", "1");
        command.stdout(Stdio::piped()).kill_on_drop(true);
        Self(command)
    }

    /// Serves the tiny llama as `base`, from `home/data`.
    pub(crate) fn llama(home: &Path, database: &Database, flags: &[&str]) -> Self {
        Self::bare(home, &[&database.flags(), flags].concat())
            .env("LORALOOM_MODEL", tiny("llama"))
            .env("LORALOOM_SERVED_MODEL_NAME", "base")
            .env("LORALOOM_DATA_DIR", home.join("data"))
            .env("LORALOOM_ADMIN_KEY", ADMIN_KEY)
    }

    pub(crate) fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    pub(crate) fn flags(mut self, flags: &[&str]) -> Self {
        self.0.args(flags);
        self
    }

    /// The same command line, for a copy of the binary.
    pub(crate) fn run_by(self, binary: &Path) -> Self {
        let (old, mut command) = (self.0.as_std(), Command::new(binary));
        let variables = old
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)));
        command.args(old.get_args()).env_clear().envs(variables);
        command.stdout(Stdio::piped()).kill_on_drop(true);
        Self(command)
    }

    pub(crate) fn spawn(&mut self) -> Process {
        let log = NamedTempFile::new().unwrap();
        Process {
            child: self.0.stderr(log.reopen().unwrap()).spawn().unwrap(),
            log,
            printed: String::new(),
            url: String::new(),
        }
    }

    pub(crate) async fn start(&mut self) -> Process {
        let mut process = self.spawn();
        assert!(process.becomes_ready().await, "{}", process.log());
        process
    }

    /// Asserts that the server refuses to start, with an error that names `cause`.
    pub(crate) async fn refused(&mut self, cause: &str) -> String {
        let mut process = self.spawn();
        assert!(!process.becomes_ready().await, "it started despite {cause}");
        let (status, log) = (process.child.wait().await.unwrap(), process.log());
        assert!(matches!(status.code(), Some(1 | 2)), "{status}: {log}");
        assert!(log.contains(cause), "{log:?} does not name {cause:?}");
        log
    }
}

pub(crate) struct Process {
    child: Child,
    log: NamedTempFile,
    /// Its standard output, up to the line that says that it is ready.
    pub(crate) printed: String,
    pub(crate) url: String,
}

impl Process {
    async fn becomes_ready(&mut self) -> bool {
        let mut lines = BufReader::new(self.child.stdout.take().unwrap()).lines();
        while let Some(line) = lines.next_line().await.unwrap() {
            self.printed += &format!("{line}\n");
            if let Some(url) = line.strip_prefix("Listening on ") {
                self.url = url.into();
                return true;
            }
        }
        false
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    /// The key in the file that it named.
    pub(crate) fn saved_admin_key(&self) -> Option<String> {
        let mut lines = self.printed.lines();
        let file = lines.find_map(|line| line.strip_prefix("Admin key file: "))?;
        Some(std::fs::read_to_string(file).unwrap().trim_end().into())
    }

    pub(crate) fn admin(&self) -> Client {
        Client::new(&self.url, Some(ADMIN_KEY))
    }

    /// Sends the signal of this name, such as `TERM`.
    #[cfg(unix)]
    pub(crate) async fn signal(&self, name: &str) {
        let command = format!("kill -s {name} {}", self.child.id().unwrap());
        let sent = Command::new("sh").args(["-c", &command]).status().await;
        assert!(sent.unwrap().success());
    }

    /// Kills its children, which are its sandbox processes.
    #[cfg(target_os = "linux")]
    pub(crate) async fn kill_sandboxes(&self) {
        let id = self.child.id().unwrap();
        let command = format!("kill -s KILL $(cat /proc/{id}/task/*/children)");
        let sent = Command::new("sh").args(["-c", &command]).status().await;
        assert!(sent.unwrap().success());
    }

    /// Waits for it to end by itself.
    #[cfg(unix)]
    pub(crate) async fn exit_code(&mut self) -> Option<i32> {
        let ended = tokio::time::timeout(std::time::Duration::from_secs(90), self.child.wait());
        ended.await.expect("it goes on running").unwrap().code()
    }

    /// SIGKILL.
    pub(crate) async fn kill(mut self) {
        self.child.kill().await.unwrap();
    }
}
