//! Reads a row into a struct whose fields are named as its columns.

/// As `#[derive(sqlx::FromRow)]`, which is costly to build. The field after `..` is a struct that is
/// read from the same row.
macro_rules! from_row {
    ($type:ident { $($column:ident),+ $(; ..$nested:ident)? }) => {
        impl sqlx::FromRow<'_, sqlx::any::AnyRow> for $type {
            fn from_row(row: &sqlx::any::AnyRow) -> sqlx::Result<Self> {
                Ok(Self {
                    $($column: sqlx::Row::try_get(row, stringify!($column))?,)+
                    $($nested: sqlx::FromRow::from_row(row)?,)?
                })
            }
        }
    };
}
