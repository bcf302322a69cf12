//! The names that mark a secret, in any letter case.

use std::path::Path;

const ENV: &str = "an env file";
const KEY: &str = "a private key";
const CLOUD: &str = "cloud credentials";
const REGISTRY: &str = "registry credentials";
const GIT: &str = "git credentials";
const LOGIN: &str = "saved credentials";
/// Its objects are compressed, so a secret that was ever committed would pass unseen.
const REPOSITORY: &str = "a git repository, whose history cannot be checked";

/// Directories, by the end of their path.
const DIRECTORIES: &[(&str, &[&str])] = &[
    (REPOSITORY, &[".git"]),
    ("a folder of private keys", &[".ssh", ".gnupg", ".password-store"]),
    (CLOUD, &[".aws", ".azure", ".kube", ".oci", ".gcloud", ".config/gcloud", ".config/doctl"]),
    (GIT, &[".config/gh", ".config/glab-cli"]),
];

/// Files, by the end of their path.
const FILES: &[(&str, &[&str])] = &[
    (ENV, &[".envrc", ".flaskenv", ".dev.vars"]),
    (CLOUD, &[".boto", ".s3cfg", "kubeconfig", "application_default_credentials.json", "credentials.json"]),
    (CLOUD, &["service-account.json", "service_account.json", "credentials.tfrc.json", ".terraformrc", "rclone.conf"]),
    (REGISTRY, &[".npmrc", ".pypirc", ".dockercfg", ".docker/config.json", "containers/auth.json"]),
    (REGISTRY, &[".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".m2/settings.xml"]),
    (REGISTRY, &[".composer/auth.json", "huggingface/token"]),
    (GIT, &[".git-credentials", ".gitcookies", "git/credentials"]),
    (LOGIN, &[".netrc", "_netrc", ".pgpass", ".my.cnf", ".htpasswd", ".vault-token", ".credentials.json"]),
    (LOGIN, &[".codex/auth.json"]),
];

/// Files, by the end of their name.
const SUFFIXES: &[(&str, &[&str])] = &[
    (KEY, &[".key", ".p8", ".p12", ".pfx", ".ppk", ".jks", ".keystore"]),
    (CLOUD, &[".kubeconfig", ".tfstate", ".tfstate.backup"]),
    (LOGIN, &[".kdbx"]),
];

const SSH_KEYS: &[&str] = &["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];

/// Words that mark an env file as one to copy and fill in. Its content is still checked.
const TEMPLATES: &[&str] = &["example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"];

/// What kind of secret the entry at `path` is by its name, if any.
pub fn secret(path: &Path, is_directory: bool) -> Option<&'static str> {
    let lowercase = path.to_string_lossy().to_ascii_lowercase();
    let name = lowercase.rsplit('/').next()?;
    let ends_path = |end: &str| Path::new(&lowercase).ends_with(end);
    if is_directory {
        return find(DIRECTORIES, ends_path);
    }
    find(FILES, ends_path)
        .or_else(|| find(SUFFIXES, |suffix| name.ends_with(suffix)))
        .or_else(|| is_env_file(name).then_some(ENV))
        .or_else(|| is_ssh_key(name).then_some(KEY))
}

fn find(rules: &[(&'static str, &[&str])], matches: impl Fn(&str) -> bool) -> Option<&'static str> {
    rules.iter().find(|(_, patterns)| patterns.iter().any(|pattern| matches(pattern))).map(|(what, _)| *what)
}

fn is_env_file(name: &str) -> bool {
    let is_env =
        name.ends_with(".env") || name.strip_prefix(".env").is_some_and(|rest| rest.starts_with(['.', '-', '_', '~']));
    is_env && !name.split(['.', '-', '_']).any(|word| TEMPLATES.contains(&word))
}

fn is_ssh_key(name: &str) -> bool {
    SSH_KEYS.iter().any(|key| name.starts_with(key)) && !name.ends_with(".pub")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_judged_by_whole_names_in_any_case() {
        let secrets = [".env", "a/.ENV.Local", "prod.env", ".env-old", "ID_RSA", "id_ed25519_work", "tls/Server.KEY"];
        let more = [".npmrc", "home/.docker/config.json", ".git-credentials", ".cargo/credentials.toml"];
        for path in secrets.into_iter().chain(more) {
            assert!(secret(Path::new(path), false).is_some(), "{path}");
        }
        let others = [".env.example", ".env.local.Sample", "example.env", ".environment", "env.rs", "id_rsa.pub"];
        for path in others.into_iter().chain(["config.json", "my.docker/config.json", "monkey", ".gitignore"]) {
            assert_eq!(secret(Path::new(path), false), None, "{path}");
        }
    }

    #[test]
    fn directories_have_rules_of_their_own() {
        for path in [".git", "vendor/lib/.GIT", ".ssh", "home/.aws", "home/.config/gcloud"] {
            assert!(secret(Path::new(path), true).is_some(), "{path}");
        }
        for path in [".github", ".config", "gcloud", ".env"] {
            assert_eq!(secret(Path::new(path), true), None, "{path}");
        }
    }
}
