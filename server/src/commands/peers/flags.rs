//! The flags of `vllm serve` and `lorax-launcher` that are not also ours.

use Rule::{
    Bytes, DraftLength, DraftMethod, List, LoadFormat, Module, Only, Quantization, Refused,
    Renamed, Sets, Settings, Sharded, Switch, Value, Variable,
};

/// Each text says why the flag has no effect, or why it is refused.
#[derive(Debug, Clone, Copy)]
pub(super) enum Rule {
    Renamed(&'static str),
    /// Renamed, with a size in vLLM's notation.
    Bytes(&'static str),
    /// A hub id, which becomes an adapter of that name.
    Module,
    /// A switch that stands for one of our flags with a value.
    Sets(&'static str, &'static str),
    /// Stands for one of the hub's environment variables.
    Variable(&'static str),
    /// A JSON object, each of whose keys is a flag: this name, a dot, and the key.
    Settings(&'static str),
    /// Stands for `--speculate` if it names prompt lookup.
    DraftMethod,
    /// Stands for `--speculate` unless it is 0.
    DraftLength,
    /// Stands for `--quantize`, or names the format that the checkpoint is stored in.
    Quantization,
    /// Names that format if it is `bitsandbytes`, and is otherwise [`FILE_FORMATS`].
    LoadFormat,
    /// Says whether there are several shards.
    Sharded,
    /// These three have no effect, and take no value, one, or several.
    Switch(&'static str),
    Value(&'static str),
    List(&'static str),
    /// These values ask for what happens anyway, and others are refused.
    Only(&'static [&'static str], &'static str),
    Refused(&'static str),
}

impl Rule {
    pub(super) fn most_values(self) -> usize {
        match self {
            Switch(_) | Sets(..) | Refused(_) => 0,
            Renamed(_) | Bytes(_) | Module | Variable(_) | Value(_) | Only(..) => 1,
            Settings(_) | DraftMethod | DraftLength | Quantization | LoadFormat | Sharded => 1,
            List(_) => usize::MAX,
        }
    }
}

const ONE_MACHINE: &str = "a model is divided only by --tensor-parallel-size, within one machine";
const OWN_SHARDS: &str =
    "the shards are threads of one process, and always divide the adapters too";
const OWN_KERNELS: &str = "the server chooses its own kernels and graphs";
const OWN_SCHEDULER: &str = "the scheduler has no such setting";
pub(super) const OWN_DRAFTS: &str = "--speculate chooses each draft and its length by itself";
const ADAPTER_MEMORY: &str =
    "adapters of any rank up to 512 share --adapter-memory and --gpu-adapter-memory";
const LOGS: &str = "RUST_LOG sets what is logged, and a request's text never is";
const TEMPLATE_FORMATS: &str = "the formats of calls and reasoning are recognised from each \
                                adapter's template, or named in its profile";
const OWN_TOKENIZER: &str = "the tokeniser comes from the model's folder, or from an adapter's";
const DEFAULTS: &str =
    "sampling defaults come from generation_config.json, and a profile's `defaults` replace them";

pub(super) const FILE_FORMATS: Rule = Only(
    &["auto", "safetensors", "pt"],
    "the format follows from the model's files",
);

/// Names are separated by spaces.
#[rustfmt::skip]
const RULES: &[(&str, Rule)] = &[
    // vLLM
    ("--kv-cache-memory-bytes", Bytes("--kv-memory")),
    ("--max-num-queued-reqs", Renamed("--max-queued-requests")),
    ("--device-memory-utilization", Renamed("--gpu-memory-utilization")),
    ("--enable-lora", Switch("adapters are always served")),
    ("--max-loras --max-cpu-loras --max-lora-rank --lora-extra-vocab-size", Value(ADAPTER_MEMORY)),
    ("--lora-dtype", Only(&["auto"], "adapters run in the model's --dtype")),
    ("--fully-sharded-loras --disable-custom-all-reduce", Switch(OWN_SHARDS)),
    ("--distributed-executor-backend", Value(OWN_SHARDS)),
    ("-tp", Renamed("--tensor-parallel-size")),
    ("--pipeline-parallel-size -pp --data-parallel-size -dp --nnodes", Only(&["1"], ONE_MACHINE)),
    ("--enable-expert-parallel", Switch("--tensor-parallel-size always divides the experts")),
    ("--trust-remote-code", Switch("a model's own code is never run")),
    ("--enforce-eager --disable-cascade-attn -O0 -O1 -O2 -O3", Switch(OWN_KERNELS)),
    ("--attention-backend --block-size --compilation-config -cc --max-seq-len-to-capture --max-cudagraph-capture-size --optimization-level -O", Value(OWN_KERNELS)),
    ("--cudagraph-capture-sizes", List(OWN_KERNELS)),
    ("--enable-prefix-caching", Sets("--prefix-caching", "true")),
    ("--no-enable-prefix-caching", Sets("--prefix-caching", "false")),
    ("--enable-prompt-tokens-details", Switch("usage always counts cached tokens")),
    ("--enable-chunked-prefill", Switch("prompts are always read in chunks of --max-num-batched-tokens")),
    ("--async-scheduling --use-v2-block-manager", Switch(OWN_SCHEDULER)),
    ("--num-scheduler-steps --long-prefill-token-threshold", Value(OWN_SCHEDULER)),
    ("--scheduling-policy", Only(&["fcfs"], "tenants take turns, and requests have no priority")),
    ("--swap-space", Value("a preempted request reads its tokens again")),
    ("--cpu-offload-gb", Only(&["0"], "all weights stay on the device")),
    ("--enable-auto-tool-choice", Switch("tool calls are always recognised")),
    ("--tool-call-parser", Only(&["hermes", "llama3_json", "llama4_json", "mistral", "openai", "qwen3_coder", "qwen3_xml", "glm45", "glm47", "gemma4", "deepseek_v3", "deepseek_v31", "kimi_k2", "granite"], TEMPLATE_FORMATS)),
    ("--enable-reasoning", Switch("reasoning is always recognised")),
    ("--reasoning-parser", Only(&["deepseek_r1", "deepseek_v3", "qwen3", "mistral", "openai_gptoss", "glm45", "gemma4", "kimi_k2", "nemotron_v3"], TEMPLATE_FORMATS)),
    ("--guided-decoding-backend --structured-outputs-config.backend", Value("llguidance enforces every constraint")),
    ("--chat-template-content-format", Only(&["auto"], "the form of content is read from the template")),
    ("--response-role", Only(&["assistant"], "replies have the role `assistant`")),
    ("--generation-config", Only(&["auto"], DEFAULTS)),
    ("--override-generation-config", Refused(DEFAULTS)),
    ("--default-chat-template-kwargs", Refused("send `chat_template_kwargs` in each request, or set the variables in --chat-template")),
    ("--seed", Value("only a request's own `seed` makes it repeatable")),
    ("--max-logprobs", Only(&["20"], "a request may ask for 20 alternatives")),
    ("--logprobs-mode", Only(&["raw_logprobs"], "log-probabilities come from the raw logits")),
    ("--limit-mm-per-prompt", Value("only text is read")),
    ("--language-model-only", Switch("only text is read")),
    ("--model-impl", Only(&["auto", "vllm"], "a model's own code is never run")),
    ("--safetensors-load-strategy --max-parallel-loading-workers", Value("weights are read in one way")),
    ("--api-server-count", Value("one process uses every core")),
    ("--stream-interval", Value("each token has a chunk of its own")),
    ("--runner --task", Only(&["auto", "generate"], "only text generation is served")),
    ("--load-format", LoadFormat),
    ("--tokenizer-mode", Only(&["auto", "hf"], OWN_TOKENIZER)),
    ("--tokenizer --tokenizer-revision --skip-tokenizer-init", Refused(OWN_TOKENIZER)),
    ("--quantization -q", Quantization),
    ("--speculative-config -sc", Settings("--speculative-config")),
    ("--spec-method --spec-model --speculative-model --speculative-config.method --speculative-config.model", DraftMethod),
    ("--spec-tokens --num-speculative-tokens --speculative-config.num-speculative-tokens", Value(OWN_DRAFTS)),
    ("--ngram-prompt-lookup-min --ngram-prompt-lookup-max --speculative-config.prompt-lookup-min --speculative-config.prompt-lookup-max", Value(OWN_DRAFTS)),
    ("--hf-overrides --rope-scaling --rope-theta", Refused("change config.json in a copy of the model's folder")),
    ("--hf-token", Variable("HF_TOKEN")),
    ("--download-dir --huggingface-hub-cache", Variable("HF_HUB_CACHE")),
    ("--weights-cache-override", Refused("set the variable HF_HUB_CACHE instead")),
    ("--config", Refused("write the file's settings as flags, or as LORALOOM_ variables")),
    ("--uds --root-path --middleware", Refused("put a reverse proxy in front of the server")),
    ("--ssl-ca-certs --ssl-ciphers", Refused("let a reverse proxy end TLS")),
    ("--ssl-cert-reqs", Only(&["0"], "clients' certificates are not checked")),
    ("--enable-ssl-refresh", Switch("certificates are always reloaded")),
    ("--enable-request-id-headers", Switch("X-Request-Id is always returned")),
    ("--enable-tokenizer-info-endpoint", Switch("/tokenizer_info is always served")),
    ("--disable-fastapi-docs --disable-frontend-multiprocessing", Switch("the server is one process, without FastAPI")),
    ("--disable-log-requests --enable-log-requests --disable-log-stats --disable-uvicorn-access-log --enable-log-outputs", Switch(LOGS)),
    ("--uvicorn-log-level --log-level --max-log-len --disable-access-log-for-endpoints", Value(LOGS)),
    ("--otlp-traces-endpoint --otlp-endpoint", Refused("no traces are exported; read /metrics and the log")),
    // LoRAX
    ("--model-id", Renamed("--model")),
    ("--hostname", Renamed("--host")),
    ("-p", Renamed("--port")),
    ("--max-total-tokens", Renamed("--max-model-len")),
    ("--max-batch-prefill-tokens", Renamed("--max-num-batched-tokens")),
    ("--max-concurrent-requests", Renamed("--max-queued-requests")),
    ("--cuda-memory-fraction", Renamed("--gpu-memory-utilization")),
    ("--cors-allow-origin", Renamed("--allowed-origins")),
    ("--cors-allow-method", Renamed("--allowed-methods")),
    ("--cors-allow-header", Renamed("--allowed-headers")),
    ("--cors-allow-credentials", Only(&["false"], "the switch here is --allow-credentials")),
    ("--cors-expose-header", Value("pages can read the headers that the server sets")),
    ("--json-output", Sets("--log-format", "json")),
    ("--backend", Value(OWN_KERNELS)),
    ("--disable-sgmv", Switch(OWN_KERNELS)),
    ("--preloaded-adapter-source", Only(&["hub"], "other adapters come from --lora-modules or the admin API")),
    ("--num-shard", Renamed("--tensor-parallel-size")),
    ("--sharded", Sharded),
    ("--master-addr --master-port --shard-uds-path", Value(OWN_SHARDS)),
    ("--source", Only(&["hub"], "a base model is a Hugging Face id or a folder")),
    ("--adapter-source --default-adapter-source", Only(&["hub", "pbase"], "an adapter is looked up in the registry, and a request names any other source")),
    ("--adapter-id", Refused("register it with --lora-modules, and make it a deployment's `adapter`")),
    ("--preloaded-adapter-ids", Module),
    ("--max-active-adapters --adapter-memory-fraction --adapter-cycle-time-s", Value(ADAPTER_MEMORY)),
    ("--max-input-length", Value("a prompt may take all of --max-model-len that its reply leaves")),
    ("--max-batch-total-tokens", Value("--kv-memory bounds the tokens in a batch")),
    ("--max-best-of --max-stop-sequences", Value("a request may have a `best_of` of 16, and 256 stops")),
    ("--waiting-served-ratio --max-waiting-tokens --eager-prefill --chunked-prefill --validation-workers", Value(OWN_SCHEDULER)),
    ("--compile --disable-custom-kernels", Switch(OWN_KERNELS)),
    ("--speculative-tokens", DraftLength),
];

/// vLLM's switches also have a form with `no-`, and its JSON settings one with `.key`.
pub(super) fn rule(name: &str) -> Option<Rule> {
    let find = |name: &str| {
        let mut rules = RULES.iter();
        let found = rules.find(|(names, _)| names.split(' ').any(|known| known == name));
        found.map(|&(_, rule)| rule)
    };
    let negated = || find(&format!("--{}", name.strip_prefix("--no-")?));
    let whole = || find(name.split_once('.')?.0);
    let key = || {
        let (name, key) = name.split_once('.')?;
        let Settings(name) = find(name)? else {
            return None;
        };
        let unknown = Refused("that setting does not exist here; leave it out");
        Some(find(&format!("{name}.{key}")).unwrap_or(unknown))
    };
    find(name)
        .or_else(key)
        .or_else(|| negated().filter(|rule| matches!(rule, Switch(_))))
        .or_else(|| whole().filter(|rule| matches!(rule, Value(_) | Refused(_))))
}

#[cfg(test)]
pub(super) fn all() -> impl Iterator<Item = (&'static str, Rule)> {
    let each =
        |&(names, rule): &(&'static str, Rule)| names.split(' ').map(move |name| (name, rule));
    RULES.iter().flat_map(each)
}
