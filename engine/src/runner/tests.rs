//! One shard's failure, while the others wait for it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use loraloom_kernels::{
    Backend, Cpu, CpuKernels, HostMatrix, KernelError, KvDtype, Precision, StepLimits,
};

use super::{DeviceAdapters, DeviceRunner, ModelRunner, Shards, Step};
use crate::adapter::BaseModel;
use crate::model::{Decoder, Layout, TensorSlice, TensorSource};
use crate::{EngineOptions, LoadError};

const COUNT: usize = 4;
const LIMITS: StepLimits = StepLimits {
    rows: 4,
    sequences: 1,
    output_rows: 1,
    context: 16,
    cache_groups: 1,
    state_pages: 0,
};

fn shards() -> Arc<Shards<Cpu>> {
    let backends = Cpu::shards(CpuKernels::best(), 1, COUNT).unwrap();
    Arc::new(Shards::new(backends).unwrap())
}

fn llama() -> BaseModel {
    let tiny = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/reference/tiny");
    crate::engine::open(&tiny.join("llama"), &EngineOptions::default()).unwrap()
}

fn load(shards: &Arc<Shards<Cpu>>, base: &BaseModel) -> Result<DeviceRunner<Cpu>, LoadError> {
    let layouts = Arc::<[Layout]>::from(Layout::shards(&base.config, COUNT, KvDtype::Auto));
    let decoders = shards.each(&*layouts, |index, layout| {
        let backend = Arc::clone(&shards.backends[index]);
        Decoder::load(
            backend,
            layout,
            base.weights(),
            LIMITS,
            1,
            &shards.has_failed,
        )
    })?;
    let adapters = Arc::new(DeviceAdapters::new(
        shards.backends.clone(),
        layouts.clone(),
    ));
    let pages = layouts.iter().map(|layout| &layout.cache.page);
    Ok(DeviceRunner::new(shards, &adapters, decoders, pages, 8)?)
}

#[test]
fn an_error_that_one_device_would_retry_ends_all_shards() {
    for failing in 0..COUNT {
        let shards = shards();
        let outcome = shards.each(&shards.backends, |index, backend| {
            if index == failing {
                return Err(KernelError::Transient("a launch failed".into()));
            }
            let mut buffer = backend.new_buffer(1, 8, Precision::Full)?;
            backend.all_reduce(&mut backend.new_step(LIMITS)?, &mut buffer)
        });
        let expected = KernelError::Device(format!("shard {failing}: a launch failed"));
        assert_eq!(outcome, Err(expected));
    }
}

#[test]
fn a_panic_amid_a_step_is_fatal_and_names_its_shard() {
    let base = llama();
    for failing in [0, 2] {
        let shards = shards();
        let mut runner = load(&shards, &base).unwrap();
        let step = Step::dummy(3, 1, &[7], &[]);
        assert_eq!(runner.execute(&step).unwrap().len(), 1);

        // The step's page lies past this pool, which the first attention finds out.
        let page = &Layout::shards(&base.config, COUNT, KvDtype::Auto)[failing]
            .cache
            .page;
        runner.parts[failing].pool = shards.backends[failing].new_kv_pool(page, 1).unwrap();
        let Err(KernelError::Device(cause)) = runner.execute(&step) else {
            panic!("it must be fatal");
        };
        let expected = format!("shard {failing}: an internal error");
        assert!(cause.starts_with(&expected), "{cause}");
        assert!(matches!(runner.execute(&step), Err(KernelError::Device(_))));
    }
}

/// Panics on the last token's row of any table, which only the last shard reads.
struct PanicsAtTheEnd(BaseModel);

impl TensorSource for PanicsAtTheEnd {
    fn contains(&self, name: &str) -> bool {
        self.0.tensors.contains(name)
    }

    fn floats(&self, slice: &TensorSlice) -> Result<HostMatrix, LoadError> {
        assert!(slice.rows.end != self.0.config.vocab_size, "a bad row");
        self.0.tensors.floats(slice)
    }

    fn rows(
        &self,
        name: &str,
        shape: &[usize],
        rows: Range<usize>,
    ) -> Result<HostMatrix, LoadError> {
        self.0.tensors.rows(name, shape, rows)
    }
}

#[test]
fn a_panic_while_loading_names_its_shard_and_stops_the_others() {
    let (shards, sound) = (shards(), llama());
    let broken = BaseModel::new(
        sound.config.clone(),
        Box::new(PanicsAtTheEnd(llama())),
        None,
    );
    let error = |base| load(&shards, base).err().unwrap().to_string();
    assert!(error(&broken).ends_with("shard 3: an internal error: a bad row"));
    assert!(error(&sound).ends_with("another shard has stopped"));
}
