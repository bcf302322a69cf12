//! Values that a browser keeps for the console, and can neither read nor change.
//!
//! Each is sealed with its name and its end, so any replica that has the secret can open it and none need remember it.

use std::time::Duration;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::http::HeaderMap;
use axum::http::header::{COOKIE, HeaderName, SET_COOKIE};
use axum::response::AppendHeaders;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::Utc;
use cookie::{Cookie, CookieJar, Key, SameSite};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A browser drops a cookie of over 4,096 bytes, and some issuers' tokens are longer.
const PIECE: usize = 3800;

/// What is kept in a cookie.
pub trait Kept: Serialize + DeserializeOwned {
    const NAME: &str;
    const LIFE: Duration;
    /// How many cookies it may be spread over.
    const PIECES: usize = 1;
}

pub type SetCookies = AppendHeaders<Vec<(HeaderName, String)>>;

pub struct Cookies {
    key: Key,
    is_https: bool,
}

impl Cookies {
    /// The secret has at least 32 bytes.
    pub fn new(secret: &[u8], is_https: bool) -> Self {
        Self { key: Key::derive_from(secret), is_https }
    }

    /// Absent also if it was changed, sealed with another secret, or is past its end.
    pub fn read<T: Kept>(&self, headers: &HeaderMap) -> Option<T> {
        // Another application's cookie on the same host may be any bytes.
        let lines = headers.get_all(COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let sent: Vec<_> = lines.flat_map(Cookie::split_parse).flatten().collect();
        let piece = |name: String| sent.iter().find(|cookie| cookie.name() == name).map(Cookie::value);
        let sealed: String = self.names::<T>().map_while(piece).collect();
        let opened = CookieJar::new().private(&self.key).decrypt(Cookie::new(T::NAME, sealed))?;
        let (end, value): (i64, T) = serde_json::from_str(opened.value()).ok()?;
        (Utc::now().timestamp() < end).then_some(value)
    }

    /// Absent if the value is too long.
    pub fn write<T: Kept>(&self, value: &T) -> Option<SetCookies> {
        let mut jar = CookieJar::new();
        let plain = serde_json::to_string(&((Utc::now() + T::LIFE).timestamp(), value)).ok()?;
        jar.private_mut(&self.key).add(Cookie::new(T::NAME, plain));
        let sealed = jar.get(T::NAME)?.value();
        (sealed.len() <= PIECE * T::PIECES).then(|| self.set::<T>(sealed))
    }

    pub fn clear<T: Kept>(&self) -> SetCookies {
        self.set::<T>("")
    }

    /// Pieces that are not needed are removed, since a longer value may have used them.
    fn set<T: Kept>(&self, sealed: &str) -> SetCookies {
        let mut pieces = sealed.as_bytes().chunks(PIECE).map(String::from_utf8_lossy);
        let headers = self.names::<T>().map(|name| {
            let piece = pieces.next().unwrap_or_default();
            let life = if piece.is_empty() { Duration::ZERO } else { T::LIFE };
            // Strict would sign out whoever follows a link from an alert, or comes back from the issuer.
            let cookie = Cookie::build((name, piece)).path("/").http_only(true).same_site(SameSite::Lax);
            (SET_COOKIE, cookie.secure(self.is_https).max_age(life.try_into().unwrap_or_default()).to_string())
        });
        AppendHeaders(headers.collect())
    }

    fn names<T: Kept>(&self) -> impl Iterator<Item = String> {
        // With this prefix, a browser lets no sibling domain set the cookie.
        let prefix = if self.is_https { "__Host-" } else { "" };
        (0..T::PIECES).map(move |piece| format!("{prefix}belay-{}-{piece}", T::NAME))
    }
}

/// 256 random bits, fit for an address.
pub fn random() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&Key::generate().master()[..32])
}

/// Compares two secrets in a time that does not tell where they differ.
pub fn same(one: &str, other: &str) -> bool {
    verify_slices_are_equal(one.as_bytes(), other.as_bytes()).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Note<const SECONDS: u64>(String);

    impl<const SECONDS: u64> Kept for Note<SECONDS> {
        const NAME: &str = "note";
        const LIFE: Duration = Duration::from_secs(SECONDS);
        const PIECES: usize = 2;
    }

    fn sent_back(set: SetCookies) -> HeaderMap {
        set.0.iter().map(|(_, line)| (COOKIE, line.split(';').next().unwrap().parse().unwrap())).collect()
    }

    #[test]
    fn a_long_value_is_spread_over_cookies_that_a_browser_keeps() {
        let (cookies, note) = (Cookies::new(&[1; 32], true), Note::<600>("x".repeat(5000)));
        let set = cookies.write(&note).unwrap();
        assert!(set.0.iter().all(|(_, line)| line.len() < 4096 && line.starts_with("__Host-")));
        assert_eq!(cookies.read(&sent_back(set)), Some(note));
        assert!(cookies.write(&Note::<600>("x".repeat(6000))).is_none());
    }

    #[test]
    fn a_value_opens_only_under_its_secret_and_until_its_end() {
        let (ours, theirs) = (Cookies::new(&[1; 32], false), Cookies::new(&[2; 32], false));
        let sent = sent_back(ours.write(&Note::<600>("x".into())).unwrap());
        assert!(ours.read::<Note<600>>(&sent).is_some() && theirs.read::<Note<600>>(&sent).is_none());
        assert_eq!(ours.read::<Note<600>>(&sent_back(ours.write(&Note::<0>("x".into())).unwrap())), None);
    }
}
