//! The driver's context, with its streams and events.
//!
//! cudarc's safe layer orders work by tracking every buffer's events, which graph capture forbids,
//! so this back end calls the driver directly and orders its two streams itself.

use std::ffi::CStr;
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self as cu, CUresult};

use super::card::Card;
use crate::error::Result;
use crate::{DeviceMemory, KernelError};

pub(super) fn error_name(status: CUresult) -> String {
    let mut name = null();
    // SAFETY: the driver stores either null or a pointer to a static C string.
    unsafe {
        cu::cuGetErrorName(status, &mut name);
        if name.is_null() {
            return format!("error {}", status as u32);
        }
        CStr::from_ptr(name).to_string_lossy().into_owned()
    }
}

/// Whether the context is lost, so that every later call would return `status` too.
fn is_sticky(status: CUresult) -> bool {
    use CUresult::*;
    matches!(
        status,
        CUDA_ERROR_DEINITIALIZED
            | CUDA_ERROR_ECC_UNCORRECTABLE
            | CUDA_ERROR_NVLINK_UNCORRECTABLE
            | CUDA_ERROR_ILLEGAL_ADDRESS
            | CUDA_ERROR_LAUNCH_TIMEOUT
            | CUDA_ERROR_CONTEXT_IS_DESTROYED
            | CUDA_ERROR_ASSERT
            | CUDA_ERROR_HARDWARE_STACK_ERROR
            | CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUDA_ERROR_MISALIGNED_ADDRESS
            | CUDA_ERROR_INVALID_ADDRESS_SPACE
            | CUDA_ERROR_INVALID_PC
            | CUDA_ERROR_LAUNCH_FAILED
    )
}

/// The card, as an error names it.
fn name_of(card: &Card, is_shard: bool) -> String {
    match is_shard {
        true => format!("GPU {} ({})", card.ordinal, card.name),
        false => format!("the {}", card.name),
    }
}

/// A queue of device work. It is valid for as long as the context or recorder that owns it.
#[derive(Clone, Copy)]
pub(super) struct Stream(pub cu::CUstream);

// SAFETY: the driver lets any thread use a stream.
unsafe impl Send for Stream {}
// SAFETY: as above, and it locks for itself.
unsafe impl Sync for Stream {}

/// The first fatal error. Later calls repeat it, because it names the cause.
pub(super) type Failure = Arc<OnceLock<KernelError>>;

pub(super) struct Context {
    pub card: Card,
    raw: cu::CUcontext,
    /// Runs the steps. It is never captured, so any thread may wait for it.
    pub compute: Stream,
    /// Copies adapters in.
    pub copies: Stream,
    failure: Failure,
    is_shard: bool,
}

// SAFETY: a context may be current on many threads at once, and every call makes it so first.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn open(card: Card) -> Result<Arc<Self>> {
        Self::new(card, Failure::default(), false)
    }

    /// A context that fails together with all that have the same `failure`.
    pub(super) fn open_shard(card: Card, failure: &Failure) -> Result<Arc<Self>> {
        Self::new(card, Arc::clone(failure), true)
    }

    fn new(card: Card, failure: Failure, is_shard: bool) -> Result<Arc<Self>> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a live local.
        let status = unsafe { cu::cuDevicePrimaryCtxRetain(&mut raw, card.device) };
        if status != CUresult::CUDA_SUCCESS {
            return Err(KernelError::Unsupported(format!(
                "cannot start on {}: {}; see with `nvidia-smi` whether other processes hold it or \
                 its memory",
                name_of(&card, is_shard),
                error_name(status)
            )));
        }
        let mut context = Self {
            card,
            raw,
            compute: Stream(null_mut()),
            copies: Stream(null_mut()),
            failure,
            is_shard,
        };
        context.compute = context.new_stream()?;
        context.copies = context.new_stream()?;
        Ok(Arc::new(context))
    }

    pub(super) fn name(&self) -> String {
        name_of(&self.card, self.is_shard)
    }

    pub(super) fn new_stream(&self) -> Result<Stream> {
        let (mut raw, flags) = (null_mut(), cu::CUstream_flags::CU_STREAM_NON_BLOCKING);
        // SAFETY: the pointer is to a live local.
        let create = || unsafe { cu::cuStreamCreate(&mut raw, flags as _) };
        self.call("creating a stream", create)?;
        Ok(Stream(raw))
    }

    /// Makes the context current on this thread, unless the device has failed.
    pub(super) fn enter(&self) -> Result<()> {
        if let Some(cause) = self.failure.get() {
            return Err(cause.clone());
        }
        self.check("selecting the GPU", self.make_current())
    }

    pub(super) fn make_current(&self) -> CUresult {
        // SAFETY: the context is retained until `self` is dropped.
        unsafe { cu::cuCtxSetCurrent(self.raw) }
    }

    /// Makes one driver call. Only a sticky error is fatal.
    pub(super) fn call(&self, doing: &str, call: impl FnOnce() -> CUresult) -> Result<()> {
        self.enter()?;
        self.check(doing, call())
    }

    pub(super) fn check(&self, doing: &str, status: CUresult) -> Result<()> {
        match status {
            CUresult::CUDA_SUCCESS => Ok(()),
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(self.out_of_memory(doing)),
            _ if is_sticky(status) => Err(self.fail(doing, status)),
            _ => Err(self.transient_error(doing, &error_name(status))),
        }
    }

    /// For memory that the driver or a library takes for itself, in amounts it does not tell.
    pub(super) fn out_of_memory(&self, doing: &str) -> KernelError {
        KernelError::Transient(format!(
            "{} ran out of memory while {doing}; lower --gpu-memory-utilization, or stop other \
             processes that use it",
            self.name()
        ))
    }

    pub(super) fn transient_error(&self, doing: &str, error: &str) -> KernelError {
        KernelError::Transient(format!("{} reported {error} while {doing}", self.name()))
    }

    fn fail(&self, doing: &str, status: CUresult) -> KernelError {
        let describe = || {
            let cause = self.transient_error(doing, &error_name(status));
            KernelError::Device(format!("{cause}; the process must be restarted"))
        };
        self.failure.get_or_init(describe).clone()
    }

    /// Any error in a wait is fatal, since nobody can tell which of the queued work was done.
    fn wait(&self, wait: impl FnOnce() -> CUresult) -> Result<()> {
        self.enter()?;
        match wait() {
            CUresult::CUDA_SUCCESS => Ok(()),
            status => Err(self.fail("running queued work", status)),
        }
    }

    pub(super) fn wait_for(&self, stream: Stream) -> Result<()> {
        // SAFETY: a `Stream` is valid while in use.
        self.wait(|| unsafe { cu::cuStreamSynchronize(stream.0) })
    }

    /// Waits for `streams` before something they may use is freed. A failed device runs nothing
    /// more, so errors do not matter, and the next call meets them again.
    pub(super) fn drain(&self, streams: &[Stream]) {
        self.make_current();
        for stream in streams {
            // SAFETY: a `Stream` is valid while in use.
            unsafe { cu::cuStreamSynchronize(stream.0) };
        }
    }

    pub(super) fn memory(&self) -> Result<DeviceMemory> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are to live locals.
        let ask = || unsafe { cu::cuMemGetInfo_v2(&mut free, &mut total) };
        self.call("measuring free memory", ask)?;
        Ok(DeviceMemory {
            free: free / self.card.sharers,
            total: total / self.card.sharers,
            is_unified: self.card.is_integrated,
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.make_current();
        for stream in [self.compute, self.copies] {
            if !stream.0.is_null() {
                // SAFETY: everything that uses the stream holds the context, so none is left.
                unsafe { cu::cuStreamDestroy_v2(stream.0) };
            }
        }
        // SAFETY: this balances the retain in `new`.
        unsafe { cu::cuDevicePrimaryCtxRelease_v2(self.card.device) };
    }
}

