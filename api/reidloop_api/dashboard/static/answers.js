// An answer stands only beside the question that it answers. A form names its answer's place in data-answer.
import { showProblem } from "./problems.js";

const asking = new WeakMap(); // each form's latest request

const placeOf = (form) => form.dataset.answer && document.querySelector(form.dataset.answer);

function withdrawAnswer(form) {
  if (!form.ariaBusy || "sendsOnDrop" in form.dataset) {
    asking.get(form)?.abort();
    showProblem(form, "");
  }
  if (placeOf(form)) placeOf(form).replaceChildren();
}

document.addEventListener("input", ({ target }) => target.form && withdrawAnswer(target.form));

document.addEventListener("htmx:before:request", ({ detail: { ctx } }) => {
  if (!placeOf(ctx.sourceElement)) return;
  asking.set(ctx.sourceElement, ctx.request);
  placeOf(ctx.sourceElement).replaceChildren();
});

// An answer may lie below its form, or above the place that a reader had scrolled to.
document.addEventListener("htmx:finally:request", ({ detail: { ctx: { sourceElement, sourceEvent, status } } }) => {
  const place = status === "swapped" && sourceEvent.type === "submit" && placeOf(sourceElement);
  const top = place ? place.getBoundingClientRect().top : 0;
  if (top < 0 || top > innerHeight * 0.6) place.scrollIntoView();
});

// The browser cannot point at a field that is folded away, and would refuse the form in silence.
document.addEventListener("invalid", ({ target }) => {
  target.closest("details")?.setAttribute("open", "");
  withdrawAnswer(target.form);
}, true);

function isSet(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (field instanceof HTMLSelectElement) return field.selectedIndex > 0;
  return field.value !== field.defaultValue || field.validity.badInput;
}

// A folded group of fields says which of them are in force.
function showWhatIsSet() {
  for (const sign of document.querySelectorAll("summary .in-force")) {
    const set = [...sign.closest("details").querySelectorAll("[name]")].filter(isSet);
    sign.textContent = [...new Set(set.map((field) => field.closest("label").dataset.short))].join(", ");
  }
}

document.addEventListener("input", showWhatIsSet);
document.addEventListener("htmx:finally:request", showWhatIsSet); // it may have replaced some fields
addEventListener("pageshow", () => setTimeout(showWhatIsSet)); // once the browser has restored the fields
