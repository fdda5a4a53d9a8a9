//! One rank's NCCL communicator.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::nccl::{Handle, Nccl, SUCCESS, SUM, Status, UniqueId, data_type};
use crate::cuda::context::{Context, Stream};
use crate::cuda::memory::Address;
use crate::error::Result;
use crate::{Dtype, KernelError};

/// Null before the rank has joined, and once it is aborted.
struct Joined(Handle);

// SAFETY: NCCL lets any thread use a communicator, if only one does so at a time.
unsafe impl Send for Joined {}

/// Floats that go to or come from the rank `peer`.
pub(super) struct Parcel {
    pub peer: usize,
    pub address: Address,
    pub count: usize,
}

pub(super) struct Communicator {
    nccl: &'static Nccl,
    pub context: Arc<Context>,
    joined: Mutex<Joined>,
}

impl Communicator {
    pub(super) fn new(nccl: &'static Nccl, context: &Arc<Context>) -> Self {
        Self {
            nccl,
            context: Arc::clone(context),
            joined: Mutex::new(Joined(null_mut())),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Joined> {
        self.joined.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check(&self, status: Status) -> Result<()> {
        match status {
            SUCCESS => Ok(()),
            _ => (self.nccl).check(&format!("on {}", self.context.name()), status),
        }
    }

    /// Returns only when all `ranks` have called it, each on a thread of its own.
    pub(super) fn join(&self, id: UniqueId, rank: usize, ranks: usize) -> Result<()> {
        // NCCL takes the device whose context is current.
        self.context.enter()?;
        let (mut handle, ranks, rank) = (null_mut(), ranks as c_int, rank as c_int);
        // SAFETY: the pointer is to a live local.
        self.check(unsafe { (self.nccl.init_rank)(&mut handle, ranks, id, rank) })?;
        self.lock().0 = handle;
        Ok(())
    }

    fn call(&self, call: impl FnOnce(Handle) -> Status) -> Result<()> {
        self.context.enter()?;
        let joined = self.lock();
        if joined.0.is_null() {
            return Err(KernelError::another_shard_failed());
        }
        self.check(call(joined.0))
    }

    /// Queues a sum in place.
    ///
    /// # Safety
    /// `address` must hold `count` values until the stream has run it.
    pub(super) unsafe fn all_reduce(
        &self,
        stream: Stream,
        address: Address,
        count: usize,
        dtype: Dtype,
    ) -> Result<()> {
        let dtype = data_type(dtype);
        // SAFETY: the handles are live, and the caller vouches for the memory.
        self.call(|handle| unsafe {
            (self.nccl.all_reduce)(address, address, count, dtype, SUM, handle, stream.0)
        })
    }

    /// Queues the parcels as one group, so that they travel side by side.
    ///
    /// # Safety
    /// Each parcel's address must hold its count of floats until the stream has run it.
    pub(super) unsafe fn transfer(
        &self,
        stream: Stream,
        is_sender: bool,
        parcels: &[Parcel],
    ) -> Result<()> {
        let (nccl, floats) = (self.nccl, data_type(Dtype::F32));
        let transfer = if is_sender { nccl.send } else { nccl.receive };
        // SAFETY: the handles are live, and the caller vouches for the memory.
        self.call(|handle| unsafe {
            // A group must end whatever happens inside it.
            let mut statuses = vec![(nccl.group_start)()];
            for parcel in parcels {
                let (address, count, peer) = (parcel.address, parcel.count, parcel.peer as c_int);
                statuses.push(transfer(address, count, floats, peer, handle, stream.0));
            }
            statuses.push((nccl.group_end)());
            let failure = statuses.into_iter().find(|&status| status != SUCCESS);
            failure.unwrap_or(SUCCESS)
        })
    }

    /// Reports what has gone wrong since the calls returned. It never waits for a call in progress.
    pub(super) fn poll(&self) -> Result<()> {
        let Some(joined) = self.joined.try_lock().ok().filter(|it| !it.0.is_null()) else {
            return Ok(());
        };
        let mut status = SUCCESS;
        // SAFETY: the handle is live, and the pointer is to a live local.
        self.check(unsafe { (self.nccl.get_async_error)(joined.0, &mut status) })?;
        self.check(status)
    }

    /// Makes the rank's kernels end at once, and frees the communicator. It returns only after every
    /// graph that holds one of those kernels has been destroyed.
    pub(super) fn abort(&self) {
        let handle = std::mem::replace(&mut self.lock().0, null_mut());
        if !handle.is_null() {
            self.context.make_current();
            // SAFETY: the handle is live, and no other thread can reach it any more.
            unsafe { (self.nccl.abort)(handle) };
        }
    }
}
