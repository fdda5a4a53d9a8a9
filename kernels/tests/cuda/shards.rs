//! Collectives between cards. Each test has a process of its own, for a machine with several.

use std::time::Duration;

use loraloom_kernels::{Backend, Cuda, CudaOptions, KernelError, Precision};

use super::refusals::other_machines;
use super::shard_steps::{Shard, batch, on_each};

fn open(count: usize) -> Result<Vec<Cuda>, KernelError> {
    Cuda::open_shards(CudaOptions::default(), count)
}

fn run_mixed_steps(shards: &[Cuda]) -> Result<(), KernelError> {
    let outcomes = on_each(shards, |rank, cuda| {
        let mut shard = Shard::new(cuda, rank, shards.len())?;
        shard.mixed_steps()?;
        // Each of the two sizes of decode is rehearsed once, recorded once and replayed twice.
        assert_eq!(shard.calls, 12 - 2 * 2);
        Ok(())
    });
    outcomes.into_iter().collect()
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn collectives_run_and_replay_and_the_cards_get_their_memory_back() {
    let child = || {
        let witness = Cuda::open(CudaOptions::default())?;
        let free = || witness.memory().map(|memory| memory.unwrap().free);
        let before = free()?;
        for count in 2..=4 {
            run_mixed_steps(&open(count)?)?;
            assert_eq!(free()?, before);
        }
        Ok(())
    };
    if let Some(run_on) = other_machines(child) {
        assert_eq!(run_on(&[("GPU_EMULATOR_DEVICES", "4")]), "Ok(())");
    }
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn a_shard_may_allocate_and_free_between_collectives() {
    let child = || {
        let outcomes = on_each(&open(3)?, |rank, cuda| {
            // The first shard hurries on, and the last one launches while the second is allocating.
            let meddle = || {
                std::thread::sleep(Duration::from_millis(20 * rank as u64));
                if rank == 1 {
                    cuda.new_buffer(1, 1, Precision::Full)?;
                }
                Ok(())
            };
            Shard::new(cuda, rank, 3)?.step(&batch(2, 20, true), meddle)
        });
        outcomes.into_iter().collect()
    };
    if let Some(run_on) = other_machines(child) {
        assert_eq!(run_on(&[("GPU_EMULATOR_DEVICES", "3")]), "Ok(())");
    }
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn shards_share_a_card_and_its_memory_where_nccl_allows_it() {
    let child = || {
        let shards = open(3)?;
        let mebibytes = |cuda: &Cuda| cuda.memory().unwrap().unwrap().total >> 20;
        assert!(shards.iter().map(mebibytes).eq([512, 1024, 512]));
        run_mixed_steps(&shards)
    };
    if let Some(run_on) = other_machines(child) {
        let settings = [
            ("GPU_EMULATOR_DEVICES", "2"),
            ("GPU_EMULATOR_MEMORY_MIB", "1024"),
            ("NCCL_MULTI_RANK_GPU_ENABLE", "1"),
        ];
        assert_eq!(run_on(&settings), "Ok(())");
    }
}