/// An object of the driver's or of cuBLASLt's, which is destroyed before its context.
pub(super) struct Owned<T, Status = CUresult> {
    pub raw: *mut T,
    destroy: unsafe fn(*mut T) -> Status,
    pub context: Arc<Context>,
}

// SAFETY: both libraries let any thread use their objects.
unsafe impl<T, Status> Send for Owned<T, Status> {}
// SAFETY: the driver locks for itself, and cuBLASLt's objects do not change once they are set up.
unsafe impl<T, Status> Sync for Owned<T, Status> {}

impl<T, Status> Owned<T, Status> {
    /// # Safety
    /// `destroy` must be the right way to end what `create` stores when it succeeds.
    pub(super) unsafe fn new(
        context: &Arc<Context>,
        create: impl FnOnce(&mut *mut T) -> Result<()>,
        destroy: unsafe fn(*mut T) -> Status,
    ) -> Result<Self> {
        let mut raw = null_mut();
        context.enter()?;
        create(&mut raw)?;
        Ok(Self {
            raw,
            destroy,
            context: Arc::clone(context),
        })
    }
}

impl<T, Status> Drop for Owned<T, Status> {
    fn drop(&mut self) {
        self.context.make_current();
        // SAFETY: the caller of `new` vouched for `destroy`, and this is the only owner.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// A point in a stream. Until it is first recorded, it counts as reached.
pub(super) struct Event(Owned<cu::CUevent_st>);

impl Event {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let flags = cu::CUevent_flags::CU_EVENT_DISABLE_TIMING as _;
        // SAFETY: the two calls are a pair, and `raw` is a live reference.
        let event = unsafe {
            let create =
                |raw: &mut _| context.check("creating an event", cu::cuEventCreate(raw, flags));
            Owned::new(context, create, cu::cuEventDestroy_v2)
        };
        event.map(Self)
    }

    pub(super) fn record(&self, stream: Stream) -> Result<()> {
        // SAFETY: both handles are live.
        let record = || unsafe { cu::cuEventRecord(self.0.raw, stream.0) };
        self.0.context.call("recording an event", record)
    }

    /// Makes later work on `stream` wait for this point. The host does not wait.
    pub(super) fn make_wait(&self, stream: Stream) -> Result<()> {
        // SAFETY: both handles are live.
        let wait = || unsafe { cu::cuStreamWaitEvent(stream.0, self.0.raw, 0) };
        self.0.context.call("ordering two streams", wait)
    }

    /// Blocks until the point is reached.
    pub(super) fn wait(&self) -> Result<()> {
        // SAFETY: the handle is live.
        (self.0.context).wait(|| unsafe { cu::cuEventSynchronize(self.0.raw) })
    }
}
