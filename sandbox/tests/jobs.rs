//! This test program is its own sandbox, for the jobs of two modules.

use std::hint::black_box;
use std::time::Duration;

use loraloom_sandbox::{Failure, Job, Limits, Pool, register_jobs};
use serde::{Deserialize, Serialize};

const LIMITS: Limits = Limits {
    time: Duration::from_millis(500),
    memory: 64 << 20,
    kept_memory: 16 << 20,
};

#[derive(Serialize, Deserialize)]
enum Work {
    ProcessId,
    Spin,
    Allocate,
    Panic,
}

register_jobs!(Work);

impl Job for Work {
    type Output = u32;

    fn run(self) -> u32 {
        match self {
            Self::ProcessId => {}
            Self::Spin => while black_box(true) {},
            Self::Allocate => drop(black_box(vec![0u8; 4 * LIMITS.memory])),
            Self::Panic => panic!("on purpose"),
        }
        std::process::id()
    }
}

mod other {
    use super::*;

    #[derive(Serialize, Deserialize)]
    pub(super) struct Double(pub u32);

    register_jobs!(Double);

    impl Job for Double {
        type Output = u32;

        fn run(self) -> u32 {
            2 * self.0
        }
    }
}

#[test]
fn each_modules_jobs_run_in_a_process_that_is_used_again() {
    let pool = Pool::new();
    let id = pool.run(&Work::ProcessId, &mut { LIMITS }).unwrap();
    assert_ne!(id, std::process::id());
    assert_eq!(Pool::new().run(&other::Double(21), &mut { LIMITS }), Ok(42));
    assert_eq!(pool.run(&Work::ProcessId, &mut { LIMITS }), Ok(id));
}

#[test]
fn a_job_that_fails_gives_its_cause_and_the_next_is_served() {
    let pool = Pool::new();
    for (work, failure) in [
        (Work::Spin, Failure::Time),
        (Work::Allocate, Failure::Memory),
        (Work::Panic, Failure::Job("it is malformed".into())),
    ] {
        assert_eq!(pool.run(&work, &mut { LIMITS }), Err(failure));
        pool.run(&Work::ProcessId, &mut { LIMITS }).unwrap();
    }
}
