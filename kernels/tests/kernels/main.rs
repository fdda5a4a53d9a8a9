//! Every back end against the scalar reference.

mod cuda;

use std::io::Write;

use loraloom_kernels::conformance::Check;
use loraloom_kernels::{Backend, Cpu, CpuKernels, Dtype, KernelError};

/// Writes past the test harness's capture, so that a skip is never silent.
fn report_skip(cause: &impl std::fmt::Display) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let note = format!("skipped {test}: {cause}\n");
    std::io::stderr().write_all(note.as_bytes()).unwrap();
}

fn check(backend: Result<impl Backend, KernelError>, check: Check) {
    match backend {
        Ok(backend) => {
            let worst = check.run(&backend).unwrap();
            assert!(worst.passed(), "off by {} in {}", worst.error, worst.case);
        }
        Err(cause) => report_skip(&cause),
    }
}

/// One test for each check on each back end, so that a failure reads `avx2::sgmv`.
macro_rules! conforms {
    ($name:ident, $backend:expr) => {
        mod $name {
            use super::*;
            conforms!(@tests $backend; embed Embed, rotary_angles RotaryAngles, norm Norm,
                activate Activate, gemm Gemm, int8 Int8, sgmv Sgmv, attention Attention,
                replaced_outputs ReplacedOutputs, reused_pages ReusedPages, sampling Sampling);
        }
    };
    (@tests $backend:expr; $($test:ident $check:ident),*) => {
        $(#[test]
        fn $test() {
            check($backend, Check::$check);
        })*
    };
}

conforms!(avx512_bf16, Cpu::new(CpuKernels::Avx512Bf16, 2));
conforms!(avx2, Cpu::new(CpuKernels::Avx2, 3));
conforms!(neon, Cpu::new(CpuKernels::Neon, 2));
conforms!(portable, Cpu::new(CpuKernels::Portable, 1));
conforms!(portable_bf16, Cpu::new(CpuKernels::PortableBf16, 2));
conforms!(cuda_f16, cuda::open(Some(Dtype::F16)));
// bf16 on every card that has it.
conforms!(cuda_default, cuda::open(None));
