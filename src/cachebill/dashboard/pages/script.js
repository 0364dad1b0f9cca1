"use strict";

const POLL_MILLISECONDS = 3000;
const AXIS_WIDTH = 50;
const statusLine = document.getElementById("status");

// Choosing a call in a conversation, or a frame in the profile

function choose(bar) {
  const picture = bar.closest(".window");
  for (const other of picture.querySelectorAll(".turn")) {
    const chosen = other === bar;
    if (chosen) other.setAttribute("aria-current", "true");
    else other.removeAttribute("aria-current");
    other.tabIndex = chosen ? 0 : -1;
    picture.querySelector(other.getAttribute("href")).classList.toggle("chosen", chosen);
  }
  picture.querySelectorAll(".scroll").forEach((frame) => bringIntoView(bar, frame));
}

// Scroll sideways only. Charts that share their bars' places may be scrolled by one of them.
function bringIntoView(element, frame = element.closest(".scroll")) {
  const own = element.closest(".scroll");
  const left = element.getBoundingClientRect().left - own.getBoundingClientRect().left + own.scrollLeft;
  const shown = left - frame.scrollLeft;
  if (shown < AXIS_WIDTH || shown > frame.clientWidth - AXIS_WIDTH) frame.scrollLeft = left - frame.clientWidth / 2;
}

function openFrame(frame) {
  for (const other of frame.parentNode.children) other.classList.toggle("chosen", other === frame);
}

function followHash() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.matches(".frame")) openFrame(target);
  else if (!location.hash) document.querySelectorAll(".frame:first-child").forEach(openFrame);
  if (!target?.matches(".call")) return null;
  target.closest("details")?.setAttribute("open", "");
  choose(document.querySelector(`.turn[href="#${target.id}"]`));
  return target.closest(".card");
}

function restoreChoices() {
  document.querySelectorAll("[data-in-view]").forEach((element) => bringIntoView(element));
  document.querySelectorAll(".turn[aria-current]").forEach(choose);
  return followHash();
}

function pick(bar) {
  choose(bar);
  bar.focus({ preventScroll: true });
  history.replaceState(null, "", bar.getAttribute("href"));
}

async function copy(button) {
  getSelection().selectAllChildren(button.previousElementSibling);
  try {
    await navigator.clipboard.writeText(button.previousElementSibling.textContent);
    getSelection().removeAllRanges();
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected"; // browsers keep the clipboard from plain HTTP on other machines
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

addEventListener("click", (event) => {
  const bar = event.target.closest(".turn");
  if (bar) {
    event.preventDefault();
    pick(bar);
  } else if (event.target.matches("[data-copy]")) {
    copy(event.target);
  } else if (event.target.matches(".download") && queryOf(filterBar) !== appliedFilters) {
    event.preventDefault();
    location.href = `${filterBar.action}?${queryOf(filterBar)}#download`;
  }
});

addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step || event.altKey || !event.target.matches(".turn")) return;
  const bars = [...event.target.parentNode.querySelectorAll(".turn")];
  event.preventDefault();
  pick(bars[bars.indexOf(event.target) + step] ?? event.target);
});

addEventListener("formdata", ({ formData }) => {
  const filled = [...formData].filter(([, value]) => value);
  for (const name of [...formData.keys()]) formData.delete(name);
  for (const [name, value] of filled) formData.append(name, value);
}, true);

addEventListener("hashchange", () => followHash()?.scrollIntoView());
restoreChoices()?.scrollIntoView();

// The bar, the figures and the download always show the same filters

const filterBar = document.querySelector("body > .filters");
const queryOf = (form) => new URLSearchParams(new FormData(form)).toString();
filterBar?.reset();
const appliedFilters = filterBar && queryOf(filterBar);

// Going back, a browser puts what was typed last into the form of a page that never applied it.
addEventListener("pageshow", () => setTimeout(() => filterBar?.reset()));

if (location.hash === "#download") {
  history.replaceState(null, "", location.pathname + location.search);
  document.querySelector(".download")?.click();
}

// Keeping the dashboard up to date

async function ask(address) {
  const response = await fetch(address);
  if (response.status === 401) location.reload(); // the server was restarted, and asks for its token again
  if (response.ok) return response;
  const page = await parsed(response);
  throw new Error(page.querySelector("[role=alert], h1")?.textContent ?? `The server answers ${response.status}.`);
}

async function parsed(response) {
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

async function loadSlowParts(address) {
  if (!address) return;
  for (const part of [...(await ask(address).then(parsed)).body.children]) {
    document.getElementById(part.id)?.replaceWith(part);
  }
}

function slowAddress(page) {
  return page.querySelector("[data-fetch]")?.dataset.fetch;
}

async function redraw() {
  const page = await ask(location.href).then(parsed);
  if (isReading()) return;
  if (!document.querySelector(".filters") && page.querySelector(".filters")) return location.reload();
  const address = slowAddress(page);
  for (const waiting of page.querySelectorAll("[aria-busy]")) {
    waiting.replaceWith(document.getElementById(waiting.id)?.cloneNode(true) ?? waiting);
  }
  document.querySelector("main").replaceWith(page.querySelector("main"));
  restoreChoices();
  await loadSlowParts(address);
}

function isReading() {
  return document.querySelector("main details[open], main :focus-visible, main :is(input, select):focus") || !getSelection().isCollapsed;
}

function offerReload() {
  const link = Object.assign(document.createElement("a"), { href: location.search, textContent: "Show them" });
  if (!statusLine.querySelector("a")) statusLine.replaceChildren("There are new figures. ", link);
}

async function poll() {
  if (document.hidden) return;
  const { version, problem } = await (await ask("./version")).json();
  const changed = version !== document.querySelector("main").dataset.version;
  if (changed && isReading()) return offerReload();
  statusLine.textContent = problem && `Not up to date: ${problem}`;
  if (changed) await redraw();
}

async function keepDoing(work) {
  const began = performance.now();
  try {
    await work();
  } catch (error) {
    statusLine.textContent = error instanceof TypeError ? "The dashboard's server does not answer." : error.message;
  }
  // Slow pages are redrawn less often.
  setTimeout(keepDoing, Math.max(POLL_MILLISECONDS, 3 * (performance.now() - began)), poll);
}

if (document.querySelector("main[data-version]")) keepDoing(() => loadSlowParts(slowAddress(document)));
