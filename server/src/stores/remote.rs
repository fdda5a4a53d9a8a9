//! A file on the hub or in a bucket, about to be downloaded.

use bytes::Bytes;
use futures_util::stream::BoxStream;

pub(crate) struct RemoteFile<'a, E> {
    /// The size that the source states, if it does.
    pub(crate) bytes: Option<u64>,
    /// The digest that the source states, if it does.
    pub(crate) digest: Option<String>,
    pub(crate) chunks: BoxStream<'a, Result<Bytes, E>>,
}
