// The server renders every view. This script follows links without a reload, keeps the page current, moves the graph
// and handles the keyboard. It builds no HTML from data.
"use strict";

const root = document.documentElement;
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const parse = (text) => new DOMParser().parseFromString(text, "text/html");
const isServed = Boolean(document.currentScript.src); // A file has the script in it.
if (isServed && localStorage.theme) root.dataset.theme = localStorage.theme;

// Changing the page in place, so that focus, scrolling and what is being typed all stay.

function morph(old, next) {
  if (old.nodeName !== next.nodeName || old.id !== next.id) return old.replaceWith(next);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  if (old.nodeName === "g" && old.isEqualNode(next)) return;
  if (old.matches(".pack:not(:empty)") && next.matches(".pack")) {
    if (old.dataset.markup === next.dataset.markup) return;
    unpack(next);
  }
  const hasLoaded = old.dataset?.src && old.dataset.src === next.dataset.src;
  const isOurs = (name) => name === "open" || (name === "transform" && old.matches(".scene"));
  // A field follows the address, so that it says what the preview beside it does. Only what is being typed is ahead of that.
  const isIdle = old !== document.activeElement && !typing;
  const [value, checked] = [next.value, next.checked];
  for (const { name } of [...old.attributes]) if (!next.hasAttribute(name) && !isOurs(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (!hasLoaded) morphChildren(old, next);
  if (old.matches("input, select") && isIdle) Object.assign(old, { value }, old.type === "checkbox" && { checked });
}

function morphChildren(old, next) {
  const byId = new Map([...old.children].filter((child) => child.id).map((child) => [child.id, child]));
  [...next.childNodes].forEach((child, index) => {
    const [here, same] = [old.childNodes[index], byId.get(child.id)];
    if (same && same !== here) old.insertBefore(same, here ?? null);
    if (same || (here && !here.id && !child.id)) morph(same ?? here, child);
    else old.insertBefore(child, here ?? null);
    next.count = index + 1;
  });
  while (old.childNodes.length > (next.count ?? 0)) old.lastChild.remove();
}

// A log that was scrolled to its end stays there.
function keepingLogs(within, change) {
  const leftBehind = all("[data-follow]", within).filter((log) => log.scrollHeight - log.scrollTop - log.clientHeight > 8);
  change();
  for (const log of all("[data-follow]", within)) if (!leftBehind.includes(log)) log.scrollTop = log.scrollHeight;
}

// Asking for the page, and for its parts that come later.

let latest = 0; // A reply to an earlier request is dropped.
let [isLoading, isStale, timer, events, typing] = [false, false];

async function load(address, options = {}, record) {
  const mine = ++latest;
  isLoading = true;
  clearTimeout(timer);
  try {
    const reply = await fetch(address, options);
    const next = parse(await reply.text());
    if (mine !== latest) return;
    if (!one("#page", next)) return location.reload();
    const [stamp, main] = [one("#page").dataset.stamp, one("main").id];
    if (record) history[record](null, "", reply.redirected || !options.method ? reply.url : location.href);
    document.title = next.title;
    keepingLogs(document, () => morph(one("#page"), one("#page", next)));
    if (record && main !== one("main").id) scrollTo(0, 0);
    one("#offline").hidden = true;
    settle(stamp !== one("#page").dataset.stamp);
  } catch {
    one("#offline").hidden = false;
  }
  if (mine !== latest) return;
  isLoading = false;
  schedule();
}

function refresh() {
  // A refusal is not in the address, so asking again would take it away.
  if (document.hidden || one("#refusal .alert")) return;
  isStale = isLoading;
  if (!isLoading) load(location.href);
}

function schedule() {
  const every = one("#offline").hidden ? Number(one("#page").dataset.every) : 2000;
  if (isStale || every) timer = setTimeout(refresh, isStale ? 0 : every);
  isStale = false;
}

const parts = new WeakMap();

async function loadPart(part) {
  const [source, before] = [part.dataset.src, parts.get(part)];
  if (before?.source === source && before.isLoading) return void (before.isStale = true);
  const state = { source, isLoading: true };
  clearTimeout(before?.timer);
  parts.set(part, state);
  const began = performance.now();
  const text = await fetch(source).then((reply) => (reply.ok ? reply.text() : null), () => null);
  if (parts.get(part) !== state || !part.isConnected || part.dataset.src !== source) return;
  if (text !== null) keepingLogs(part, () => morphChildren(part, parse(`<body>${text}`).body));
  state.isLoading = false;
  const pause = text === null ? 2000 : state.isStale ? 1 : Number(part.dataset.every);
  const again = () => part.isConnected && part.dataset.src && !document.hidden && loadPart(part);
  // What takes long is asked for less often.
  if (pause) state.timer = setTimeout(again, Math.max(pause, performance.now() - began));
}

// A browser gives a host six connections, so a tab that is not seen holds none.
function listen() {
  const address = document.hidden ? undefined : one("#page").dataset.events;
  if (events?.address === address) return;
  events?.close();
  events = address && Object.assign(new EventSource(address), { address });
  if (!events) return;
  events.onmessage = ({ data }) => (data !== one("#page").dataset.stamp || !one("#offline").hidden) && refresh();
  events.onerror = refresh;
}

function settle(hasChanged) {
  for (const part of all("[data-src]")) if (hasChanged || parts.get(part)?.source !== part.dataset.src) loadPart(part);
  listen();
  placeGraph();
}

function submit(form, button) {
  typing = clearTimeout(typing);
  const fields = new URLSearchParams(new FormData(form));
  if (button?.formMethod === "post") return load(form.getAttribute("action"), { method: "POST", body: fields }, "pushState");
  const given = [...fields].filter(([name, value]) => name !== "attempt" && (value || name.startsWith("out.")));
  load(`${form.getAttribute("action")}?${new URLSearchParams(given)}`, {}, "replaceState");
}

// The graph.

const view = { x: 0, y: 0, scale: 1, key: null, isMoved: false, selected: null };
const MARGIN = 28;
const SMALLEST_READABLE = 0.62;

function move(x, y, scale) {
  Object.assign(view, { x, y, scale });
  queueMicrotask(unpackNear); // After the last of several moves.
  one(".scene")?.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

// A large graph comes in packs, each with the server's markup as text. Only those near the view are worth laying out.
function unpack(pack) {
  if (pack?.matches(".pack:empty")) pack.innerHTML = pack.dataset.markup;
}

function unpackNear() {
  const { x, y, scale } = view;
  for (const pack of all(".pack:empty")) {
    const [left, top, right, bottom] = pack.dataset.area.split(" ").map((at) => at * scale);
    if (x + right > 0 && x + left < innerWidth && y + bottom > 0 && y + top < innerHeight) unpack(pack);
  }
}

function boxThatIs(mark) {
  unpack(one(`.pack[data-has~=${mark}]`));
  return one(`.box.${mark}${mark === "selected" ? "" : ":not(.expanded)"}`);
}

function zoom(factor, x, y) {
  const { width, height } = one(".canvas").getBoundingClientRect();
  const scale = Math.min(2.5, Math.max(0.004, view.scale * factor));
  const [aroundX, aroundY, ratio] = [x ?? width / 2, y ?? height / 2, scale / view.scale];
  view.isMoved = true;
  move(aroundX - (aroundX - view.x) * ratio, aroundY - (aroundY - view.y) * ratio, scale);
}

function fit(smallest) {
  const canvas = one(".canvas");
  const { width, height } = canvas.getBoundingClientRect();
  const [wide, high] = [Number(canvas.dataset.width), Number(canvas.dataset.height)];
  const scale = Math.max(smallest, Math.min(1.1, (width - 2 * MARGIN) / wide, (height - 2 * MARGIN) / high));
  move(Math.max(MARGIN, (width - wide * scale) / 2), Math.max(MARGIN, (height - high * scale) / 2), scale);
}

function reveal(box) {
  if (!box) return;
  const [frame, its] = [one(".canvas").getBoundingClientRect(), box.getBoundingClientRect()];
  const way = (start, end) => {
    const isSeen = its[start] >= frame[start] && its[end] <= frame[end];
    return isSeen ? 0 : (frame[start] + frame[end] - its[start] - its[end]) / 2;
  };
  move(view.x + way("left", "right"), view.y + way("top", "bottom"), view.scale);
}

// Until the user has moved it, the graph fills the room that it has.
function placeGraph() {
  if (!one(".canvas")) return;
  const key = `${location.pathname} ${one(".graph").dataset.graph}`;
  const wanted = boxThatIs("selected") ?? boxThatIs("found");
  const selected = wanted?.getAttribute("href");
  if (key !== view.key) Object.assign(view, { key, isMoved: false });
  if (view.isMoved) move(view.x, view.y, view.scale);
  else fit(SMALLEST_READABLE);
  if (!view.isMoved) reveal(wanted ?? boxThatIs("bad") ?? boxThatIs("active"));
  else if (selected !== view.selected) reveal(wanted);
  view.selected = selected;
  resizes.disconnect();
  resizes.observe(one(".graph"));
}

const resizes = new ResizeObserver(([{ contentRect }]) => {
  const size = `${contentRect.width} ${contentRect.height}`;
  if (size !== view.size) Object.assign(view, { size }) && placeGraph();
});

let drag = null;
addEventListener("pointerdown", (event) => {
  drag = event.button === 0 && event.target.closest(".canvas") ? { x: event.clientX, y: event.clientY } : null;
});
addEventListener("pointermove", (event) => {
  if (!drag || !event.buttons) return;
  const [x, y] = [event.clientX - drag.x, event.clientY - drag.y];
  if (!drag.hasMoved && Math.hypot(x, y) < 4) return;
  drag = { x: event.clientX, y: event.clientY, hasMoved: true };
  view.isMoved = true;
  move(view.x + x, view.y + y, view.scale);
});
addEventListener("dragstart", (event) => drag && event.preventDefault());
addEventListener("wheel", (event) => {
  const canvas = event.target.closest(".canvas");
  // In a file the graph is one part of a long page, which the wheel scrolls.
  if (!canvas || !(isServed || event.ctrlKey)) return;
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  zoom(Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.0015)), event.clientX - left, event.clientY - top);
}, { passive: false });
addEventListener("focusin", ({ target }) => {
  if (target.matches?.(".box:focus-visible")) reveal(target);
  // The next key may lead into a pack that is far from the view.
  const pack = target.closest?.(".pack");
  unpack(pack?.previousElementSibling);
  unpack(pack?.nextElementSibling);
});

const ZOOMS = { in: () => zoom(1.3), out: () => zoom(1 / 1.3), fit: () => { fit(0); view.isMoved = true; } };

// Clicks and keys.

function follow(link) {
  typing = clearTimeout(typing);
  if (document.activeElement.matches("input, select")) document.activeElement.blur();
  if (isServed) load(link.getAttribute("href"), {}, "pushState");
  else location.hash = link.getAttribute("href");
}

addEventListener("click", (event) => {
  const { target } = event;
  const [link, wasDragged] = [target.closest("a[href]:not([data-download])"), drag?.hasMoved];
  drag = null;
  if (wasDragged) return event.preventDefault();
  if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    follow(link);
  } else if (target.closest("[data-zoom]")) {
    ZOOMS[target.dataset.zoom]();
  } else if (target.closest("[data-copy]")) {
    navigator.clipboard.writeText(target.previousElementSibling.textContent).then(() => (target.textContent = "Copied"));
  } else if (target.closest("[data-help]")) {
    one("#keys").showModal();
  } else if (target.closest("[data-theme-switch]")) {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  }
});

