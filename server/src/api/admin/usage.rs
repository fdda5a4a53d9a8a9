//! `GET /tenants/{tenant}/usage`

use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use jiff::ToSpan;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Managed;
use crate::api::app::App;
use crate::api::error::ApiError;
use crate::api::http::Query;
use crate::services::quota::Work;
use crate::stores::names::Quoted;
use crate::stores::registry::UsageRow;

const DEFAULT_DAYS: i32 = 31;
const MAX_DAYS: i32 = 366;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
pub(super) struct UsageQuery {
    /// The first UTC day. By default the report covers 31 days, and at most 366.
    #[param(format = Date, nullable = false)]
    from: Option<String>,
    /// The last UTC day, today by default.
    #[param(format = Date, nullable = false)]
    to: Option<String>,
    /// Only this adapter's rows, or those of this base model itself.
    #[param(nullable = false)]
    model: Option<String>,
    /// By default `json`, or `csv` if the request has `Accept: text/csv`.
    #[param(inline, nullable = false)]
    format: Option<Format>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Format {
    Json,
    Csv,
}

#[derive(Serialize, ToSchema)]
#[schema(as = UsageReport)]
struct Report {
    from: String,
    to: String,
    data: Vec<Row>,
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = UsageRow)]
struct Row {
    day: String,
    base_model: String,
    /// Null for the base model itself.
    adapter: Option<String>,
    requests: i64,
    prompt_tokens: i64,
    completion_tokens: i64,
    total_tokens: i64,
    finished_stop: i64,
    finished_length: i64,
    finished_tool_calls: i64,
    finished_cancelled: i64,
    finished_error: i64,
    /// The sum over the choices that ended with `stop`, `length` or `tool_calls`.
    first_token_seconds: f64,
    /// Over the same choices.
    last_token_seconds: f64,
}

impl From<UsageRow> for Row {
    fn from(row: UsageRow) -> Self {
        let counts = row.counts;
        Self {
            day: row.day,
            base_model: row.base_model,
            adapter: Some(row.adapter).filter(|name| !name.is_empty()),
            requests: counts.requests,
            prompt_tokens: counts.prompt_tokens,
            completion_tokens: counts.completion_tokens,
            total_tokens: counts.prompt_tokens + counts.completion_tokens,
            finished_stop: counts.finished_stop,
            finished_length: counts.finished_length,
            finished_tool_calls: counts.finished_tool_calls,
            finished_cancelled: counts.finished_cancelled,
            finished_error: counts.finished_error,
            first_token_seconds: counts.first_token_us as f64 / 1e6,
            last_token_seconds: counts.last_token_us as f64 / 1e6,
        }
    }
}

/// Read a tenant's usage
#[utoipa::path(
    get, path = "/usage", operation_id = "get_usage", tag = "Records",
    params(UsageQuery),
    responses(
        (status = 200, description = "A row for each day, base model and adapter",
         content((Report = "application/json"), (String = "text/csv"))),
    ),
)]
pub(super) async fn read(
    State(app): State<App>,
    tenant: Managed,
    headers: HeaderMap,
    Query(query): Query<UsageQuery>,
) -> Result<Response, ApiError> {
    let [from, to] = query.days()?.map(|day| day.to_string());
    // So that a client sees its own last request. If this fails, the next write takes it.
    _ = app.metering.write_usage().await;
    let rows = tenant.registry().usage(&tenant, &from, &to).await?;
    let mut data: Vec<_> = rows.into_iter().map(Row::from).collect();
    if let Some(model) = &query.model {
        data.retain(|row| row.adapter.as_ref().unwrap_or(&row.base_model) == model);
    }
    let accepted = headers.get(header::ACCEPT).map(|value| value.as_bytes());
    let format = query.format.unwrap_or(match accepted {
        Some(types) if types.starts_with(b"text/csv") => Format::Csv,
        _ => Format::Json,
    });
    let write = move || match format {
        Format::Json => Ok(axum::Json(Report { from, to, data }).into_response()),
        Format::Csv => {
            let text = to_csv(data).map_err(ApiError::internal)?;
            Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], text).into_response())
        }
    };
    tenant.quota.spawn_blocking(Work::Admin, write).await?
}

impl UsageQuery {
    fn days(&self) -> Result<[Date; 2], ApiError> {
        let now = jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now());
        let to = read_day("to", self.to.as_deref())?.unwrap_or(now.date());
        let from = read_day("from", self.from.as_deref())?;
        let from = from.unwrap_or(to.saturating_sub((DEFAULT_DAYS - 1).days()));
        if (0..MAX_DAYS).contains(&(to - from).get_days()) {
            return Ok([from, to]);
        }
        let message = format!("`from` ({from}) to `to` ({to}) must cover 1 to {MAX_DAYS} days");
        Err(ApiError::bad_request(message).param("from"))
    }
}

fn read_day(field: &str, text: Option<&str>) -> Result<Option<Date>, ApiError> {
    let Some(text) = text else { return Ok(None) };
    // The parser would also take a time of day, and drop it.
    match text.parse::<Date>() {
        Ok(day) if text.len() == "2026-01-31".len() => Ok(Some(day)),
        _ => {
            let message = format!("`{field}` is {}, not a day like 2026-01-31", Quoted(text));
            Err(ApiError::bad_request(message).param(field))
        }
    }
}

fn to_csv(rows: Vec<Row>) -> anyhow::Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new()
        .has_headers(false)
        .from_writer(Vec::new());
    // The writer would make the header from the first row, and there may be none.
    let example = serde_json::to_value(Row::default())?;
    writer.write_record(example.as_object().into_iter().flat_map(|row| row.keys()))?;
    for mut row in rows {
        for name in row.adapter.iter_mut().chain([&mut row.base_model]) {
            // A spreadsheet would run it as a formula.
            if name.starts_with(['=', '+', '-', '@', '\t', '\r']) {
                name.insert(0, '\'');
            }
        }
        writer.serialize(row)?;
    }
    Ok(writer.into_inner()?)
}
