//! Says what each binary's image holds.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use argosy_core::layout::path::WRITABLE_USERS;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::binaries::{self, Profile};
use crate::git;
use crate::oci::{self, Archive};
use crate::project::Project;

pub(crate) const BINARIES: [&str; 7] =
    ["workflow-controller", "cron-controller", "gc-controller", "webhook", "argosy", "executor", "supervisor"];

/// The user that Argo's images run as, which installs and policies may name.
const USER: u32 = 8737;

/// Makes glibc's allocator in a controller return free memory. A task moves between threads, so with an arena for each
/// thread every arena would grow to that task's peak. Unless they are fixed, both thresholds rise to the size of the
/// largest status so far, and each copy of that leaves a hole in the heap.
const ALLOCATOR: [&str; 3] = ["MALLOC_ARENA_MAX=1", "MALLOC_MMAP_THRESHOLD_=262144", "MALLOC_TRIM_THRESHOLD_=1048576"];

pub(crate) const REGISTRY: &str = "localhost/argosy";
pub(crate) const TAG: &str = "dev";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The images to build [default: all]
    #[arg(value_name = "IMAGE", value_parser = BINARIES)]
    images: Vec<String>,
    /// Write each image's files to FOLDER/IMAGE in place of an archive, as the Dockerfiles do
    #[arg(long, value_name = "FOLDER")]
    unpack: Option<PathBuf>,
}

pub(crate) fn release(project: &Project, options: &Options) -> Result<()> {
    let is_wanted = |image: &&str| options.images.is_empty() || options.images.iter().any(|name| name == image);
    let images: Vec<_> = BINARIES.into_iter().filter(is_wanted).collect();
    binaries::build_optimized(images.iter().flat_map(|image| programs(image)))?;
    images.into_iter().try_for_each(|image| match &options.unpack {
        Some(folder) => {
            let files = files(image, &binaries::folder(project, Profile::Release)?, &tools(image)?)?;
            files.unpack(&folder.join(image))
        }
        None => write(project, Profile::Release, image),
    })
}

pub(crate) fn build(project: &Project, profile: Profile) -> Result<()> {
    binaries::build(profile)?;
    BINARIES.into_iter().try_for_each(|binary| write(project, profile, binary))
}

/// Makes one archive from the binaries that were last built.
pub(crate) fn write(project: &Project, profile: Profile, binary: &str) -> Result<()> {
    let path = archive(project, binary);
    let image = image(binary, &binaries::folder(project, profile)?, &tools(binary)?)?;
    fs::create_dir_all(project.target.join("images"))?;
    fs::write(&path, &image).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("{}  {:.1} MB  {}", name(binary), image.len() as f64 / 1e6, path.display());
    Ok(())
}

pub(crate) fn name(binary: &str) -> String {
    format!("{REGISTRY}/{binary}:{TAG}")
}

/// Our binaries in this image.
pub(crate) fn programs(image: &str) -> Vec<&str> {
    if image == "supervisor" { vec![image, "executor"] } else { vec![image] }
}

pub(crate) fn archive(project: &Project, binary: &str) -> PathBuf {
    project.target.join(format!("images/{binary}.tar"))
}

/// More programs, each with its path in the image.
fn tools(image: &str) -> Result<Vec<(String, Vec<u8>)>> {
    if image == "supervisor" { git::files() } else { Ok(Vec::new()) }
}

fn image(binary: &str, binaries: &Path, tools: &[(String, Vec<u8>)]) -> Result<Vec<u8>> {
    let architecture = match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("images can be built on x86_64 and aarch64, not on {other}"),
    };
    oci::image(&name(binary), architecture, &run(binary), files(binary, binaries, tools)?)
}

fn run(binary: &str) -> Value {
    let mut variables = vec!["PATH=/bin"];
    match binary {
        "executor" => {}
        // A mount may hide its list of users from the runtime.
        "supervisor" => variables.push("HOME=/tmp"),
        _ => variables.extend(ALLOCATOR),
    }
    json!({"User": USER.to_string(), "Env": variables, "Entrypoint": [format!("/bin/{binary}")]})
}

fn files(binary: &str, binaries: &Path, tools: &[(String, Vec<u8>)]) -> Result<Archive> {
    let mut files = Archive::new();
    for folder in ["bin", "etc", "etc/ssl", "etc/ssl/certs"] {
        files.folder(folder, 0o755)?;
    }
    files.folder("tmp", 0o1777)?;
    // In group 0, as in Argo's images: containers of other users share files with it through that group.
    let users = format!("root:x:0:0::/tmp:/sbin/nologin\nargo:x:{USER}:0::/tmp:/sbin/nologin\n");
    if binary == "supervisor" {
        // ssh refuses to run as a user that has no entry, and a pod may choose any, so the supervisor writes its own.
        // A list of all would be parsed at every start of a container.
        let writable = WRITABLE_USERS.trim_start_matches('/');
        files.folder("tmp/etc", 0o777)?;
        files.file(writable, 0o644, users.as_bytes())?;
        files.link("etc/passwd", &format!("../{writable}"))?;
    } else {
        files.file("etc/passwd", 0o644, users.as_bytes())?;
    }
    for (path, content) in tools {
        files.file(path, 0o755, content)?;
    }
    files.file("etc/group", 0o644, b"root:x:0:\n")?;
    files.file("etc/ssl/certs/ca-certificates.crt", 0o644, certificates().as_bytes())?;
    if binary == "supervisor" {
        files.folder("etc/ssh", 0o755)?;
        files.file("etc/ssh/ssh_known_hosts", 0o644, include_bytes!("../ssh_known_hosts"))?;
    }
    for name in programs(binary) {
        let path = binaries.join(name);
        let program = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        files.file(&format!("bin/{name}"), 0o755, &program)?;
    }
    // The names of Argo's programs. Relative, because the init-less layout mounts an image below another's root.
    match binary {
        "supervisor" => files.link("bin/argoexec", "executor")?,
        "argosy" => files.link("bin/workflow-controller", "argosy")?,
        _ => {}
    }
    Ok(files)
}

