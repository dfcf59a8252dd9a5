//! How a connection is secured, and whom it trusts.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

/// After this much silence the kernel asks whether the peer is still there.
pub(super) const KEEPALIVE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Disable,
    /// Encrypted if the server can, and not verified.
    Prefer,
    /// Encrypted. Verified only if PostgreSQL is given its own root file.
    Require,
    VerifyAuthority,
    VerifyFull,
}

/// PEM files, which are read for each new connection.
#[derive(Clone, Debug, Default)]
pub struct Certificates {
    /// The authorities to trust, in place of the system's.
    pub roots: Option<PathBuf>,
    /// A client's certificate and its key, for PostgreSQL.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Certificates {
    /// Where PostgreSQL's clients look.
    pub fn for_postgres() -> Self {
        let find = |variable, file| {
            let usual =
                || std::env::home_dir().map(|home| home.join(".postgresql").join(file)).filter(|path| path.exists());
            std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from).or_else(usual)
        };
        Self {
            roots: find("PGSSLROOTCERT", "root.crt").filter(|path| path.as_os_str() != "system"),
            identity: find("PGSSLCERT", "postgresql.crt").zip(find("PGSSLKEY", "postgresql.key")),
        }
    }

    pub(super) fn roots(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let mut roots = match &self.roots {
            Some(path) => read_certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
        if roots.is_empty() {
            return Err("there is no certificate authority to trust".to_owned());
        }
        Ok(roots)
    }

    pub(super) fn client_config(&self, mode: Mode) -> Result<ClientConfig, String> {
        let is_verified = match mode {
            Mode::Disable | Mode::Prefer => false,
            Mode::Require => self.roots.is_some(),
            Mode::VerifyAuthority | Mode::VerifyFull => true,
        };
        let mut roots = RootCertStore::empty();
        if is_verified {
            roots.add_parsable_certificates(self.roots()?);
        }
        let provider = provider();
        let verifier = Verifier {
            roots: is_verified.then_some(roots),
            checks_name: mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let Some((certificate, key)) = self.identity.as_ref().filter(|_| mode != Mode::Disable) else {
            return Ok(builder.with_no_client_auth());
        };
        let unusable = |error: &dyn std::error::Error| format!("cannot use the key in {}: {error}", key.display());
        let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(&error))?;
        builder.with_client_auth_cert(read_certificates(certificate)?, key).map_err(|error| unusable(&error))
    }
}

fn read_certificates(path: &std::path::Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    certificates.map_err(|error| format!("cannot read the certificates in {}: {error}", path.display()))
}

/// MySQL's driver uses the process's provider.
pub(super) fn install_provider() {
    // It fails only if a provider is installed already.
    let _ = provider().install_default();
}

#[allow(deprecated, reason = "the other provider needs cmake")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Checks as much as the mode asks for. The handshake's signatures are always checked.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
