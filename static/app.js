// Small conveniences for every page.
"use strict";

const dayAndTime = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
const thisYear = new Intl.DateTimeFormat(undefined, dayAndTime);
const anyYear = new Intl.DateTimeFormat(undefined, { year: "numeric", ...dayAndTime });
const inFull = new Intl.DateTimeFormat(undefined, { dateStyle: "full", timeStyle: "long" });

function showLocalTimes() {
  for (const time of document.querySelectorAll("time[datetime]")) {
    const date = new Date(time.dateTime);
    time.textContent = (date.getFullYear() === new Date().getFullYear() ? thisYear : anyYear).format(date);
    time.title = inFull.format(date);
  }
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers offer the clipboard only on HTTPS and on localhost.
    getSelection().selectAllChildren(source);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

showLocalTimes();

document.addEventListener("gpuherd:changed", showLocalTimes);

// live.js loads an error page over an address that it pushed, so going back has to load again.
const loaded = location.search;
addEventListener("popstate", () => {
  if (!document.getElementById("page") && location.search !== loaded) location.reload();
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-copy]");
  if (button) copy(button);
  if (event.target.closest("[data-print]")) print();
  if (!event.target.closest("#switcher")) document.getElementById("switcher")?.removeAttribute("open");
});

document.addEventListener("change", (event) => {
  if (event.target.matches("[data-submit]")) event.target.form.requestSubmit();
});

document.addEventListener("keydown", (event) => {
  const switcher = event.key === "Escape" && event.target.closest("#switcher[open]");
  if (!switcher) return;
  switcher.open = false;
  switcher.querySelector("summary").focus();
});

/** The server gives up on a request after this. A viewer may also stop the browser, which tells no script. */
const LONGEST_REQUEST_MS = 45_000;
/** The form that the browser is posting. */
let sending = null;

function markSending(form) {
  sending = form;
  document.body.classList.toggle("busy", form !== null);
}

addEventListener("pageshow", ({ persisted }) => persisted && markSending(null));

document.addEventListener("submit", (event) => {
  const form = event.target;
  const question = form.dataset.confirm;
  // A second click would make a second token, or find its row gone.
  if (form === sending || (question && !confirm(question))) return event.preventDefault();
  if (form.getAttribute("method") !== "post") return;
  // live.js and import.js show their own progress, and a download leaves the page as it is.
  if (!event.defaultPrevented && !form.closest("#page, [data-download]")) {
    markSending(form);
    setTimeout(() => form === sending && markSending(null), LONGEST_REQUEST_MS);
  }
  // Another tab may have switched to another organisation, and the server then refuses the form.
  const organisation = document.querySelector("[data-organisation]")?.dataset.organisation;
  if (organisation) {
    const action = new URL(form.getAttribute("action"), location);
    action.searchParams.set("organisation", organisation);
    form.setAttribute("action", action.pathname + action.search);
  }
});
