// Keeps a page in step with its address. Links and forms that lead to the same page are fetched and
// morphed in, and so is each refresh, which leaves scroll, focus and open menus alone.
"use strict";

(() => {
  const TIME_AND_FILTERS = ["window", "from", "to", "tag", "untagged"];
  /** Regions cost as much as the page, and change more slowly. */
  const REGION_REFRESH_MS = 60_000;
  /** After a failure, on a page that does not refresh by itself. */
  const RETRY_SECONDS = 15;

  /** The address of what is on the screen. */
  let shown = new URL(location.href);
  let request = null;
  let timer = null;
  /** The link that opened the panel, which gets the focus back. */
  let opener = null;
  const regions = new WeakMap();

  const byId = (id) => document.getElementById(id);

  function changed(edit) {
    const url = new URL(location.href);
    edit(url.searchParams);
    return url;
  }

  function withoutPanel(url) {
    const rest = new URLSearchParams(url.search);
    rest.delete("panel");
    rest.sort();
    return rest.toString();
  }

  /** The time frame's controls leave the panel as it is, though it may have changed since they came. */
  function withCurrentPanel(url) {
    const panel = new URLSearchParams(location.search).get("panel");
    if (panel) url.searchParams.set("panel", panel);
    else url.searchParams.delete("panel");
    return url;
  }

  function morph(text, target, select, swap) {
    return htmx.swap({ text, target, select, swap: `${swap} settle:0ms`, sourceElement: target });
  }

  /** `how` is "go" for something that the viewer did, "return" for the back button, or "refresh". */
  async function load(url, how, body) {
    request?.abort();
    clearTimeout(timer);
    const own = (request = new AbortController());
    const asked = how !== "refresh";
    const panelChanges = url.searchParams.get("panel") !== shown.searchParams.get("panel") && !body;
    const part = panelChanges && withoutPanel(url) === withoutPanel(shown) ? "#panel" : "#page";
    // At once, so that a second quick change builds on the first.
    if (how === "go" && !body && url.href !== location.href) history.pushState(null, "", url);
    document.body.classList.toggle("busy", asked);
    if (asked) byId("refused").hidden = true;
    try {
      const headers = { "HX-Request": "true", "HX-Target": part };
      const response = await fetch(url, { method: body ? "POST" : "GET", body, headers, signal: own.signal });
      const text = await response.text();
      if (body && !response.ok) return showRefusal(text);
      const elsewhere = new URL(response.url).pathname !== location.pathname;
      // The sign-in page, or the page that says what is wrong with this address.
      if (response.headers.has("hx-refresh") || elsewhere || (asked && !response.ok)) return location.reload();
      if (!response.ok) throw new Error(response.statusText);
      if (response.redirected && !body) history.replaceState(null, "", response.url);
      shown = new URL(location.href);
      await morph(text, document.querySelector(part), part, "outerMorph");
      byId("stale").hidden = true;
      settle(asked);
      if (panelChanges) movePanelFocus();
    } catch {
      if (!own.signal.aborted) byId("stale").hidden = false;
    } finally {
      if (request === own) {
        request = null;
        document.body.classList.remove("busy");
        schedule();
      }
    }
  }

  /** Why a form was refused, from the error page that answered it. */
  function showRefusal(text) {
    const problem = new DOMParser().parseFromString(text, "text/html").getElementById("problem");
    byId("refused").textContent = problem?.textContent ?? "The server did not answer. Load the page again to see where things stand.";
    byId("refused").hidden = false;
  }

  function refresh() {
    // A tab that nobody is looking at need not keep the server busy.
    if (document.hidden || request) schedule();
    else load(new URL(location.href), "refresh");
  }

  function schedule() {
    clearTimeout(timer);
    const seconds = Number(byId("page").dataset.refresh) || (byId("stale").hidden ? 0 : RETRY_SECONDS);
    if (seconds > 0) timer = setTimeout(refresh, seconds * 1000);
  }

  /** From the address, which is ahead of the counts while they load. */
  function tickFilters() {
    const tags = new URLSearchParams(location.search).getAll("tag");
    for (const box of document.querySelectorAll("[data-filter]")) box.checked = tags.includes(box.value);
  }

  function settle(asked) {
    // A field that was once changed no longer follows its markup, until it is reset.
    if (asked) document.querySelectorAll("#page form").forEach((form) => form.reset());
    tickFilters();
    for (const field of document.querySelectorAll(".menu:not([open]) [data-time]")) {
      const time = new Date(field.dataset.time);
      field.value = new Date(time - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
    }
    const carried = [...new URLSearchParams(location.search)].filter(([name]) => TIME_AND_FILTERS.includes(name));
    for (const link of document.querySelectorAll("[data-carry]")) link.search = new URLSearchParams(carried);
    for (const region of document.querySelectorAll("[data-load]")) loadRegion(region);
    document.dispatchEvent(new Event("gpuherd:changed"));
  }

  async function loadRegion(region) {
    const [url, last] = [region.dataset.load, regions.get(region)];
    if (last?.url === url && Date.now() - last.time < REGION_REFRESH_MS) return;
    last?.request.abort();
    const own = { url, time: Date.now(), request: new AbortController() };
    regions.set(region, own);
    if (last && last.url !== url) region.ariaBusy = true;
    try {
      const response = await fetch(url, { headers: { "HX-Request": "true" }, signal: own.request.signal });
      const text = await response.text();
      if (!response.ok || !text) throw new Error(response.statusText);
      await morph(text, region, undefined, "innerMorph");
      tickFilters();
    } catch {
      if (own.request.signal.aborted) return;
      regions.delete(region);
      for (const note of region.querySelectorAll("[data-pending]")) note.textContent = "This did not load. It will be tried again.";
      byId("stale").hidden = false;
      schedule();
    }
    region.ariaBusy = null;
  }

  function movePanelFocus() {
    const panel = byId("panel");
    if (!panel) return;
    panel.scrollTop = 0;
    (panel.hidden ? opener : panel)?.focus({ preventScroll: true });
  }

  document.addEventListener("click", async (event) => {
    for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(event.target);
    const link = event.target.closest("#page a[href]:not([download])");
    if (!link || link.pathname !== location.pathname) return;
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    let url = new URL(link.href);
    const panel = url.searchParams.get("panel");
    // To stay small, the map's links have nothing but the panel.
    if (link.closest("#map")) url = changed((query) => query.set("panel", panel));
    if (link.closest(".heading")) url = withCurrentPanel(url);
    else if (panel && !link.closest("#panel")) opener = link;
    await load(url, "go");
    if ("toTop" in link.dataset) byId("inventory")?.scrollIntoView();
  });

  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (!form.closest("#page") || event.defaultPrevented) return;
    event.preventDefault();
    const url = new URL(form.getAttribute("action"), location.href);
    const fields = new URLSearchParams(new FormData(form, event.submitter));
    for (const field of form.querySelectorAll("[data-time]")) {
      fields.set(field.name, new Date(field.value).toISOString().replace(".000", ""));
    }
    const menu = form.closest(".menu");
    menu?.removeAttribute("open");
    menu?.querySelector("summary").focus();
    if (form.method === "post") {
      fields.set("back", location.pathname + location.search);
      load(url, "go", fields);
    } else {
      url.search = new URLSearchParams([...fields].filter(([, value]) => value !== ""));
      load(form.closest(".heading") ? withCurrentPanel(url) : url, "go");
    }
  });

  document.addEventListener("change", ({ target }) => {
    target.closest("form[data-auto]")?.requestSubmit();
    if (!("filter" in target.dataset)) return;
    const url = changed((query) => {
      query.delete("cursor");
      query.delete("tag", target.value);
      if (target.checked) query.append("tag", target.value);
    });
    load(url, "go");
  });

  // Picking a suggestion, or clearing the search, needs no Enter.
  document.addEventListener("input", (event) => {
    const typed = event.inputType && event.inputType !== "insertReplacementText";
    if (event.target.id === "search" && !typed) event.target.form.requestSubmit();
  });

  document.addEventListener("gpuherd:zoom", ({ detail }) => {
    const url = changed((query) => {
      for (const name of ["window", "cursor"]) query.delete(name);
      for (const name of ["from", "to"]) {
        query.set(name, new Date(Math.round(detail[name]) * 1000).toISOString().replace(".000", ""));
      }
    });
    load(url, "go");
  });

  function moveInMap(cell, key) {
    const host = cell.closest("div");
    const next = {
      ArrowRight: cell.nextElementSibling ?? host.nextElementSibling?.querySelector("a"),
      ArrowLeft: cell.previousElementSibling ?? host.previousElementSibling?.querySelector("a:last-child"),
      ArrowDown: host.nextElementSibling?.querySelector("a"),
      ArrowUp: host.previousElementSibling?.querySelector("a"),
    }[key];
    next?.focus();
  }

  document.addEventListener("keydown", (event) => {
    const menu = document.querySelector(".menu[open]");
    if (event.key === "Escape" && menu) {
      menu.open = false;
      menu.querySelector("summary").focus();
    } else if (event.key === "Escape") {
      byId("close-panel")?.click();
    } else if (event.key.startsWith("Arrow") && event.target.matches("a.cell")) {
      event.preventDefault();
      moveInMap(event.target, event.key);
    }
  });

  document.addEventListener("focusin", ({ target }) => {
    // A label's click first focuses the nearest thing around it that can take the focus.
    for (const menu of document.querySelectorAll(".menu[open]")) {
      menu.open = menu.contains(target) || target.contains(menu);
    }
  });

  document.addEventListener("visibilitychange", () => {
    if (byId("page").dataset.refresh !== "0") refresh();
  });

  addEventListener("popstate", () => {
    if (location.search !== shown.search) load(new URL(location.href), "return");
  });

  settle(true);
  movePanelFocus();
  schedule();
})();
