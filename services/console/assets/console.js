// Keeps a live page equal to what a reload would show. Every page works without it.
//
// The stream only says that something changed. The page is then fetched whole, so nothing can be shown twice.

/** In milliseconds. */
const TIMES = {
  /** Between two fetches, however fast things change. */
  gap: 500,
  /** Between two fetches while the stream is down, or after one failed. */
  poll: 5000,
  fetchLimit: 20_000,
  firstRetry: 1000,
  longestRetry: 30_000,
  /** The server speaks every 30 seconds, so a stream that is quiet for this long is dead. */
  silence: 75_000,
};

const STATES = {
  live: "Live",
  polling: "Reconnecting…",
  down: "Out of date: Belay is not answering",
  paused: "Paused",
  ended: "Out of date: reload to go on",
};

const main = /** @type {HTMLElement} */ (document.querySelector("main"));

/** @param {keyof typeof STATES | null} state */
function indicate(state) {
  const indicator = document.getElementById("live");
  if (!indicator || indicator.getAttribute("data-state") === state) return;
  indicator.textContent = state && STATES[state];
  if (state) indicator.dataset.state = state;
  else delete indicator.dataset.state;
}

// Patching

/**
 * The forms that the visitor has begun. They stay as they were drawn, hidden fields too: one that has gone stale is
 * then refused, and never quietly aimed at something that the visitor did not see.
 * @type {WeakSet<Node>}
 */
let begun = new WeakSet();

/**
 * Nodes of one key can stand for each other. A form's fields can hide its properties, so this reads attributes.
 * @param {Node} node
 */
function keyOf(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return JSON.stringify([node.nodeName, node.getAttribute("id"), node.getAttribute("action")]);
}

/**
 * Makes a node like `fresh`, changing as little as it can, which keeps focus, selection and scrolling.
 * @param {Node} node
 * @param {Node} fresh
 * @param {Map<string, Node>} named The page's elements that have ids, by key. They are found wherever they move.
 */
function patch(node, fresh, named) {
  if (begun.has(node) || node.isEqualNode(fresh)) return;
  if (!(node instanceof Element && fresh instanceof Element)) {
    node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }

  /** @type {Map<string, Node[]>} */
  const spare = new Map();
  for (const child of [...node.childNodes].reverse()) {
    const key = keyOf(child);
    if (!spare.get(key)?.push(child)) spare.set(key, [child]);
  }
  const pairs = [...fresh.childNodes].map((wanted) => {
    const key = keyOf(wanted);
    const isNamed = wanted instanceof Element && wanted.hasAttribute("id");
    const found = isNamed ? named.get(key) : spare.get(key)?.pop();
    named.delete(key);
    return { child: found ?? document.importNode(wanted, false), wanted };
  });
  const kept = new Set(pairs.map(({ child }) => child));
  for (const child of [...node.childNodes]) if (!kept.has(child)) node.removeChild(child);
  let place = node.firstChild;
  for (const { child } of pairs) {
    if (child === place) place = place.nextSibling;
    else node.insertBefore(child, place);
  }
  for (const { child, wanted } of pairs) patch(child, wanted, named);
}

/**
 * @param {Document} page
 * @param {Element} fresh Its `<main>`.
 */
function show(page, fresh) {
  const focused = document.activeElement;
  patch(main, fresh, new Map([...main.querySelectorAll("[id]")].map((element) => [keyOf(element), element])));
  if (document.title !== page.title) document.title = page.title;
  // An element loses the focus when it is moved.
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    (focused.isConnected ? focused : main).focus({ preventScroll: true });
  }
}

/**
 * What differs between two pages if another person or another version of the console drew them.
 * @param {Document} page
 */
function frameOf(page) {
  const read = (/** @type {string} */ selector, /** @type {string} */ name) =>
    page.querySelector(selector)?.getAttribute(name);
  return [read(".who input", "value"), read("script", "src"), read("link[rel=stylesheet]", "href")].join();
}

// Following

/** One spell of keeping the page fresh. Once it is stopped, nothing that it began has any effect. */
class Follower {
  /** @type {EventSource | null} */
  #stream = null;
  #isOpen = false;
  #retry = TIMES.firstRetry;
  /** @type {AbortController | null} The only fetch whose reply counts. */
  #fetching = null;
  /** @type {Set<string>} The tasks that changed after the last fetch began. */
  #changed = new Set();
  /** @type {Map<string, number>} */
  #timers = new Map();

  constructor() {
    this.#connect();
    // A stream that neither opens nor fails must not hold the page back.
    this.#after("poll", TIMES.poll, () => this.#fetch());
  }

