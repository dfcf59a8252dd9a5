//! Connects over our own TLS, for a server whose certificate the driver refuses: it takes no verifier but webpki's.
//!
//! The driver speaks plainly to a socket in this process, which it holds to be as safe as TLS. We put the protocol's
//! request for TLS before its login, and so renumber the login's packets by one.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use argosy_net::Tls;
use mysql_async::{Conn, OptsBuilder};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener};
use tokio_rustls::TlsConnector;

/// The request for TLS is this much of the login, with `CLIENT_SSL` set in its second byte.
const REQUEST_BYTES: usize = 32;
const CLIENT_SSL: u8 = 0x08;
const OK: u8 = 0x00;
const ERROR: u8 = 0xff;
/// `caching_sha2_password` says this just before its verdict, and expects no reply.
const FAST_LOGIN: [u8; 2] = [0x01, 0x03];

struct Packet {
    number: u8,
    payload: Vec<u8>,
}

pub(super) async fn connect(options: OptsBuilder, host: &str, port: u16, tls: Tls) -> mysql_async::Result<Conn> {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    // One of Linux's abstract names, which needs no folder that can be written to.
    let (process, now) = (std::process::id(), jiff::Timestamp::now().as_nanosecond());
    let name = format!("\0argosy-mysql-{process}-{now}-{}", COUNT.fetch_add(1, Ordering::Relaxed));
    let listener = UnixListener::bind(&name)?;
    // The relay comes first, since the driver would only say of its failure that the socket has closed.
    let relay = async { Ok(relay(listener, host, port, tls).await?) };
    let ((), connection) = futures::future::try_join(relay, Conn::new(options.socket(Some(name)))).await?;
    Ok(connection)
}

/// Returns when the server has judged the login, and leaves a task that passes the rest on.
async fn relay(listener: UnixListener, host: &str, port: u16, tls: Tls) -> io::Result<()> {
    let (mut driver, _) = listener.accept().await?;
    let mut server = TcpStream::connect((host, port)).await?;
    server.set_nodelay(true)?;
    let greeting = Packet::read(&mut server).await?;
    greeting.write(&mut driver, 0).await?;
    if greeting.payload.first() == Some(&ERROR) {
        return Ok(());
    }

    let mut login = Packet::read(&mut driver).await?;
    let request = login.payload.get_mut(..REQUEST_BYTES).ok_or(io::ErrorKind::InvalidData)?;
    request[1] |= CLIENT_SSL;
    Packet { number: login.number, payload: request.to_vec() }.write(&mut server, 0).await?;
    let name = host.to_owned().try_into().map_err(io::Error::other)?;
    let mut server = TlsConnector::from(Arc::new(tls.config())).connect(name, server).await?;
    login.write(&mut server, 1).await?;

    loop {
        let reply = Packet::read(&mut server).await?;
        reply.write(&mut driver, -1).await?;
        if matches!(reply.payload.first(), Some(&(OK | ERROR))) {
            break;
        }
        if reply.payload != FAST_LOGIN {
            Packet::read(&mut driver).await?.write(&mut server, 1).await?;
        }
    }
    // When either side ends, so does the other: a server that has vanished would never close its own.
    tokio::spawn(async move {
        let (mut from_driver, mut to_driver) = driver.split();
        let (mut from_server, mut to_server) = tokio::io::split(server);
        tokio::select! {
            _ = tokio::io::copy(&mut from_driver, &mut to_server) => {}
            _ = tokio::io::copy(&mut from_server, &mut to_driver) => {}
        }
    });
    Ok(())
}

impl Packet {
    async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let [low, middle, high, number] = stream.read_u32().await?.to_be_bytes();
        let mut payload = vec![0; u32::from_le_bytes([low, middle, high, 0]) as usize];
        stream.read_exact(&mut payload).await?;
        Ok(Self { number, payload })
    }

    async fn write(&self, stream: &mut (impl AsyncWrite + Unpin), shift: i8) -> io::Result<()> {
        let [low, middle, high, ..] = self.payload.len().to_le_bytes();
        let header = [low, middle, high, self.number.wrapping_add_signed(shift)];
        stream.write_all(&[&header[..], &self.payload[..]].concat()).await?;
        stream.flush().await
    }
}
