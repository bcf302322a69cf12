//! `belay bootstrap`: what a deployment needs before its first call, and the files with its tokens.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use belay_authority::Bootstrapped;
use serde_json::json;

use super::settings::{Settings, required};
use crate::args::Config;
use crate::output::{show, show_json, show_table};

/// Each token's name, whether it reaches every company, and who needs it.
const TOKENS: [(&str, bool, &str); 5] = [
    ("owner", false, "the company's owner"),
    ("platform", false, "the company's platform"),
    ("recovery", true, "the recovery service"),
    ("workspace", true, "the workspace service"),
    ("instance-admin", true, "whoever runs this Belay"),
];

pub async fn bootstrap(company: &str, tokens_dir: &Path, json: bool, config: &Config) -> anyhow::Result<()> {
    let settings = Settings::read(config)?;
    let authority = required(&settings.authority, "authority.secret_file")?;
    let pool = belay_authority::SCHEMA.open(required(&settings.database, "database.url")?).await?;
    std::fs::create_dir_all(tokens_dir).with_context(|| format!("cannot create {tokens_dir:?}"))?;
    let bootstrapped = belay_authority::bootstrap(authority, &pool, company).await?;
    write_tokens(tokens_dir, &bootstrapped)?;

    let (written, absent): (Vec<_>, Vec<_>) =
        TOKENS.into_iter().partition(|(name, ..)| bootstrapped.tokens.iter().any(|(made, _)| made == name));
    let path = |name| file(tokens_dir, name).to_string_lossy().into_owned();
    if json {
        let tokens = written
            .iter()
            .map(|&(name, instance, _)| json!({ "name": name, "file": path(name), "instance": instance }));
        show_json(&json!({
            "company": { "id": bootstrapped.company.to_string(), "name": company },
            "tokens": tokens.collect::<Vec<_>>(),
            "absent": absent.iter().map(|(name, ..)| name).collect::<Vec<_>>(),
        }));
        return Ok(());
    }
    show!("Company {company:?} is {}. These tokens are written:", bootstrapped.company);
    show_table(written.iter().map(|&(name, _, holder)| [format!("  {}", path(name)), format!("for {holder}")]));
    show!("recovery, workspace and instance-admin reach every company: do not give them to this company's people.");
    for (name, ..) in absent {
        show!("{name}.token is not written: {name:?} was removed or never made, and bootstrap brings nobody back.");
    }
    Ok(())
}

fn file(directory: &Path, name: &str) -> PathBuf {
    directory.join(format!("{name}.token"))
}

/// Writes each token to a file that only this user can read, and that a reader never sees half written.
pub fn write_tokens(directory: &Path, bootstrapped: &Bootstrapped) -> anyhow::Result<()> {
    for (name, token) in &bootstrapped.tokens {
        let path = file(directory, name);
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(directory)?;
            writeln!(file, "{token}")?;
            anyhow::Ok(file.persist(&path)?)
        };
        write().with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}
