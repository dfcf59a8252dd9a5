//! Starts and stops the servers.

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;
use std::{env, thread};

use argosy_core::config::Dialect;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub(crate) const PASSWORD: &str = "p@ss w/o:rd?";
const NOBODY: u32 = 65534;

/// Runs a server until the test process closes its pipe or ends, and then kills it. A line on the pipe keeps the data.
const KEEPER: &str =
    r#"signal=$1; shift; "$@" </dev/null & read -r keep; kill -"$signal" $!; wait; [ "$keep" ] || rm -rf "$PWD""#;

/// It has the users `argo`, who may do anything, and `secure`, who needs TLS. On PostgreSQL, `certified` logs in with
/// `client.crt`.
pub(crate) struct Server {
    pub dialect: Dialect,
    pub port: u16,
    folder: PathBuf,
    has_tls: bool,
    /// With spaces between. `FOLDER` stands for the server's own.
    more_options: String,
    keeper: Option<Child>,
}

impl Server {
    /// The server that most tests share. Its certificate is for `localhost`.
    pub(crate) fn shared(dialect: Dialect) -> &'static Self {
        static SERVERS: [OnceLock<Server>; 2] = [const { OnceLock::new() }; 2];
        SERVERS[dialect as usize].get_or_init(|| Self::new(dialect, true))
    }

    pub(crate) fn new(dialect: Dialect, has_tls: bool) -> Self {
        Self::with_options(dialect, has_tls, "")
    }

    pub(crate) fn with_options(dialect: Dialect, has_tls: bool, options: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("argosy-database-").tempdir().unwrap().keep();
        // MySQL agrees to run as root, and may be in root's home.
        if folder.metadata().unwrap().uid() == 0 && (dialect == Dialect::Postgres || is_mariadb()) {
            chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = Self { dialect, port, folder, has_tls, more_options: options.to_owned(), keeper: None };
        server.write_certificates();
        server.initialize();
        server.start();
        server
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(crate) fn start(&mut self) {
        let (folder, port) = (self.folder.display(), self.port);
        let mut keeper = self.command(Path::new("sh"));
        keeper.args(["-c", KEEPER, "sh"]).stdin(Stdio::piped());
        let (options, tls, sign) = if self.dialect == Dialect::Postgres {
            // SIGKILL would leave its children running. This is as abrupt, and needs a recovery too.
            keeper.arg("QUIT").arg(program("postgres"));
            (
                format!("-Ddata --port={port} --listen_addresses=127.0.0.1 --unix_socket_directories= --fsync=off"),
                "--ssl=on --ssl_cert_file=../server.crt --ssl_key_file=../server.key --ssl_ca_file=../ca.crt"
                    .to_owned(),
                "ready to accept connections",
            )
        } else {
            keeper.arg("KILL").arg(mysql_itself().unwrap_or_else(|| program("mariadbd"))).args(self.mysql_options());
            (
                format!(
                    "--port={port} --bind-address=127.0.0.1 --socket={folder}/socket --init-file={folder}/init.sql \
                     --innodb-flush-log-at-trx-commit=2 --max-allowed-packet=32M"
                ),
                format!("--ssl-cert={folder}/server.crt --ssl-key={folder}/server.key"),
                "ready for connections",
            )
        };
        let without_tls = match self.dialect {
            Dialect::Postgres => "--ssl=off",
            Dialect::MySql if is_mariadb() => "--skip-ssl",
            Dialect::MySql => "--tls-version=",
        };
        keeper.args(options.split(' ')).args(if self.has_tls { &tls } else { without_tls }.split(' '));
        keeper.args(self.more_options.replace("FOLDER", &folder.to_string()).split_whitespace());
        self.keeper = Some(keeper.spawn().unwrap());
        for _ in 0..2400 {
            if self.log().contains(sign) {
                return;
            }
            thread::sleep(Duration::from_millis(50));
        }
        panic!("the server did not start: {}", self.log());
    }

    /// Ends the server as a crash would.
    pub(crate) fn kill(&mut self) {
        let mut keeper = self.keeper.take().unwrap();
        std::io::Write::write_all(keeper.stdin.as_mut().unwrap(), b"keep\n").unwrap();
        keeper.wait().unwrap();
    }

    fn initialize(&self) {
        let run = |command: &mut Command| assert!(command.status().unwrap().success(), "{command:?}: {}", self.log());
        if self.dialect == Dialect::MySql {
            let create = |user, rest| format!("create user if not exists {user} identified by '{PASSWORD}' {rest};\n");
            let grant = "grant all on *.* to argo, secure with grant option;\n";
            self.write("init.sql", &(create("argo", "") + &create("secure", "require ssl") + grant));
            let (program, flag) = match mysql_itself() {
                Some(server) => (server, "--initialize-insecure"),
                None => (program("mariadb-install-db"), "--skip-test-db"),
            };
            return run(self.command(&program).args(self.mysql_options()).arg(flag));
        }
        self.write("password", PASSWORD);
        let options =
            "--username=argo --pwfile=password --auth=scram-sha-256 --no-sync --encoding=UTF8 --locale=C data";
        run(self.command(&program("initdb")).args(options.split(' ')));
        self.write(
            "init.sql",
            &format!("create user secure superuser password '{PASSWORD}'\ncreate user certified superuser\n"),
        );
        let users = File::open(self.path("init.sql")).unwrap();
        run(self.command(&program("postgres")).args(["--single", "-F", "-Ddata", "postgres"]).stdin(users));
        let with_tls = if self.has_tls { "hostssl all certified all cert\n" } else { "" };
        self.write(
            "data/pg_hba.conf",
            &format!("{with_tls}hostnossl all secure all reject\nhost all all all scram-sha-256\n"),
        );
    }

    fn mysql_options(&self) -> Vec<String> {
        let mut options = vec!["--no-defaults".to_owned(), format!("--datadir={}", self.path("data").display())];
        // A starting server clears its temporary folder, so each needs its own.
        options.push(format!("--tmpdir={}", self.folder.display()));
        options.extend(
            ["--skip-name-resolve", "--character-set-server=utf8mb4", "--innodb-log-file-size=64M"].map(String::from),
        );
        if !is_mariadb() {
            options.extend(["--user=root", "--mysqlx=off"].map(String::from));
        }
        options
    }

    fn write_certificates(&self) {
        let named = |name: &str| {
            let mut params = CertificateParams::new([name.to_owned()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let authority = |name| {
            let mut params = named(name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
        };
        let issuer = authority("authority");
        self.write("ca.crt", &issuer.pem());
        self.write("stranger.crt", &authority("stranger").pem());
        let own = authority("localhost");
        self.write("self-signed.crt", &own.pem());
        self.write("self-signed.key", &own.key().serialize_pem());
        for (file, name) in [("server", "localhost"), ("client", "certified")] {
            let key = KeyPair::generate().unwrap();
            self.write(&format!("{file}.crt"), &named(name).signed_by(&key, &issuer).unwrap().pem());
            self.write(&format!("{file}.key"), &key.serialize_pem());
        }
    }

    fn write(&self, name: &str, text: &str) {
        let (path, owner) = (self.path(name), self.folder.metadata().unwrap());
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        chown(&path, Some(owner.uid()), None).unwrap();
    }

    /// It runs as the folder's owner.
    fn command(&self, program: &Path) -> Command {
        let (log, owner) = (File::create(self.path("log")).unwrap(), self.folder.metadata().unwrap());
        let mut command = Command::new(program);
        command.uid(owner.uid()).current_dir(&self.folder).env("LC_ALL", "C");
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        command
    }

    fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        match self.keeper.take() {
            // Waiting closes the pipe.
            Some(mut keeper) => drop(keeper.wait()),
            None => drop(fs::remove_dir_all(&self.folder)),
        }
    }
}

/// The server that `ARGOSY_MYSQL` puts in MariaDB's place.
fn mysql_itself() -> Option<PathBuf> {
    env::var_os("ARGOSY_MYSQL").map(|folder| Path::new(&folder).join("mysqld"))
}

pub(crate) fn is_mariadb() -> bool {
    mysql_itself().is_none()
}

fn program(name: &str) -> PathBuf {
    let debians =
        fs::read_dir("/usr/lib/postgresql").into_iter().flatten().map(|entry| entry.unwrap().path().join("bin"));
    let path = env::var("PATH").unwrap() + ":/usr/sbin";
    let found = debians
        .max()
        .into_iter()
        .chain(env::split_paths(&path))
        .map(|folder| folder.join(name))
        .find(|path| path.exists());
    found.unwrap_or_else(|| panic!("there is no {name}: run `cargo xtask test unit` or `e2e/install databases`"))
}
