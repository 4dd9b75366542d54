// Dialogs and buttons.

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
  if (target.closest("[data-closes]")) target.closest("dialog").close();
  const copier = target.closest("[data-copies]");
  if (copier) copy(copier);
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

// A button's key. It waits for the images, so that nobody answers for a pair that they have not seen.
document.addEventListener("keydown", ({ key, repeat, ctrlKey, metaKey, altKey }) => {
  if (repeat || ctrlKey || metaKey || altKey || !/^[a-z]$/i.test(key)) return;
  const button = document.querySelector(`[aria-keyshortcuts="${key}" i]`);
  if (button && [...document.images].every((image) => image.complete)) button.click();
});
