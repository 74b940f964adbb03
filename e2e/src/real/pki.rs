//! Throwaway certificates.

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub(crate) struct Pair {
    pub certificate: String,
    pub key: String,
}

impl Pair {
    pub(crate) fn authority() -> Result<Self> {
        let mut params = CertificateParams::default();
        let key = KeyPair::generate()?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "lab authority");
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// A serving certificate for `address`, signed by this authority.
    pub(crate) fn issue(&self, address: &str) -> Result<Self> {
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let mut params = CertificateParams::new([address.to_owned()])?;
        let key = KeyPair::generate()?;
        params.distinguished_name.push(DnType::CommonName, address);
        Ok(Self { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }

    pub(crate) fn public_key(&self) -> Result<String> {
        Ok(KeyPair::from_pem(&self.key)?.public_key_pem())
    }

    /// Writes `tls.crt` and `tls.key`.
    pub(crate) fn write(&self, dir: &std::path::Path) -> Result<()> {
        std::fs::create_dir_all(dir)?;
        std::fs::write(dir.join("tls.crt"), &self.certificate)?;
        Ok(std::fs::write(dir.join("tls.key"), &self.key)?)
    }

    pub(crate) fn bundle(&self) -> String {
        BASE64_STANDARD.encode(&self.certificate)
    }

    pub(crate) fn from_secret(secret: &Value) -> Result<Self> {
        let read = |key: &str| {
            anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap_or_default())?)?)
        };
        Ok(Self { certificate: read("tls.crt")?, key: read("tls.key")? })
    }

    pub(crate) fn secret_data(&self) -> Value {
        json!({"tls.crt": self.certificate, "tls.key": self.key})
    }
}
