//! All that a deployment has stored: every column of every table of the three schemas, and the data directory.

use std::fs;
use std::io::Read;
use std::path::Path;

use sqlx::AssertSqlSafe;

use crate::support::deployment::Deployment;

const ZSTD_FRAME: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// Each place, and what it holds.
pub struct Scan(Vec<(String, String)>);

impl Scan {
    pub async fn of(deployment: &Deployment) -> Self {
        let read = sqlx::query_scalar(
            "SELECT string_agg(format('SELECT %L, %s FROM %I.%I WHERE %I IS NOT NULL',
                 concat_ws('.', table_schema, table_name, column_name),
                 format(CASE data_type WHEN 'bytea' THEN '%I' ELSE 'convert_to(%I::text, ''UTF8'')' END, column_name),
                 table_schema, table_name, column_name), ' UNION ALL ')
             FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
             WHERE table_schema LIKE 'belay%' AND table_type = 'BASE TABLE'",
        );
        let read: String = read.fetch_one(&deployment.database).await.unwrap();
        let mut places = sqlx::query_as(AssertSqlSafe(read)).fetch_all(&deployment.database).await.unwrap();
        read_files(&deployment.path("data"), &mut places);
        Self(places.into_iter().map(|(place, bytes)| (place, String::from_utf8_lossy(&bytes).into_owned())).collect())
    }

    /// The columns and files that hold a string, or have it in their path.
    pub fn places(&self, text: &str) -> Vec<&str> {
        let found = self.0.iter().filter(|(place, held)| held.contains(text) || place.contains(text));
        let mut places: Vec<_> = found.map(|(place, _)| place.as_str()).collect();
        places.sort_unstable();
        places.dedup();
        places
    }

    /// Checks that each string `{mark}-{what}` is in a place whose name has `place`.
    #[track_caller]
    pub fn finds(&self, mark: &str, planted: &[(&str, &str)]) {
        for (what, place) in planted {
            let places = self.places(&format!("{mark}-{what}"));
            assert!(places.iter().any(|it| it.contains(place)), "{mark}-{what} is not in {place}, but in {places:?}");
        }
    }

    #[track_caller]
    pub fn lacks(&self, text: &str) {
        let places = self.places(text);
        assert!(places.is_empty(), "{text} is still in {places:#?}");
    }
}

/// The service may be removing a spent sandbox meanwhile, so what has vanished is empty.
fn read_files(directory: &Path, places: &mut Vec<(String, Vec<u8>)>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        let (path, kind) = (entry.path(), entry.file_type().unwrap());
        let mut bytes = if kind.is_file() { fs::read(&path).unwrap_or_default() } else { Vec::new() };
        bytes.extend(decompressed(&bytes));
        places.push((path.to_string_lossy().into_owned(), bytes));
        if kind.is_dir() {
            read_files(&path, places);
        }
    }
}

/// The zstd frames that a pack begins with.
fn decompressed(mut pack: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    while pack.starts_with(&ZSTD_FRAME) {
        zstd::Decoder::with_buffer(&mut pack).unwrap().single_frame().read_to_end(&mut plain).unwrap();
    }
    plain
}
