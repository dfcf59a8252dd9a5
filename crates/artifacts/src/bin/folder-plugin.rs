//! An example of a driver plugin. It keeps each artifact as a file, in the folder that its `configuration` names.
//!
//! It is started with the path of its socket as the last argument.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use argosy_artifacts::plugin::protocol::{self, Artifact, Listing, Outcome, Request, SaveRequest};
use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use tokio::net::{UnixListener, UnixStream};

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let socket = std::env::args_os().skip(1).last().ok_or("usage: folder-plugin SOCKET")?;
    let listener = UnixListener::bind(socket)?;
    loop {
        tokio::spawn(serve_connection(listener.accept().await?.0));
    }
}

async fn serve_connection(stream: UnixStream) -> Result<(), Failure> {
    let mut connection = h2::server::handshake(stream).await?;
    while let Some((request, reply)) = connection.accept().await.transpose()? {
        tokio::spawn(answer(request, reply));
    }
    Ok(())
}

async fn answer(mut request: http::Request<RecvStream>, mut reply: SendResponse<Bytes>) -> Result<(), Failure> {
    let body = protocol::read_body(request.body_mut()).await?;
    let method = request.uri().path().trim_start_matches(protocol::SERVICE);
    let head = http::Response::builder().header("content-type", "application/grpc");
    match call(method, &body) {
        Ok(message) => {
            let mut stream = reply.send_response(head.body(())?, false)?;
            stream.send_data(message, false)?;
            stream.send_trailers([("grpc-status".parse()?, 0.into())].into_iter().collect())?;
        }
        Err(error) => {
            let status = match error.kind() {
                io::ErrorKind::NotFound => 5,
                io::ErrorKind::Unsupported => 12,
                _ => 2,
            };
            let head = head.header("grpc-status", status).header("grpc-message", error.to_string());
            reply.send_response(head.body(())?, true)?;
        }
    }
    Ok(())
}

fn call(method: &str, body: &[u8]) -> io::Result<Bytes> {
    let request = || protocol::unframe::<Request>(body).ok_or(io::ErrorKind::InvalidData);
    match method {
        "Load" => {
            let Request { artifact, path } = request()?;
            fs::copy(locate(artifact)?.0, path)?;
        }
        "Save" => {
            let SaveRequest { path, artifact } = protocol::unframe(body).ok_or(io::ErrorKind::InvalidData)?;
            let (stored, _) = locate(artifact)?;
            let unfinished = stored.with_added_extension("unfinished");
            fs::create_dir_all(stored.parent().unwrap_or(&stored))?;
            fs::copy(path, &unfinished)?;
            fs::rename(unfinished, stored)?;
        }
        "Delete" => fs::remove_file(locate(request()?.artifact)?.0)?,
        "ListObjects" => {
            let (folder, key) = locate(request()?.artifact)?;
            let names = fs::read_dir(folder)?.map(|entry| Ok(format!("{key}/{}", entry?.file_name().display())));
            let mut objects = names.collect::<io::Result<Vec<_>>>()?;
            objects.sort();
            return Ok(protocol::frame(&Listing { objects, error: String::new() }));
        }
        _ => return Err(io::ErrorKind::Unsupported.into()),
    }
    Ok(protocol::frame(&Outcome { success: true, error: String::new() }))
}

/// The artifact's file, and its key.
fn locate(artifact: Option<Artifact>) -> io::Result<(PathBuf, String)> {
    let location = artifact.and_then(|artifact| artifact.plugin).ok_or(io::ErrorKind::InvalidInput)?;
    if !Path::new(&location.key).components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(io::Error::other("the key leaves the folder"));
    }
    Ok((Path::new(location.configuration.trim()).join(&location.key), location.key))
}
