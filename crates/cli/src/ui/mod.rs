//! `argosy ui`: a web page on this machine that shows a cluster's workflows and the local runs.
//!
//! Pages are rendered here, from what the commands' own code finds. A small script asks for a page again when the server
//! says that it has changed, and puts the differences in place.

mod actions;
mod address;
mod artifacts;
mod download;
mod export;
mod graph;
mod guard;
mod index;
mod nodes;
mod pages;
mod reasons;
mod routes;
mod runs;

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

pub(crate) use self::export::{export, export_offline};
use self::index::Index;
use self::reasons::Reasons;
use self::runs::Runs;
use crate::cluster::{self, store::Store};
use crate::output::{self, Tone};
use crate::run::Home;
use crate::{Outcome, why};

const EXAMPLES: &str = "\
Examples:
  argosy ui                              the workflows that you may see, and the runs in ./.argosy
  argosy ui -n team --read-only          one namespace, with no way to change anything
  argosy ui --port 8080 --no-browser     for a port that you forward over SSH";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("namespace", |namespace| namespace.help("The namespace [default: all, if you may list them, and otherwise the context's]")))]
pub(crate) struct Arguments {
    #[command(flatten)]
    serving: Flags,
    /// Offer no action that changes a workflow
    #[arg(long)]
    read_only: bool,
    /// The folder of the local runs
    #[arg(long, value_name = "FOLDER", env = "ARGOSY_HOME", default_value = ".argosy")]
    home: PathBuf,
    #[command(flatten)]
    cluster: cluster::Flags,
    /// Where this machine reaches an S3 store that is inside the cluster, as through `kubectl port-forward`
    #[arg(long = "store", value_name = "HOST:PORT")]
    artifact_store: Option<String>,
    #[command(flatten)]
    store: Store,
}

#[derive(clap::Args)]
#[group(id = "serving")]
pub(crate) struct Flags {
    /// The page's port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the page's address, and open no browser
    #[arg(long)]
    no_browser: bool,
}

/// All that the pages share.
struct Site {
    /// Every path begins with a slash and this.
    token: String,
    is_read_only: bool,
    home: Home,
    /// How `why` is asked, and where the database and the artifact store are.
    asking: why::Arguments,
    index: Index,
    reasons: Reasons,
    runs: Runs,
}

impl Site {
    fn new(home: Home, asking: why::Arguments, is_read_only: bool) -> Arc<Self> {
        let token = uuid::Uuid::new_v4().simple().to_string();
        let (index, reasons, runs) = Default::default();
        Arc::new(Self { token, is_read_only, home, asking, index, reasons, runs })
    }
}

pub(crate) fn run(arguments: Arguments) -> Result<Outcome> {
    let asking = why::Arguments::for_page(arguments.store, arguments.artifact_store);
    let site = Site::new(Home::at(&arguments.home)?, asking, arguments.read_only);
    let (listener, address) = arguments.serving.listen(&site, "")?;
    output::print_data(&format!("{address}\n"))?;
    output::note(&Tone::Faint.paint("Whoever has this address can act with your rights. Ctrl-C ends it."));
    serve(site, listener, Some(arguments.cluster)).map(|()| Outcome::Clean)
}

/// Serves the local runs until the process ends, and opens on the run of this ID.
pub(crate) fn follow(flags: &Flags, home: Home, id: &str) -> Result<()> {
    let site = Site::new(home, why::Arguments::for_page(Store::default(), None), false);
    let (listener, address) = flags.listen(&site, &address::of_run(runs::LOCAL, id))?;
    output::note(&format!("Follow it at {address}"));
    std::thread::spawn(|| serve(site, listener, None).inspect_err(crate::report));
    Ok(())
}

impl Flags {
    /// Also gives the address of the page at `path`, and has the browser open that.
    fn listen(&self, site: &Site, path: &str) -> Result<(TcpListener, String)> {
        let port = self.port.unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = listener.with_context(|| format!("cannot listen on port {port}. Choose another with --port"))?;
        listener.set_nonblocking(true)?;
        let address = format!("http://{}/{}/{path}", listener.local_addr()?, site.token);
        if !self.no_browser && open::that_detached(&address).is_err() {
            output::note(&Tone::Faint.paint("No browser could be opened, so open the address yourself."));
        }
        Ok((listener, address))
    }
}

fn serve(site: Arc<Site>, listener: TcpListener, cluster: Option<cluster::Flags>) -> Result<()> {
    tokio::runtime::Builder::new_multi_thread().enable_all().build()?.block_on(async {
        let serving = axum::serve(tokio::net::TcpListener::from_std(listener)?, routes::router(site.clone()));
        let (served, ..) =
            tokio::join!(serving.into_future(), site.index.follow_home(&site.home), site.index.follow_cluster(cluster));
        Ok(served?)
    })
}
