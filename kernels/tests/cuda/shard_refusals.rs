//! Several cards that cannot start or go on: every shard says why, and none waits for ever.

use std::os::unix::fs::symlink;
use std::time::Duration;
use std::{env, fs};

use loraloom_kernels::{Backend, Cuda, CudaOptions, Dtype, KernelError};

use super::refusals::{assert_says, fresh_folder, other_machines, run_child};
use super::shard_steps::{Shard, batch, on_each};

const THREE_CARDS: (&str, &str) = ("GPU_EMULATOR_DEVICES", "3");
const SECOND_IS_FAULTY: (&str, &str) = ("GPU_EMULATOR_FAULTY_DEVICE", "1");
/// Only where nothing else can end a wait, so that the other tests show that something does.
const IMPATIENT: (&str, &str) = ("LORALOOM_TEST_IMPATIENT", "1");

fn open(dtype: Option<Dtype>) -> Result<Vec<Cuda>, KernelError> {
    let seconds = env::var_os(IMPATIENT.0).map_or(100, |_| 3);
    Cuda::open_shards_with_deadline(CudaOptions { dtype }, 3, Duration::from_secs(seconds))
}

/// Runs `work` on each shard until it fails, which all must do alike, and again at the next step.
fn common_failure(
    work: impl Fn(usize, &Cuda, &mut Shard<Cuda>) -> Result<(), KernelError> + Sync,
) -> Result<(), KernelError> {
    let errors = on_each(&open(None)?, |rank, cuda| {
        let mut shard = Shard::new(cuda, rank, 3)?;
        let first = work(rank, cuda, &mut shard);
        assert_eq!(shard.mixed_steps(), first);
        first
    });
    assert!(errors.iter().all(|it| *it == errors[0]), "{errors:?}");
    errors[0].clone()
}