addEventListener("input", ({ target }) => {
  if (!target.form?.matches("[data-live]")) return;
  clearTimeout(typing);
  // What is shown is no longer the preview of what the form says.
  one("[formmethod]", target.form)?.setAttribute("disabled", "");
  typing = setTimeout(submit, ["text", "search"].includes(target.type) ? 180 : 0, target.form);
});
addEventListener("submit", (event) => {
  if (event.target.method === "dialog") return;
  event.preventDefault();
  submit(event.target, event.submitter);
  if (event.submitter?.formMethod === "post") event.submitter.disabled = true;
});

function step(by) {
  const items = all("[data-item]");
  const from = items.indexOf(document.activeElement);
  const first = one(".pack .box.selected") ?? one(".pack .box.bad") ?? items[0];
  const item = from < 0 ? first : items[Math.min(items.length - 1, Math.max(0, from + by))];
  if (item?.matches(".box")) reveal(item);
  item?.focus();
}

const PANS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOM_KEYS = { "+": "in", "=": "in", "-": "out", 0: "fit" };
addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || one("dialog[open]")) return;
  if (target.matches("input, select")) {
    if (key !== "Escape") return;
    event.preventDefault(); // The browser would empty a search field.
    return target.blur();
  }
  const link = all("[data-key]").find((link) => link.dataset.key === key);
  const movesGraph = isServed && one(".canvas") && !target.closest(".panel, .why");
  if (link) follow(link);
  else if (key === "/") one("input[type=search]")?.focus();
  else if (key === "?") one("#keys")?.showModal();
  else if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
  else if (key in ZOOM_KEYS && one(".canvas")) ZOOMS[ZOOM_KEYS[key]]();
  else if (key in PANS && movesGraph) Object.assign(view, { isMoved: true }) && move(view.x + 80 * PANS[key][0], view.y + 80 * PANS[key][1], view.scale);
  else return;
  event.preventDefault();
});

function openTarget() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (target) Object.assign(target, { open: true }).scrollIntoView();
}

addEventListener("DOMContentLoaded", () => {
  for (const log of all("[data-follow]")) log.scrollTop = log.scrollHeight;
  if (!one("#page")) {
    addEventListener("hashchange", openTarget);
    openTarget();
    return placeGraph();
  }
  addEventListener("popstate", () => load(location.href));
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) return listen();
    settle(true);
    refresh();
  });
  settle(false);
  schedule();
});
