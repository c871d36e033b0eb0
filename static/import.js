// Posts the chosen file, and after a preview the very same bytes again to apply it.
"use strict";

(() => {
  const form = document.getElementById("import");
  const outcome = document.getElementById("outcome");
  /** The address and the bytes of the preview on the screen. */
  let shown = null;

  function say(text, className) {
    outcome.replaceChildren(Object.assign(document.createElement("p"), { className, textContent: text }));
  }

  async function send(upload, apply) {
    shown = upload;
    say(apply ? "Applying…" : "Reading…", "waiting");
    try {
      const response = await fetch(`${upload.address}&apply=${apply}`, { method: "POST", body: upload.bytes });
      if (response.redirected) return location.reload();
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (shown === upload) outcome.replaceChildren(...(page.querySelector("main") ?? page.body).children);
    } catch {
      if (shown === upload) say("The server did not answer. Preview the file again to see where things stand.", "notice bad");
    }
  }

  function showKind() {
    for (const part of form.querySelectorAll("[data-kind]")) part.hidden = part.dataset.kind !== form.kind.value;
  }

  form.addEventListener("change", () => {
    shown = null;
    outcome.replaceChildren();
    showKind();
  });

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const [file] = form.file.files;
    const most = Number(form.querySelector("[data-most-bytes]:not([hidden])").dataset.mostBytes);
    if (file.size > most) return say(`That file is over ${most >> 20} MiB. Split it, or cut it shorter.`, "notice bad");
    const { organisation } = document.querySelector("[data-organisation]").dataset;
    const query = new URLSearchParams({ ...Object.fromEntries(new FormData(form)), name: file.name, organisation });
    query.delete("file");
    const address = `${new URL(form.action).pathname}?${query}`;
    const bytes = await file.arrayBuffer().catch(() => null);
    if (bytes) send({ address, bytes }, false);
    else say("The file has changed since you chose it. Choose it again.", "notice bad");
  });

  outcome.addEventListener("click", (event) => {
    if (event.target.id === "apply") send(shown, true);
  });

  showKind();
})();
