//! One sandbox process, as the server sees it.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::child::MODULE_VARIABLE;
use crate::{Failure, Usage};

/// The cap on CPU time never ends a process that gets none, such as a stopped one. This does.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(120);

/// The only variables that a process inherits, since others hold secrets. A template's
/// `strftime_now` needs the time zone.
const VARIABLES: [&str; 3] = ["TZ", "TZDIR", "LD_LIBRARY_PATH"];

pub(crate) struct Process {
    child: Child,
    socket: BufReader<UnixStream>,
}

impl Process {
    pub(crate) fn start(module: &str) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(SOCKET_TIMEOUT))?;
        ours.set_write_timeout(Some(SOCKET_TIMEOUT))?;
        let variables = VARIABLES.map(|name| Some((name, std::env::var_os(name)?)));
        let child = Command::new(executable()?)
            .arg0("loraloom-sandbox")
            .env_clear()
            .envs(variables.into_iter().flatten())
            .env(MODULE_VARIABLE, module)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let socket = BufReader::new(ours);
        Ok(Self { child, socket })
    }

    /// Sends a header and a job, and gives the output's line. After an error the process is gone.
    pub(crate) fn exchange(&mut self, request: &[u8]) -> Result<(Vec<u8>, Usage), Failure> {
        let mut exchange = || {
            self.socket.get_mut().write_all(request)?;
            let (mut output, mut usage) = (Vec::new(), Vec::new());
            self.socket.read_until(b'\n', &mut output)?;
            self.socket.read_until(b'\n', &mut usage)?;
            io::Result::Ok((output, serde_json::from_slice(&usage)?))
        };
        exchange().map_err(|_| self.cause_of_death())
    }

    fn cause_of_death(&mut self) -> Failure {
        // A process that has closed its socket already has its status, and this does not change it.
        let _ = self.child.kill();
        match self.child.wait() {
            Ok(status) => match status.signal() {
                Some(libc::SIGPROF) => Failure::Time,
                // A failed allocation aborts, and a full stack faults.
                Some(libc::SIGABRT | libc::SIGSEGV | libc::SIGBUS) => Failure::Memory,
                _ => Failure::Unavailable(status.to_string()),
            },
            Err(cause) => Failure::Unavailable(cause.to_string()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// On Linux it is the file that is running, even after an upgrade has replaced it on disk.
fn executable() -> io::Result<PathBuf> {
    match cfg!(target_os = "linux") {
        true => Ok("/proc/self/exe".into()),
        false => std::env::current_exe(),
    }
}
