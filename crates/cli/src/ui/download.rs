//! Hands a file to the browser, always as a download.

use std::fs::File;
use std::io::Seek;

use anyhow::Result;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

/// Of a file that still grows, it sends what there is now.
pub(super) fn of(name: &str, mut file: File) -> Result<Response> {
    file.rewind()?;
    let length = file.metadata()?.len();
    let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter), "_");
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
        (CONTENT_LENGTH, length.to_string()),
    ];
    let content = ReaderStream::with_capacity(tokio::fs::File::from_std(file).take(length), 1 << 16);
    Ok((headers, Body::from_stream(content)).into_response())
}
