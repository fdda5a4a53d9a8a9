use clap::CommandFactory;

use super::*;
use crate::commands::ServeArgs;

fn serve() -> clap::Command {
    let mut command = ServeArgs::command();
    command.build();
    command
}

/// What clap has accepted, and how many notes there are.
fn translated(line: &str) -> Result<(String, usize), String> {
    let Translation { words, notes, .. } =
        translate(&serve(), line.split(' ').map(Into::into).collect())?;
    let all = std::iter::once("serve".into()).chain(words.clone());
    serve()
        .try_get_matches_from(all)
        .map_err(|error| error.to_string())?;
    Ok((words.join(" ".as_ref()).into_string().unwrap(), notes.len()))
}

#[test]
fn peers_commands_become_our_own() {
    for (line, expected, notes) in [
        (
            "org/m --enable_lora --max-lora-rank=64 --max_model_len 25.6k -tp 1 --no-enforce-eager",
            "--model=org/m --max-model-len=25600 --tensor-parallel-size=1",
            3,
        ),
        (
            "--trust-remote-code org/m --max-model-len 8K --kv-cache-memory-bytes 2G",
            "--model=org/m --max-model-len=8192 --kv-memory=2147483648",
            1,
        ),
        (
            "m --max-model-len 8k --port 1 --max-model-len -1 --port 2",
            "--model=m --port=2",
            0,
        ),
        (
            r#"m --lora-modules a=b_c {"name":"d","path":"e=f","base_model_name":"m"} --stop --x_y"#,
            "--model=m --lora-modules=a=b_c --lora-modules=d=e=f --stop=--x_y",
            0,
        ),
        (
            "--model-id m -p 80 --max-total-tokens 99 --sharded false --json-output --compile",
            "--model=m --port=80 --max-model-len=99 --log-format=json --tensor-parallel-size=1",
            1,
        ),
        (
            "m -O3 -cc.cudagraph_mode=NONE --limit-mm-per-prompt.image 0 --enable-reasoning \
             --device-memory-utilization 0.5",
            "--model=m --gpu-memory-utilization=0.5",
            4,
        ),
        (
            "--model-id m --backend flashinfer --disable-sgmv --cors-expose-header x-a",
            "--model=m",
            3,
        ),
        (
            r#"m --speculative-config {"method":"ngram","num_speculative_tokens":5,"model":null}"#,
            "--model=m --speculate",
            1,
        ),
        (
            "m --speculative-model [ngram] --speculative-config.prompt_lookup_max 4 --speculate",
            "--model=m --speculate",
            1,
        ),
        ("m --speculative-tokens 3", "--model=m --speculate", 1),
        ("m --speculative-tokens 0", "--model=m", 0),
        (
            "m -tp 2 -q fp8 --kv_cache_dtype fp8_e4m3 --load-format auto",
            "--model=m --tensor-parallel-size=2 --quantize=fp8 --kv-cache-dtype=fp8_e4m3",
            1,
        ),
        (
            "m --sharded true --num-shard 4 --quantize gptq",
            "--model=m --tensor-parallel-size=4",
            0,
        ),
        (
            "m -q bitsandbytes --load-format bitsandbytes",
            "--model=m",
            0,
        ),
        (
            "m --preloaded-adapter-ids a/b",
            "--model=m --lora-modules=a/b=a/b",
            0,
        ),
    ] {
        assert_eq!(translated(line), Ok((expected.into(), notes)), "{line}");
    }
}

#[test]
fn what_cannot_be_honoured_is_named() {
    for (line, cause) in [
        (
            "m -pp 2",
            "-pp 2 cannot be honoured: a model is divided only by",
        ),
        ("m -tp 0", "--tensor-parallel-size"),
        (
            "m --sharded false --num-shard 2",
            "contradicts a count of 2",
        ),
        ("m --sharded yes", "takes true or false"),
        (
            "m --quantization gguf",
            "--quantization gguf cannot be honoured",
        ),
        ("m --quantize eetq", "use int8, fp8 or int4"),
        (
            "m --load-format gguf",
            "--load-format gguf cannot be honoured",
        ),
        ("m --tool-call-parser pythonic", "use hermes or llama3_json"),
        (
            "m --max-lora-rank --port 1",
            "--max-lora-rank needs a value",
        ),
        ("m --enable-lora=yes", "--enable-lora takes no value"),
        ("m -sc.method eagle", "only from prompt lookup"),
        (r#"m -sc {"model":"org/small"}"#, "only from prompt lookup"),
        (r#"m -sc {"method":"ngram","a_b":1}"#, "config.a-b cannot"),
        ("m --speculative-config ngram", "must be a JSON object"),
        ("m --speculative-tokens many", "takes a count"),
        ("m --no-such-flag 1", "--no-such-flag"),
        ("m --max-model-len 1.5K", "1.5K"),
        ("m --max-model-len é", "é"),
        ("m --port", "--port"),
        (r#"m --lora-modules {"name":"a"}"#, "missing field `path`"),
    ] {
        let refusal = translated(line).unwrap_err();
        assert!(refusal.contains(cause), "{line}: {refusal}");
    }
}

#[test]
fn each_flag_has_one_meaning_and_is_in_the_manual() {
    let serve = serve();
    let manual = include_str!("../../../../docs/reference/compatibility.md");
    for (name, rule) in flags::all() {
        assert_eq!(
            flags::all().filter(|(other, _)| *other == name).count(),
            1,
            "{name}"
        );
        assert!(own_flag(&serve, name).is_none(), "{name} is ours");
        if let Rule::Renamed(own) | Rule::Bytes(own) | Rule::Sets(own, _) = rule {
            assert!(own_flag(&serve, own).is_some(), "{own} is not ours");
        }
        let key = name.strip_prefix("--speculative-config.");
        let name = key.map_or(name.into(), |key| key.replace('-', "_"));
        assert!(
            manual.contains(&format!("`{name}`")),
            "the manual lacks {name}"
        );
    }
    for name in stored_format::names() {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}
