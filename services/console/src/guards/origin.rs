//! Which host a request is for, and which page it came from.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{HOST, ORIGIN};
use url::{Host, Url};

use crate::Problem;

pub fn check(public_url: Option<&Url>, request: &Request) -> Result<(), Problem> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let authority = request.uri().authority().map(|authority| authority.as_str());
    let authority = authority.or(header(HOST.as_str())).unwrap_or_default();
    let url = Url::parse(&format!("http://{authority}")).ok();
    let host = url.as_ref().and_then(Url::host);

    // A stranger's name that resolves to this address would make their page of one origin with the console.
    let is_near = host.as_ref().is_some_and(is_loopback);
    if !is_near && public_url.is_none_or(|public| public.host() != host) {
        let why = "this console does not answer to that host name: its operator names one in console.public_url";
        return Err(Problem::new(StatusCode::MISDIRECTED_REQUEST, why));
    }

    let is_ours = |origin: &str| {
        public_url.is_some_and(|public| public.origin().ascii_serialization() == origin)
            || is_near && origin.strip_prefix("http://").or(origin.strip_prefix("https://")) == Some(authority)
    };
    // Only a program sends neither header, and it still needs the form's token.
    let is_from_here = header(ORIGIN.as_str()).is_none_or(is_ours)
        && header("sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"));
    if request.method().is_safe() || is_from_here {
        Ok(())
    } else {
        Err(Problem::forbidden("this form was sent from another origin, so nothing was done"))
    }
}

fn is_loopback(host: &Host<&str>) -> bool {
    match host {
        Host::Domain(name) => *name == "localhost" || name.ends_with(".localhost"),
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(public_url: Option<&str>, host: &str, origin: &str) -> Option<u16> {
        let request = Request::post("/").header(HOST, host).header(ORIGIN, origin).body(().into()).unwrap();
        check(public_url.map(|url| url.parse().unwrap()).as_ref(), &request).err().map(|it| it.status.as_u16())
    }

    #[test]
    fn without_a_public_url_only_loopback_names_are_answered() {
        for host in ["localhost:1", "127.0.0.1:1", "[::1]:1", "belay-1.localhost:1"] {
            assert_eq!(refusal(None, host, &format!("http://{host}")), None, "{host}");
            assert_eq!(refusal(None, host, "http://localhost:2"), Some(403), "{host}");
        }
        for host in ["", "example.com", "localhost.example.com", "notlocalhost", "127.0.0.1.example.com"] {
            assert_eq!(refusal(None, host, &format!("http://{host}")), Some(421), "{host}");
        }
    }

    #[test]
    fn a_public_url_names_the_one_other_origin() {
        let (url, host) = (Some("https://belay.example.com"), "belay.example.com");
        assert_eq!(refusal(url, host, "https://belay.example.com"), None);
        assert_eq!(refusal(url, "127.0.0.1:7405", "https://belay.example.com"), None);
        for origin in ["http://belay.example.com", "https://belay.example.com:8443", "https://example.com", "null"] {
            assert_eq!(refusal(url, host, origin), Some(403), "{origin}");
        }
        assert_eq!(refusal(url, "example.com", "https://belay.example.com"), Some(421));
    }
}
