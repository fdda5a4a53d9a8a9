//! From several `model`s to the one adapter that their merge is.

use axum::http::HeaderValue;
use loraloom_engine::MergeMethod;

use super::{ADAPTER_HEADER, Endpoint, Target};
use crate::api::http::ApiError;
use crate::services::adapters::MergePart;
use crate::stores::names::Quoted;

impl Endpoint {
    /// Each of `members`, of which there is at least one, is looked up as a request's `model` is.
    /// The first supplies the chat processor.
    pub(crate) async fn resolve_merged(
        &self,
        members: &[(String, f32)],
        method: MergeMethod,
    ) -> Result<Target, ApiError> {
        let refusal = |message: String| ApiError::bad_request(message).param("merged_adapters");
        let mut selections = Vec::new();
        for (model, _) in members {
            selections.push(self.selection(model).await?);
        }
        let arms = selections.iter().map(|found| self.draw(&found.value));
        let arms = arms.collect::<Result<Vec<_>, _>>()?;
        let mut parts = Vec::new();
        for (arm, (model, weight)) in arms.iter().zip(members) {
            let adapter = arm.version.as_ref().zip(arm.weights.as_ref());
            // An empty name would select the deployment's adapter.
            let Some(((name, version), files)) = adapter.filter(|_| !model.is_empty()) else {
                let model = Quoted(model);
                return Err(refusal(format!(
                    "{model} is no adapter, so it cannot be merged"
                )));
            };
            if arm.base.name != arms[0].base.name {
                let (first, model) = (Quoted(&members[0].0), Quoted(model));
                return Err(refusal(format!(
                    "{first} and {model} are for different base models, so they cannot be merged"
                )));
            }
            parts.push(MergePart {
                name: format!("{name}/{version}"),
                files,
                weight: *weight,
            });
        }
        // As in LoRAX, whose strategies leave a single adapter as it is.
        if parts.len() == 1 && method != MergeMethod::Concatenate {
            return self.load(&members[0].0, arms[0]).await;
        }
        // Any weights make a new merge, which takes others' place in memory. So a tenant that has
        // reached a limit is refused now.
        self.meter(arms[0]).check_room()?;
        let processor = self.processor(&members[0].0, arms[0]).await?;
        let merged = self.app.merged(&arms[0].base, &parts, method).await?;
        let mut target = self.target(&members[0].0, arms[0], processor, Some(merged));
        let names: Vec<_> = parts.iter().map(|part| part.name.as_str()).collect();
        let names = HeaderValue::try_from(names.join(", ")).map_err(ApiError::internal)?;
        target.headers.insert(ADAPTER_HEADER, names);
        Ok(target)
    }
}
