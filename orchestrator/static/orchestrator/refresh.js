// Keeps pages of unfinished work up to date, unless the reader is in the middle of something.
"use strict";

const EVERY = { swap: 2000, reload: 5000 };

function isBusy() {
  const typing = document.activeElement.matches("input, select, textarea");
  const chosen = document.querySelector(".action-select:checked") || String(getSelection());
  return document.hidden || typing || chosen;
}

async function swap(page) {
  const response = await fetch(location.href, { redirect: "error" });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("o-page");
  if (!fresh || isBusy()) return;
  for (const details of page.querySelectorAll("details[id]")) {
    fresh.querySelector(`#${details.id}`)?.toggleAttribute("open", details.open);
  }
  page.replaceWith(fresh);
}

function schedule() {
  const page = document.querySelector("[data-refresh]");
  if (!page) return;
  setTimeout(async () => {
    if (!isBusy()) {
      if (page.dataset.refresh === "reload") location.reload();
      else await swap(page).catch(() => {}); // the server may be restarting
    }
    schedule();
  }, EVERY[page.dataset.refresh]);
}

schedule();