  stop() {
    this.#stream?.close();
    this.#fetching?.abort();
    this.#stream = this.#fetching = null;
    for (const name of this.#timers.keys()) this.#cancel(name);
  }

  /**
   * Sets a timer, in place of any other of that name.
   * @param {string} name
   * @param {number} delay
   * @param {() => void} then
   */
  #after(name, delay, then) {
    this.#cancel(name);
    const timer = setTimeout(() => {
      this.#timers.delete(name);
      then();
    }, delay);
    this.#timers.set(name, timer);
  }

  /** @param {string} name */
  #cancel(name) {
    clearTimeout(this.#timers.get(name));
    this.#timers.delete(name);
  }

  #connect() {
    const stream = (this.#stream = new EventSource("/events"));
    stream.onmessage = ({ data }) => stream === this.#stream && this.#heard(JSON.parse(data));
    stream.onerror = () => stream === this.#stream && this.#lost();
    this.#after("silence", TIMES.silence, () => this.#lost());
  }

  /** @param {string[]} tasks Those that changed, where "" stands for anything. */
  #heard(tasks) {
    this.#after("silence", TIMES.silence, () => this.#lost());
    // A proxy may pass the headers on and hold the rest, so only a message shows that the stream is open.
    if (!this.#isOpen) {
      this.#isOpen = true;
      this.#fetch();
      return;
    }
    // Only a stream that lasts beyond its first message earns a quick retry.
    this.#retry = TIMES.firstRetry;
    for (const task of tasks) this.#changed.add(task);
    this.#catchUp();
  }

  #lost() {
    // Left open, it would reconnect by itself, with no backoff.
    this.#stream?.close();
    this.#stream = null;
    this.#cancel("silence");
    this.#after("retry", this.#retry * (0.5 + Math.random() / 2), () => this.#connect());
    this.#retry = Math.min(this.#retry * 2, TIMES.longestRetry);
    if (this.#isOpen) indicate("polling");
    this.#isOpen = false;
    if (!this.#fetching && !this.#timers.has("poll")) this.#after("poll", TIMES.gap, () => this.#fetch());
  }

  /** It waits for a page that is on its way, since that may follow other tasks than this one does. */
  #catchUp() {
    if (this.#fetching || this.#timers.has("gap")) return;
    /** @type {string[] | null} */
    const followed = JSON.parse(main.dataset.tasks ?? "null");
    const isStale = [...this.#changed].some((task) => task === "" || !followed || followed.includes(task));
    this.#changed.clear();
    if (isStale) this.#fetch();
  }

  async #fetch() {
    this.#fetching?.abort();
    const fetching = (this.#fetching = new AbortController());
    this.#changed.clear();
    this.#cancel("poll");
    this.#after("limit", TIMES.fetchLimit, () => fetching.abort());
    const reply = await fetchPage(fetching.signal);
    if (fetching !== this.#fetching) return;
    this.#fetching = null;
    this.#cancel("limit");

    if (reply === "elsewhere") return startOver();
    if (reply) show(reply.page, reply.fresh);
    if (!main.hasAttribute("data-live")) return follow();
    indicate(reply ? (this.#isOpen ? "live" : "polling") : "down");
    if (!reply || !this.#isOpen) this.#after("poll", TIMES.poll, () => this.#fetch());
    this.#after("gap", TIMES.gap, () => this.#catchUp());
  }
}

/**
 * This page as it is now. Null if the server could not say, and "elsewhere" if only a reload can show it.
 * @param {AbortSignal} signal
 */
async function fetchPage(signal) {
  try {
    const response = await fetch(location.href, { signal, redirect: "manual" });
    if (response.type === "opaqueredirect") return "elsewhere";
    if (response.status >= 500 || response.status === 429) return null;
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.getElementById("main");
    return fresh && (frameOf(page) === frameOf(document) ? { page, fresh } : "elsewhere");
  } catch {
    return null;
  }
}

/** @type {Follower | null} */
let follower = null;

function rest() {
  follower?.stop();
  follower = null;
}

/** Follows the page while it is live and can be seen. */
function follow() {
  rest();
  if (!main.hasAttribute("data-live")) indicate(null);
  else if (document.hidden) indicate("paused");
  else follower = new Follower();
}

/** Reloads, unless that would lose what the visitor has typed. */
function startOver() {
  rest();
  if ([...document.forms].some((form) => begun.has(form))) indicate("ended");
  else location.reload();
}

document.addEventListener("visibilitychange", follow);
addEventListener("pagehide", rest);
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  // The visitor came back to this page, perhaps from sending one of its forms.
  begun = new WeakSet();
  follow();
});
follow();

for (const type of ["input", "submit"]) {
  main.addEventListener(type, ({ target }) => {
    const form = target instanceof Element && target.closest("form");
    if (form) begun.add(form);
  });
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.closest("input, textarea, select");
  const find = document.getElementById("find");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.altKey || isTyping || !find) return;
  event.preventDefault();
  find.focus();
});
