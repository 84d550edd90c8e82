//! Which servers are trusted, and why one is not.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::error::NetworkFault;

/// A configuration that trusts `certificates`.
#[allow(deprecated, reason = "ring builds in seconds, and signatures vouch for the bytes")]
pub(super) fn config(
    certificates: Vec<CertificateDer<'static>>,
) -> Result<rustls::ClientConfig, NetworkFault> {
    let (provider, mut roots) = (rustls::crypto::ring::default_provider(), RootCertStore::empty());
    roots.add_parsable_certificates(certificates.iter().cloned());
    let algorithms = provider.signature_verification_algorithms;
    Ok(rustls::ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(|error| fault(&error))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { roots, certificates, algorithms }))
        .with_no_client_auth())
}

/// The usual checks. Like curl, it also accepts a server whose own certificate is a trusted one,
/// which is what `openssl req -x509` makes.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let (parsed, all) = (ParsedCertificate::try_from(own)?, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            all,
        ) {
            // The dates are checked before this error can arise.
            Err(error) if is_authority(&error) && self.certificates.contains(own) => {}
            verified => verified?,
        }
        verify_server_name(&parsed, name)?;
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

/// Whether `error` says that the server presented an authority's certificate as its own.
fn is_authority(error: &rustls::Error) -> bool {
    matches!(error, rustls::Error::InvalidCertificate(CertificateError::Other(other))
        if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)))
}

pub(super) fn fault(error: &rustls::Error) -> NetworkFault {
    use CertificateError::*;
    match error {
        _ if is_authority(error) => NetworkFault::SelfSigned,
        rustls::Error::InvalidCertificate(UnknownIssuer) => NetworkFault::UnknownIssuer,
        rustls::Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
        ) => NetworkFault::CertificateDate,
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            NetworkFault::CertificateName
        }
        _ => NetworkFault::Tls(error.to_string()),
    }
}
