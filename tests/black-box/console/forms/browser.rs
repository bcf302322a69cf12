//! Someone on call, in a real browser.

use belay_api::recovery::*;
use fantoccini::Locator;
use fantoccini::actions::{InputSource, KeyAction, KeyActions, MOUSE_BUTTON_LEFT, MouseActions, PointerAction};
use fantoccini::key::Key;

use super::*;
use crate::effects::ledger::Entry;
use crate::repairs::stage::{Stage, done, in_state};
use crate::support::browser::Browser;
use crate::support::deciding::{plain, waits_on};
use crate::support::eventually;
use crate::support::input::{connection, messages, put_connection};
use crate::support::platform::{Platform, failure};
use crate::support::provider::Fault;

struct Shift {
    seat: Seat<Stage>,
    connector: Platform,
    browser: Browser,
}

#[tokio::test]
async fn someone_on_call_mends_what_is_stuck() {
    let (seat, browser) =
        tokio::join!(async { Seat::at(Stage::start().await, |stage| &stage.deployment).await }, Browser::start());
    seat.site.sign_in_browser(&browser, &seat.stack.deployment.token_text("acme", "owner")).await;
    let connector = crate::support::input::connector(&seat.stack.deployment).await;
    scenarios!(Shift { seat, connector, browser };
        a_stuck_task_is_found_and_a_double_click_is_one_retry,
        an_unknown_effect_is_resolved,
        an_attachment_is_downloaded,
        the_keyboard_alone_is_enough,
        a_group_is_retried_and_a_form_left_open_says_so,
        a_viewer_is_offered_no_repair,
    );
}

impl Shift {
    async fn go(&self, path: &str) {
        self.browser.goto(&self.seat.site.url(path)).await.unwrap();
    }

    /// A live page may replace an element between finding it and clicking it.
    async fn click(&self, xpath: &str) {
        eventually(xpath, async || self.browser.element(Locator::XPath(xpath)).await.click().await.is_ok()).await;
    }

    async fn follow(&self, words: &str) {
        self.click(&format!("//main//a[contains(., '{words}')]")).await;
    }

    async fn press(&self, keys: impl IntoIterator<Item = impl Into<char>>) {
        let strokes =
            keys.into_iter().map(Into::into).flat_map(|value| [KeyAction::Down { value }, KeyAction::Up { value }]);
        self.browser.perform_actions(strokes.fold(KeyActions::new("keys".into()), InputSource::then)).await.unwrap();
    }

    async fn tab_to(&self, selector: &str) {
        self.browser.element(Locator::Css(selector)).await;
        for _ in 0..100 {
            self.press([Key::Tab]).await;
            if self.browser.evaluate(&format!("document.activeElement.matches({selector:?})")).await == true {
                return;
            }
        }
        panic!("Tab does not reach {selector}");
    }

    /// The page must fit a phone too.
    async fn look(&self, name: &str) {
        self.browser.photograph(&format!("form-{name}")).await;
        self.browser.resize(375, 700).await;
        self.browser.photograph(&format!("form-{name}-narrow")).await;
        assert_eq!(self.browser.evaluate("document.documentElement.scrollWidth").await, 375, "{name}");
        self.browser.resize(1280, 800).await;
    }

    async fn unknown_effect(&self, task: &str) -> Entry {
        let platform = &self.seat.stack.platform;
        platform.put(task, plain()).await;
        put_connection(&self.connector, connection(task)).await.unwrap();
        let entry = Entry::post(task, task, "announcement");
        entry.queue(platform).await.unwrap();
        entry.take(&self.connector).await.unwrap();
        entry.complete(&self.connector, 1, SendOutcome::Unknown).await.unwrap();
        entry
    }

    async fn effect(&self, entry: &Entry) -> Effect {
        entry.get(&self.seat.stack.platform).await.unwrap().effect.unwrap()
    }

    async fn misconfigured(&self, task: &str) {
        let platform = &self.seat.stack.platform;
        platform.put(task, plain()).await;
        platform.finish(&platform.start(task).await, failure(Ending::Configuration)).await;
    }
}

async fn a_stuck_task_is_found_and_a_double_click_is_one_retry(shift: &mut Shift) {
    let (stage, browser) = (&shift.seat.stack, &shift.browser);
    let workspace = stage.platform.stored("shop").await;
    stage.running_in("fix-login", &workspace).await.finish(failure(Ending::Configuration)).await;
    stage.owner.until("fix-login", in_state(SaveState::Complete)).await;
    stage.fail(stage.running_in("migrate-orders", &workspace).await, Fault::Unreadable, done()).await;

    shift.go("/").await;
    shift.follow("fix-login").await;
    shift.click("//main//a[starts-with(@href, '/workspace?')]").await;
    eventually("the workspace's page", async || browser.current_url().await.unwrap().path() == "/workspace").await;
    browser.shows("migrate-orders").await;
    browser.back().await.unwrap();

    let (element, button) = (browser.element(Locator::Css("[aria-label='Retry fix-login']")).await, MOUSE_BUTTON_LEFT);
    let click = [PointerAction::Down { button }, PointerAction::Up { button }];
    let mouse = MouseActions::new("mouse".into()).then(PointerAction::MoveToElement {
        element,
        duration: None,
        x: 0.0,
        y: 0.0,
    });
    browser.perform_actions(click.clone().into_iter().chain(click).fold(mouse, InputSource::then)).await.unwrap();
    let task = stage.owner.until("fix-login", |task| task.continuation.is_some()).await;
    assert_eq!(waits_on(&task), Some(WaitReason::Workspace));

    // The Retry waits its turn, and the task's own page now says for whom.
    shift.go(&task_page("fix-login")).await;
    shift.follow("migrate-orders").await;
    shift.follow("Abandon the hold").await;
    browser.shows("will never be applied to the workspace").await;
    shift.look("abandon").await;
    assert_eq!(stage.deployment.events("fix-login", "task_retried").await, 1);
    assert_eq!(browser.errors().await, [""; 0]);
}

