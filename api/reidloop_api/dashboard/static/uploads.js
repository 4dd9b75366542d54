// Sending an archive as the raw body, which the browser streams from disk. Only XMLHttpRequest reports progress.
import { NO_ANSWER, showProblem, showRefusal } from "./problems.js";
import { CSRF } from "./requests.js";

const HEADERS = { ...CSRF, "HX-Request": "true" };
const UNSENT = `${NO_ANSWER} If you dropped a folder, pack it as a zip or a tar first.`;
const megabytes = new Intl.NumberFormat("en", { style: "unit", unit: "megabyte", maximumFractionDigits: 1 });

function send(method, address, form, file) {
  const [bar, words, stop] = form.querySelector(".sending").children;
  const request = new XMLHttpRequest();
  request.open(method, address);
  for (const header of Object.entries(HEADERS)) request.setRequestHeader(...header);
  request.upload.onprogress = ({ loaded, total }) => {
    bar.value = total && loaded / total;
    words.textContent = `${megabytes.format(loaded / 1e6)} of ${megabytes.format(total / 1e6)}`;
  };
  stop.onclick = () => request.abort();
  return new Promise((resolve) => {
    request.onloadend = () => resolve(request);
    request.onerror = () => showProblem(form, UNSENT);
    request.onabort = () => showProblem(form, "The upload was stopped.");
    request.send(file);
  });
}

async function upload(form) {
  const address = `${form.dataset.uploadsTo}?${new URLSearchParams(new FormData(form))}`;
  const [file] = form.querySelector("[type=file]").files;
  if (file?.size === 0) return showProblem(form, `${file.name} is empty. Choose a zip or a tar.`);
  let reply = await send("GET", address, form); // what would be refused is refused before a long upload
  if (reply.status === 204) reply = await send("POST", address, form, file);
  if (reply.status === 204) return reply.getResponseHeader("HX-Redirect");
  if (reply.status) showRefusal(form, reply.status, reply.responseText);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.uploadsTo) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  const sending = form.querySelector(".sending");
  const warn = (leaving) => leaving.preventDefault();
  showProblem(form, "");
  form.ariaBusy = "true";
  sending.hidden = false;
  addEventListener("beforeunload", warn);
  const job = await upload(form);
  removeEventListener("beforeunload", warn);
  sending.hidden = true;
  form.ariaBusy = null;
  if (job) location.assign(job);
});
