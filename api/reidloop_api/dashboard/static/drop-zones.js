// Choosing files, by dropping them or from the browser's own dialog.
const PREVIEWS = 4;
const EXTENSION = /(\.tar)?\.\w{2,4}$/i;

function preview(file) {
  const image = Object.assign(new Image(), { alt: "", src: URL.createObjectURL(file) });
  image.onload = () => URL.revokeObjectURL(image.src);
  image.onerror = () => image.remove();
  return image;
}

const folderOf = (file) => file?.webkitRelativePath.split("/")[0];

function showChosen(form, files, withPreviews) {
  const names = document.createElement("span");
  const counted = files.length > 1 ? `${files.length} files` : files[0]?.name;
  names.textContent = [folderOf(files[0]), counted].filter(Boolean).join(": ");
  const images = withPreviews ? files.slice(0, PREVIEWS).map(preview) : [];
  form.querySelector(".chosen").replaceChildren(...images, ...(files.length ? [names] : []));
}

// A name that was typed stays. One that came from a file follows the next file.
function suggestName(field, files) {
  if (field.value && field.value !== field.dataset.suggested) return;
  const ofFile = files.length === 1 ? files[0].name.replace(EXTENSION, "") : "";
  field.value = field.dataset.suggested = folderOf(files[0]) || ofFile;
}

document.addEventListener("change", ({ target: input }) => {
  if (input.type !== "file") return;
  const { form } = input;
  for (const other of form.querySelectorAll("[type=file]")) if (other !== input) other.value = "";
  const files = [...input.files];
  showChosen(form, files, input.accept.startsWith("image/"));
  if (form.elements.name) suggestName(form.elements.name, files);
  if (files.length && "sendsOnDrop" in form.dataset) form.requestSubmit();
});

document.addEventListener("reset", ({ target }) => target.querySelector(".chosen")?.replaceChildren());

for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    const zone = event.target.closest?.(".drop-zone");
    zone?.classList.toggle("over", name === "dragover");
    // A near miss must not open the file in place of the page.
    if (!zone && event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}
