//! Tries a new adapter's regexes in the sandbox, since compiling one can take any time.

use std::time::Duration;

use loraloom_sandbox::{Failure, Job, Limits, Pool, register_jobs};
use serde::{Deserialize, Serialize};

use super::config::{AdapterConfig, CONFIG_FILE};
use super::patterns::Patterns;
use super::state_dict::StateDict;
use super::{AdapterError, Result};

static POOL: Pool = Pool::new();

/// Kept low, because every later load matches the regexes again, outside the sandbox.
const LIMITS: Limits = Limits {
    time: Duration::from_millis(300),
    memory: 64 << 20,
    kept_memory: 16 << 20,
};

/// With a pair for each expert an adapter has tens of thousands of modules. Each full thousand adds
/// this much to the limits.
const TIME_FOR_A_THOUSAND_MODULES: Duration = Duration::from_millis(50);
const MEMORY_FOR_A_THOUSAND_MODULES: usize = 512 << 10;

#[derive(Serialize, Deserialize)]
struct MatchPatterns {
    regexes: Vec<String>,
    modules: Vec<String>,
}

register_jobs!(MatchPatterns);

impl Job for MatchPatterns {
    type Output = ();

    /// Matches each regex against every module, which is the worst case of a load. Errors are dropped,
    /// because the load itself reports them.
    fn run(self) {
        let modules = Vec::from_iter(self.modules.iter().map(String::as_str));
        for regex in self.regexes {
            _ = Patterns::new("", vec![(regex, ())]).and_then(|one| one.resolve(&modules, ()));
        }
    }
}

pub(super) fn check(config: &AdapterConfig, saved: &StateDict) -> Result<()> {
    let modules = saved.adapted_modules().into_iter();
    let job = MatchPatterns {
        regexes: [
            config.rank_pattern.regexes(),
            config.alpha_pattern.regexes(),
        ]
        .concat(),
        modules: modules
            .map(|name| config.pattern_name(saved.trainer_name(name)))
            .collect(),
    };
    if job.regexes.is_empty() {
        return Ok(());
    }
    let thousands = job.modules.len() / 1000;
    let mut limits = Limits {
        time: LIMITS.time + TIME_FOR_A_THOUSAND_MODULES * thousands as u32,
        memory: LIMITS.memory + MEMORY_FOR_A_THOUSAND_MODULES * thousands,
        ..LIMITS
    };
    match POOL.run(&job, &mut limits) {
        Ok(()) => Ok(()),
        Err(cause @ Failure::Unavailable(_)) => Err(AdapterError::Sandbox(cause.to_string())),
        Err(cause) => Err(AdapterError::Config(format!(
            "{CONFIG_FILE}: a regex in `rank_pattern` or `alpha_pattern` cannot be used, as {cause}; simplify the keys, or name the modules"
        ))),
    }
}
