//! Runs a statement with its parameters, and reads its rows.
//!
//! The functions work on a connection or a transaction that the caller holds. The methods of
//! [`Registry`] take a connection for the one statement.

use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{Any, AnyConnection, Decode, Encode, Row, SqlSafeStr, Type};

use super::{Registry, Result};

type Query = sqlx::query::Query<'static, Any, AnyArguments>;

/// The values of `$1`, `$2` and so on.
pub(super) type Params<'a> = &'a [&'a dyn Param];

pub(super) trait Param: Sync {
    fn bind_to(&self, query: Query) -> Query;
}

impl<'a, T: Encode<'a, Any> + Type<Any> + Sync> Param for T {
    fn bind_to(&self, query: Query) -> Query {
        query.bind(self)
    }
}

fn bind(sql: impl SqlSafeStr, params: Params) -> Query {
    (params.iter()).fold(sqlx::query(sql), |query, param| param.bind_to(query))
}

/// Gives the number of rows that it changed.
pub(super) async fn execute(
    connection: &mut AnyConnection,
    sql: impl SqlSafeStr,
    params: Params<'_>,
) -> sqlx::Result<u64> {
    Ok(bind(sql, params).execute(connection).await?.rows_affected())
}

pub(super) async fn fetch_all<T: FromRow>(
    connection: &mut AnyConnection,
    sql: impl SqlSafeStr,
    params: Params<'_>,
) -> sqlx::Result<Vec<T>> {
    let rows = bind(sql, params).fetch_all(connection).await?;
    rows.into_iter().map(T::from_row).collect()
}

pub(super) async fn fetch_optional<T: FromRow>(
    connection: &mut AnyConnection,
    sql: impl SqlSafeStr,
    params: Params<'_>,
) -> sqlx::Result<Option<T>> {
    let row = bind(sql, params).fetch_optional(connection).await?;
    row.map(T::from_row).transpose()
}

pub(super) async fn fetch_one<T: FromRow>(
    connection: &mut AnyConnection,
    sql: &'static str,
    params: Params<'_>,
) -> sqlx::Result<T> {
    T::from_row(bind(sql, params).fetch_one(connection).await?)
}

/// Whether the query finds any row.
pub(super) async fn exists(
    connection: &mut AnyConnection,
    sql: &'static str,
    params: Params<'_>,
) -> sqlx::Result<bool> {
    let row = bind(sql, params).fetch_optional(connection).await?;
    Ok(row.is_some())
}

impl Registry {
    pub(super) async fn fetch_all<T: FromRow>(
        &self,
        sql: impl SqlSafeStr,
        params: Params<'_>,
    ) -> Result<Vec<T>> {
        Ok(fetch_all(&mut *self.connection().await?, sql, params).await?)
    }

    pub(super) async fn fetch_optional<T: FromRow>(
        &self,
        sql: &'static str,
        params: Params<'_>,
    ) -> Result<Option<T>> {
        Ok(fetch_optional(&mut *self.connection().await?, sql, params).await?)
    }

    pub(super) async fn fetch_one<T: FromRow>(
        &self,
        sql: &'static str,
        params: Params<'_>,
    ) -> Result<T> {
        Ok(fetch_one(&mut *self.connection().await?, sql, params).await?)
    }

    /// Runs one statement in a [`Self::transaction`] of its own.
    pub(super) async fn write(&self, sql: &'static str, params: Params<'_>) -> Result<()> {
        let mut transaction = self.transaction().await?;
        execute(&mut transaction, sql, params).await?;
        Ok(transaction.commit().await?)
    }
}

/// Unlike sqlx's trait of this name, it also covers a row that is a single value.
pub(super) trait FromRow: Sized {
    fn from_row(row: AnyRow) -> sqlx::Result<Self>;
}

/// Implements [`FromRow`] for a struct whose fields are named as its columns. sqlx's derive macro
/// is costly to build.
macro_rules! from_row {
    ($type:ident: $($column:ident),+) => {
        impl super::query::FromRow for $type {
            fn from_row(row: sqlx::any::AnyRow) -> sqlx::Result<Self> {
                Ok(Self { $($column: sqlx::Row::try_get(&row, stringify!($column))?,)+ })
            }
        }
    };
}

trait Column: for<'a> Decode<'a, Any> + Type<Any> {}

impl Column for bool {}
impl Column for i64 {}
impl Column for String {}

impl FromRow for AnyRow {
    fn from_row(row: AnyRow) -> sqlx::Result<Self> {
        Ok(row)
    }
}

impl<A: Column> FromRow for A {
    fn from_row(row: AnyRow) -> sqlx::Result<Self> {
        row.try_get(0)
    }
}

impl<A: Column, B: Column> FromRow for (A, B) {
    fn from_row(row: AnyRow) -> sqlx::Result<Self> {
        sqlx::FromRow::from_row(&row)
    }
}

impl<A: Column, B: Column, C: Column> FromRow for (A, B, C) {
    fn from_row(row: AnyRow) -> sqlx::Result<Self> {
        sqlx::FromRow::from_row(&row)
    }
}
