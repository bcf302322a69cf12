//! The variables that point a command at a deployment.

use std::path::PathBuf;

use belay_client::Tls;

use crate::Usage;

pub const ADDRESS: &str = "BELAY_ADDRESS";
pub const AUTHORITY_ADDRESS: &str = "BELAY_AUTHORITY_ADDRESS";
pub const WORKSPACE_ADDRESS: &str = "BELAY_WORKSPACE_ADDRESS";

/// A variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

pub fn parsed<T>(name: &str, parse: impl Fn(&str) -> Result<T, belay_client::Error>) -> Result<Option<T>, Usage> {
    let value = variable(name).map(|value| parse(&value.to_string_lossy())).transpose();
    value.map_err(|error| Usage(format!("{name}: {error}")))
}

/// The TLS files that the variables name.
pub fn tls() -> Result<Option<Tls>, Usage> {
    let file = |name| variable(name).map(PathBuf::from);
    match (file("BELAY_CA_FILE"), file("BELAY_CERTIFICATE_FILE"), file("BELAY_KEY_FILE")) {
        (None, None, None) => Ok(None),
        (_, Some(_), None) => Err(Usage("BELAY_CERTIFICATE_FILE is set, so set BELAY_KEY_FILE too".into())),
        (_, None, Some(_)) => Err(Usage("BELAY_KEY_FILE is set, so set BELAY_CERTIFICATE_FILE too".into())),
        (None, Some(_), Some(_)) => Err(Usage("BELAY_CERTIFICATE_FILE is set, so set BELAY_CA_FILE too".into())),
        (Some(ca_file), certificate_file, key_file) => {
            let server_name = variable("BELAY_SERVER_NAME").map(|name| name.to_string_lossy().into_owned());
            Ok(Some(Tls { ca_file, certificate_file, key_file, server_name, mutual: false }))
        }
    }
}
