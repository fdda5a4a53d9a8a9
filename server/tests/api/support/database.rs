//! A registry of a test's own.

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

const POSTGRES_URL: &str = "LORALOOM_TEST_POSTGRES_URL";

/// Makes `NAME::sqlite` and `NAME::postgres` from each `async fn NAME(Database)`.
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::support::Database;

            #[tokio::test]
            async fn sqlite() {
                super::$test(Database::Sqlite).await;
            }

            #[tokio::test]
            #[ignore = "needs Postgres"]
            async fn postgres() {
                super::$test(Database::postgres().await).await;
            }
        }
    )+};
}

pub(crate) enum Database {
    /// In the data folder.
    Sqlite,
    /// A schema that lasts as long as this value.
    Postgres { url: String, schema: String },
}

impl Database {
    /// A test that calls this is marked `ignore`, and tests/run runs it where Postgres is at hand.
    pub(crate) async fn postgres() -> Self {
        let server = std::env::var(POSTGRES_URL).expect(POSTGRES_URL);
        let schema = format!("test_{:016x}", rand::random::<u64>());
        execute(&server, format!("CREATE SCHEMA {schema}"))
            .await
            .unwrap();
        let separator = if server.contains('?') { '&' } else { '?' };
        let url = format!("{server}{separator}options[search_path]={schema}");
        Self::Postgres { url, schema }
    }

    pub(crate) fn flags(&self) -> Vec<&str> {
        match self {
            Self::Sqlite => Vec::new(),
            Self::Postgres { url, .. } => vec!["--database-url", url],
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let Self::Postgres { url, schema } = self else {
            return;
        };
        // The test's runtime is stalled here, so a lock that its server holds would never go.
        let sql = format!("SET lock_timeout = '2s'; DROP SCHEMA {schema} CASCADE");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build();
                _ = runtime.unwrap().block_on(execute(url, sql));
            });
        });
    }
}

async fn execute(url: &str, sql: String) -> sqlx::Result<()> {
    let mut connection = PgConnection::connect(url).await?;
    connection.execute(AssertSqlSafe(sql)).await?;
    connection.close().await
}
