// Choosing files, by dropping them or from the browser's own dialog, and choosing the person in a photo.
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
  offerPicker(form, files[0]);
  if (form.elements.name) suggestName(form.elements.name, files);
  if (files.length && "sendsOnDrop" in form.dataset) form.requestSubmit();
});

document.addEventListener("reset", ({ target }) => {
  target.querySelector(".chosen")?.replaceChildren();
  offerPicker(target);
});

for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    const zone = event.target.closest?.(".drop-zone");
    zone?.classList.toggle("over", name === "dragover");
    // A near miss must not open the file in place of the page.
    if (!zone && event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}

// A box is left, top, width and height in the upright photo's pixels. The browser and the service both turn it by its EXIF data.
const NARROWEST_FRAME = 320;
const SMALLEST_SIDE = 8;
const SHORTEST_DRAG = 6; // in the screen's pixels. Less is a click
const SHOWN_SIDE = 192;
const DRAW = "drag a box round the person.";
const REFUSALS = {
  several_people: `It shows several people. Click one, or ${DRAW}`,
  no_person: `The detector found nobody, so ${DRAW}`,
  detector_unavailable: `The detector cannot find people now, so ${DRAW}`,
};
const photos = new WeakMap(); // each form's first photo, and the people that the service has found in it

function offerPicker(form, file) {
  const picker = form.querySelector(".picker");
  if (!picker) return;
  URL.revokeObjectURL(photos.get(form)?.image.src);
  photos.delete(form);
  picker.hidden = picker.querySelector("canvas").hidden = true;
  form.elements.box.value = ""; // that was the last photo's
  if (!file) return;
  const image = Object.assign(new Image(), { alt: "The photo", draggable: false, src: URL.createObjectURL(file) });
  const photo = { image, people: [] };
  photos.set(form, photo);
  image.onload = () => photos.get(form) === photo && image.naturalWidth >= NARROWEST_FRAME && (picker.hidden = false);
}

function showBox(form, text) {
  const canvas = form.querySelector(".picker canvas");
  const [box, image] = [text.split(",").map(Number), photos.get(form)?.image];
  canvas.hidden = !(image?.naturalWidth && box.length === 4 && box[2] > 0 && box[3] > 0);
  if (canvas.hidden) return;
  const scale = SHOWN_SIDE / Math.max(box[2], box[3]);
  [canvas.width, canvas.height] = [Math.ceil(box[2] * scale), Math.ceil(box[3] * scale)];
  canvas.getContext("2d").drawImage(image, ...box, 0, 0, canvas.width, canvas.height);
}

function place(outline, box, { naturalWidth, naturalHeight }) {
  const [left, top, width, height] = box.map((value, side) => `${(100 * value) / (side % 2 ? naturalHeight : naturalWidth)}%`);
  Object.assign(outline.style, { left, top, width, height });
  return outline;
}

/** With `sends`, the form goes as soon as someone is chosen. */
async function pick(form, words, sends) {
  const photo = photos.get(form);
  if (!(await photo?.image.decode().then(() => photos.get(form) === photo, () => false))) return;
  const { image, people } = photo;
  const [dialog, frame] = [".picker dialog", ".frame"].map((part) => form.querySelector(part));
  const drawn = Object.assign(document.createElement("span"), { hidden: true });

  function choose(box) {
    dialog.close();
    form.elements.box.value = box.join(",");
    form.elements.box.dispatchEvent(new Event("input", { bubbles: true }));
    if (sends) form.requestSubmit();
  }

  function pixelAt({ clientX, clientY }) {
    const { left, top, width, height } = image.getBoundingClientRect();
    const within = (share) => Math.min(Math.max(share, 0), 1);
    return [within((clientX - left) / width) * image.naturalWidth, within((clientY - top) / height) * image.naturalHeight].map(Math.round);
  }

  frame.onpointerdown = (start) => {
    let box;
    const [x, y] = pixelAt(start);
    frame.onpointermove = (now) => {
      if (!now.buttons || (!box && Math.hypot(now.clientX - start.clientX, now.clientY - start.clientY) < SHORTEST_DRAG)) return;
      frame.setPointerCapture(now.pointerId); // and so a drag that began on a person is no click on them
      const [toX, toY] = pixelAt(now);
      box = [Math.min(x, toX), Math.min(y, toY), Math.abs(toX - x), Math.abs(toY - y)];
      place(drawn, box, image).hidden = false;
    };
    frame.onpointerup = () => {
      frame.onpointermove = frame.onpointerup = null;
      drawn.hidden = true;
      if (box && Math.min(box[2], box[3]) >= SMALLEST_SIDE) choose(box);
    };
  };

  const buttons = people.map(({ box }, number) => {
    const button = Object.assign(document.createElement("button"), { type: "button", ariaLabel: `Person ${number + 1} from the left`, onclick: () => choose(box) });
    button.style.zIndex = people.filter((other) => other.box[2] * other.box[3] > box[2] * box[3]).length; // a small box lies on a large one
    return place(button, box, image);
  });
  frame.replaceChildren(image, ...buttons, drawn);
  dialog.querySelector("p").textContent = words;
  dialog.parentElement.hidden = false;
  dialog.showModal();
}

document.addEventListener("input", ({ target }) => target.name === "box" && showBox(target.form, target.value));

document.addEventListener("click", ({ target }) => {
  const form = target.closest("[data-picks]")?.form;
  if (form) pick(form, photos.get(form).people.length ? REFUSALS.several_people : "Drag a box round the person.", "sendsOnDrop" in form.dataset);
});

document.addEventListener("htmx:after:request", ({ detail: { ctx: { response, sourceElement: form, text } } }) => {
  if (!photos.has(form) || form.querySelector("[type=file]").files.length !== 1) return;
  if (!response.headers.get("content-type")?.includes("problem+json")) return;
  const { code, people = [] } = JSON.parse(text);
  if (!Object.hasOwn(REFUSALS, code)) return;
  photos.get(form).people = people;
  pick(form, REFUSALS[code], true);
});

document.addEventListener("htmx:finally:request", ({ detail: { ctx: { sourceElement: form } } }) => {
  const used = photos.has(form) && form.dataset.answer && document.querySelector(`${form.dataset.answer} [data-box]`);
  if (used) showBox(form, used.dataset.box);
});
