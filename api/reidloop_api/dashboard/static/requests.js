// What every request that htmx makes has in common.
import { NO_ANSWER, showProblem, showRefusal } from "./problems.js";
import { forgetKey, keyHeader } from "./repeats.js";

export const CSRF = { "X-CSRF-Token": document.querySelector("meta[name=csrf-token]").content };

const on = (name, handler) => document.addEventListener(name, (event) => handler(event.detail.ctx, event));

// An empty or repeated value is left out, and each line of a text area is a value of its own. A local time goes in UTC.
function tidy(fields, form) {
  const entries = [...fields];
  for (const [name] of entries) fields.delete(name);
  for (const [name, value] of entries) {
    const isList = form.elements[name] instanceof HTMLTextAreaElement;
    const inUtc = form.elements[name]?.matches?.("[data-local]") && new Date(value).toJSON();
    const values = isList ? value.split("\n").map((line) => line.trim()) : [inUtc || value];
    for (const one of values) if (one !== "" && !(typeof one === "string" && fields.getAll(name).includes(one))) fields.append(name, one);
  }
}

document.addEventListener("formdata", ({ formData, target }) => tidy(formData, target));

on("htmx:config:request", ({ request, sourceElement }, event) => {
  if (sourceElement.id === "poll" && document.hidden) return event.preventDefault();
  if (sourceElement.ariaBusy && !sourceElement.hasAttribute("hx-sync")) return event.preventDefault();
  if ("needsTick" in sourceElement.dataset && !sourceElement.querySelector(":checked")) {
    showProblem(sourceElement, "Tick what is to be erased first.");
    return event.preventDefault();
  }
  Object.assign(request.headers, CSRF, "once" in sourceElement.dataset && keyHeader(request.action, sourceElement));
  // An address may name a field, as in /ui/galleries/{gallery}/search.
  if (request.form) {
    request.action = request.action.replace(/\{(\w+)\}/, (_, name) => encodeURIComponent(request.body.get(name)));
  }
});

const latest = new WeakMap(); // a form that replaces its request is busy until the last one ends

on("htmx:before:request", ({ request, sourceElement }) => {
  if (sourceElement.id === "poll") return;
  latest.set(sourceElement, request);
  sourceElement.ariaBusy = "true";
  showProblem(sourceElement, "");
});

on("htmx:after:request", ({ request, response, sourceElement, text }, event) => {
  if (response.status >= 400) {
    event.preventDefault(); // a problem quotes users' text, which htmx would parse as HTML
    showRefusal(sourceElement, response.status, text);
  } else if (sourceElement.id === "poll") {
    showProblem(sourceElement, "");
  } else if ("once" in sourceElement.dataset) {
    forgetKey(request.action, sourceElement);
    sourceElement.reset();
  }
});

on("htmx:finally:request", ({ request, sourceElement, keepIndicators }) => {
  // A page that is leaving stays busy.
  if (!keepIndicators && latest.get(sourceElement) === request) sourceElement.ariaBusy = null;
});

on("htmx:error", (context, event) => showProblem(context?.sourceElement ?? event.target, NO_ANSWER));
