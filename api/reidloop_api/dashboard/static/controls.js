// Dialogs and drop zones.
const PREVIEWS = 4;

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
  if (target.closest("[data-closes]")) target.closest("dialog").close();
});

// A question that the server has worded.
new MutationObserver(() => {
  const dialog = document.querySelector("#question dialog");
  if (!dialog) return;
  document.querySelector("dialog[open]")?.close();
  dialog.showModal();
  dialog.querySelector(".secret")?.select();
  if ("reloads" in dialog.dataset) dialog.onclose = () => location.reload();
}).observe(document.querySelector("#question"), { childList: true });

function preview(file) {
  const image = Object.assign(new Image(), { alt: "", src: URL.createObjectURL(file) });
  image.onload = () => URL.revokeObjectURL(image.src);
  image.onerror = () => image.remove();
  return image;
}

document.addEventListener("change", ({ target: input }) => {
  const zone = input.closest(".drop-zone");
  if (!zone) return;
  const files = [...input.files];
  const names = document.createElement("span");
  names.textContent = files.length > 1 ? `${files.length} files` : (files[0]?.name ?? "");
  const images = input.multiple ? files.slice(0, PREVIEWS).map(preview) : [];
  zone.querySelector(".chosen").replaceChildren(...images, ...(files.length ? [names] : []));

  const name = input.form.elements.name;
  if (files.length && name && !name.value) name.value = files[0].name.replace(/\.(zip|tar|tgz|tar\.gz)$/i, "");
  if (files.length && "sendsOnDrop" in input.form.dataset) input.form.requestSubmit();
});

for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    const zone = event.target.closest?.(".drop-zone");
    zone?.classList.toggle("over", name === "dragover");
    // A near miss must not open the file in place of the page.
    if (!zone && event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}

// A page that the browser kept for its back button may show what has since been erased.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
