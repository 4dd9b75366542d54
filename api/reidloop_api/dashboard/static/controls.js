// Dialogs, buttons and local times.

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
  if (target.closest("[data-closes]")) target.closest("dialog").close();
  const ticker = target.closest("[data-ticks]");
  for (const box of ticker?.form.querySelectorAll(ticker.dataset.ticks) ?? []) if (!box.checked) box.click();
  const copier = target.closest("[data-copies]");
  if (copier) copy(copier);
});

// Several candidates may stand for one person, who is erased whole or not at all.
document.addEventListener("change", ({ target: box }) => {
  if (box.name !== "person_ids") return;
  for (const other of box.form.querySelectorAll("[name=person_ids]")) if (other.value === box.value) other.checked = box.checked;
});

async function copy(button) {
  const field = button.form.querySelector(".secret");
  field.select();
  // Pages that are served without HTTPS have no navigator.clipboard.
  const copied = await (navigator.clipboard?.writeText(field.value).then(() => true, () => false) ?? document.execCommand("copy"));
  button.textContent = copied ? "Copied" : "Press Ctrl+C";
}

// A question that the server has worded.
new MutationObserver(() => {
  const dialog = document.querySelector("#question dialog");
  if (!dialog) return;
  document.querySelector("dialog[open]")?.close();
  dialog.showModal();
  dialog.querySelector(".secret")?.select();
  if ("reloads" in dialog.dataset) dialog.onclose = () => location.reload();
}).observe(document.querySelector("#question"), { childList: true });

// A page that the browser kept for its back button may show what has since been erased.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

// A button's key.
document.addEventListener("keydown", ({ key, repeat, ctrlKey, metaKey, altKey }) => {
  if (repeat || ctrlKey || metaKey || altKey || !/^[a-z]$/i.test(key)) return;
  document.querySelector(`[aria-keyshortcuts="${key}" i]`)?.click();
});

// Nobody answers for a pair that they have not seen. An image that failed is complete too, and has no width.
function followCrops() {
  const crops = [...document.querySelectorAll(".pair img")];
  if (!crops.length) return;
  const areShown = crops.every((crop) => crop.complete && crop.naturalWidth);
  for (const button of document.querySelectorAll("[data-needs-crops]")) button.ariaDisabled = areShown ? null : "true";
  document.querySelector("#crops-failed").hidden = !crops.some((crop) => crop.complete && !crop.naturalWidth);
}

for (const name of ["load", "error", "htmx:finally:request"]) document.addEventListener(name, followCrops, true);
followCrops();
document.addEventListener("click", (event) => event.target.closest("[aria-disabled=true]") && event.preventDefault());

/** The date and the time that the browser's zone has at that moment, as in 2026-03-01T14:32:05. */
export function onTheClock(moment) {
  const date = new Date(moment);
  return new Date(date - date.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 19) ?? "";
}

const zones = new Intl.DateTimeFormat(undefined, { timeZoneName: "short" });

function showLocalTimes() {
  for (const zone of document.querySelectorAll("[data-zone]")) zone.textContent = zones.resolvedOptions().timeZone;
  for (const time of document.querySelectorAll("time[data-local]")) {
    const zone = zones.formatToParts(new Date(time.dateTime)).find(({ type }) => type === "timeZoneName");
    time.textContent = `${onTheClock(time.dateTime).replace("T", " ")} ${zone.value}`;
  }
}

document.addEventListener("htmx:finally:request", showLocalTimes);
showLocalTimes();
