//! Usage by tenant, day and adapter. Every replica adds to the same rows.

use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};

use super::query::{FromRow, Params, execute};
use super::{Registry, Result, Tenant, new_id, now};

/// In the order of [`Counts::columns`].
const COUNTS: [&str; 10] = [
    "requests",
    "prompt_tokens",
    "completion_tokens",
    "finished_stop",
    "finished_length",
    "finished_tool_calls",
    "finished_cancelled",
    "finished_error",
    "first_token_us",
    "last_token_us",
];
const KEY: [&str; 4] = ["tenant_id", "day", "base_model", "adapter"];
const ROWS_PER_STATEMENT: usize = 64;
/// How long a writer's last batch number is kept: far longer than it would go on retrying one
/// batch.
const WRITER_LIFE_SECONDS: i64 = 90 * 24 * 3600;

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub(crate) requests: i64,
    pub(crate) prompt_tokens: i64,
    pub(crate) completion_tokens: i64,
    pub(crate) finished_stop: i64,
    pub(crate) finished_length: i64,
    pub(crate) finished_tool_calls: i64,
    pub(crate) finished_cancelled: i64,
    pub(crate) finished_error: i64,
    pub(crate) first_token_us: i64,
    pub(crate) last_token_us: i64,
}

impl Counts {
    pub(crate) fn add(&mut self, mut other: Self) {
        for (sum, more) in self.columns().into_iter().zip(other.columns()) {
            *sum += *more;
        }
    }

    fn columns(&mut self) -> [&mut i64; COUNTS.len()] {
        [
            &mut self.requests,
            &mut self.prompt_tokens,
            &mut self.completion_tokens,
            &mut self.finished_stop,
            &mut self.finished_length,
            &mut self.finished_tool_calls,
            &mut self.finished_cancelled,
            &mut self.finished_error,
            &mut self.first_token_us,
            &mut self.last_token_us,
        ]
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct UsageKey {
    pub(crate) tenant_id: String,
    pub(crate) day: String,
    pub(crate) base_model: String,
    pub(crate) adapter: String,
    /// Only for log messages.
    pub(crate) tenant_name: String,
}

/// Rows to add. A writer, which is one run of a server, numbers its batches, so that a retry is not
/// counted twice.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct UsageBatch {
    writer: String,
    number: i64,
    /// In order, so that replicas take row locks in the same order and cannot deadlock.
    pub(crate) rows: Vec<(UsageKey, Counts)>,
}

impl UsageBatch {
    /// The first batch of a new writer.
    pub(crate) fn first() -> Self {
        Self {
            writer: new_id("writer"),
            number: 1,
            rows: Vec::new(),
        }
    }

    /// The same writer's next batch, with no rows yet.
    pub(crate) fn next(&self) -> Self {
        Self {
            writer: self.writer.clone(),
            number: self.number + 1,
            rows: Vec::new(),
        }
    }
}

pub(crate) struct UsageRow {
    pub(crate) day: String,
    pub(crate) base_model: String,
    /// Empty for the base model itself.
    pub(crate) adapter: String,
    pub(crate) counts: Counts,
}

impl FromRow for UsageRow {
    fn from_row(row: AnyRow) -> sqlx::Result<Self> {
        let mut counts = Counts::default();
        for (name, count) in COUNTS.into_iter().zip(counts.columns()) {
            *count = row.try_get(name)?;
        }
        Ok(Self {
            day: row.try_get("day")?,
            base_model: row.try_get("base_model")?,
            adapter: row.try_get("adapter")?,
            counts,
        })
    }
}

impl Registry {
    /// Does nothing if the batch was added before. The error is the database's own and is not
    /// logged, since the caller retries all through an outage.
    pub(crate) async fn add_usage(&self, batch: &UsageBatch) -> anyhow::Result<()> {
        let mut transaction = self.transaction().await?;
        let sql = "INSERT INTO usage_writers (id, last_batch, written_at) VALUES ($1, $2, $3)
            ON CONFLICT (id) DO UPDATE SET last_batch = $2, written_at = $3
            WHERE usage_writers.last_batch < $2";
        let params: Params = &[&batch.writer, &batch.number, &now()];
        if execute(&mut transaction, sql, params).await? == 0 {
            return Ok(transaction.commit().await?);
        }
        for rows in batch.rows.chunks(ROWS_PER_STATEMENT) {
            let mut query = sqlx::query(AssertSqlSafe(add_rows(rows.len())));
            for &(ref key, mut counts) in rows {
                for text in [&key.tenant_id, &key.day, &key.base_model, &key.adapter] {
                    query = query.bind(text);
                }
                for count in counts.columns() {
                    query = query.bind(*count);
                }
            }
            query.execute(&mut *transaction).await?;
        }
        if batch.number == 1 {
            let sql = "DELETE FROM usage_writers WHERE written_at < $1";
            execute(&mut transaction, sql, &[&(now() - WRITER_LIFE_SECONDS)]).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// From day `from` to day `to`, both included, in order.
    pub(crate) async fn usage(
        &self,
        tenant: &Tenant,
        from: &str,
        to: &str,
    ) -> Result<Vec<UsageRow>> {
        let sql = AssertSqlSafe(format!(
            "SELECT day, base_model, adapter, {} FROM usage
             WHERE tenant_id = $1 AND day >= $2 AND day <= $3",
            COUNTS.join(", ")
        ));
        let mut rows: Vec<UsageRow> = self.fetch_all(sql, &[&tenant.id, &from, &to]).await?;
        // The two databases collate differently.
        rows.sort_by(|a, b| {
            (&a.day, &a.base_model, &a.adapter).cmp(&(&b.day, &b.base_model, &b.adapter))
        });
        Ok(rows)
    }
}

/// A statement that adds `count` rows, but for those of tenants that have been deleted meanwhile.
fn add_rows(count: usize) -> String {
    let width = KEY.len() + COUNTS.len();
    let row = |row: usize| {
        let places = (1..=width).map(|column| format!("${}", row * width + column));
        format!("({})", places.collect::<Vec<_>>().join(", "))
    };
    let values = (0..count).map(row).collect::<Vec<_>>().join(", ");
    let sums = COUNTS.map(|name| format!("{name} = usage.{name} + excluded.{name}"));
    let (key, counts, sums) = (KEY.join(", "), COUNTS.join(", "), sums.join(", "));
    format!(
        "INSERT INTO usage ({key}, {counts})
         SELECT * FROM (VALUES {values}) AS batch
         WHERE column1 IN (SELECT id FROM tenants WHERE purged_at IS NULL)
         ON CONFLICT ({key}) DO UPDATE SET {sums}"
    )
}
