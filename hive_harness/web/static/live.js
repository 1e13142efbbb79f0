// Keeps each `[data-live]` element as the server would send it now, and leaves alone what the user is doing in it.

const STEADY_MS = 700;
const STYLES = {
  clock: { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" },
  minute: { hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
  day: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" },
};
const FORMATS = Object.fromEntries(Object.entries(STYLES).map(([name, style]) => [name, new Intl.DateTimeFormat([], style)]));

function ago(moment) {
  const minutes = Math.floor((Date.now() - moment) / 60000);
  if (minutes < 60) return minutes < 1 ? "just now" : `${minutes} min ago`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}

function showTimes(root) {
  for (const element of root.querySelectorAll("[data-style]")) {
    const moment = new Date(element.dateTime ?? Number(element.dataset.time));
    if (!isNaN(moment)) element.textContent = FORMATS[element.dataset.style]?.format(moment) ?? ago(moment);
  }
}

// A form for another operation is another form: what was typed into the one must not be sent by the other.
const keyOf = (node) => `${node.nodeName} ${node.id ?? ""} ${node.dataset?.op ?? ""}`;
const isUsers = (name) => name === "open" || name === "aria-busy";

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of old.getAttributeNames()) if (!isUsers(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (!isUsers(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);

  const spare = new Map();
  for (const child of old.childNodes) spare.get(keyOf(child))?.push(child) ?? spare.set(keyOf(child), [child]);
  const pairs = [...fresh.childNodes].map((child) => [spare.get(keyOf(child))?.shift(), child]);
  // Removed first, so that what stays need not move. To move an element takes the focus from it.
  for (const child of [...spare.values()].flat()) child.remove();
  let next = old.firstChild;
  for (const [kept, child] of pairs) {
    if (kept) morph(kept, child);
    if (kept && (kept === next || kept.contains(document.activeElement))) next = kept.nextSibling;
    else old.insertBefore(kept ?? child, next);
  }
}

function update(region, fresh) {
  const wasAtEnd = region.scrollHeight - region.scrollTop - region.clientHeight < 40;
  morph(region, fresh);
  if ("follows" in region.dataset && wasAtEnd) region.scrollTop = region.scrollHeight;
}

// For each card that asks for a decision: what it is about, and where its buttons stand.
const cardsOf = (region) =>
  [...region.querySelectorAll("article")].map((card) => {
    const about = [...card.querySelectorAll("[type=hidden]")].map((field) => field.value);
    return [card.id, about, Math.round(card.querySelector("button")?.getBoundingClientRect().top + scrollY)].join();
  });

const stood = []; // A place keeps its last card, as the next may come just after that one has gone.
let steadying;

function steadily(change) {
  const region = document.querySelector("[data-steady]");
  if (region) Object.assign(stood, cardsOf(region));
  change();
  if (!region || !cardsOf(region).some((card, place) => place < stood.length && card !== stood[place])) return;
  region.parentNode.classList.add("moved");
  clearTimeout(steadying);
  steadying = setTimeout(() => region.parentNode.classList.remove("moved"), STEADY_MS);
}

let isLoading = false;
let isDue = false;

export async function refresh() {
  isDue = true;
  if (isLoading) return;
  isLoading = true;
  while (isDue) {
    isDue = false;
    const began = performance.now();
    const response = await fetch(location.href, { headers: { "Hive-Update": "1" } }).catch(() => null);
    const text = response?.ok && (await response.text().catch(() => null));
    document.getElementById("offline").hidden = Boolean(text);
    if (!text) continue;
    const page = new DOMParser().parseFromString(text, "text/html");
    showTimes(page);
    document.title = page.title;
    steadily(() => {
      for (const region of document.querySelectorAll("[data-live]")) {
        const fresh = page.getElementById(region.id);
        if (fresh) update(region, fresh);
      }
    });
    document.dispatchEvent(new Event("refreshed"));
    // In a busy hive, a page that is slow to make leaves the processor to the agents half of the time.
    await new Promise((done) => setTimeout(done, performance.now() - began));
  }
  isLoading = false;
}

export function goLive() {
  showTimes(document);
  for (const region of document.querySelectorAll("[data-follows]")) region.scrollTop = region.scrollHeight;
  if (!document.body.dataset.stream) return;
  let stream;
  // A browser opens only six connections to a server, so a tab that is out of sight gives its own up.
  const connect = () => {
    stream?.close();
    if (document.hidden) return;
    stream = new EventSource(document.body.dataset.stream);
    stream.addEventListener("changed", refresh);
    stream.onerror = () => {
      document.getElementById("offline").hidden = false;
      if (stream.readyState === EventSource.CLOSED) setTimeout(connect, 5000);
    };
  };
  document.addEventListener("visibilitychange", connect);
  connect();
}
