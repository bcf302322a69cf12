//! The address of every page that reads. Ids are arbitrary text, so they travel in the query, where none can be taken
//! for a path.

use url::form_urlencoded::Serializer;

pub const INBOX: &str = "/";
pub const GROUP: &str = "/group";
pub const TASKS: &str = "/tasks";
pub const TASK: &str = "/task";
pub const AUDIT: &str = "/task/audit";
pub const RUNS: &str = "/task/runs";
pub const INPUT: &str = "/task/input";
pub const EFFECTS: &str = "/task/effects";
pub const ATTACHMENTS: &str = "/task/attachments";
pub const ATTACHMENT: &str = "/attachment";
pub const DOWNLOAD: &str = "/attachment/download";
pub const WORKSPACES: &str = "/workspaces";
pub const WORKSPACE: &str = "/workspace";
pub const SNAPSHOT: &str = "/snapshot";
pub const GATES: &str = "/gates";
pub const OVERVIEW: &str = "/overview";

/// A path with a query. Empty values are left out.
pub fn to(path: &str, query: &[(&str, &str)]) -> String {
    let query = Serializer::new(String::new()).extend_pairs(query.iter().filter(|(_, it)| !it.is_empty())).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

/// One group of the inbox, after `skip` of its items.
pub fn group(key: &str, skip: u32) -> String {
    to(GROUP, &[("key", key), ("skip", &if skip == 0 { String::new() } else { skip.to_string() })])
}

pub fn task(id: &str) -> String {
    to(TASK, &[("id", id)])
}

pub fn attachment(task: &str, id: &str) -> String {
    to(ATTACHMENT, &[("task", task), ("id", id)])
}

pub fn download(task: &str, id: &str) -> String {
    to(DOWNLOAD, &[("task", task), ("id", id)])
}

pub fn workspace(id: &str) -> String {
    to(WORKSPACE, &[("id", id)])
}

/// What differs between two snapshots of a workspace.
pub fn snapshot(workspace: &str, id: &str, base: &str) -> String {
    to(SNAPSHOT, &[("workspace", workspace), ("id", id), ("base", base)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_cannot_leave_its_place_in_the_query() {
        assert_eq!(task("../a b&id=\"x\"#é"), "/task?id=..%2Fa+b%26id%3D%22x%22%23%C3%A9");
        assert_eq!(group("save", 0), "/group?key=save");
    }
}
