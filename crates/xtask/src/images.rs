//! Says what each binary's image holds.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::binaries::{self, Profile};
use crate::git;
use crate::oci::{Archive, Image};
use crate::project::Project;

pub(crate) const BINARIES: [&str; 7] =
    ["workflow-controller", "cron-controller", "gc-controller", "webhook", "argosy", "executor", "supervisor"];

/// The user that Argo's images run as, which installs and policies may name.
const USER: u32 = 8737;

pub(crate) fn build(project: &Project, profile: Profile) -> Result<()> {
    binaries::build(profile)?;
    let binaries = binaries::folder(project, profile)?;
    fs::create_dir_all(project.target.join("images"))?;
    for binary in BINARIES {
        let tools = if binary == "supervisor" { git::files()? } else { Vec::new() };
        let (path, image) = (archive(project, binary), image(binary, &binaries, &tools)?);
        fs::write(&path, &image).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("localhost/argosy/{binary}:dev  {:.1} MB  {}", image.len() as f64 / 1e6, path.display());
    }
    Ok(())
}

pub(crate) fn archive(project: &Project, binary: &str) -> PathBuf {
    project.target.join(format!("images/{binary}.tar"))
}

/// `tools` are more programs, each with its path in the image.
fn image(binary: &str, binaries: &Path, tools: &[(String, Vec<u8>)]) -> Result<Vec<u8>> {
    let architecture = match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => bail!("images can be built on x86_64 and aarch64, not on {other}"),
    };
    let mut files = Archive::new();
    for folder in ["bin", "etc", "etc/ssl", "etc/ssl/certs"] {
        files.folder(folder, 0o755)?;
    }
    files.folder("tmp", 0o1777)?;
    // In group 0, as in Argo's images: containers of other users share files with it through that group.
    let mut users = format!("root:x:0:0::/tmp:/sbin/nologin\nargo:x:{USER}:0::/tmp:/sbin/nologin\n");
    if !tools.is_empty() {
        // ssh refuses to run as a user that has no entry, and a pod may choose any.
        users.extend((1..=65535).filter(|id| *id != USER).map(|id| format!("u{id}:x:{id}:0::/tmp:\n")));
    }
    for (path, content) in tools {
        files.file(path, 0o755, content)?;
    }
    files.file("etc/passwd", 0o644, users.as_bytes())?;
    files.file("etc/group", 0o644, b"root:x:0:\n")?;
    files.file("etc/ssl/certs/ca-certificates.crt", 0o644, certificates().as_bytes())?;
    let mut add_program = |name: &str| {
        let path = binaries.join(name);
        let program = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        files.file(&format!("bin/{name}"), 0o755, &program)
    };
    add_program(binary)?;
    if binary == "supervisor" {
        add_program("executor")?;
        // Relative, because the init-less layout mounts this image below another's root.
        files.link("bin/argoexec", "executor")?;
    }
    let variables = ["PATH=/bin", "GIT_SSL_CAINFO=/etc/ssl/certs/ca-certificates.crt"];
    let run = json!({"User": USER.to_string(), "Env": variables, "Entrypoint": [format!("/bin/{binary}")]});
    Image { repository: &format!("localhost/argosy/{binary}"), tag: "dev", architecture, run, files }.into_archive()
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

    use serde_json::Value;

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

    fn supervisor_image() -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        for binary in BINARIES {
            fs::write(folder.path().join(binary), binary).unwrap();
        }
        image("supervisor", folder.path(), &[]).unwrap()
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
    }
}
