//! Finds NCCL, which only a model with several shards needs. The types follow nccl.h.
//!
//! cudarc has bindings too, but never tries `libnccl.so.2`, the one name that is installed.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cudarc::driver::sys::CUstream;
use cudarc::nvrtc::sys as nvrtc;
use libloading::Library;

use crate::cuda::memory::Address;
use crate::error::Result;
use crate::{Dtype, KernelError};

const NAME: &str = "libnccl.so.2";
/// Versions are 10000 · major + 100 · minor + patch.
const OLDEST_VERSION: c_int = 21_600;

/// `ncclComm_t`.
pub(super) type Handle = *mut c_void;
/// `ncclResult_t`.
pub(super) type Status = c_int;

pub(super) const SUCCESS: Status = 0;
/// `ncclSum`.
pub(super) const SUM: c_int = 0;

/// `ncclDataType_t`.
pub(super) fn data_type(dtype: Dtype) -> c_int {
    match dtype {
        Dtype::F16 => 6,
        Dtype::F32 => 7,
        Dtype::Bf16 => 9,
    }
}

/// `ncclUniqueId`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct UniqueId([u8; 128]);

/// `ncclSend` and `ncclRecv`: the memory, its count and type, and the peer.
type Transfer = unsafe extern "C" fn(Address, usize, c_int, c_int, Handle, CUstream) -> Status;

pub(super) struct Nccl {
    version: c_int,
    get_unique_id: unsafe extern "C" fn(*mut UniqueId) -> Status,
    get_error_string: unsafe extern "C" fn(Status) -> *const c_char,
    get_last_error: unsafe extern "C" fn(Handle) -> *const c_char,
    pub init_rank: unsafe extern "C" fn(*mut Handle, c_int, UniqueId, c_int) -> Status,
    pub get_async_error: unsafe extern "C" fn(Handle, *mut Status) -> Status,
    pub abort: unsafe extern "C" fn(Handle) -> Status,
    pub all_reduce:
        unsafe extern "C" fn(Address, Address, usize, c_int, c_int, Handle, CUstream) -> Status,
    pub send: Transfer,
    pub receive: Transfer,
    pub group_start: unsafe extern "C" fn() -> Status,
    pub group_end: unsafe extern "C" fn() -> Status,
    /// Keeps the functions above loaded.
    _library: Library,
}

impl Nccl {
    /// A [`Card`](crate::cuda::card::Card) must have been found first.
    pub(super) fn find() -> Result<&'static Self> {
        static FOUND: OnceLock<Result<Nccl>> = OnceLock::new();
        FOUND.get_or_init(Self::load).as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        // SAFETY: loading NVIDIA's library runs only its own initialisers.
        let open = |path: PathBuf| unsafe { Library::new(path) }.ok();
        let library = candidates().into_iter().find_map(open).ok_or_else(|| {
            KernelError::Unsupported(format!(
                "several GPUs need NCCL, but {NAME} was not found; install NVIDIA's libnccl2 \
                 package or its nvidia-nccl wheel and put its folder on LD_LIBRARY_PATH, or use \
                 --tensor-parallel-size 1"
            ))
        })?;
        let mut version = 0;
        // SAFETY: each function has the type that nccl.h declares, `_library` keeps it loaded, and
        // the pointer is to a live local.
        let nccl = unsafe {
            let get_version: unsafe extern "C" fn(*mut c_int) -> Status =
                function(&library, "ncclGetVersion")?;
            get_version(&mut version);
            Self {
                version,
                get_unique_id: function(&library, "ncclGetUniqueId")?,
                get_error_string: function(&library, "ncclGetErrorString")?,
                get_last_error: function(&library, "ncclGetLastError")?,
                init_rank: function(&library, "ncclCommInitRank")?,
                get_async_error: function(&library, "ncclCommGetAsyncError")?,
                abort: function(&library, "ncclCommAbort")?,
                all_reduce: function(&library, "ncclAllReduce")?,
                send: function(&library, "ncclSend")?,
                receive: function(&library, "ncclRecv")?,
                group_start: function(&library, "ncclGroupStart")?,
                group_end: function(&library, "ncclGroupEnd")?,
                _library: library,
            }
        };
        nccl.require_version(OLDEST_VERSION, "several GPUs")?;
        Ok(nccl)
    }

    pub(super) fn require_version(&self, oldest: c_int, purpose: &str) -> Result<()> {
        if self.version >= oldest {
            return Ok(());
        }
        let name = |version: c_int| format!("{}.{}", version / 10_000, version / 100 % 100);
        Err(KernelError::Unsupported(format!(
            "the NCCL that was found is version {}; for {purpose}, install {} or later",
            name(self.version),
            name(oldest)
        )))
    }

    /// Names a new communicator, for all of its ranks.
    pub(super) fn unique_id(&self) -> Result<UniqueId> {
        let mut id = UniqueId([0; 128]);
        // SAFETY: the pointer is to a live local.
        self.check("at its start", unsafe { (self.get_unique_id)(&mut id) })?;
        Ok(id)
    }

    /// Every error of NCCL's is fatal, since the other ranks may have gone ahead.
    pub(super) fn check(&self, place: &str, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: both return C strings in static memory, and the second ignores its argument.
        let [error, detail] = unsafe {
            let last = (self.get_last_error)(std::ptr::null_mut());
            [(self.get_error_string)(status), last].map(|it| CStr::from_ptr(it).to_string_lossy())
        };
        let mut cause = format!("NCCL reported `{error}` {place}");
        if !detail.trim().is_empty() {
            cause += &format!(" ({})", detail.trim());
        }
        Err(KernelError::Device(cause))
    }
}

/// # Safety
/// `F` must be the function's type.
unsafe fn function<F: Copy>(library: &Library, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type.
    let found = unsafe { library.get::<F>(name.as_bytes()) };
    found.map(|symbol| *symbol).map_err(|_| {
        KernelError::Unsupported(format!(
            "the NCCL that was found has no `{name}`; install a newer one"
        ))
    })
}

/// The loader's own path comes first. NVIDIA's wheels put NCCL in `nvidia/nccl/lib`, and NVRTC in
/// another `nvidia/*/lib`.
fn candidates() -> Vec<PathBuf> {
    let mut paths = vec![NAME.into(), "libnccl.so".into()];
    paths.extend(nvrtc_folder().map(|folder| folder.join("../../nccl/lib").join(NAME)));
    paths
}

fn nvrtc_folder() -> Option<PathBuf> {
    // SAFETY: a card was found, so NVRTC is loaded, and stays so. Zeros are a valid `Dl_info`, in
    // which a successful `dladdr` stores the library's path as a C string.
    let path = unsafe {
        let symbol = nvrtc::culib().get::<*const c_void>(&b"nvrtcVersion"[..]);
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(*symbol.ok()?, &mut info) == 0 {
            return None;
        }
        CStr::from_ptr(info.dli_fname)
    };
    let path = Path::new(OsStr::from_bytes(path.to_bytes()));
    path.parent().map(Path::to_owned)
}
