//! `loraloom selftest`: a table of each kernel's error against the scalar reference.

use anyhow::ensure;
use loraloom_engine::{EngineOptions, KvDtype, diagnostics};

use super::device::DeviceArgs;
use super::terminal;

pub(super) fn run(device: &DeviceArgs) -> anyhow::Result<()> {
    let (mut checks, mut failures) = (0, 0);
    // The FP8 cache's kernels are always checked. In the whole model they would round values near a
    // tie differently from the reference.
    let options = EngineOptions {
        kv_cache_dtype: KvDtype::Auto,
        ..device.engine_options()
    };
    let device = diagnostics::selftest(&options, |finding| {
        // A reader that has left does not change the verdict, so the checks go on.
        let row = |[check, error, allowed, result]: [&str; 4]| {
            _ = terminal::print(format!("{check:<18} {error:>9} {allowed:>9}  {result}"));
        };
        if checks == 0 {
            row(["check", "error", "allowed", "result"]);
        }
        checks += 1;
        failures += usize::from(!finding.passed());
        let result = match finding.passed() {
            true => "ok".into(),
            false => format!("FAILED in {}", finding.case),
        };
        let [error, allowed] = [finding.error, finding.tolerance].map(|it| format!("{it:.5}"));
        row([&finding.check, &error, &allowed, &result]);
    })?;
    ensure!(
        failures == 0,
        "{failures} of {checks} checks failed on {device}; do not serve on it"
    );
    terminal::print(format!("All {checks} checks passed on {device}."))
}
