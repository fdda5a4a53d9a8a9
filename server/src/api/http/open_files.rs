//! The process's limit on open files, of which each connection takes one.

use std::io;

/// For the database, uploads, loads and outgoing connections: a quarter of the limit, up to this.
const OTHER_FILES: usize = 1024;

/// How many of `wanted` connections fit, once the soft limit is raised as far as they need.
pub(crate) fn fit_connections(wanted: usize) -> io::Result<usize> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to a live `rlimit`, and the call does not keep it.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let raised = libc::rlimit {
        rlim_cur: limit.rlim_max.min((wanted + OTHER_FILES) as libc::rlim_t),
        ..limit
    };
    if raised.rlim_cur > limit.rlim_cur {
        // SAFETY: as above, and this call only reads it.
        if unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0 {
            limit = raised;
        }
    }
    let files = usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX);
    let fitting = wanted.min(files - OTHER_FILES.min(files / 4));
    if fitting < wanted {
        tracing::warn!(
            "a limit of {files} open files leaves room for {fitting} connections; raise \
             `ulimit -Hn` for more"
        );
    }
    Ok(fitting)
}