async fn an_unknown_effect_is_resolved(shift: &mut Shift) {
    let entry = shift.unknown_effect("announce-release").await;
    shift.go("/").await;
    shift.follow("Resolve the effect").await;
    shift.click("//label[contains(., 'Mark it delivered')]").await;
    assert!(!shift.browser.text().await.contains("I accept the risk"), "only a retry risks a duplicate");
    shift.look("effect").await;
    shift.click("//main//button[. = 'Resolve the effect']").await;
    shift.browser.shows("Your word that it was delivered is recorded").await;
    assert_eq!(shift.effect(&entry).await.state(), EffectState::Delivered);
}

async fn an_attachment_is_downloaded(shift: &mut Shift) {
    let stage = &shift.seat.stack;
    stage.platform.put("report", plain()).await;
    let attachment = stage.attach("report", &[("index.html", "<script>alert(1)</script>")]).await;
    shift.go(&task_page("report")).await;
    shift.click("//main//a[starts-with(@href, '/attachment/download')]").await;
    let downloaded = std::fs::read(shift.browser.download().await).unwrap();

    let request = ReadAttachmentRequest { task_id: "report".into(), attachment_id: attachment.id };
    let (mut pieces, mut stored) =
        (stage.owner.recovery().read_attachment(request).await.unwrap().into_inner(), vec![]);
    while let Some(piece) = pieces.message().await.unwrap() {
        stored.extend(piece.tar);
    }
    assert!(downloaded == stored && String::from_utf8_lossy(&downloaded).contains("<script>alert(1)</script>"));
    assert_eq!(shift.browser.current_url().await.unwrap().path(), "/task", "it was not rendered");
}

async fn the_keyboard_alone_is_enough(shift: &mut Shift) {
    let (entry, browser) = (shift.unknown_effect("page-the-team").await, &shift.browser);
    shift.go("/").await;
    shift.tab_to("a[href^='/forms/resolve-effect?task=page-the-team']").await;
    shift.press([Key::Enter]).await;
    shift.tab_to("[name=decision]").await;
    shift.press([Key::Down, Key::Down]).await;
    browser.shows("Belay cannot take that back").await;
    shift.tab_to("[name=acknowledged]").await;
    shift.press([Key::Space]).await;
    shift.look("duplicate").await;
    shift.press([Key::Tab, Key::Enter]).await;
    browser.shows("the risk of a duplicate is recorded").await;
    assert!(shift.effect(&entry).await.may_be_duplicated);

    shift.tab_to("a[href^='/forms/say']").await;
    shift.press([Key::Enter]).await;
    shift.tab_to("[name=text]").await;
    shift.press(['a', Key::Enter.into(), 'b', Key::Tab.into(), Key::Enter.into()]).await;
    browser.shows("Your message is saved").await;
    assert_eq!(messages(&shift.seat.stack.owner, "page-the-team").await[0].text, "a\nb");
}

async fn a_group_is_retried_and_a_form_left_open_says_so(shift: &mut Shift) {
    let (stage, browser) = (&shift.seat.stack, &shift.browser);
    for task in ["rotate-keys", "bump-deps", "write-docs"] {
        shift.misconfigured(task).await;
    }
    shift.go(&task_page("write-docs")).await;
    shift.follow("Resolve").await;
    shift.click("//label[contains(., 'Nothing was wrong, and the task is done')]").await;
    shift.look("resolve").await;
    let run = stage.owner.get("write-docs").await.latest_run.unwrap().id;
    stage.deployment.member("grace", Role::Operator).await.retry("write-docs", &run).await;
    shift.click("//main//button[. = 'Resolve']").await;
    browser.shows("Things changed after you opened this").await;
    browser.shows("grace").await;
    shift.look("stale").await;

    shift.go("/").await;
    shift.follow("Retry all").await;
    browser.shows("2 tasks to retry").await;
    shift.look("many").await;
    shift.click("//main//button[. = 'Retry the ticked tasks']").await;
    browser.shows("2 retried.").await;
    shift.look("many-results").await;
    assert_eq!(stage.deployment.events("bump-deps", "task_retried").await, 1);
}

async fn a_viewer_is_offered_no_repair(shift: &mut Shift) {
    let (stage, browser) = (&shift.seat.stack, &shift.browser);
    stage.failing("unsaved", Fault::Unreadable, done()).await;
    shift.unknown_effect("unsure").await;
    let offers = async |page: &str| {
        shift.go(page).await;
        browser.shows("uns").await;
        browser.evaluate("document.querySelectorAll('main button, a[href^=\"/forms/\"]').length").await
    };
    let pages = ["/".into(), task_page("unsaved"), task_page("unsure")];
    for page in &pages {
        assert_ne!(offers(page).await, 0, "{page}");
    }
    shift.click("//button[. = 'Sign out']").await;
    browser.element(Locator::XPath("//body[not(.//button[. = 'Sign out'])]")).await;
    shift.seat.site.sign_in_browser(browser, &member(&stage.deployment, "vera", Role::Viewer).await).await;
    for page in &pages {
        assert_eq!(offers(page).await, 0, "{page}");
    }
}
