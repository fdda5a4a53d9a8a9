//! The server that is being measured, and how a request picks one of its adapters.

use loraloom_engine::diagnostics::ADAPTERS;
use serde_json::{Value, json};

use super::client::Client;
use super::reply::Timing;

pub(super) struct Subject {
    pub(super) client: Client,
    pub(super) base: String,
    pub(super) is_llama_cpp: bool,
}

impl Subject {
    /// The fields that select an adapter, or the base model.
    pub(super) fn select(&self, adapter: Option<usize>) -> Value {
        let model = adapter.map_or_else(|| self.base.clone(), |index| format!("a{index}"));
        if !self.is_llama_cpp {
            return json!({"model": model});
        }
        // Some versions leave an adapter that the list omits switched on.
        let ids = (0..ADAPTERS).chain(adapter.filter(|&index| index >= ADAPTERS));
        let scale = |id| json!({"id": id, "scale": f64::from(adapter == Some(id))});
        json!({"model": model, "lora": ids.map(scale).collect::<Value>()})
    }

    pub(super) async fn generate(
        &self,
        adapter: Option<usize>,
        prompt: usize,
        tokens: usize,
    ) -> anyhow::Result<Timing> {
        let model = self.select(adapter);
        self.client.generate(model, prompt, tokens).await
    }

    /// Also gives the adapters that were loaded meanwhile, if the server tells this key.
    pub(super) async fn counting_loads<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<(T, Option<f64>)> {
        let loads = async || {
            let metrics = self.client.metrics().await.ok()?;
            metrics.first("loraloom_adapter_load_seconds_count").ok()
        };
        let (before, done, after) = (loads().await, work.await?, loads().await);
        Ok((done, before.zip(after).map(|(then, now)| now - then)))
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;
    use crate::commands::client::ServerArgs;

    #[test]
    fn llama_cpp_gets_one_adapter_switched_on_and_the_rest_off() {
        let flags = ServerArgs::augment_args(clap::Command::new("bench")).get_matches_from([""]);
        let subject = Subject {
            client: Client::new(&ServerArgs::from_arg_matches(&flags).unwrap()).unwrap(),
            base: "base".into(),
            is_llama_cpp: true,
        };
        for adapter in [None, Some(3), Some(ADAPTERS + 8)] {
            let body = subject.select(adapter);
            let scales = body["lora"].as_array().unwrap().iter();
            let (on, off): (Vec<_>, Vec<_>) = scales.partition(|lora| lora["scale"] == 1.0);
            let on: Vec<_> = on.iter().map(|lora| lora["id"].clone()).collect();
            assert_eq!(on, Vec::from_iter(adapter.map(Value::from)));
            assert!(off.len() >= ADAPTERS - 1 && off.iter().all(|lora| lora["scale"] == 0.0));
        }
    }
}