fn run_steps() -> Result<(), KernelError> {
    common_failure(|_, _, shard| shard.mixed_steps())
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn a_machine_that_cannot_hold_the_shards_is_explained() {
    let Some(open_on) = other_machines(|| open(None).map(drop)) else {
        return;
    };
    let refuses = |settings: &[(&str, &str)], words: &[&str]| {
        let outcome = open_on(settings);
        assert_says(&outcome, &["Unsupported"]);
        assert_says(&outcome, words);
    };
    let two_cards = ("GPU_EMULATOR_DEVICES", "2");
    refuses(
        &[two_cards],
        &["need 3 GPUs", "only 2", "--tensor-parallel-size"],
    );
    refuses(
        &[THREE_CARDS, ("GPU_EMULATOR_CARD", "A100,A100,T4")],
        &["A100", "T4", "--dtype float16"],
    );
    refuses(
        &[THREE_CARDS, ("GPU_EMULATOR_NCCL", "21505")],
        &["version 2.15", "2.16 or later"],
    );
    let sharing = ("NCCL_MULTI_RANK_GPU_ENABLE", "1");
    refuses(
        &[two_cards, sharing, ("GPU_EMULATOR_NCCL", "22907")],
        &["version 2.29", "one GPU", "2.30 or later"],
    );
    let fault = |kind| ("GPU_EMULATOR_NCCL_FAULT", kind);
    refuses(
        &[THREE_CARDS, SECOND_IS_FAULTY, fault("error_at_init")],
        &["cannot connect", "system error` on GPU 1", "NCCL_DEBUG"],
    );
    refuses(
        &[THREE_CARDS, SECOND_IS_FAULTY, fault("error,2")],
        &["cannot connect", "system error` on GPU 1"],
    );
    refuses(
        &[
            THREE_CARDS,
            SECOND_IS_FAULTY,
            IMPATIENT,
            fault("absent_at_init"),
        ],
        &["cannot connect", "did not start within 3s"],
    );
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn unlike_cards_work_together_in_float16() {
    let child = || {
        let run = |rank, cuda: &Cuda| Shard::new(cuda, rank, 3)?.mixed_steps();
        on_each(&open(Some(Dtype::F16))?, run).into_iter().collect()
    };
    if let Some(run_on) = other_machines(child) {
        let cards = ("GPU_EMULATOR_CARD", "A100,T4");
        assert_eq!(run_on(&[THREE_CARDS, cards]), "Ok(())");
    }
}

#[test]
#[ignore = "needs tests/gpu/emulate, on a machine without NVIDIA's libraries"]
fn a_missing_library_is_named_and_nccls_wheel_is_found() {
    let Some(open_on) = other_machines(|| open(None).map(drop)) else {
        return;
    };
    let paths = env::var_os("LD_LIBRARY_PATH").unwrap();
    let stand_ins = env::split_paths(&paths).find(|folder| folder.join("libcuda.so").exists());
    let (stand_ins, wheels) = (stand_ins.unwrap(), fresh_folder("wheels"));
    let install = |wheel: &str, names: &[&str]| {
        let folder = wheels.join(wheel).join("lib");
        fs::create_dir_all(&folder).unwrap();
        for name in names {
            symlink(stand_ins.join(name), folder.join(name)).unwrap();
        }
        folder
    };
    // The stand-in NVRTC keeps its headers and its work beside itself.
    let names = [
        "libcuda.so",
        "libnvrtc.so",
        "libcublasLt.so",
        "device",
        "kernels",
    ];
    let folder = install("cu13", &names);
    let settings = [THREE_CARDS, ("LD_LIBRARY_PATH", folder.to_str().unwrap())];
    let words = ["Unsupported", "libnccl.so.2 was not found", "nvidia-nccl"];
    assert_says(&open_on(&settings), &words);
    install("nccl", &["libnccl.so.2"]);
    assert_eq!(open_on(&settings), "Ok(())");
    fs::remove_dir_all(wheels).unwrap();
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn one_failed_card_stops_every_shard_with_its_cause() {
    let Some(run_on) = other_machines(run_steps) else {
        return;
    };
    let stops = |fault, words: &[&str]| {
        let outcome = run_on(&[THREE_CARDS, SECOND_IS_FAULTY, fault]);
        assert_says(&outcome, &["Err(Device(", "GPU 1"]);
        assert_says(&outcome, words);
    };
    // The first kernel runs as a plain launch, and the sixth in a replay.
    for kernels in ["0", "5"] {
        let fault = ("GPU_EMULATOR_FAIL_AFTER", kernels);
        stops(fault, &["CUDA_ERROR_ILLEGAL_ADDRESS"]);
    }
    // One card alone would try each of these again.
    for calls in [
        "cuLaunchKernel,1,1",
        "cuStreamBeginCapture_v2,0,1",
        "cuGraphInstantiateWithFlags,0,1",
        "cuGraphLaunch,2,1",
    ] {
        let fault = ("GPU_EMULATOR_REFUSE", calls);
        stops(fault, &["CUDA_ERROR_INVALID_VALUE"]);
    }
    // Connecting takes six operations. The next is a plain launch, and the 30th is in a replay.
    for error in ["error,6", "error,29"] {
        let fault = ("GPU_EMULATOR_NCCL_FAULT", error);
        stops(fault, &["NCCL reported `unhandled system error`"]);
    }
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn a_rank_that_never_arrives_meets_the_deadline() {
    if let Some(run_on) = other_machines(run_steps) {
        let fault = ("GPU_EMULATOR_NCCL_FAULT", "absent,29");
        let outcome = run_on(&[THREE_CARDS, SECOND_IS_FAULTY, IMPATIENT, fault]);
        assert_says(&outcome, &["Err(Device(", "did not end within 3s"]);
    }
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn a_card_that_hangs_ends_the_process() {
    if other_machines(run_steps).is_some() {
        let fault = ("GPU_EMULATOR_HANG_AFTER", "5");
        let output = run_child(&[THREE_CARDS, SECOND_IS_FAULTY, IMPATIENT, fault]);
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        let words = ["no answer from GPU 1", "did not end within 3s"];
        assert_says(&String::from_utf8_lossy(&output.stderr), &words);
    }
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn an_abort_or_a_panic_stops_the_shards_that_wait() {
    let child = || {
        let aborted = common_failure(|rank, cuda, shard| {
            shard.step(&batch(2, 20, true), || {
                if rank == 2 {
                    cuda.abort();
                }
                Ok(())
            })
        });
        assert_eq!(aborted, Err(KernelError::another_shard_failed()));
        common_failure(|rank, _, shard| {
            let meddle = || match rank {
                2 => panic!("a planted bug"),
                _ => Ok(()),
            };
            let step = std::panic::AssertUnwindSafe(|| shard.step(&batch(2, 20, true), meddle));
            std::panic::catch_unwind(step).unwrap_or_else(|_| aborted.clone())
        })
    };
    if let Some(run_on) = other_machines(child) {
        assert_says(&run_on(&[THREE_CARDS]), &["another shard has stopped"]);
    }
}
