//! The inside of a sandbox process.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::catch_unwind;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Header, Job, Usage, push_line};

/// The variable that makes this executable a sandbox process. It names the module whose jobs it
/// runs.
pub(crate) const MODULE_VARIABLE: &str = "LORALOOM_SANDBOX_JOBS";

/// Memory is measured only after a job that took this long. Measuring takes longer than an ordinary
/// job, and a quicker job cannot allocate much.
const MEASURED_FROM: Duration = Duration::from_millis(2);

/// Runs one kind of job.
pub struct Handler {
    name: &'static str,
    /// From the job's line of JSON to the output's.
    run: fn(Vec<u8>) -> Vec<u8>,
}

impl Handler {
    pub fn of<J: Job>() -> Self {
        let (name, run) = (J::NAME, run::<J>);
        Self { name, run }
    }
}

fn run<J: Job>(line: Vec<u8>) -> Vec<u8> {
    let run = move || {
        let job: J = serde_json::from_slice(&line).map_err(|cause| cause.to_string())?;
        drop(line);
        Ok(job.run())
    };
    let output = catch_unwind(run).unwrap_or_else(|_| Err("it is malformed".to_owned()));
    let mut reply = Vec::new();
    push_line(&mut reply, &output);
    reply
}

/// In a sandbox process for `module`, serves jobs until the parent closes the socket, and exits.
pub fn serve_if_child(module: &str, handlers: &[Handler]) {
    if std::env::var_os(MODULE_VARIABLE).is_some_and(|wanted| wanted == module) {
        std::process::exit(serve(handlers).is_err().into());
    }
}

fn serve(handlers: &[Handler]) -> io::Result<()> {
    // SAFETY: none of these installs a handler.
    unsafe {
        // A terminal and systemd signal all of a server's processes, but it needs its sandboxes
        // to finish the requests in flight.
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        libc::signal(libc::SIGTERM, libc::SIG_IGN);
        libc::signal(libc::SIGPROF, libc::SIG_DFL);
    }
    set_soft_limit(Resource::Core, 0)?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut reader = BufReader::new(&socket);
    let mut read_line = || {
        let mut line = Vec::new();
        reader.read_until(b'\n', &mut line).map(|_| line)
    };
    let at_start = address_space()?;
    let mut held = at_start;
    loop {
        let Header { job, limits } = serde_json::from_slice(&read_line()?)?;
        let handler = handlers.iter().find(|handler| handler.name == job);
        let Handler { run, .. } = handler.ok_or(io::ErrorKind::Unsupported)?;
        let started = cpu_time();
        set_soft_limit(Resource::As, held.saturating_add(limits.memory))?;
        limit_cpu_time(limits.time)?;
        let mut reply = run(read_line()?);
        let time = cpu_time() - started;
        limit_cpu_time(Duration::from_secs(60))?;
        if time >= MEASURED_FROM {
            (&socket).write_all(&std::mem::take(&mut reply))?;
            held = address_space()?;
        }
        let kept_memory = held.saturating_sub(at_start);
        push_line(&mut reply, &Usage { time, kept_memory });
        (&socket).write_all(&reply)?;
    }
}

fn set_soft_limit(resource: Resource, limit: usize) -> io::Result<()> {
    let maximum = getrlimit(resource).maximum;
    let current = Some(maximum.unwrap_or(u64::MAX).min(limit as u64));
    Ok(setrlimit(resource, Rlimit { current, maximum })?)
}

/// Has the kernel send SIGPROF, which ends the process, once it has used this much more CPU time.
fn limit_cpu_time(time: Duration) -> io::Result<()> {
    let timeval = |time: Duration| libc::timeval {
        tv_sec: time.as_secs() as _,
        tv_usec: time.subsec_micros() as _,
    };
    let timer = libc::itimerval {
        it_interval: timeval(Duration::ZERO),
        // Zero would switch the timer off.
        it_value: timeval(time.max(Duration::from_micros(1))),
    };
    // SAFETY: `timer` outlives the call, and the old value's pointer may be null.
    match unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// In bytes.
fn address_space() -> io::Result<usize> {
    let (mut system, pid) = (System::new(), Pid::from_u32(std::process::id()));
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    let process = system.process(pid).ok_or(io::ErrorKind::NotFound)?;
    Ok(process.virtual_memory() as usize)
}
