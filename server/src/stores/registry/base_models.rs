//! The weights that each base model's name stands for.

use serde_json::json;

use super::query::{Params, execute};
use super::{Editor, Event, Registry, Result, Subject, now};

#[derive(Debug, Clone)]
pub(crate) struct BaseWeights {
    pub(crate) digest: String,
    /// The folder, or the hub id and commit, that they came from.
    pub(crate) source: String,
}

from_row! { BaseWeights: digest, source }

impl Registry {
    /// The weights that are recorded for `name`. If none are, it records `weights` first.
    pub(crate) async fn base_weights_or(
        &self,
        name: &str,
        weights: &BaseWeights,
    ) -> Result<BaseWeights> {
        let sql =
            "INSERT INTO base_models (name, digest, source, created_at) VALUES ($1, $2, $3, $4)
            ON CONFLICT (name) DO NOTHING";
        let params: Params = &[&name, &weights.digest, &weights.source, &now()];
        self.write(sql, params).await?;
        let sql = "SELECT digest, source FROM base_models WHERE name = $1";
        self.fetch_one(sql, &[&name]).await
    }

    pub(crate) async fn replace_base_weights(
        &self,
        editor: &Editor,
        name: &str,
        weights: &BaseWeights,
    ) -> Result<()> {
        let mut change = self.begin(editor).await?;
        let sql =
            "UPDATE base_models SET digest = $2, source = $3 WHERE name = $1 AND digest <> $2";
        if execute(&mut change, sql, &[&name, &weights.digest, &weights.source]).await? == 0 {
            // Another replica has just done it.
            return Ok(());
        }
        let event = Event::new("base_model.accept", Subject::BaseModel(name));
        let details = json!({"digest": weights.digest});
        change.commit(event.details(details)).await
    }

    /// How many adapters, of all tenants, have a version for base model `name`.
    pub(crate) async fn count_adapters_on(&self, name: &str) -> Result<i64> {
        let sql = "SELECT COUNT(*) FROM
                (SELECT DISTINCT tenant_id, adapter FROM versions WHERE base_model = $1) AS a";
        self.fetch_one(sql, &[&name]).await
    }

    /// The digest of weight files that had this `digest::stamp` at an earlier start.
    pub(crate) async fn stamped_digest(&self, stamp: &str) -> Result<Option<String>> {
        let sql = "SELECT digest FROM weight_stamps WHERE stamp = $1";
        self.fetch_optional(sql, &[&stamp]).await
    }

    pub(crate) async fn record_stamp(&self, stamp: &str, digest: &str) -> Result<()> {
        let sql = "INSERT INTO weight_stamps (stamp, digest) VALUES ($1, $2)
            ON CONFLICT (stamp) DO NOTHING";
        self.write(sql, &[&stamp, &digest]).await
    }
}
