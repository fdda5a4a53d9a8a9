//! Checks a request's limits before each piece of costly work that is done for it.
//!
//! | Checked and held | Before |
//! | --- | --- |
//! | Request rate, concurrency, a spent token budget, the engine's queue | An import, the template, the tokeniser |
//! | The prompts' tokens, the request's memory | Loading or merging weights, compiling a grammar |

use std::sync::Arc;

use loraloom_engine::{Adapter, QueueSlot};

use super::{Catalog, ModelError, ResolvedModel, ServedModel};
use crate::services::adapters::LoadError;
use crate::services::bases::Base;
use crate::services::metering::{Charge, Demand, Meter, RequestMeter, RequestRecord, Reservation};
use crate::services::quota::Work;

/// Proof that a request is within the limits that do not depend on its prompts. It holds its share
/// of them, and dropping it gives that back.
pub(crate) struct Admission {
    charge: Charge,
    queue_slot: QueueSlot,
}

/// A request that is within all of its limits, with what it needs to start.
pub(crate) struct ReadyRequest {
    pub(crate) model: ServedModel,
    /// The request keeps these weights, whatever is uploaded or deleted meanwhile.
    pub(crate) adapter: Option<Adapter>,
    pub(crate) meter: RequestMeter,
    pub(crate) memory: Arc<Reservation>,
}

/// A request whose prompts have been tokenised and charged.
struct Tokenized<P> {
    prompts: P,
    model: ServedModel,
    demand: Demand,
    memory: Arc<Reservation>,
}

impl Admission {
    fn new(meter: Meter, base: &Base, choices: usize) -> Result<Self, ModelError> {
        let charge = meter.charge(choices)?;
        let queue_slot = base.engine.reserve_slot(charge.meter.share().tenant)?;
        Ok(Self { charge, queue_slot })
    }

    fn tokenize<P, E: From<ModelError>>(
        &mut self,
        model: ServedModel,
        tokenize: impl FnOnce(&ServedModel) -> Result<(P, Demand), E>,
    ) -> Result<Tokenized<P>, E> {
        let (prompts, demand) = tokenize(&model)?;
        let memory = self
            .charge
            .charge_prompts(&demand)
            .map_err(ModelError::Limit)?;
        Ok(Tokenized {
            prompts,
            model,
            demand,
            memory,
        })
    }

    fn start<P, T>(
        self,
        request: Tokenized<P>,
        adapter: Option<Adapter>,
        start: impl FnOnce(P, ReadyRequest) -> T,
    ) -> T {
        // Submitting takes slots of its own.
        drop(self.queue_slot);
        let admitted = ReadyRequest {
            model: request.model,
            adapter,
            meter: RequestMeter::new(self.charge, &request.demand),
            memory: request.memory,
        };
        start(request.prompts, admitted)
    }
}

impl Catalog {
    /// `choices` is the number of prompts times that of samples, or 1 if that is not known yet.
    pub(crate) fn admit(
        &self,
        record: &Arc<RequestRecord>,
        model: &ResolvedModel,
        choices: usize,
    ) -> Result<Admission, ModelError> {
        Admission::new(self.meter(record, model), model.base(), choices)
    }

    /// For a request that must import its adapter first. A name that does not exist must not become a
    /// label in the metrics, so a refusal is counted under the base model.
    pub(crate) async fn admit_import(
        &self,
        record: &Arc<RequestRecord>,
        choices: usize,
    ) -> Result<Admission, ModelError> {
        let base = self.base().await?;
        let meter = (self.resolver.metering).meter(record, &self.tenant, &base.name, None);
        Admission::new(meter, &base, choices)
    }

