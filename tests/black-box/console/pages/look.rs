//! Every page in Chromium: empty and full, wide and narrow, light and dark. SCREENSHOTS=DIR keeps a picture of each.

use serde_json::{Value, json};

use super::at;
use super::html::Html;
use crate::console::scene::*;
use crate::console::site::Site;
use crate::support::browser::Browser;

const LOOKS: [(&str, u64, &str); 4] =
    [("wide", 1280, "light"), ("narrow", 360, "light"), ("narrow", 360, "dark"), ("wide", 1280, "dark")];

/// What is wrong with the page as it is laid out now. The contrast is WCAG's, and AA asks 4.5 of it.
const FAULTS: &str = r"(() => {
    const faults = new Set(), ids = new Set(), root = document.documentElement;
    if (root.scrollWidth > root.clientWidth) faults.add(`it is ${root.scrollWidth} wide`);
    if (document.querySelectorAll('h1').length !== 1) faults.add('it has not one h1');
    const channels = colour => colour.match(/[\d.]+/g).map(Number);
    const linear = value => value <= 10 ? value / 3294 : (value / 269 + 0.0521) ** 2.4;
    const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
    const right = element => element.getBoundingClientRect().right;
    const behind = element => {
        const colour = channels(getComputedStyle(element).backgroundColor);
        return colour[3] === 0 ? behind(element.parentElement) : colour;
    };
    for (const element of document.body.querySelectorAll('*')) {
        const name = `${element.localName}.${element.getAttribute('class')}`;
        if (element.id && ids.has(element.id)) faults.add(`#${element.id} is there twice`);
        ids.add(element.id);
        if (element.matches('details:not([id])')) faults.add(`${name} has no id`);
        const card = element.parentElement.closest('.card');
        if (card && element.checkVisibility() && right(element) > right(card)) faults.add(`${name} leaves its card`);
        if (![...element.childNodes].some(node => node.nodeType === Node.TEXT_NODE && node.data.trim())) continue;
        const ratio = light(channels(getComputedStyle(element).color)) / light(behind(element));
        if (Math.max(ratio, 1 / ratio) < 4.5) faults.add(`${name} has too little contrast`);
    }
    return [...faults];
})()";

struct Camera {
    browser: Browser,
    site: Site,
    faults: Vec<(String, Value)>,
}

impl Camera {
    /// Opens a page and looks at it in each way.
    async fn look(&mut self, name: &str, path: &str) -> Html {
        self.browser.goto(&self.site.url(path)).await.unwrap();
        for (size, width, scheme) in LOOKS {
            let name = format!("{name}-{size}-{scheme}");
            self.browser.resize(width, 800).await;
            self.browser.prefer(scheme).await;
            self.browser.photograph(&name).await;
            let unfolded = "(document.querySelectorAll('details:not([open])').forEach(it => it.open = it.was = true)";
            let folded = "document.querySelectorAll('details').forEach(it => { if (it.was) it.open = false })";
            self.note(name, self.browser.evaluate(&format!("{unfolded}, [{FAULTS}, {folded}][0])")).await);
        }
        // Chromium logs the status of a page that says "not found", which is no fault.
        let mut errors = self.browser.errors().await;
        errors.retain(|error| !(error.starts_with(&self.site.url(path)) && error.contains("404")));
        self.note(name.into(), json!(errors));
        Html(self.browser.source().await.unwrap())
    }

    fn note(&mut self, name: String, faults: Value) {
        if faults != json!([]) {
            self.faults.push((name, faults));
        }
    }
}

#[tokio::test]
async fn every_page_fits_and_can_be_read_at_any_width_in_light_and_dark() {
    let (scene, browser) = tokio::join!(Scene::empty(), Browser::start());
    let mut camera = Camera { site: Site::start(&scene.deployment).await, browser, faults: Vec::new() };
    camera.look("sign-in", "/").await.says(&["Sign in"]);
    camera.site.sign_in_browser(&camera.browser, &scene.token("owner").await).await;

    let empty = [
        ("inbox", "/", "Nothing needs a person."),
        ("tasks", "/tasks", "No tasks yet"),
        ("workspaces", "/workspaces", "No workspaces yet"),
        ("gates", "/gates", "Every gate is open"),
        ("overview", "/overview", "None in this span"),
    ];
    for (name, path, words) in empty {
        camera.look(&format!("empty-{name}"), path).await.says(&[words]);
    }
    // A live page would be fetched again for each change.
    camera.browser.goto("about:blank").await.unwrap();
    scene.recover_all_day().await;
    scene.fill().await;

    let inbox = camera.look("inbox", "/").await;
    camera.look("group", &inbox.link("Outcome unknown")).await;
    camera.look("many", &inbox.link("Retry all")).await;
    camera.look("tasks", "/tasks").await;
    camera.look("gates", "/gates").await;
    camera.look("overview", "/overview").await.part("tiles").says(&["Recovered with no person 12"]);
    camera.look("task-waiting", &at("/task", WAITERS[0])).await;
    camera.look("task-holding", &at("/task", HOLDER)).await;
    camera.look("task-exhausted", &at("/task", EXHAUSTED)).await;
    camera.look("task-longest", &at("/task", &longest())).await;
    camera.look("task-unknown", "/task?id=biling-88").await;
    let effect = camera.look("task-effect", &at("/task", UNKNOWN_EFFECT)).await;
    camera.look("form", &effect.part("effects").link("")).await;
    let hostile = camera.look("task-hostile", &at("/task", HOSTILE)).await;
    camera.look("attachment-hostile", &hostile.link("Show the changes")).await;
    let attached = camera.look("task-attached", &at("/task", ATTACHED)).await;
    camera.look("attachment", &attached.link("Show the changes")).await;
    camera.look("runs", &attached.link("All runs")).await;
    camera.look("audit", &attached.link("The whole trail")).await;
    let workspaces = camera.look("workspaces", "/workspaces").await;
    camera.look("workspace-held", &workspaces.link("billing")).await;
    let website = camera.look("workspace-free", &workspaces.link("website")).await;
    camera.look("snapshot", &website.link("Show the changes")).await;
    assert_eq!(camera.faults, []);
}
