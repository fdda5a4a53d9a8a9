use std::path::{Path, PathBuf};

use loraloom_engine::{
    CpuKernels, Device, Engine, EngineOptions, Logprobs, Request, Sampling, Stats, Token,
    TokenEvent, TokenStream,
};

pub(crate) fn tiny(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests/reference/tiny")
        .join(name)
}

/// A tiny model whose checkpoint is stored quantised.
pub(crate) fn quantized(name: &str) -> PathBuf {
    tiny("../quantized").join(name)
}

/// The folders in `folder`, in order.
pub(crate) fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    folders.sort();
    assert!(!folders.is_empty(), "{folder:?} is empty");
    folders
}

pub(crate) fn on_cpu() -> EngineOptions {
    EngineOptions {
        device: Device::Cpu,
        threads: Some(2),
        ..EngineOptions::default()
    }
}

/// Options for each kernel set that this CPU can run. The portable ones are always among them.
pub(crate) fn on_each_supported_kernel_set() -> Vec<EngineOptions> {
    CpuKernels::ALL
        .into_iter()
        .filter(|kernels| kernels.is_supported())
        .map(|kernels| EngineOptions {
            cpu_kernels: Some(kernels),
            ..on_cpu()
        })
        .collect()
}

pub(crate) fn load(model: &str, options: &EngineOptions) -> Engine {
    Engine::load(&tiny(model), options).unwrap()
}

/// Ids that every tiny model has.
pub(crate) fn prompt(seed: u32, length: u32) -> Vec<u32> {
    (0..length)
        .map(|i| (seed * 31 + i * i * 7 + i) % 280 + 5)
        .collect()
}

pub(crate) fn greedy(prompt: Vec<u32>, max_tokens: usize) -> Request {
    let sampling = Sampling {
        temperature: 0.0,
        ..Sampling::default()
    };
    Request {
        prompt,
        max_tokens,
        sampling,
        ..Request::default()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub(crate) cached: usize,
    pub(crate) prompt: Vec<Logprobs>,
    pub(crate) tokens: Vec<Token>,
}

/// Where the numbers came from is no part of the result.
impl PartialEq for Reply {
    fn eq(&self, other: &Self) -> bool {
        (&self.prompt, &self.tokens) == (&other.prompt, &other.tokens)
    }
}

impl Reply {
    pub(crate) fn read(mut stream: TokenStream) -> Self {
        let mut reply = Self::default();
        while let Some(event) = stream.blocking_next() {
            match event {
                TokenEvent::Cached(tokens) => reply.cached = tokens,
                TokenEvent::PromptLogprobs(scores) => reply.prompt = scores,
                TokenEvent::Token(token) => reply.tokens.push(token),
                TokenEvent::Failed(cause) => panic!("{cause}"),
                TokenEvent::Unsampleable(cause) => panic!("{cause}"),
            }
        }
        reply
    }

    pub(crate) fn ids(&self) -> Vec<u32> {
        self.tokens.iter().map(|token| token.id).collect()
    }

    /// The prompt's scores, and then the output's.
    pub(crate) fn scores(&self) -> Vec<&Logprobs> {
        self.prompt
            .iter()
            .chain(self.tokens.iter().flat_map(|token| &token.logprobs))
            .collect()
    }
}

pub(crate) fn run(engine: &Engine, request: Request) -> Reply {
    Reply::read(engine.submit(request).unwrap())
}

/// Whether `run` ever preempts. A tiny model can end one request before the test's thread gets to
/// submit the next, so that may take more than one run.
pub(crate) fn ever_preempts(mut run: impl FnMut() -> Stats) -> bool {
    (0..20).any(|_| run().preemptions > 0)
}

pub(crate) fn run_together(
    engine: &Engine,
    requests: impl IntoIterator<Item = Request>,
) -> Vec<Reply> {
    let streams: Vec<_> = requests
        .into_iter()
        .map(|request| engine.submit(request).unwrap())
        .collect();
    streams.into_iter().map(Reply::read).collect()
}