/// Mozilla's roots as PEM. The build machine's own bundle would differ from one machine to the next.
fn certificates() -> String {
    let pem = |der: &[u8]| {
        let lines: Vec<_> = der.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk)).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    };
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|certificate| pem(certificate)).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::io::Read;
    use std::os::unix::fs::PermissionsExt;

    use clap::Parser;

    use super::*;

    fn entries(archive: &[u8]) -> BTreeMap<String, (tar::Header, Vec<u8>)> {
        let mut found = BTreeMap::new();
        for entry in tar::Archive::new(archive).entries().unwrap() {
            let (mut entry, mut content) = (entry.unwrap(), Vec::new());
            entry.read_to_end(&mut content).unwrap();
            found.insert(entry.path().unwrap().display().to_string(), (entry.header().clone(), content));
        }
        found
    }

    fn binaries() -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for binary in BINARIES {
            fs::write(folder.path().join(binary), binary).unwrap();
        }
        folder
    }

    fn supervisor_image() -> Vec<u8> {
        image("supervisor", binaries().path(), &[]).unwrap()
    }

    fn read(path: &str) -> String {
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)).unwrap()
    }

    #[test]
    fn each_dockerfile_makes_the_image_that_xtask_does() {
        let mut shared_mounts = None;
        for binary in BINARIES {
            let text = read(&format!("images/{binary}.Dockerfile"));
            let text = text.replace("\\\n", "");
            let lines = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '));
            let (verbs, arguments): (Vec<_>, Vec<_>) = lines.unzip();
            assert_eq!(verbs.join(" "), "FROM ARG WORKDIR COPY RUN FROM COPY USER ENV ENTRYPOINT");
            let [builder, _, _, _, build, base, copy, user, variables, entrypoint] = arguments.try_into().unwrap();

            assert!(builder.starts_with(concat!("rust:", env!("CARGO_PKG_RUST_VERSION"), "-")), "{builder}");
            let (mounts, command) = build.split_once("cargo xtask ").unwrap();
            assert_eq!(*shared_mounts.get_or_insert(mounts.to_owned()), mounts);
            let task = crate::Task::try_parse_from(format!("xtask {command}").split(' ')).unwrap();
            let crate::Task::Images(Options { images, unpack: Some(folder) }) = task else { unreachable!("{build}") };
            assert_eq!((images, base), (vec![binary.to_owned()], "scratch"));
            assert_eq!(copy, format!("--from=build {}/ /", folder.join(binary).display()));
            let entrypoint: Value = serde_json::from_str(entrypoint).unwrap();
            let variables = Vec::from_iter(variables.split(' '));
            assert_eq!(json!({"User": user, "Env": variables, "Entrypoint": entrypoint}), run(binary));
        }
    }

    #[test]
    fn unpacking_keeps_modes_and_links() {
        let (binaries, root) = (binaries(), tempfile::tempdir().unwrap());
        files("argosy", binaries.path(), &[]).unwrap().unpack(root.path()).unwrap();
        let mode = |path| fs::metadata(root.path().join(path)).unwrap().permissions().mode() & 0o7777;
        assert_eq!((mode("tmp"), mode("bin/argosy"), mode("etc/passwd")), (0o1777, 0o755, 0o644));
        assert_eq!(fs::read(root.path().join("bin/workflow-controller")).unwrap(), b"argosy");
    }

    #[test]
    fn the_same_binaries_give_the_same_image() {
        assert!(supervisor_image() == supervisor_image());
    }

    #[test]
    fn the_supervisors_image_holds_the_executor_under_both_names() {
        let archive = entries(&supervisor_image());
        let manifest: Value = serde_json::from_slice(&archive["manifest.json"].1).unwrap();
        assert_eq!(manifest[0]["RepoTags"], json!(["localhost/argosy/supervisor:dev"]));
        let files = entries(&archive[manifest[0]["Layers"][0].as_str().unwrap()].1);
        assert_eq!(files["bin/supervisor"].1, b"supervisor");
        assert_eq!(files["bin/executor"].1, b"executor");
        assert_eq!(files["bin/argoexec"].0.link_name().unwrap().unwrap(), Path::new("executor"));
        assert_eq!(files["tmp"].0.mode().unwrap(), 0o1777);
        assert_eq!(files["etc/passwd"].0.link_name().unwrap().unwrap(), Path::new("../tmp/etc/passwd"));
        assert_eq!(files["tmp/etc"].0.mode().unwrap(), 0o777);
        let known = String::from_utf8_lossy(&files["etc/ssh/ssh_known_hosts"].1);
        for host in ["github.com", "gitlab.com", "bitbucket.org", "ssh.dev.azure.com"] {
            assert!(known.contains(&format!("\n{host},")), "{host}");
        }
    }
}
