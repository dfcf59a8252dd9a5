//! Joins the user's terminal to a shell in a container.

use std::io::{self, IsTerminal, Read, Write};

use anyhow::Result;
use bollard::Docker;
use bollard::container::AttachContainerResults;
use bollard::query_parameters::ResizeContainerTTYOptions;
use futures::TryStreamExt;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

/// While this lives, each key goes to the container as it is typed.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let usual = termios::tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

pub(super) fn is_present() -> bool {
    io::stdin().is_terminal()
}

/// Returns when the shell has ended.
pub(super) async fn join(client: &Docker, id: &str, attachment: &mut AttachContainerResults) -> Result<()> {
    let _raw_mode = is_present().then(RawMode::enter).transpose()?;
    if let Ok(size) = termios::tcgetwinsize(io::stdin()) {
        let options = ResizeContainerTTYOptions { h: size.ws_row.into(), w: size.ws_col.into() };
        let _ = client.resize_container_tty(id, options).await;
    }
    let (sender, mut keys) = mpsc::channel(1);
    // A read of standard input cannot be cancelled, so it has a thread that nothing waits for.
    std::thread::spawn(move || {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = io::stdin().read(&mut buffer)
            && sender.blocking_send(buffer[..count].to_vec()).is_ok()
        {}
    });
    let AttachContainerResults { input, output } = attachment;
    let typing = async {
        while let Some(typed) = keys.recv().await
            && input.write_all(&typed).await.is_ok()
        {}
        let _ = input.shutdown().await;
        std::future::pending().await
    };
    let showing = async {
        while let Some(chunk) = output.try_next().await? {
            io::stdout().write_all(&chunk.into_bytes())?;
            io::stdout().flush()?;
        }
        Ok(())
    };
    tokio::select! {
        never = typing => never,
        shown = showing => shown,
    }
}
