// Back returns to a form's question and its answer. The form is marked with data-remembers.
//
// Browsers write their history to disk. So it gets the filters, and a search's item numbers and scores,
// but no photo, crop or person id. The service is asked again, and shows nothing that has been erased.
import { onTheClock } from "./controls.js";
import { showProblem } from "./problems.js";
import { CSRF } from "./requests.js";

const form = document.querySelector("form[data-remembers]");
const [fromPhoto, fromItem] = ["#from-photo", "#from-item"].map((id) => document.querySelector(id)); // only Search has them
const session = CSRF["X-CSRF-Token"].slice(0, 8); // whoever signs in next gets nothing back
const unwritten = new Map(); // each entry's person id and photo, for as long as this page is open
const NOT_CARRIED = ["gallery", "item_id", "person_id", "query_camera", "box", "cursor"];
let scrollBackTo;

const textsOf = (fields) => new URLSearchParams([...fields].filter(([name, value]) => typeof value === "string" && name !== "ranking"));

function addressOf(fields) {
  if (!fromItem) return location.href;
  return `?${new URLSearchParams({ gallery: fields.get("gallery"), ...(fields.has("item_id") && { item: fields.get("item_id") }) })}`;
}

function remember(how, asked, ranking) {
  const fields = textsOf(asked);
  const [entry, byPerson] = [Math.random(), fields.has("person_id")];
  unwritten.set(entry, { personId: fields.get("person_id"), photo: form.elements.image?.files[0] });
  fields.delete("person_id");
  history[how]({ session, fields: String(fields), entry, byPerson, ranking }, "", addressOf(fields));
}

function chooseQuery(isItem) {
  if (!fromItem) return;
  fromPhoto.hidden = fromPhoto.disabled = isItem;
  fromItem.hidden = fromItem.disabled = !isItem;
}

// A camera that the page does not offer must not drop out of the filter unseen.
function offerCameras(cameras) {
  const list = form.querySelector("#cameras > div");
  const offered = [...list.querySelectorAll("input")].map((box) => box.value);
  for (const value of cameras.filter((camera) => !offered.includes(camera))) {
    const label = Object.assign(document.createElement("label"), { className: "tick" });
    label.dataset.short = "Cameras";
    label.append(Object.assign(document.createElement("input"), { type: "checkbox", name: "camera", value }), value);
    list.append(label);
  }
}

function fill(fields) {
  offerCameras(fields.getAll("camera"));
  for (const field of form.querySelectorAll("input:not([type=file])")) {
    if (field.type === "checkbox") field.checked = fields.getAll(field.name).includes(field.value);
    else if ("local" in field.dataset) field.value = onTheClock(fields.get(field.name) ?? "").slice(0, 16);
    else field.value = (field.name !== "camera" && fields.get(field.name)) || field.defaultValue;
  }
  chooseQuery(fields.has("item_id"));
  form.querySelector("input").dispatchEvent(new Event("input", { bubbles: true })); // which withdraws the answer
}

function forgetPhoto() {
  form.elements.image.value = "";
  form.elements.image.dispatchEvent(new Event("change", { bubbles: true }));
}

function submitWith(name, value) {
  const button = Object.assign(document.createElement("button"), { hidden: true, formNoValidate: true, name, value });
  form.append(button);
  form.requestSubmit(button);
  button.remove();
}

function askForPersonId() {
  showProblem(form, "Enter the person id again. The browser's history keeps none.");
  form.elements.person_id.closest("details")?.setAttribute("open", "");
  form.elements.person_id.focus();
}

function restore({ fields: stored, entry, byPerson, ranking, scrolledTo }) {
  const fields = new URLSearchParams(stored);
  if (fromItem && fields.get("gallery") !== form.elements.gallery.value) return location.reload(); // for its cameras
  const { personId, photo } = unwritten.get(entry) ?? {};
  if (personId) fields.set("person_id", personId);
  if (fromPhoto && form.elements.image.files[0] !== photo) forgetPhoto(); // a later one must not stand beside these results
  fill(fields);
  if (byPerson && !personId) return askForPersonId();
  scrollBackTo = scrolledTo;
  if (ranking) submitWith("ranking", ranking);
  else if (!fromItem) submitWith("cursor", fields.get("cursor") ?? "");
}

// So the filters also reach a search that starts on another page, or in another tab.
function carryFilters(asked) {
  const filters = [...textsOf(asked)].filter(([name]) => !NOT_CARRIED.includes(name));
  for (const link of document.querySelectorAll("[data-searches-from]")) {
    const own = [...new URLSearchParams(link.search)].filter(([name]) => ["gallery", "item"].includes(name));
    link.search = new URLSearchParams([...own, ...filters]);
  }
}

function searchFrom(item) {
  chooseQuery(item !== null);
  form.elements.item_id.value = item ?? "";
  form.elements.query_camera.value = ""; // that was the last photo's
  form.elements.item_id.dispatchEvent(new Event("input", { bubbles: true }));
  remember("pushState", new FormData(form));
  if (item !== null) form.requestSubmit();
}

function start() {
  const linked = new URLSearchParams(location.search);
  if (history.state?.session === session) return restore(history.state);
  if (!fromItem || !linked.size) return;
  if (linked.has("item")) linked.set("item_id", linked.get("item"));
  fill(linked);
  // Another site's link must not put a search in the audit log under this key's name.
  if (linked.has("item") && document.referrer.startsWith(`${location.origin}/`)) form.requestSubmit();
}

// A heading's link to the page that the reader came from is Back too.
document.querySelector("a.up")?.addEventListener("click", (event) => {
  const cameFromThere = event.currentTarget.href === document.referrer && history.length > 1 && !location.hash;
  if (!cameFromThere || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.back();
});

if (form) {
  addEventListener("pageshow", ({ persisted }) => persisted || setTimeout(start)); // once htmx has started
  addEventListener("popstate", ({ state }) => state?.session === session && restore(state));

  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    const clearsFilters = link.href === location.href && !fromItem;
    if (history.state) history.replaceState(clearsFilters ? null : { ...history.state, scrolledTo: scrollY }, "");
    if (!fromItem || !("searchesFrom" in link.dataset)) return;
    event.preventDefault();
    searchFrom(new URLSearchParams(link.search).get("item"));
  });

  document.addEventListener("htmx:config:request", ({ detail: { ctx: { request, sourceElement } } }) => {
    if (sourceElement !== form || !request.body.has("ranking")) return;
    request.action += "/again";
    request.body.delete("image");
  });

  document.addEventListener("htmx:finally:request", ({ detail: { ctx: { request, sourceElement, status } } }) => {
    if (sourceElement !== form) return;
    if (status === "swapped") {
      remember("replaceState", request.body, document.querySelector("#ranking")?.dataset.ranking);
      carryFilters(request.body);
      if (scrollBackTo !== undefined) scrollTo(0, scrollBackTo);
    }
    scrollBackTo = undefined;
  });
}
