//! What the back end says when it cannot go on. tests/gpu/test_serving.py has unsuitable machines.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use loraloom_kernels::{
    Backend, Cuda, CudaOptions, Dtype, HostMatrix, HostWeight, Int8Matrix, KernelError, KvLayer,
    KvShape, PageLayout, Precision,
};

use super::decoder::{Decoder, HEADS};
use super::open_f16;

/// Set in a process that a test has started as its own child.
const CHILD: &str = "LORALOOM_TEST_CHILD";

/// The libraries and their settings are read once in a process, so each machine needs its own.
/// Returns `None` in the child, where the test has nothing more to do.
pub(super) fn other_machines(
    child: fn() -> Result<(), KernelError>,
) -> Option<impl Fn(&[(&str, &str)]) -> String> {
    if env::var_os(CHILD).is_some() {
        println!("outcome: {:?}", child());
        return None;
    }
    env::var("GPU_EMULATOR").expect("this test needs tests/gpu/emulate");
    Some(move |settings: &[(&str, &str)]| {
        let output = run_child(settings);
        assert!(output.status.success(), "{settings:?}: {output:?}");
        let text = String::from_utf8(output.stdout).unwrap();
        text.split_once("outcome: ")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap()
            .to_owned()
    })
}

/// Runs the calling test again, as a child.
pub(super) fn run_child(settings: &[(&str, &str)]) -> Output {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", &test, "--ignored", "--nocapture"])
        .env(CHILD, "1");
    command.envs(settings.iter().copied()).output().unwrap()
}

pub(super) fn fresh_folder(name: &str) -> PathBuf {
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{}", std::process::id()));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn try_to_open() -> Result<(), KernelError> {
    Cuda::open(CudaOptions {
        dtype: Some(Dtype::F16),
    })
    .map(drop)
}

#[track_caller]
pub(super) fn assert_says(text: &str, parts: &[&str]) {
    assert!(
        parts.iter().all(|part| text.contains(part)),
        "{text} lacks one of {parts:?}"
    );
}

/// As [`other_machines`]. Each pair is a library's name, and the stand-in that is found under it.
fn other_libraries() -> Option<impl Fn(&[(&str, &str)]) -> String> {
    let open_on = other_machines(try_to_open)?;
    let stand_ins = env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap())
        .find(|folder| folder.join("libcuda.so").exists())
        .unwrap();
    Some(move |links: &[(&str, &str)]| {
        let folder = fresh_folder("libraries");
        for (name, target) in links {
            let [name, target] = [name, target].map(|name| format!("lib{name}.so"));
            std::os::unix::fs::symlink(stand_ins.join(target), folder.join(name)).unwrap();
        }
        let outcome = open_on(&[("LD_LIBRARY_PATH", folder.to_str().unwrap())]);
        fs::remove_dir_all(folder).unwrap();
        outcome
    })
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn a_missing_symbol_is_named() {
    let Some(open_with) = other_libraries() else {
        return;
    };
    let (driver, nvrtc) = (("cuda", "cuda"), ("nvrtc", "nvrtc"));
    assert_says(
        &open_with(&[("cuda", "nvrtc")]),
        &["Unsupported", "has no `cuInit`"],
    );
    assert_says(
        &open_with(&[driver, ("nvrtc", "cuda")]),
        &["has no `nvrtcVersion`"],
    );
    assert_says(
        &open_with(&[driver, nvrtc, ("cublasLt", "cuda")]),
        &["has no `cublasLtGetVersion`"],
    );
}

