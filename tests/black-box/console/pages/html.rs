//! Reads the console's pages. Its templates close every element and escape every `<` of a text, so little is needed.

pub struct Html(pub String);

fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&")
}

impl Html {
    pub fn has(&self, id: &str) -> bool {
        self.0.contains(&format!(" id=\"{id}\""))
    }

    /// The element with an id.
    #[track_caller]
    pub fn part(&self, id: &str) -> Self {
        let at = self.0.find(&format!(" id=\"{id}\"")).unwrap_or_else(|| panic!("no #{id} in: {}", self.text()));
        let from = &self.0[self.0[..at].rfind('<').unwrap()..];
        let name = from[1..].split(' ').next().unwrap();
        let mut depth = 0;
        for (at, _) in from.match_indices('<') {
            match from[at + 1..].split([' ', '>']).next().unwrap() {
                tag if tag == name => depth += 1,
                tag if tag.strip_prefix('/') == Some(name) => depth -= 1,
                _ => {}
            }
            if depth == 0 {
                return Self(from[..at].into());
            }
        }
        panic!("#{id} is not closed");
    }

    /// Its words, with one space between them.
    pub fn text(&self) -> String {
        let is_inline = |tag: &str| ["a", "bdi", "code", "span", "strong", "time"].contains(&tag);
        let pieces = self.0.split('<').filter_map(|piece| piece.split_once('>')).map(|(tag, text)| {
            let name = tag.trim_start_matches('/').split(' ').next().unwrap();
            format!("{}{text}", if is_inline(name) { "" } else { " " })
        });
        unescape(&pieces.collect::<String>()).split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Fails unless it says all these, in this order.
    #[track_caller]
    pub fn says(&self, phrases: &[&str]) -> &Self {
        let text = self.text();
        phrases.iter().fold(text.as_str(), |rest, phrase| {
            rest.split_once(phrase).unwrap_or_else(|| panic!("{phrase:?} is missing or out of order in: {text}")).1
        });
        self
    }

    /// Fails if any of these is anywhere in it, its attributes included.
    #[track_caller]
    pub fn lacks(&self, phrases: &[&str]) -> &Self {
        phrases.iter().for_each(|phrase| assert!(!self.0.contains(phrase), "{phrase:?} is in: {}", self.text()));
        self
    }

    /// Where the first link that begins with these words leads.
    #[track_caller]
    pub fn link(&self, words: &str) -> String {
        let mut links = self.0.split("<a ").skip(1).map(|rest| rest.split_once("</a>").unwrap().0);
        let link = links.find(|link| Self(format!("<a {link}")).text().starts_with(words));
        let link = link.unwrap_or_else(|| panic!("no link {words:?} in: {}", self.text()));
        unescape(link.split_once("href=\"").unwrap().1.split('"').next().unwrap())
    }
}