    /// Runs `tokenize`, charges what it demands, loads the weights, and runs `start`. Both run on a
    /// blocking thread. If the version is deleted before it is in memory, this begins again with
    /// whatever the request's `model` means then, which is why `tokenize` is `Clone`.
    pub(crate) async fn run<P, T, E>(
        &self,
        mut resolved: ResolvedModel,
        mut admission: Admission,
        mut tokenize: impl FnOnce(&ServedModel) -> Result<(P, Demand), E> + Clone + Send + 'static,
        start: impl FnOnce(P, ReadyRequest) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        P: Send + 'static,
        T: Send + 'static,
        E: From<ModelError> + Send + 'static,
    {
        let loader = &self.resolver.loader;
        loop {
            let model;
            (resolved, model) = self.load_processor(resolved).await?;
            admission.charge.meter = self.meter(&admission.charge.meter.record, &resolved);
            let cached = match &resolved.weights {
                Some(recipe) => loader.cached_weights(recipe).await,
                None => None,
            };
            let Some(recipe) = resolved.weights.as_ref().filter(|_| cached.is_none()) else {
                // One thread does both, so that the request waits for a thread only once.
                let both = move || {
                    let request = admission.tokenize(model, tokenize)?;
                    admission.start(request, cached, start)
                };
                return self.on_thread(both).await;
            };
            let first_half = move || {
                let request = admission.tokenize(model, tokenize.clone())?;
                Ok::<_, E>((admission, tokenize, request))
            };
            let request;
            (admission, tokenize, request) = self.on_thread(first_half).await?;
            match loader.weights(&self.quota, recipe).await {
                Ok(weights) => {
                    if weights.was_read {
                        admission.charge.meter.count_load();
                    }
                    let second_half =
                        move || admission.start(request, Some(weights.adapter), start);
                    return self.on_thread(second_half).await;
                }
                Err(error) => resolved = self.resolve_again(&resolved, error.into()).await?,
            }
        }
    }

    /// For the routes that only tokenise, which are not counted against limits and load no weights.
    pub(crate) async fn tokenizer(
        &self,
        record: &RequestRecord,
        model: Option<&str>,
    ) -> Result<ServedModel, ModelError> {
        let (resolved, model) = self.load_processor(self.resolve(model).await?).await?;
        record.set_model(&model.base.name, resolved.variant.adapter_name());
        Ok(model)
    }

    /// Also gives back `resolved`, or what has taken its place if its version was deleted.
    pub(crate) async fn load_processor(
        &self,
        mut resolved: ResolvedModel,
    ) -> Result<(ResolvedModel, ServedModel), ModelError> {
        let loader = &self.resolver.loader;
        let processor = loop {
            let error = match loader
                .processor(&self.quota, &resolved.variant.processor)
                .await
            {
                Ok(processor) => break processor,
                Err(LoadError::Profile(cause)) => ModelError::BadProfile {
                    model: resolved.name.clone(),
                    cause,
                },
                Err(error) => error.into(),
            };
            resolved = self.resolve_again(&resolved, error).await?;
        };
        let model = ServedModel {
            base: resolved.base().clone(),
            name: resolved.name.clone(),
            processor,
            adapter_versions: resolved.adapter_versions.clone(),
        };
        Ok((resolved, model))
    }

    /// `failed` could not be loaded, perhaps because a delete that the cache has not heard of took
    /// its blobs. If its name still means that version, this gives `error` back.
    async fn resolve_again(
        &self,
        failed: &ResolvedModel,
        error: ModelError,
    ) -> Result<ResolvedModel, ModelError> {
        let Some(model) = &failed.requested else {
            return Err(error);
        };
        let (registry, cache) = (self.quota.registry(), &self.resolver.lookups);
        let refresh = registry.refresh(cache, self.key(model), self.read(model));
        // Boxed, so that the warm path does not carry the queries' state around.
        let (current, version) = (Box::pin(refresh).await?, failed.variant.version_id());
        if (current.value.variants.iter()).any(|variant| variant.version_id() == version) {
            return Err(error);
        }
        self.resolve(Some(model)).await
    }

    fn meter(&self, record: &Arc<RequestRecord>, model: &ResolvedModel) -> Meter {
        let (base, adapter) = (&model.base().name, model.variant.adapter_name());
        (self.resolver.metering).meter(record, &self.tenant, base, adapter)
    }

    async fn on_thread<T: Send + 'static, E: From<ModelError> + Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        let done = self.quota.spawn_blocking(Work::Prompts, work).await;
        done.map_err(ModelError::Task)?
    }
}