#[test]
#[ignore = "needs tests/gpu/emulate, on a machine without NVIDIA's libraries"]
fn a_missing_library_is_named() {
    let Some(open_with) = other_libraries() else {
        return;
    };
    let (driver, nvrtc) = (("cuda", "cuda"), ("nvrtc", "nvrtc"));
    assert_says(&open_with(&[]), &["NoDevice", "no NVIDIA driver"]);
    assert_says(
        &open_with(&[driver]),
        &["Unsupported", "libnvrtc.so.13 was not found"],
    );
    assert_says(
        &open_with(&[driver, nvrtc]),
        &["Unsupported", "libcublasLt.so.13 was not found"],
    );
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn a_damaged_or_unwritable_kernel_cache_does_no_harm() {
    let Some(open_on) = other_machines(try_to_open) else {
        return;
    };
    let folder = fresh_folder("kernel-cache");
    let open_in = |folder: &Path| {
        let settings = [
            ("CUDA_CACHE_PATH", folder.to_str().unwrap()),
            ("CUDA_CACHE_DISABLE", "0"),
        ];
        assert_eq!(open_on(&settings), "Ok(())");
    };
    open_in(&folder);
    let files: Vec<_> = fs::read_dir(folder.join("loraloom/kernels"))
        .unwrap()
        .collect();
    let [Ok(file)] = &files[..] else {
        panic!("the cache holds {files:?}")
    };
    let (path, written) = (file.path(), file.metadata().unwrap());

    open_in(&folder);
    assert_eq!(
        file.metadata().unwrap().modified().unwrap(),
        written.modified().unwrap()
    );
    fs::write(
        &path,
        &fs::read(&path).unwrap()[..written.len() as usize / 2],
    )
    .unwrap();
    open_in(&folder);
    assert_eq!(file.metadata().unwrap().len(), written.len());
    // No folder can be made inside a file.
    open_in(&path);
    fs::remove_dir_all(folder).unwrap();
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn after_a_fatal_error_every_call_repeats_it() {
    let fail = || {
        let cuda = Cuda::open(CudaOptions {
            dtype: Some(Dtype::F16),
        })?;
        let decoder = Decoder::new(&cuda, HEADS);
        let adapter = super::decoder::load(&cuda, &HEADS.adapter(0, 8));
        let first = cuda.measure_peak().unwrap_err();
        let later = [
            cuda.synchronize().err(),
            cuda.memory().err(),
            cuda.lease(&adapter).err(),
            cuda.load_vector(&[1.0]).err(),
        ];
        assert_eq!(
            later.map(|error| error.unwrap().to_string()),
            [(); 4].map(|()| first.to_string())
        );
        drop(decoder);
        Err(first)
    };
    let Some(run_on) = other_machines(fail) else {
        return;
    };
    let outcome = run_on(&[("GPU_EMULATOR_FAIL_AFTER", "2")]);
    assert_says(
        &outcome,
        &["Device", "CUDA_ERROR_ILLEGAL_ADDRESS", "must be restarted"],
    );
}

#[test]
#[ignore = "needs tests/gpu/emulate"]
fn what_cannot_be_held_is_refused_and_the_device_goes_on() {
    let cuda = open_f16();
    let message = |error: Option<KernelError>| error.unwrap().to_string();
    let total = cuda.memory().unwrap().unwrap().total;
    let layout = |head_size| {
        let shape = KvShape::Heads {
            kv_heads: 8,
            head_size,
        };
        PageLayout {
            layers: vec![KvLayer { group: 0, shape }; 32],
            ..PageLayout::default()
        }
    };
    let pages = 2 * total / layout(64).page_bytes();
    let bytes = (pages * layout(64).page_bytes()).to_string();
    assert_says(
        &message(cuda.new_kv_pool(&layout(64), pages).err()),
        &["no room for the KV cache", &bytes],
    );
    assert_says(
        &message(cuda.reserve_adapter_memory(2 * total).err()),
        &["no room for adapters"],
    );

    assert_says(
        &message(cuda.new_kv_pool(&layout(514), 1).err()),
        &["head size is 514", "512", "--device cpu"],
    );
    for (rank, rope, cause) in [
        (520, 8, "`kv_lora_rank` is 520"),
        (512, 128, "`qk_rope_head_dim` add up to 640"),
    ] {
        let shape = KvShape::Latent { rank, rope };
        let layout = PageLayout {
            layers: vec![KvLayer { group: 0, shape }],
            ..PageLayout::default()
        };
        assert_says(&message(cuda.new_kv_pool(&layout, 1).err()), &[cause]);
    }
    assert_says(
        &message(cuda.load_adapter(&HEADS.adapter(0, 513)).err()),
        &["rank 513", "512"],
    );
    let huge = [HostMatrix::from_f32(1, 2, &[1.0, -70_000.0])];
    assert_says(
        &message(
            cuda.load_matrix(&HostWeight::Float(huge.to_vec()), None)
                .err(),
        ),
        &["-70000", "--dtype bfloat16"],
    );
    assert_says(
        &message(
            cuda.load_matrix(&HostWeight::Int8(Int8Matrix::quantize(&huge)), None)
                .err(),
        ),
        &["70000", "--dtype bfloat16"],
    );
    let float32 = Cuda::open(CudaOptions {
        dtype: Some(Dtype::F32),
    });
    assert_says(&message(float32.err()), &["float32", "--dtype float16"]);

    let mut buffer = cuda.new_buffer(1, 3, Precision::Model).unwrap();
    cuda.write_buffer(&mut buffer, &[1.0, -2.5, 65_504.0])
        .unwrap();
    assert_eq!(cuda.read_buffer(&buffer, 1).unwrap(), [1.0, -2.5, 65_504.0]);
    assert_says(&cuda.describe(), &["float16", "sm_"]);
}
