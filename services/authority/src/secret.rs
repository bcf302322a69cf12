//! The one secret that authority keeps, in a file. Each signing key is derived from it and a salt in the database, so
//! a new key reaches every replica with no file to hand out, and a copy of the database signs nothing.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use jsonwebtoken::EncodingKey;
use uuid::Uuid;

const SHORTEST: usize = 32;

pub struct Secret([u8; 32]);

pub struct SigningKey {
    pub id: String,
    pub public: Vec<u8>,
    pub private: EncodingKey,
}

impl Secret {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|error| {
            anyhow!("cannot read the secret {} as text: {error}; `belay bootstrap` creates it", path.display())
        })?;
        let text = text.trim_start_matches('\u{feff}').trim();
        ensure!(
            text.len() >= SHORTEST,
            "the secret in {} must have at least {SHORTEST} random characters",
            path.display()
        );
        Ok(Self(blake3::derive_key("belay authority secret v1", text.as_bytes())))
    }

    /// Reads the secret, creating it first if there is none. Of two that race, both read the winner's.
    pub fn read_or_create(path: &Path) -> anyhow::Result<Self> {
        if !path.exists() {
            Self::create(path).with_context(|| format!("cannot create the secret {}", path.display()))?;
        }
        Self::read(path)
    }

    fn create(path: &Path) -> anyhow::Result<()> {
        let path = std::path::absolute(path)?;
        let directory = path.parent().context("it has no directory")?;
        let mut random = [0; 32];
        aws_lc_rs::rand::fill(&mut random)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        writeln!(file, "{}", blake3::Hash::from(random))?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            Err(lost) if lost.error.kind() != std::io::ErrorKind::AlreadyExists => Err(lost.error.into()),
            _ => Ok(std::fs::File::open(directory)?.sync_all()?),
        }
    }

    /// Tells the keys of this secret from those of another.
    pub fn id(&self) -> String {
        short(blake3::keyed_hash(&self.0, b"id"))
    }

    pub fn key(&self, salt: Uuid) -> anyhow::Result<SigningKey> {
        let pair = Ed25519KeyPair::from_seed_unchecked(blake3::keyed_hash(&self.0, salt.as_bytes()).as_bytes())?;
        let public = pair.public_key().as_ref().to_vec();
        let private = EncodingKey::from_ed_der(pair.to_pkcs8()?.as_ref());
        Ok(SigningKey { id: short(blake3::hash(&public)), public, private })
    }
}

fn short(hash: blake3::Hash) -> String {
    hash.to_hex()[..16].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_the_same_however_it_is_saved() {
        let directory = tempfile::tempdir().unwrap();
        let id = |text: String| {
            std::fs::write(directory.path().join("secret"), text).unwrap();
            Secret::read(&directory.path().join("secret")).map(|secret| secret.id()).ok()
        };
        let secret = "0123456789abcdef".repeat(2);
        assert!(id(secret.clone()).is_some());
        assert_eq!(id(format!("\u{feff}{secret}\r\n\r\n")), id(secret.clone()));
        assert_ne!(id(format!("{secret}0")), id(secret.clone()));
        assert_eq!(id(secret[1..].into()), None);
    }
}
