//! One model on several cards, which NCCL connects.
//!
//! Invariants:
//! - Each shard has a context and a communicator of its own, and one thread drives its step.
//! - Collectives are in flight only inside a step. While one runs, only the threads that drive it
//!   allocate, free or load code; adapters' copies do none of these.
//! - All shards record and replay the same graphs in the same steps.
//! - The first failure stops every shard, and none waits for ever.

mod communicator;
mod group;
mod link;
mod nccl;
mod watchdog;

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::card::Card;
use super::context::{Context, Failure};
use super::memory::Allocation;
use super::{Cuda, CudaOptions};
use crate::error::Result;
use crate::{Dtype, KernelError};
use communicator::{Communicator, Parcel};
use group::Group;
pub(super) use link::Link;
use nccl::{Nccl, UniqueId};
pub(super) use watchdog::Watchdog;

/// Far longer than NCCL takes to start on eight cards, or a step that has to compile its kernels.
const DEADLINE: Duration = Duration::from_secs(180);
/// With this set to 1, NCCL lets ranks share a card, which serves only to test it.
const SHARING_VARIABLE: &str = "NCCL_MULTI_RANK_GPU_ENABLE";
const FIRST_NCCL_TO_SHARE: i32 = 23_000;
/// The floats of the first all-reduces. NCCL chooses an algorithm by the size.
const WARM_UP_COUNTS: [usize; 5] = [1 << 8, 1 << 13, 1 << 16, 1 << 19, 1 << 22];

impl Cuda {
    /// One back end on each of the first `count` visible cards, for a tensor-parallel model.
    pub fn open_shards(options: CudaOptions, count: usize) -> Result<Vec<Self>> {
        Self::open_shards_with_deadline(options, count, DEADLINE)
    }

    /// The shards fail if connecting them, or any step, takes longer than `deadline`.
    pub fn open_shards_with_deadline(
        options: CudaOptions,
        count: usize,
        deadline: Duration,
    ) -> Result<Vec<Self>> {
        if count == 1 {
            return Ok(vec![Self::open(options)?]);
        }
        let cards = find_cards(count)?;
        let dtype = choose_dtype(&cards, options.dtype)?;
        let nccl = Nccl::find()?;
        if cards[0].sharers > 1 {
            nccl.require_version(FIRST_NCCL_TO_SHARE, "several shards on one GPU")?;
        }
        let failure = Failure::default();
        let open = |card| Self::on(Context::open_shard(card, &failure)?, dtype);
        let mut shards = cards.into_iter().map(open).collect::<Result<Vec<_>>>()?;

        let communicators = shards.iter().map(|it| Communicator::new(nccl, &it.context));
        let group = Arc::new(Group::new(communicators.collect(), failure));
        let watchdog = Arc::new(Watchdog::start(&group, deadline)?);
        connect(nccl, &group, deadline).map_err(|cause| not_connected(group.fail(cause)))?;
        for (rank, shard) in shards.iter_mut().enumerate() {
            shard.link = Some(Link::new(&group, &watchdog, rank, &shard.module)?);
        }
        Ok(shards)
    }
}

fn find_cards(count: usize) -> Result<Vec<Card>> {
    let visible = Card::count()?;
    let may_share = std::env::var_os(SHARING_VARIABLE).is_some_and(|value| value == "1");
    if count > visible && !may_share {
        return Err(KernelError::Unsupported(format!(
            "{count} shards need {count} GPUs, but the NVIDIA driver sees only {visible}; lower \
             --tensor-parallel-size, or check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
        )));
    }
    let find = |rank: usize| {
        let ordinal = rank % visible;
        let sharers = (ordinal..count).step_by(visible).count();
        Card::find(ordinal).map(|card| Card { sharers, ..card })
    };
    (0..count).map(find).collect()
}

fn choose_dtype(cards: &[Card], wanted: Option<Dtype>) -> Result<Dtype> {
    let dtype = cards[0].choose_dtype(wanted)?;
    for card in cards {
        if card.choose_dtype(wanted)? != dtype {
            return Err(KernelError::Unsupported(format!(
                "only one of the {} and the {} has bfloat16; use --dtype float16, or choose GPUs \
                 of one kind with CUDA_VISIBLE_DEVICES",
                cards[0].name, card.name
            )));
        }
    }
    Ok(dtype)
}

fn not_connected(cause: KernelError) -> KernelError {
    let KernelError::Device(cause) = cause else {
        return cause;
    };
    KernelError::Unsupported(format!(
        "cannot connect the GPUs: {cause}; NCCL_DEBUG=WARN shows more. A container may need \
         `--shm-size 1g`, and a machine whose GPUs cannot reach each other NCCL_P2P_DISABLE=1"
    ))
}

/// A rank whose peer has failed may never return from NCCL, so these threads are not joined.
fn connect(nccl: &Nccl, group: &Arc<Group>, deadline: Duration) -> Result<()> {
    let (id, ranks, start) = (nccl.unique_id()?, group.communicators.len(), Instant::now());
    let (finished, outcomes) = mpsc::channel();
    for rank in 0..ranks {
        let (group, finished) = (Arc::clone(group), finished.clone());
        watchdog::spawn("NCCL start", move || {
            let outcome = join(&group, id, rank);
            drop(group);
            let _ = finished.send(outcome);
        })?;
    }
    for _ in 0..ranks {
        let outcome = outcomes.recv_timeout(deadline.saturating_sub(start.elapsed()));
        let late = |_| KernelError::Device(format!("NCCL did not start within {deadline:?}"));
        outcome.map_err(late)??;
    }
    Ok(())
}

fn join(group: &Group, id: UniqueId, rank: usize) -> Result<()> {
    let communicator = &group.communicators[rank];
    let bytes = WARM_UP_COUNTS[WARM_UP_COUNTS.len() - 1] * size_of::<f32>();
    let memory = Allocation::new(&communicator.context, bytes, "connecting the GPUs")?;
    communicator.join(id, rank, group.communicators.len())?;
    group.run(rank, || warm_up(group, rank, &memory))
}

/// NCCL makes each connection at its first use, which takes device memory and may not happen in a
/// capture. So every kind of collective runs here, before either matters.
fn warm_up(group: &Group, rank: usize, memory: &Allocation) -> Result<()> {
    let (communicator, ranks) = (&group.communicators[rank], group.communicators.len());
    let stream = communicator.context.compute;
    memory.fill(0)?;
    for count in WARM_UP_COUNTS {
        let address = memory.span(0, count * size_of::<f32>());
        // SAFETY: `span` checked the range, which is freed only once the stream is idle.
        let sum = || unsafe { communicator.all_reduce(stream, address, count, Dtype::F32) };
        group.together(rank, sum)?;
    }
    let count = WARM_UP_COUNTS[0];
    let parcel = |peer| Parcel {
        peer,
        address: memory.span(peer * count * size_of::<f32>(), count * size_of::<f32>()),
        count,
    };
    let peers = if rank == 0 { 1..ranks } else { 0..1 };
    let parcels = Vec::from_iter(peers.map(parcel));
    // SAFETY: `span` checked each range, which is freed only once the stream is idle.
    let gather = || unsafe { communicator.transfer(stream, rank > 0, &parcels) };
    group.together(rank, gather)
}
