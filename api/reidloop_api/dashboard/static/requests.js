// What every request that htmx makes has in common.
import { NO_ANSWER, showProblem, showRefusal } from "./problems.js";

export const CSRF = { "X-CSRF-Token": document.querySelector("meta[name=csrf-token]").content };

const on = (name, handler) => document.addEventListener(name, (event) => handler(event.detail.ctx, event));

// An empty field is left out, and each line of a text area is a value of its own.
function tidy(fields, form) {
  const entries = [...fields];
  for (const [name] of entries) fields.delete(name);
  for (const [name, value] of entries) {
    const isList = form.elements[name] instanceof HTMLTextAreaElement;
    const values = isList ? value.split("\n").map((line) => line.trim()) : [value];
    for (const one of values) if (one !== "") fields.append(name, one);
  }
}

document.addEventListener("formdata", ({ formData, target }) => tidy(formData, target));

on("htmx:config:request", ({ request, sourceElement }, event) => {
  if (sourceElement.id === "poll" && document.hidden) return event.preventDefault();
  if (sourceElement.ariaBusy && !sourceElement.hasAttribute("hx-sync")) return event.preventDefault();
  Object.assign(request.headers, CSRF);
  // An address may name a field, as in /ui/galleries/{gallery}/search.
  if (request.form) {
    request.action = request.action.replace(/\{(\w+)\}/, (_, name) => encodeURIComponent(request.body.get(name)));
  }
});

on("htmx:before:request", ({ sourceElement }) => {
  if (sourceElement.id === "poll") return;
  sourceElement.ariaBusy = "true";
  showProblem(sourceElement, "");
});

on("htmx:after:request", ({ response, sourceElement, text }, event) => {
  if (response.status >= 400) {
    event.preventDefault(); // a problem quotes users' text, which htmx would parse as HTML
    showRefusal(sourceElement, response.status, text);
  } else if (sourceElement.id === "poll") {
    showProblem(sourceElement, "");
  }
});

on("htmx:finally:request", ({ sourceElement, keepIndicators }) => {
  if (!keepIndicators) sourceElement.ariaBusy = null; // a page that is leaving stays busy
});

on("htmx:error", (context, event) => showProblem(context?.sourceElement ?? event.target, NO_ANSWER));
